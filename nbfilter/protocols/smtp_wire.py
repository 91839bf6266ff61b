"""SMTP and LMTP as bytes: commands, replies, and the message after DATA. Nothing here has a socket.

Addresses are not validated or rewritten: whether one is acceptable is for the next hop to say.
Commands are UTF-8 with surrogate escapes, so they encode back to the bytes that came. A reply is
its lines as bytes, each ending in CRLF. Only CRLF.CRLF ever ends a message (RFC 5321, 4.1.1.4), and
a dot at the start of a line is doubled (4.5.2).
"""

import re
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from nbfilter.mail.decoding import all_crlf, to_lf

XFORWARD_NAMES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")
_MAX_LINE = 510

_EXTENSION_OF = {
    "AUTH": "AUTH",
    "BODY": "8BITMIME",
    "ENVID": "DSN",
    "NOTIFY": "DSN",
    "ORCPT": "DSN",
    "RET": "DSN",
    "SIZE": "SIZE",
    "SMTPUTF8": "SMTPUTF8",
}

# Spaces may stand inside quotes and brackets. Closers are optional, which keeps this linear.
_QUOTED = r'"(?>[^"\\]++|\\.?)*+"?'
_PATH = re.compile(rf'[ \t]*((?><(?>[^">]++|{_QUOTED})*+>?|{_QUOTED}|[^ \t"<]++)++)')
_WORD = re.compile(r"[^ \t]+")

MAX_REPLY_BYTES = 32 * 1024

_LINE = re.compile(rb"[2-5]\d\d(?:[ -].*)?")
_PLAIN_REPLY = re.compile(rb"[2-5]\d\d [^\r\n\0]{0,1000}\r\n")

END = b".\r\n"
PIECE_BYTES = 128 * 1024

# Patterns find these faster than `in` does.
_STUFFED = re.compile(rb"\r\n\.")
_FINAL_DOT = re.compile(rb"\r\n\.\r\n")
_LEADING_DOT = re.compile(rb"\n\.")
_LINE_END = re.compile(rb"\r\n|\r(?=\.[\r\n])")


class Party(NamedTuple):
    """The sender or a recipient."""

    path: str
    parameters: list[str]

    @property
    def address(self) -> str:
        return self.path.removeprefix("<").removesuffix(">")

    @property
    def declared_size(self) -> int:
        for parameter in self.parameters:
            if parameter[:5].upper() == "SIZE=" and parameter[5:].isdecimal():
                return int(parameter[5:25])
        return 0

    def command(self, start: str, offered: Container[str]) -> bytes:
        """Without the parameters of extensions that the next hop did not offer."""
        line = start + self.path
        for parameter in self.parameters:
            extension = _EXTENSION_OF.get(parameter.partition("=")[0].upper())
            if extension is None or extension in offered:
                line += " " + parameter
        return _encode(line)


def parse_party(keyword: str, argument: str | None) -> Party | None:
    """`keyword` is `FROM:` or `TO:`. None means bad syntax."""
    if not argument or argument[: len(keyword)].upper() != keyword or _has_break(argument):
        return None
    path = _PATH.match(argument, len(keyword))
    return Party(path[1], _WORD.findall(argument, path.end())) if path else None


def parse_xforward(argument: str | None) -> dict[str, str] | None:
    """Values stay in xtext. None means bad syntax."""
    if not argument or _has_break(argument):
        return None
    attributes = {}
    for word in _WORD.findall(argument):
        name, equals, value = word.partition("=")
        if not equals or name.upper() not in XFORWARD_NAMES:
            return None
        attributes[name.upper()] = value
    return attributes


def xforward_commands(attributes: Mapping[str, str], offered: str) -> list[bytes]:
    names = offered.split()
    words = [f"{name}={value}" for name, value in attributes.items() if name in names]
    line = " ".join(["XFORWARD", *words])
    if words and len(line) <= _MAX_LINE:
        return [_encode(line)]
    return [_encode(f"XFORWARD {word}") for word in words]


def known(attributes: Mapping[str, str], name: str) -> str:
    """An XFORWARD value, or nothing where the client sent a placeholder."""
    value = attributes.get(name, "")
    return "" if value.upper() in ("[UNAVAILABLE]", "[TEMPUNAVAIL]") else value


def _has_break(argument: str) -> bool:
    return "\r" in argument or "\n" in argument or "\0" in argument


