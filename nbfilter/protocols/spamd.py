"""SpamAssassin's spamd protocol, as spamc and Exim speak it: one request in, one response out.

A request is `METHOD SPAMC/1.5`, header lines, an empty line and a message.
"""

import re
import zlib
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from nbfilter.mail.authentication import login_in
from nbfilter.mail.stamp import Stamp, details, shown
from nbfilter.protocols.admission import Fault
from nbfilter.protocols.backend import Backend, Judgement
from nbfilter.protocols.session import Session
from nbfilter.protocols.settings import Listener
from nbfilter.values import LABELS, Label, Vote

MAX_HEAD = 8192

METHODS = ("PING", "CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "PROCESS", "HEADERS", "TELL")
PONG = b"SPAMD/1.5 0 PONG\r\n"
PROBE = b"PING SPAMC/1.5\r\n\r\n", PONG
"""What to send to a listener, and how its answer begins if it is well."""

_REQUEST_LINE = re.compile(rb"([A-Z_]+) SPAMC/(1\.\d)\r?")
_LOGIN_FIRST = re.compile(r"\(([^()]*)\),(.*)")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_BEFORE_SPAMC_BODY = re.compile(rb"\r\n\r\n|\n\n")

# A client sends as soon as it has connected, and hangs up as soon as it has its answer.
GRACE_SECONDS = 1.0


class Status(IntEnum):
    """The protocol borrows its codes from sysexits.h."""

    EX_DATAERR = 65
    EX_TEMPFAIL = 75
    EX_PROTOCOL = 76
    EX_NOPERM = 77
    EX_TIMEOUT = 79


class Refusal(Exception):
    """Its reason is ours, never the client's text."""

    def __init__(self, reason: str, status: Status = Status.EX_PROTOCOL) -> None:
        super().__init__(reason)
        self.status = status

    def response(self) -> bytes:
        # No empty line follows: spamc ignores the code, and would take that for success.
        return f"SPAMD/1.0 {self.status.value} {self.status.name} {self}\r\n".encode()


_BUSY = Refusal("try again later", Status.EX_TEMPFAIL)
_REFUSALS: dict[Fault, Refusal] = {
    "untrusted": Refusal("not a trusted network", Status.EX_NOPERM),
    "timeout": Refusal("the request took too long", Status.EX_TIMEOUT),
}


class Request(NamedTuple):
    method: str
    version: str
    headers: dict[str, str]
    """By lower-case name."""
    raw: bytes

    @property
    def user(self) -> str:
        return self.headers.get("user", "")


class RequestReader:
    def __init__(self, max_message: int) -> None:
        self._max_message = max_message
        self._head = bytearray()
        self._request: Request | None = None
        self._length: int | None = None
        self._received = 0
        self._inflater: zlib._Decompress | None = None
        self._message = bytearray()

    @property
    def buffered(self) -> int:
        return len(self._message)

    @property
    def started(self) -> bool:
        return bool(self._request or self._head)

    def feed(self, data: bytes) -> Request | None:
        """The request, once it is whole. Raises Refusal. After either, feed no more."""
        if self._request is None:
            searched = max(len(self._head) - 2, 0)
            self._head += data
            end = _END_OF_HEAD.search(self._head, searched, MAX_HEAD)
            if end is None:
                return self._judge_unfinished_head()
            self._request = self._read_head(self._head[: end.start()])
            if self._request.method == "PING":
                return self._request
            data, self._head = bytes(self._head[end.end() :]), bytearray()
        self._add(data if self._length is None else data[: self._length - self._received])
        return self.finish() if self._received == self._length else None

    def finish(self) -> Request:
        """The client has no more to send, which ends a message that had no Content-length."""
        if self._request is None or self._length not in (None, self._received):
            raise Refusal("the request was cut short")
        if self._inflater and not self._inflater.eof:
            raise Refusal("the compressed message was cut short")
        raw, self._message = bytes(self._message), bytearray()
        return self._request._replace(raw=raw)

    def _judge_unfinished_head(self) -> Request | None:
        if (line_end := self._head.find(b"\n", 0, MAX_HEAD)) >= 0:
            method, version = _read_request_line(self._head[:line_end])
            # Before version 1.5 no empty line followed a PING.
            if method == "PING":
                return Request(method, version, {}, b"")
        if len(self._head) >= MAX_HEAD:
            raise Refusal(f"the request's headers exceed {MAX_HEAD} bytes")
        return None

    def _read_head(self, head: bytearray) -> Request:
        first, *lines = head.split(b"\n")
        request = Request(*_read_request_line(first), {}, b"")
        if request.method == "PING":
            return request
        for line in lines:
            name, colon, value = line.decode(errors="replace").partition(":")
            if not colon or name.lower() in request.headers:
                raise Refusal("a malformed or repeated header")
            request.headers[name.lower()] = value.strip()
        if (length := request.headers.get("content-length")) is not None:
            if not (length.isascii() and length.isdigit() and len(length) <= 20):
                raise Refusal("Content-length is not a number")
            self._length = int(length)
            self._check_size(self._length)
        if (compression := request.headers.get("compress")) is not None:
            if compression.lower() != "zlib":
                raise Refusal("the only compression is zlib")
            self._inflater = zlib.decompressobj()
        return request

    def _add(self, data: bytes) -> None:
        room, self._received = self._max_message - self._received, self._received + len(data)
        data = data[:room]
        if self._inflater and not self._inflater.eof:
            try:
                data = self._inflater.decompress(data, self._max_message + 1 - len(self._message))
            except zlib.error:
                raise Refusal("the compressed message is damaged") from None
        elif self._inflater:
            data = b""
        self._check_size(max(self._received, len(self._message) + len(data)))
        self._message += data

    def _check_size(self, size: int) -> None:
        if size > self._max_message:
            raise Refusal(f"the message exceeds {self._max_message} bytes", Status.EX_DATAERR)


def _read_request_line(line: bytearray) -> tuple[str, str]:
    match = _REQUEST_LINE.fullmatch(line)
    if not match or match[1].decode() not in METHODS:
        raise Refusal("an unknown request")
    return match[1].decode(), match[2].decode()


def label_told(request: Request) -> Label | None:
    """What a TELL wants learned, or None to forget. There is no `remote` database to tell."""
    learn, forget = ("local" in request.headers.get(key, "").lower() for key in ("set", "remove"))
    if learn == forget:
        raise Refusal("TELL needs either Set: local or Remove: local")
    if forget:
        return None
    for label in LABELS:
        if request.headers.get("message-class", "").lower() == label:
            return label
    raise Refusal("Message-class must be spam or ham")


def told_response(label: Label | None) -> bytes:
    return b"SPAMD/1.1 0 EX_OK\r\n%b: local\r\n\r\n" % (b"DidSet" if label else b"DidRemove")


def verdict_response(
    request: Request, is_spam: bool, score: float, threshold: float, body: bytes | None
) -> bytes:
    head = "SPAMD/1.1 0 EX_OK\r\n"
    # Exim speaks version 1.2, and cannot parse a report that has a length.
    if body is not None and (request.version >= "1.3" or request.method in ("PROCESS", "HEADERS")):
        head += f"Content-length: {len(body)}\r\n"
    head += f"Spam: {is_spam} ; {score:.1f} / {threshold:.1f}\r\n\r\n"
    return head.encode() + (body or b"")


def without_body(raw: bytes) -> bytes:
    """What HEADERS stamps: exactly the part that spamc does not append from its own copy."""
    separator = _BEFORE_SPAMC_BODY.search(raw)
    return raw[: separator.end()] if separator else raw


class SpamdSession(Session):
    def __init__(self, listener: Listener, backend: Backend) -> None:
        super().__init__(listener, backend)
        self._reader: RequestReader | None = RequestReader(backend.admission.limits.message_bytes)
        self._answered = self._input_ended = False
        self.deadline.time_message(True)

    def receive(self, data: bytes) -> None:
        """Empty `data` is the end of the client's input."""
        if self._reader is None:
            return
        try:
            request = self._reader.feed(data) if data else self._reader.finish()
            if not self.hold(len(request.raw) if request else self._reader.buffered):
                self._refuse(_BUSY)
            elif request:
                self._reader = None
                self._serve(request)
        except Refusal as refusal:
            fault: Fault = "size" if refusal.status == Status.EX_DATAERR else "protocol"
            self.observer.fault(fault, f"spamd {self.listener.listen}: {refusal}")
            self._refuse(refusal)

    def eof_received(self) -> bool:
        if self._reader and not self._reader.started:
            return False  # A load balancer's check, and no fault.
        self._input_ended = True
        self.data_received(b"")
        return not self._answered

    def turn_away(self, fault: Fault) -> None:
        if not self._answered:
            self._refuse(_REFUSALS.get(fault, _BUSY))
        self.transport.close()

    def patience(self) -> float:
        at_work = self._reader.buffered if self._reader else not self._answered
        if self.admission.draining and not at_work and not self.transport.get_write_buffer_size():
            return GRACE_SECONDS
        return super().patience()

    def _serve(self, request: Request) -> None:
        if request.method == "PING":
            self._answer(PONG)
        elif request.method == "TELL":
            self._tell(request)
        else:
            self.wait_for(self._judge(request), self._answer)

    async def _judge(self, request: Request) -> bytes:
        # Exim's Received line does not say who logged in. So that comes first, in brackets, and
        # then all the recipients of its one copy.
        user, login = request.user, login_in(request.raw, self.backend.decider.server_names)
        if named := _LOGIN_FIRST.fullmatch(user):
            user, login = named[2], None if login is None else named[1]
        envelope = self.listener.envelope(user.replace(",", " ").split(), None, login)
        judgement = await self.backend.judge(request.raw, envelope)
        self.backend.conclude(self.listener, judgement, "answered", user=user)
        return _respond(request, judgement)

    def _tell(self, request: Request) -> None:
        if not self.listener.allow_tell:
            raise Refusal("TELL is off; see allow_tell", Status.EX_NOPERM)
        label = label_told(request)
        if not request.raw.strip():
            raise Refusal("there is no message to learn")
        vote = Vote(request.raw, label, "mark", self.backend.decider.user(request.user), "spamd")
        self.wait_for(self.backend.teach([vote]), partial(self._told, label))

    def _told(self, label: Label | None, kept: bool) -> None:
        self._answer(told_response(label) if kept else _BUSY.response())
        self.transport.close()

    def _refuse(self, refusal: Refusal) -> None:
        self._reader = None
        self.hold(0)
        self._answer(refusal.response())

    def _answer(self, response: bytes) -> None:
        # Closing while the client still sends would reset the connection and lose the answer.
        self._answered = True
        self.transport.write(response)
        if self._input_ended:
            self.transport.close()
        elif not self.transport.is_closing():
            self.transport.write_eof()


def _respond(request: Request, judgement: Judgement) -> bytes:
    decision, result = judgement.decision, judgement.decision.result
    is_spam, score = shown(decision)
    rejects = decision.action == "reject"
    body = None
    if request.method == "SYMBOLS":
        symbols = [result.verdict, result.reason] + ["reject"] * rejects
        body = ",".join([f"NBFILTER_{symbol.upper()}" for symbol in symbols]).encode()
    elif request.method == "REPORT" or (request.method == "REPORT_IFSPAM" and is_spam):
        report = details(decision, judgement.id)
        body = report.encode() + (b"; action=reject\n" if rejects else b"\n")
    elif request.method == "REPORT_IFSPAM":
        body = b""
    elif request.method == "PROCESS":
        body = Stamp.of(decision, judgement.id).on(request.raw)
    elif request.method == "HEADERS":
        body = Stamp.of(decision, judgement.id).on(without_body(request.raw))
    return verdict_response(request, is_spam, score, decision.required, body)
