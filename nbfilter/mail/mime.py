"""A bounded walk over a message's parts. It works on offsets, so attachments are never copied."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from nbfilter.mail import decoding
from nbfilter.mail.decoding import to_lf
from nbfilter.mail.headers import (
    MAX_VALUE_BYTES,
    FieldFinder,
    decode_value,
    header_start,
)

MAX_PARTS = 200
MAX_DEPTH = 12
# Each level of nesting searches its bytes again; this bounds the sum over all levels.
MAX_SEARCHED_BYTES = 64 * 1024 * 1024
# Of all attached messages that have to be decoded before their parts can be found.
MAX_DECODED_BYTES = 2 * 1024 * 1024
# In bytes searched, so that lines which only look like delimiters are bounded too.
_COST_OF_A_FIND = 4096

CONTENT_FIELDS = ("content-type", "content-transfer-encoding", "content-disposition")
MESSAGE_TYPES = (b"message/rfc822", b"message/global")
EXTENSION = re.compile(rb"(\.\w{1,8})\s*\Z")

_FIELDS = FieldFinder((*CONTENT_FIELDS, "subject"))
# A saved web page has the form of a message.
_MESSAGE_FILES = (b".eml", b".mht", b".mhtml")
_MEDIA_TYPE = re.compile(rb"\s*([\w.+-]{1,40}/[\w.+-]{1,80})")
_DELIMITER_END = re.compile(rb"(--)?[ \t\r]{0,200}(?:\n|\Z)")

# Senders leave out semicolons and closing quotes.
_PARAMETER = re.compile(
    rb"""[;\s]([\w.-]{1,40})(?:\*(\d{1,3}))?(\*?)\s{0,8}=\s*(?:"((?:[^"\\]|\\.)*)|([^\s;]+))""",
    re.DOTALL,
)
_MAX_PARAMETERS = 64
_QUOTED_PAIR = re.compile(rb'\\(["\\])')


class Part(NamedTuple):
    media_type: bytes
    fields: dict[bytes, bytes]
    raw: bytes
    """What `start` and `end` count in: the message, or an attached one that was decoded."""
    start: int
    end: int
    origin: int = 0
    """Where `raw` lies in the whole message."""
    alternative_of: int = 0
    """Equal for parts that say the same thing in different forms; otherwise 0."""
    form: int = 0
    """Equal for the parts that together make one of those forms."""

    @property
    def position(self) -> int:
        return self.origin + self.start

    @property
    def encoding(self) -> bytes:
        return self.fields.get(b"content-transfer-encoding", b"")

    @property
    def is_attachment(self) -> bool:
        return b"attachment" in self.fields.get(b"content-disposition", b"")[:20].lower()

    @property
    def extension(self) -> bytes:
        """Of the file name, in lower case and with its dot; empty if there is none."""
        disposition = self.fields.get(b"content-disposition")
        name = disposition and parameter(disposition, b"filename")
        name = name or parameter(self.fields.get(b"content-type", b""), b"name")
        # Windows drops the dots at the end of a name.
        found = name and EXTENSION.search(decode_value(name).lower().rstrip(b". "))
        return found[1] if found else b""

    def parameter(self, name: bytes) -> bytes:
        return parameter(self.fields.get(b"content-type", b""), name)

    def content(self, limit: int, decode: decoding.Decoder = decoding.decode) -> bytes:
        """At most `limit` decoded bytes: the same ones whatever the encoding and line ends."""
        data = decode(self.raw[self.start : min(self.end, self.start + 4 * limit)], self.encoding)
        return data if len(data) <= limit else to_lf(data)[:limit]


def whole(raw: bytes, fields: dict[bytes, bytes], body_start: int) -> Part:
    """A message as one part, given its parsed header."""
    return Part(_media_type(fields), fields, raw, body_start, len(raw))


def parse(raw: bytes, finder: FieldFinder = _FIELDS) -> Part:
    every, body_start = finder.read(raw, header_start(raw), len(raw))
    return whole(raw, dict(reversed(every)), body_start)


def attached_messages(raw: bytes) -> list[bytes]:
    """The messages that this one carries as attachments."""
    return [part.content(len(raw)) for part in outer_parts(parse(raw)) if is_message(part)]


def outer_parts(message: Part) -> list[Part]:
    """The parts that hold content, with attached messages left closed."""
    return _Outer().leaves(message)


class Walk:
    """Keys depend on how this splits a message, apart from the methods that `key` overrides."""

    def __init__(self) -> None:
        self._steps_left = MAX_PARTS
        self._bytes_left = MAX_SEARCHED_BYTES
        self._decoded_bytes_left = MAX_DECODED_BYTES
        self._leaves: list[Part] = []

    def leaves(self, message: Part) -> list[Part]:
        """The parts that hold content, attached messages' included."""
        self._visit(message, 0)
        return self._leaves

    def boundary(self, part: Part) -> bytes:
        return part.parameter(b"boundary")

    def default_type(self, container: Part) -> bytes:
        """RFC 2046, 5.1.5."""
        return b"message/rfc822" if container.media_type == b"multipart/digest" else b"text/plain"

    def message_in(self, part: Part) -> Part | None:
        """The part with its content decoded, if that is a message."""
        if not is_message(part, _MESSAGE_FILES):
            return None
        if decoding.is_encoded(part.encoding):
            raw = part.content(self._decoded_bytes_left * 2 // 3)
            self._decoded_bytes_left -= decoding.size_without_cr(raw)
            part = part._replace(fields={}, raw=raw, start=0, end=len(raw), origin=part.position)
        return part._replace(start=min(header_start(part.raw, part.start), part.end))

    def heading(self, message: Part) -> list[Part]:
        """What mail programs show of an attached message's header."""
        if not (subject := decode_value(message.fields.get(b"subject", b""))):
            return []
        where = message.position, message.alternative_of, message.form
        return [Part(b"text/plain", {}, subject, 0, len(subject), *where)]

    def _visit(self, part: Part, depth: int) -> None:
        message = None
        if part.media_type.startswith(b"multipart/"):
            spans = list(self._split(part)) if depth < MAX_DEPTH else []
        elif message := self.message_in(part):
            part = message
            spans = [(part.start, part.end)] if depth < MAX_DEPTH else []
        else:
            self._leaves.append(part)
            return
        if not spans:
            # A container that cannot be opened must not hide its text.
            self._leaves.append(part._replace(media_type=b"text/plain"))
        raw, origin, group, form = part.raw, part.origin, part.alternative_of, part.form
        for start, end in spans:
            if part.media_type == b"multipart/alternative":
                group, form = part.position, origin + start
            every, body_start = _FIELDS.read(raw, start, end)
            fields = dict(reversed(every))
            media_type = _media_type(fields, self.default_type(part))
            if body_start == start and media_type in MESSAGE_TYPES:  # Past the empty header's line.
                body_start = max(raw.find(b"\n", start, min(start + 2, end)) + 1, start)
            inner = Part(media_type, fields, raw, body_start, end, origin, group, form)
            if message:
                self._leaves += self.heading(inner)
            self._visit(inner, depth + 1)

    def _split(self, part: Part) -> Iterator[tuple[int, int]]:
        boundary = self.boundary(part).rstrip()
        if not boundary:
            return
        delimiter = b"\n--" + boundary
        opened = None
        position = max(part.start - 1, 0)
        while self._steps_left > 0 and self._bytes_left > 0:
            found = part.raw.find(delimiter, position, min(part.end, position + self._bytes_left))
            self._bytes_left -= (found if found >= 0 else part.end) - position
            if found < 0:
                break
            self._bytes_left -= _COST_OF_A_FIND
            position = found + len(delimiter)
            if line := _DELIMITER_END.match(part.raw, position, part.end):
                self._steps_left -= 1
                if opened is not None:
                    yield opened, max(opened, found - (part.raw[found - 1] == ord("\r")))
                if line[1]:
                    return
                opened = line.end()
        if opened is not None:
            yield opened, part.end


class _Outer(Walk):
    """Leaves attached messages closed."""

    def message_in(self, part: Part) -> None:
        return None


def is_message(part: Part, extensions: tuple[bytes, ...] = (b".eml",)) -> bool:
    return part.media_type in MESSAGE_TYPES or part.extension in extensions


def _media_type(fields: dict[bytes, bytes], default: bytes = b"text/plain") -> bytes:
    match = _MEDIA_TYPE.match(fields.get(b"content-type", b""))
    return match[1].lower() if match else default


def parameter(field: bytes, name: bytes) -> bytes:
    """The value of a lower-case name (RFC 2045 and 2231); empty if there is none."""
    return _value(field[:MAX_VALUE_BYTES], name) if field.lower().find(name) >= 0 else b""


# Most text parts have one of a few dozen Content-Type fields.
@lru_cache(maxsize=128)
def _value(field: bytes, name: bytes) -> bytes:
    plain = None
    pieces: dict[int, tuple[bytes, bytes]] = {}
    for match in islice(_PARAMETER.finditer(field), _MAX_PARAMETERS):
        found, number, star, quoted, bare = match.groups(b"")
        if found.lower() == name:
            value = _QUOTED_PAIR.sub(rb"\1", quoted) if b"\\" in quoted else quoted or bare
            if number or star:
                pieces.setdefault(int(number or 0), (star, value))
            elif plain is None:
                plain = value
    return _joined(pieces) if pieces else plain or b""


def _joined(pieces: dict[int, tuple[bytes, bytes]]) -> bytes:
    charset, data = b"", b""
    for number, (is_escaped, value) in sorted(pieces.items()):
        if is_escaped and number == 0 and value.count(b"'") >= 2:
            charset, _, value = value.split(b"'", 2)
        data += unquote_to_bytes(value) if is_escaped else value
    return decoding.to_utf8(data, charset)