def _encode(line: str) -> bytes:
    return line.encode("utf-8", "surrogateescape") + b"\r\n"


class MalformedReply(ValueError):
    pass


class ReplyParser:
    """Takes the wire in chunks of any size."""

    def __init__(self) -> None:
        self._line = b""
        self._reply = b""

    @property
    def is_midway(self) -> bool:
        return bool(self._line or self._reply)

    def feed(self, chunk: bytes) -> list[bytes]:
        """The replies that are now complete."""
        if not (self._line or self._reply) and _PLAIN_REPLY.fullmatch(chunk):
            return [chunk]
        replies = []
        *lines, self._line = (self._line + chunk).split(b"\n")
        for line in lines:
            self._check_size(line)
            line = line.removesuffix(b"\r").replace(b"\r", b" ").replace(b"\0", b" ")
            if not _LINE.fullmatch(line) or not line.startswith(self._reply[:3]):
                raise MalformedReply(f"{line[:60]!r} is not a reply")
            self._reply += line + b"\r\n"
            if line[3:4] != b"-":
                replies.append(self._reply)
                self._reply = b""
        self._check_size(self._line)
        return replies

    def _check_size(self, line: bytes) -> None:
        if len(self._reply) + len(line) > MAX_REPLY_BYTES:
            raise MalformedReply("a reply is too long")


def is_success(reply: bytes) -> bool:
    return reply[:1] == b"2"


def extensions(ehlo_reply: bytes) -> dict[str, str]:
    """Keywords and their parameters, in upper case."""
    lines = ehlo_reply.upper().decode("ascii", "replace").split("\r\n")[1:-1]
    offers = (line[4:].partition(" ") for line in lines)
    return {keyword: parameters for keyword, _, parameters in offers}


def summary(reply: bytes) -> str:
    """The last line, for the log."""
    return reply[:-2].rpartition(b"\n")[2].decode("utf-8", "replace")


class DataDecoder:
    """Takes the wire in chunks of any size, and holds back at most four bytes."""

    def __init__(self) -> None:
        self.rest: bytes | None = None
        """What followed the final dot, once that has come."""
        # A message starts as any line does. This line end is not given out.
        self._held = b"\r\n"
        self._skip = 2

    def feed(self, chunk: bytes) -> bytes:
        """The next bytes of the message, with dots unstuffed."""
        wire = self._held + chunk
        # Most mail has no dot at the start of a line but the final one: then this is the only pass.
        dot = _STUFFED.search(wire)
        if end := dot and _FINAL_DOT.search(wire, dot.start()):
            stop, self.rest = end.start() + 2, wire[end.end() :]
        else:
            stop = len(wire) - _undecided(wire)
            self._held = wire[stop:]
        text = wire[:stop]
        if dot and dot.end() <= stop:
            text = _STUFFED.sub(b"\r\n", text)
        if text and self._skip:
            text, self._skip = text[self._skip :], 0
        return text


def _undecided(wire: bytes) -> int:
    """How many of the last bytes may turn out to belong to the final dot."""
    return next((size for size in (4, 3, 2, 1) if wire.endswith(b"\r\n.\r"[:size])), 0)


def encode(message: bytes, piece_bytes: int = PIECE_BYTES, start: int = 0) -> Iterator[bytes]:
    """The wire form from the line at `start` on, in pieces, without the final dot."""
    if message and not message.endswith(b"\n"):
        message += b"\r\n"
    starts_line = True
    while start < len(message):
        stop = start + piece_bytes
        # A line end must not straddle two pieces.
        if line_end := _LINE_END.search(message, max(start, stop - 2), stop + 2):
            stop = line_end.end()
        piece = message[start:stop]
        if line_end and piece.endswith(b"\r"):
            piece += b"\n"
        piece = _LEADING_DOT.sub(b"\n..", _mend_line_ends(piece))
        yield b"." + piece if starts_line and piece.startswith(b".") else piece
        start, starts_line = stop, piece.endswith(b"\n")


def _mend_line_ends(lines: bytes) -> bytes:
    """A bare LF becomes CRLF. So does a bare CR, but only where CR.CR could end the message."""
    if all_crlf(lines):
        return lines
    lines = to_lf(lines).replace(b"\n", b"\r\n")
    # Twice, because matches overlap in CR.CR.CR.
    return lines.replace(b"\r.\r", b"\r\n.\r").replace(b"\r.\r", b"\r\n.\r")
