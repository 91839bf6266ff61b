"""A bounded walk over a message's parts. It works on offsets, so attachments are never copied."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nbfilter.mail import charsets, transfer
from nbfilter.mail.headers import (
    MAX_VALUE_BYTES,
    FieldFinder,
    decode_value,
    header_end,
    header_start,
)
from nbfilter.mail.line_ends import to_lf

MAX_PARTS = 200
MAX_DEPTH = 12
# Each level of nesting searches its bytes again; this bounds the sum over all levels.
MAX_SEARCHED_BYTES = 64 * 1024 * 1024
# In bytes searched, so that lines which only look like delimiters are bounded too.
_COST_OF_A_FIND = 4096

CONTENT_FIELDS = ("content-type", "content-transfer-encoding", "content-disposition")

_FIELDS = FieldFinder(CONTENT_FIELDS)
_MEDIA_TYPE = re.compile(rb"\s*([\w.+-]{1,40}/[\w.+-]{1,80})")
_VALUE = rb"""\s*=\s*(?:"([^"]*)|([^\s;]+))"""
_BOUNDARY = re.compile(rb"[;\s](?i:boundary)(?:\*\d{1,3})?" + _VALUE)
_CHARSET = re.compile(rb"[;\s](?i:charset)" + _VALUE)
_FILENAME = re.compile(rb"[Nn](?i:ame)(?:\*\d{0,3}\*?)?" + _VALUE)
_EXTENSION = re.compile(rb"(\.\w{1,8})\s*\Z")
_DELIMITER_END = re.compile(rb"(--)?[ \t\r]{0,200}(?:\n|\Z)")
_MESSAGE_TYPES = (b"message/rfc822", b"message/global")


class Part(NamedTuple):
    media_type: bytes
    fields: dict[bytes, bytes]
    start: int
    end: int
    alternative_of: int
    """Equal for parts that say the same thing in different forms; otherwise 0."""

    @property
    def extension(self) -> bytes:
        """Of the file name, in lower case and with its dot; empty if there is none."""
        for field in (b"content-disposition", b"content-type"):
            if field in self.fields and (name := _parameter(_FILENAME, self.fields[field])):
                found = _EXTENSION.search(decode_value(name).lower())
                return found[1] if found else b""
        return b""

    def text(self, raw: bytes, limit: int) -> bytes:
        """The content in UTF-8."""
        charset = _parameter(_CHARSET, self.fields.get(b"content-type", b"")).strip(b"'")
        data = self.content(raw, limit)
        if b"16" in charset:  # Where a CR was added in transport, it would misalign UTF-16.
            data = to_lf(data)
        return charsets.to_utf8(data, charset)

    def content(self, raw: bytes, limit: int) -> bytes:
        """At most `limit` decoded bytes: the same ones whatever the encoding and line ends."""
        encoded = raw[self.start : min(self.end, self.start + 4 * limit)]
        data = transfer.decode(encoded, self.fields.get(b"content-transfer-encoding", b""))
        return data if len(data) <= limit else to_lf(data)[:limit]


def leaves(raw: bytes, fields: dict[bytes, bytes], body_start: int) -> list[Part]:
    """The parts that hold content, attached messages' included, given the parsed top header."""
    whole = Part(_media_type(fields), fields, body_start, len(raw), 0)
    if whole.media_type.startswith(b"text/"):
        return [whole]
    return _Walk(raw, into_messages=True).run(whole)


def attached_messages(raw: bytes) -> list[bytes]:
    """The messages that this one carries as attachments."""
    body_start = header_end(raw)
    fields = _FIELDS.find(raw[header_start(raw) : body_start])
    whole = Part(_media_type(fields), fields, body_start, len(raw), 0)
    return [
        part.content(raw, len(raw))
        for part in _Walk(raw, into_messages=False).run(whole)
        if part.media_type in _MESSAGE_TYPES or part.extension == b".eml"
    ]


class _Walk:
    def __init__(self, raw: bytes, into_messages: bool) -> None:
        self._raw = raw
        self._into_messages = into_messages
        self._steps_left = MAX_PARTS
        self._bytes_left = MAX_SEARCHED_BYTES
        self._leaves: list[Part] = []

    def run(self, whole: Part) -> list[Part]:
        self._visit(whole, 0)
        return self._leaves

    def _visit(self, part: Part, depth: int) -> None:
        if part.media_type.startswith(b"multipart/"):
            spans = list(self._split(part)) if depth < MAX_DEPTH else []
        elif self._into_messages and part.media_type in _MESSAGE_TYPES:
            spans = [(part.start, part.end)] if depth < MAX_DEPTH else []
        else:
            self._leaves.append(part)
            return
        if not spans:
            # A container that cannot be opened must not hide its text.
            self._leaves.append(part._replace(media_type=b"text/plain"))
        group = part.start if part.media_type == b"multipart/alternative" else part.alternative_of
        for start, end in spans:
            body_start = header_end(self._raw, start, end)
            fields = _FIELDS.find(self._raw[start:body_start])
            self._visit(Part(_media_type(fields), fields, body_start, end, group), depth + 1)

    def _split(self, part: Part) -> Iterator[tuple[int, int]]:
        boundary = _parameter(_BOUNDARY, part.fields[b"content-type"]).rstrip()
        if not boundary:
            return
        delimiter = b"\n--" + boundary
        opened = None
        position = max(part.start - 1, 0)
        while self._steps_left > 0 and self._bytes_left > 0:
            found = self._raw.find(delimiter, position, min(part.end, position + self._bytes_left))
            self._bytes_left -= (found if found >= 0 else part.end) - position
            if found < 0:
                break
            self._bytes_left -= _COST_OF_A_FIND
            position = found + len(delimiter)
            if line := _DELIMITER_END.match(self._raw, position, part.end):
                self._steps_left -= 1
                if opened is not None:
                    yield opened, max(opened, found - (self._raw[found - 1] == ord("\r")))
                if line[1]:
                    return
                opened = line.end()
        if opened is not None:
            yield opened, part.end


def _media_type(fields: dict[bytes, bytes]) -> bytes:
    match = _MEDIA_TYPE.match(fields.get(b"content-type", b""))
    return match[1].lower() if match else b"text/plain"


def _parameter(pattern: re.Pattern[bytes], value: bytes) -> bytes:
    """The first value, or all the numbered pieces of one."""
    pieces = [quoted or bare for quoted, bare in pattern.findall(value, 0, MAX_VALUE_BYTES)]
    return b"".join(pieces if b"*1" in value else pieces[:1])
