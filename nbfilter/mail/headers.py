"""Finding and decoding header fields."""

import binascii
import re
from collections.abc import Iterable

from nbfilter.mail import decoding
from nbfilter.mail.spacing import squeeze, with_joiners

MAX_HEADER_BYTES = 256 * 1024
MAX_VALUE_BYTES = 4096

Fields = list[tuple[bytes, bytes]]
"""From the top down: each name in lower case, and its value, still folded and encoded."""

_NAME = r"[!-9;-~]{1,200}+[ \t]{0,8}+:"
_VALUE = r"[^\n]*+(?:\n[ \t][^\n]*+){0,200}"
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?:>?From (?![ \t]*:)[^\n]{0,998}\n)?")
_ENCODED_WORD = rb"=\?([^?\s]{1,60})\?([bBqQ])\?([^?]*)\?="
_ONE_ENCODED_WORD = re.compile(_ENCODED_WORD)
_ENCODED_WORDS = re.compile(_ENCODED_WORD + rb"(?:\s*" + _ENCODED_WORD + rb")*")


def header_start(raw: bytes, start: int = 0) -> int:
    """Where the first field begins: past a byte order mark and an mbox `From ` line."""
    match = raw.startswith((b"From ", b">", b"\xef"), start) and _FIRST_LINE.match(raw, start)
    return match.end() if match else start


class FieldFinder:
    """Finds the fields with the given lower-case names, and the header's end, in one scan."""

    def __init__(self, names: Iterable[str]) -> None:
        # A plain first letter lets the regex engine rule out most names in one step.
        endings: dict[str, list[str]] = {}
        for name in names:
            for initial in {name[0].upper(), name[0]}:
                endings.setdefault(initial, []).append(name[1:])
        choices = "|".join(f"{key}(?i:{'|'.join(endings[key])})" for key in sorted(endings))
        # As in Postfix, a line that is no field ends the header. It matches with all that follows.
        line = rf"\n(?![ \t])(?:({choices or '(?!)'})[ \t]{{0,8}}+:|(?!{_NAME}))"
        self._findall = re.compile(rf"{line}((?(1){_VALUE}|(?s:.*)))".encode()).findall

    def read(self, raw: bytes, start: int, end: int) -> tuple[Fields, int]:
        """The fields of the header that begins at `start`, and where its body begins."""
        end = min(end, start + MAX_HEADER_BYTES)
        found = self._findall(b"\n" + raw[start:end])
        if found and not found[-1][0]:
            rest = found.pop()[1]
            end -= len(rest)
            if end > start:
                end += 2 if rest[:2] == b"\r\n" else rest[:1] == b"\n"
        return [(name.lower(), value) for name, value in found], end

    def find_all(self, raw: bytes) -> Fields:
        return self.read(raw, header_start(raw), len(raw))[0]

    def find(self, raw: bytes) -> dict[bytes, bytes]:
        """The first value of each field."""
        return dict(reversed(self.find_all(raw)))


_NO_FIELDS = FieldFinder(())


def header_end(raw: bytes, start: int | None = None, end: int | None = None) -> int:
    """Where the body begins."""
    start = header_start(raw) if start is None else start
    return _NO_FIELDS.read(raw, start, len(raw) if end is None else end)[1]


def header_of(raw: bytes) -> bytes:
    start = header_start(raw)
    return raw[start : header_end(raw, start)]


def decode_value(value: bytes, to_utf8: decoding.Converter = decoding.to_utf8) -> bytes:
    """One line of UTF-8: unfolded, with encoded words decoded."""
    line = b" ".join(value[:MAX_VALUE_BYTES].split())
    if line.find(b"=?") >= 0:
        return squeeze(_ENCODED_WORDS.sub(lambda run: _decode_words(run, to_utf8), line))
    return line if line.isascii() else squeeze(line)


def first_value(raw: bytes, name: str) -> str:
    name = name.lower()
    return decode_value(FieldFinder([name]).find(raw).get(name.encode(), b"")).decode()


def shown_value(raw: bytes, name: str) -> str:
    """As `first_value`, but for people to read."""
    value = FieldFinder([name]).find(raw).get(name.encode(), b"")
    line = b" ".join(value[:MAX_VALUE_BYTES].split())
    decoded = _ENCODED_WORDS.sub(lambda run: _decode_words(run, decoding.to_utf8), line)
    return with_joiners(decoded.decode(errors="replace"))


def _decode_words(run: re.Match[bytes], to_utf8: decoding.Converter) -> bytes:
    # Senders split a character between words, so neighbours in one charset are decoded together.
    pieces: list[tuple[bytes, bytes]] = []
    for label, encoding, text in _ONE_ENCODED_WORD.findall(run[0]):
        charset = label.partition(b"*")[0].lower()
        data = decoding.from_base64(text) if encoding in b"bB" else binascii.a2b_qp(text, True)
        if pieces and pieces[-1][0] == charset:
            data = pieces.pop()[1] + data
        pieces.append((charset, data))
    return b"".join(to_utf8(data, name) for name, data in pieces)


def parse_date(value: bytes) -> float | None:
    """Seconds since 1970, or None for what is no date."""
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and scoring needs no dates.

    try:
        parsed = parsedate_tz(value.decode("latin-1"))
        return float(mktime_tz((*parsed[:9], parsed[9] or 0))) if parsed else None
    except (ValueError, OverflowError, IndexError):
        return None
