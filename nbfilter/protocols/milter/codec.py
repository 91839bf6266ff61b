"""The filter's side of a milter connection, without a socket: bytes in, events out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nbfilter.mail.decoding import to_lf
from nbfilter.mail.stamp import OUR_HEADERS, Stamp, tagged_subject
from nbfilter.protocols.milter import wire
from nbfilter.protocols.milter.wire import BODY, HEADER, MACROS

# Sendmail's largest body chunk is 1 MiB; Postfix's longest header is 100 KiB by default.
MAX_FRAME = 2**20 + 1
# Postfix reads all headers again for each one that it deletes.
MAX_FORGED = 1000
MAX_RECIPIENTS_KEPT = 1000
MAX_TEXT_KEPT = 1000

_OURS = frozenset(map(str.encode, OUR_HEADERS))
_NO_HEADER_REPLY = wire.NO_REPLY[HEADER]

Excess = Literal["size", "buffer"]


class ProtocolError(Exception):
    """The protocol has no error reply, so the connection must be closed."""


@dataclass(slots=True)
class Envelope:
    """An event at DATA, to be answered with CONTINUE."""

    queue_id: str = ""
    login: str = ""
    sender: str = ""
    recipients: list[str] = field(default_factory=list)
    reports: list[str] = field(default_factory=list)
    """The report addresses, which are not among `recipients`."""


class Message(NamedTuple):
    """An event at the end of a message, to be answered with any edits and a decision."""

    envelope: Envelope
    raw: bytes
    forged: dict[bytes, int]
    """How many headers it has of each name that is ours."""
    subject: tuple[bytes, bytes] | None
    """The first Subject header: its name as spelled, and its value."""
    excess: Excess | None
    """Why its content was not kept."""


Event = bytes | Envelope | Message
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
        self._envelope = Envelope()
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
        read_length, start, size = wire.NUMBER.unpack_from, 0, len(data)
        self._needed = 0
        # Most frames are headers, and the macros that Postfix repeats before each. So a run of
        # headers is taken at once, and those macros are passed over.
        headers: list[bytes] = []
        macros, is_unanswered = b"", self._options & _NO_HEADER_REPLY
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
                is_unanswered = self._options & _NO_HEADER_REPLY
            start = end
        if headers:
            self._add_headers(headers)
        self._partial += data[start:]

    def edits(self, message: Message, stamp: Stamp) -> bytes:
        """The frames that make the mail server do to `message` what `stamp` does to bytes."""
        headers, subject_tag, replaced = stamp
        forged = {name: n for name, n in message.forged.items() if name.decode() in replaced}
        frames = wire.delete_headers(forged)
        if subject_tag and message.subject:
            name, value = message.subject
            text = value.lstrip(b" \t")
            tagged = value.removesuffix(text) + tagged_subject(text, subject_tag)
            frames += wire.change_header(name, 1, tagged)
        elif subject_tag:
            headers = (*headers, ("Subject", subject_tag))
        return frames + wire.prepend_headers(headers, "" if self._dropped_space else " ")

    def _step(self, command: int, payload: bytes) -> Event | None:
        if command == MACROS:
            self._read_macros(payload)
            return None
        if not self.negotiated and command != wire.NEGOTIATE:
            raise ProtocolError("a command before negotiation")
        if command == HEADER:
            self._add_headers([payload])
        elif command == BODY:
            self._keep(self._body, payload)
        elif command == wire.CONNECT:
            name, _, rest = payload.partition(b"\0")
            address = rest[3:].partition(b"\0")[0] if rest[:1] in (b"4", b"6") else b""
            # The macro `_` has the name as Received lines give it, but a site may not send it.
            self.client = self.client[0] or _text(name), _text(address), self.client[2]
            self.helo = ""
        elif command == wire.HELO:
            self.helo = _text(payload.partition(b"\0")[0])
        elif command == wire.MAIL:
            self._forget_content()
            self._envelope = Envelope(
                self._envelope.queue_id, self._envelope.login, _address(payload)
            )
        elif command == wire.RCPT:
            return self._add_recipient(_address(payload))
        elif command == wire.DATA:
            self.in_message = True
            return self._envelope
        elif command == wire.END_OF_MESSAGE:
            self._keep(self._body, payload)
            return self._take_message()
        elif command in (wire.ABORT, wire.NEXT_CLIENT, wire.QUIT):
            self.forget_message()
            self.ended = command == wire.QUIT
            return None
        elif command == wire.NEGOTIATE:
            return self._negotiate(payload)
        elif command not in wire.SKIP:
            raise ProtocolError(f"the unknown command {command:#04x}")
        return self._reply(command, wire.CONTINUE)

    def _reply(self, command: int, frame: bytes) -> bytes | None:
        return None if self._options & wire.NO_REPLY.get(command, 0) else frame

    def _negotiate(self, payload: bytes) -> bytes:
        if len(payload) < wire.NEGOTIATION.size:
            raise ProtocolError("a short negotiation")
        version, actions, options = wire.NEGOTIATION.unpack_from(payload)
        needed = wire.EDIT_HEADERS
        if self._is_report:
            needed |= wire.DELETE_RECIPIENTS
            options &= ~wire.NO_REPLY[wire.RCPT]
        if version < 2 or actions & needed != needed:
            raise ProtocolError("the mail server does not let filters edit messages")
        self.negotiated = True
        self._options = options & wire.OPTIONS
        self._dropped_space = b"" if options & wire.KEEP_LEADING_SPACE else b" "
        return wire.negotiation(min(version, wire.VERSION), needed, self._options)

    def _read_macros(self, payload: bytes) -> None:
        if payload[:1] == b"M":
            self._envelope = Envelope()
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
                return wire.refusal("550 5.7.1 Log in to report mail")
            kept = self._envelope.reports
        if len(kept) < MAX_RECIPIENTS_KEPT:
            kept.append(address)
        return self._reply(wire.RCPT, wire.CONTINUE)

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
