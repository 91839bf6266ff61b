"""The key that names a message, however it was stored or delivered.

Stored votes are found by it, so for every message it must stay what release 1.0.0 computed. That is
why this file reads mail by that release's rules, and takes no part in later improvements.
tests/release/test_golden.py pins the result. Scoring does not compute it.
"""

import re
from functools import lru_cache
from hashlib import sha256

from nbfilter.mail import decoding, mime
from nbfilter.mail.decoding import to_lf
from nbfilter.mail.headers import MAX_VALUE_BYTES, FieldFinder, decode_value
from nbfilter.mail.mime import Part

_FIELD_BYTES = 400
_SUBJECT_BYTES = 300
_TEXT_BYTES = 600 * 1024
_ATTACHMENT_BYTES = 16 * 1024

_FINDER = FieldFinder(("from", "subject", "date", "message-id", *mime.CONTENT_FIELDS))
_SUBJECT_TAGS = re.compile(
    rb"(?:[\[({*]{1,5} ?(?:(?:possible|probable|likely) )?(?:spam|junk)\?? ?[\])}*]{1,5} ?)+", re.I
)
_HTML_TYPES = (b"text/html", b"application/xhtml+xml")
_VALUE = rb"""\s*=\s*(?:"([^"]*)|([^\s;]+))"""
_BOUNDARY = re.compile(rb"[;\s](?i:boundary)(?:\*\d{1,3})?" + _VALUE)
_CHARSET = re.compile(rb"[;\s](?i:charset)" + _VALUE)
_FILENAME = re.compile(rb"[Nn](?i:ame)(?:\*\d{0,3}\*?)?" + _VALUE)


def key_of(raw: bytes) -> bytes:
    return message_key(mime.parse(raw, _FINDER))


def message_key(message: Part) -> bytes:
    """Covers the body, as the sender chooses the Message-ID; ignores what mailboxes rewrite."""
    *pieces, subject = (
        decode_value(message.fields.get(name, b""), _to_utf8)[:_FIELD_BYTES]
        for name in (b"from", b"date", b"message-id", b"subject")
    )
    if tags := _SUBJECT_TAGS.match(subject):
        subject = subject[tags.end() :]
    pieces.append(subject[:_SUBJECT_BYTES])
    attachments = []
    bytes_left = _TEXT_BYTES
    for part in sorted(_Walk().leaves(message), key=_order):
        if _is_text(part):
            allowance = bytes_left * 2 // 3
            pieces.append(text := _text(part, allowance))
            bytes_left -= min(decoding.size_without_cr(text), allowance)
        else:
            attachments.append(part.content(_ATTACHMENT_BYTES, decoding.decode_standard))
    return sha256(b"\0".join(pieces + attachments).translate(None, b" \t\r\n>")).digest()[:16]


class _Walk(mime.Walk):
    def boundary(self, part: Part) -> bytes:
        return _parameter(_BOUNDARY, part.fields[b"content-type"])

    def default_type(self, container: Part) -> bytes:
        return b"text/plain"

    def message_in(self, part: Part) -> Part | None:
        return part if part.media_type in mime.MESSAGE_TYPES else None

    def heading(self, message: Part) -> list[Part]:
        return []


def _order(part: Part) -> tuple[bool, int, bool, int]:
    return (
        part.is_attachment and not part.alternative_of,
        part.alternative_of or part.start,
        part.media_type not in _HTML_TYPES,
        -part.start,
    )


def _is_text(part: Part) -> bool:
    if part.media_type.startswith(b"text/") or part.media_type in _HTML_TYPES:
        return True
    for field in (b"content-disposition", b"content-type"):
        if name := _parameter(_FILENAME, part.fields.get(field, b"")):
            found = mime.EXTENSION.search(decode_value(name, _to_utf8).lower())
            return found is not None and found[1] in (b".htm", b".html")
    return False


def _text(part: Part, limit: int) -> bytes:
    charset = _parameter(_CHARSET, part.fields.get(b"content-type", b"")).strip(b"'")
    data = part.content(limit, decoding.decode_standard)
    return _to_utf8(to_lf(data) if b"16" in charset else data, charset)


def _to_utf8(data: bytes, charset: bytes) -> bytes:
    return decoding.convert(data, _codec(charset[:40].decode("latin-1").lower()))


_codec = lru_cache(maxsize=256)(decoding.web_codec)


def _parameter(pattern: re.Pattern[bytes], value: bytes) -> bytes:
    pieces = [quoted or bare for quoted, bare in pattern.findall(value, 0, MAX_VALUE_BYTES)]
    return b"".join(pieces if b"*1" in value else pieces[:1])
