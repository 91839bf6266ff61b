"""The filter's side of the milter protocol, version 6, without a socket: bytes in, events out.

A frame is a 32-bit length, a one-letter command and its data. Strings end in NUL.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nbfilter.mail.decoding import to_lf
from nbfilter.mail.stamp import OUR_HEADERS, Stamp, tagged_subject

VERSION = 6

# What the mail server sends.
NEGOTIATE, MACROS, CONNECT, HELO, MAIL, RCPT, DATA, UNKNOWN = b"ODCHMRTU"
HEADER, END_OF_HEADERS, BODY, END_OF_MESSAGE, ABORT, QUIT, NEXT_CLIENT = b"LNBEAQK"

# The actions that a filter must ask for.
ADD_HEADERS, DELETE_RECIPIENTS, CHANGE_HEADERS = 0x01, 0x08, 0x10
EDIT_HEADERS = ADD_HEADERS | CHANGE_HEADERS

# The options by which a filter declines a step, and those by which it does not answer one.
SKIP = {END_OF_HEADERS: 0x40, UNKNOWN: 0x100}
NO_REPLY = {HEADER: 0x80, CONNECT: 0x1000, HELO: 0x2000, MAIL: 0x4000, RCPT: 0x8000, BODY: 0x80000}
KEEP_LEADING_SPACE = 0x100000
# DATA is answered on purpose. The reply carries TCP's acknowledgement of the envelope, without
# which Postfix would hold back the message for the 40 ms of a delayed one.
OPTIONS = sum(SKIP.values()) | sum(NO_REPLY.values()) | KEEP_LEADING_SPACE

NUMBER = struct.Struct("!I")
NEGOTIATION = struct.Struct("!III")
"""Version, actions, options."""

# Sendmail's largest body chunk is 1 MiB; Postfix's longest header is 100 KiB by default.
MAX_FRAME = 2**20 + 1
# Postfix reads all headers again for each one that it deletes.
MAX_FORGED = 1000
MAX_RECIPIENTS_KEPT = 1000
MAX_TEXT_KEPT = 1000

_OURS = frozenset(map(str.encode, OUR_HEADERS))

Excess = Literal["size", "buffer"]


def frame(command: bytes, data: bytes = b"") -> bytes:
    return NUMBER.pack(len(data) + 1) + command + data


CONTINUE = frame(b"c")
ACCEPT = frame(b"a")
DISCARD = frame(b"d")


def negotiation(version: int, actions: int, options: int) -> bytes:
    return frame(b"O", NEGOTIATION.pack(version, actions, options))


def refusal(smtp_reply: str) -> bytes:
    return frame(b"y", smtp_reply.encode() + b"\0")


def delete_recipient(address: str) -> bytes:
    return frame(b"-", f"<{address}>\0".encode())


def change_header(name: bytes, index: int, value: bytes) -> bytes:
    """`index` counts the headers of this name from 1. An empty value deletes the header."""
    return frame(b"m", b"%b%b\0%b\0" % (NUMBER.pack(index), name, value))


def delete_headers(counts: Mapping[bytes, int]) -> bytes:
    # Last first, as Postfix numbers the remaining ones anew after each deletion.
    return b"".join(
        change_header(name, index, b"")
        for name, count in counts.items()
        for index in range(count, 0, -1)
    )


def prepend_headers(headers: Sequence[tuple[str, str]], space: str) -> bytes:
    return b"".join(
        [frame(b"i", f"\0\0\0\0{name}\0{space}{value}\0".encode()) for name, value in headers[::-1]]
    )


PROBE = negotiation(VERSION, EDIT_HEADERS | DELETE_RECIPIENTS, OPTIONS), b"\0\0\0\x0dO"
"""What to send to a listener, and how its answer begins if it is well."""


class ProtocolError(Exception):
    """The protocol has no error reply, so the connection must be closed."""


@dataclass(slots=True)
class Transaction:
    """An event at DATA, to be answered with CONTINUE."""

    queue_id: str = ""
    login: str = ""
    sender: str = ""
    recipients: list[str] = field(default_factory=list)
    reports: list[str] = field(default_factory=list)
    """The report addresses, which are not among `recipients`."""


class Message(NamedTuple):
    """An event at the end of a message, to be answered with any edits and a decision."""

    envelope: Transaction
    raw: bytes
    forged: dict[bytes, int]
    """How many headers it has of each name that is ours."""
    subject: tuple[bytes, bytes] | None
    """The first Subject header: its name as spelled, and its value."""
    excess: Excess | None
    """Why its content was not kept."""


Event = bytes | Transaction | Message
"""Bytes are a reply that needs no decision."""


class Conversation:
    def __init__(self, max_message: int, is_report: Callable[[str], bool] | None = None) -> None:
        """`is_report` knows the addresses to which users forward mail that is to be learned."""
        self.negotiated = False
        self.ended = False
        self._max_message = max_message
        self._is_report = is_report
        self.client = "", "", ""
        """The SMTP client's name and address, and the mail server's name."""
        self.helo = ""
        self._options = 0
        self._dropped_space = b" "
        self._partial = bytearray()
        self._needed = 0
        self.forget_message()

    @property
    def buffered(self) -> int:
        return len(self._partial) + len(self._head) + len(self._body)

    def discard(self, excess: Excess) -> None:
        """Keep no more of this message. The mail server can only be told at its end."""
        self._forget_content()
        self._excess: Excess | None = excess
        self.in_message = True

    def skip_body(self) -> None:
        self._wants_body = False

    def forget_message(self) -> None:
        self._envelope = Transaction()
        self._forget_content()

    def feed(self, data: bytes) -> Iterator[Event]:
        """Exhaust one call's events before the next call. Raises ProtocolError."""
        if self.ended:
            return
        if self._partial:
            self._partial += data
            if len(self._partial) < self._needed:
                return
            data = bytes(self._partial)
            self._partial.clear()
        read_length, start, size = NUMBER.unpack_from, 0, len(data)
        self._needed = 0
        # Most frames are headers, and the macros that Postfix repeats before each. So a run of
        # headers is taken at once, and those macros are passed over.
        headers: list[bytes] = []
        macros, is_unanswered = b"", self._options & NO_REPLY[HEADER]
        while size - start >= 4:
            (length,) = read_length(data, start)
            if not 0 < length <= MAX_FRAME:
                raise ProtocolError(f"a frame of {length} bytes; is the client a milter client?")
            end = start + 4 + length
            if end > size:
                self._needed = end - start
                break
            command = data[start + 4]
            if command == HEADER and is_unanswered:
                headers.append(data[start + 5 : end])
                if data.startswith(macros, end):
                    end += len(macros)
            elif command == MACROS and length > 1 and data[start + 5] == HEADER:
                macros = data[start:end]
            else:
                if headers:
                    self._add_headers(headers)
                    headers = []
                if event := self._step(command, data[start + 5 : end]):
                    yield event
                if self.ended:
                    return
                is_unanswered = self._options & NO_REPLY[HEADER]
            start = end
        if headers:
            self._add_headers(headers)
        self._partial += data[start:]

    def edits(self, message: Message, stamp: Stamp) -> bytes:
        """The frames that make the mail server do to `message` what `stamp` does to bytes."""
        headers, subject_tag, replaced = stamp
        forged = {name: n for name, n in message.forged.items() if name.decode() in replaced}
        frames = delete_headers(forged)
        if subject_tag and message.subject:
            name, value = message.subject
            text = value.lstrip(b" \t")
            tagged = value.removesuffix(text) + tagged_subject(text, subject_tag)
            frames += change_header(name, 1, tagged)
        elif subject_tag:
            headers = (*headers, ("Subject", subject_tag))
        return frames + prepend_headers(headers, "" if self._dropped_space else " ")

    def _step(self, command: int, payload: bytes) -> Event | None:
        if command == MACROS:
            self._read_macros(payload)
            return None
        if not self.negotiated and command != NEGOTIATE:
            raise ProtocolError("a command before negotiation")
        if command == HEADER:
            self._add_headers([payload])
        elif command == BODY:
            self._keep(self._body, payload)
        elif command == CONNECT:
            name, _, rest = payload.partition(b"\0")
            address = rest[3:].partition(b"\0")[0] if rest[:1] in (b"4", b"6") else b""
            # The macro `_` has the name as Received lines give it, but a site may not send it.
            self.client = self.client[0] or _text(name), _text(address), self.client[2]
            self.helo = ""
        elif command == HELO:
            self.helo = _text(payload.partition(b"\0")[0])
        elif command == MAIL:
            self._forget_content()
            self._envelope = Transaction(
                self._envelope.queue_id, self._envelope.login, _address(payload)
            )
        elif command == RCPT:
            return self._add_recipient(_address(payload))
        elif command == DATA:
            self.in_message = True
            return self._envelope
        elif command == END_OF_MESSAGE:
            self._keep(self._body, payload)
            return self._take_message()
        elif command in (ABORT, NEXT_CLIENT, QUIT):
            self.forget_message()
            self.ended = command == QUIT
            return None
        elif command == NEGOTIATE:
            return self._negotiate(payload)
        elif command not in SKIP:
            raise ProtocolError(f"the unknown command {command:#04x}")
        return self._reply(command, CONTINUE)

    def _reply(self, command: int, reply: bytes) -> bytes | None:
        return None if self._options & NO_REPLY.get(command, 0) else reply

    def _negotiate(self, payload: bytes) -> bytes:
        if len(payload) < NEGOTIATION.size:
            raise ProtocolError("a short negotiation")
        version, actions, options = NEGOTIATION.unpack_from(payload)
        needed = EDIT_HEADERS
        if self._is_report:
            needed |= DELETE_RECIPIENTS
            options &= ~NO_REPLY[RCPT]
        if version < 2 or actions & needed != needed:
            raise ProtocolError("the mail server does not let filters edit messages")
        self.negotiated = True
        self._options = options & OPTIONS
        self._dropped_space = b"" if options & KEEP_LEADING_SPACE else b" "
        return negotiation(min(version, VERSION), needed, self._options)

    def _read_macros(self, payload: bytes) -> None:
        if payload[:1] == b"M":
            self._envelope = Transaction()
        strings = payload[1:].split(b"\0")
        if payload[:1] == b"C":
            macros = dict(zip(strings[::2], map(_text, strings[1::2]), strict=False))
            host, _, address = macros.get(b"_", "").partition("[")
            self.client = host.strip(), address.partition("]")[0], macros.get(b"j", "")
        for name, value in zip(strings[::2], strings[1::2], strict=False):
            if name in (b"i", b"{i}"):
                self._envelope.queue_id = _text(value)
            elif name == b"{auth_authen}":
                self._envelope.login = _text(value)

    def _add_recipient(self, address: str) -> bytes | None:
        kept = self._envelope.recipients
        if self._is_report and self._is_report(address):
            if not self._envelope.login:
                return refusal("550 5.7.1 Log in to report mail")
            kept = self._envelope.reports
        if len(kept) < MAX_RECIPIENTS_KEPT:
            kept.append(address)
        return self._reply(RCPT, CONTINUE)

    def _add_headers(self, payloads: list[bytes]) -> None:
        *strings, rest = b"".join(payloads).split(b"\0")
        if rest or len(strings) != 2 * len(payloads):
            raise ProtocolError("a header frame without a name and a value")
        if self._excess:
            return
        names, values = strings[::2], strings[1::2]
        lowered = list(map(bytes.lower, names))
        for name in filter(_OURS.__contains__, lowered):
            self._forged[name] = self._forged.get(name, 0) + 1
        if sum(self._forged.values()) > MAX_FORGED:
            return self.discard("size")
        if self._subject is None and b"subject" in lowered:
            first = lowered.index(b"subject")
            self._subject: tuple[bytes, bytes] | None = names[first], values[first]
        colon = b":" + self._dropped_space
        lines = b"\n".join(map(colon.join, zip(names, values, strict=True))) + b"\n"
        # Postfix folds a header with bare LFs, whereas the body has CRLF.
        self._keep(self._head, to_lf(lines).replace(b"\n", b"\r\n"))

    def _keep(self, part: bytearray, content: bytes) -> None:
        self.in_message = True
        if not self._excess and (self._wants_body or part is self._head):
            part += content
            if len(self._head) + len(self._body) + 2 > self._max_message:
                self.discard("size")

    def _take_message(self) -> Message:
        raw = b"" if self._excess else b"".join((self._head, b"\r\n", self._body))
        message = Message(self._envelope, raw, self._forged, self._subject, self._excess)
        self.forget_message()
        return message

    def _forget_content(self) -> None:
        self.in_message = False
        self._head, self._body = bytearray(), bytearray()
        self._forged: dict[bytes, int] = {}
        self._wants_body = True
        self._subject = None
        self._excess = None


def _text(value: bytes) -> str:
    return value[:MAX_TEXT_KEPT].decode(errors="replace")


def _address(arguments: bytes) -> str:
    return _text(arguments.partition(b"\0")[0]).strip("<>")
