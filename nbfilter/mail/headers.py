"""Finding and decoding header fields."""

import binascii
import re
from collections.abc import Iterable

from nbfilter.mail import charsets, transfer
from nbfilter.mail.spacing import squeeze

MAX_HEADER_BYTES = 256 * 1024
MAX_VALUE_BYTES = 4096

_NAME = rb"[!-9;-~]{1,200}+[ \t]{0,8}+:"
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?:>?From (?![ \t]*:)[^\n]{0,998}\n)?")
_STARTS_FIELD = re.compile(_NAME + rb"|[ \t]")
_LAST_LINE_END = re.compile(rb"\n(?![ \t]|" + _NAME + rb")(\r?\n)?")
_ENCODED_WORD = rb"=\?([^?\s]{1,60})\?([bBqQ])\?([^?]*)\?="
_ONE_ENCODED_WORD = re.compile(_ENCODED_WORD)
_ENCODED_WORDS = re.compile(_ENCODED_WORD + rb"(?:\s*" + _ENCODED_WORD + rb")*")


def header_start(raw: bytes, start: int = 0) -> int:
    """Where the first field begins: past a byte order mark and an mbox `From ` line."""
    match = _FIRST_LINE.match(raw, start)
    return match.end() if match else start


def header_end(raw: bytes, start: int | None = None, end: int | None = None) -> int:
    """Where the body begins. As in Postfix, a line that is no field also ends the header."""
    start = header_start(raw) if start is None else start
    end = len(raw) if end is None else end
    if not _STARTS_FIELD.match(raw, start, end):
        return start
    match = _LAST_LINE_END.search(raw, start, min(end, start + MAX_HEADER_BYTES))
    return match.end() if match else min(end, start + MAX_HEADER_BYTES)


def header_of(raw: bytes) -> bytes:
    start = header_start(raw)
    return raw[start : header_end(raw, start)]


class FieldFinder:
    """Picks the fields with the given lower-case names out of a header in one scan."""

    def __init__(self, names: Iterable[str]) -> None:
        # A plain first letter lets the regex engine rule out most names in one step.
        choices = "|".join(
            f"{initial}(?i:{name[1:]})" for name in names for initial in (name[0].upper(), name[0])
        )
        pattern = rf"\n(?![ \t])({choices})[ \t]{{0,8}}+:([^\n]*+(?:\n[ \t][^\n]*+){{0,200}})"
        self._findall = re.compile(pattern.encode()).findall

    def find(self, header: bytes) -> dict[bytes, bytes]:
        """The first value of each field, still folded and encoded."""
        return dict(reversed(self.find_all(header)))

    def find_all(self, header: bytes) -> list[tuple[bytes, bytes]]:
        """Each field's name in lower case, and its value, from the top down."""
        return [(name.lower(), value) for name, value in self._findall(b"\n" + header)]


def decode_value(value: bytes, to_utf8: charsets.Converter = charsets.to_utf8) -> bytes:
    """One line of UTF-8: unfolded, with encoded words decoded."""
    line = b" ".join(value[:MAX_VALUE_BYTES].split())
    if b"=?" in line:
        return squeeze(_ENCODED_WORDS.sub(lambda run: _decode_words(run, to_utf8), line))
    return line if line.isascii() else squeeze(line)


def first_value(raw: bytes, name: str) -> str:
    name = name.lower()
    return decode_value(FieldFinder([name]).find(header_of(raw)).get(name.encode(), b"")).decode()


def _decode_words(run: re.Match[bytes], to_utf8: charsets.Converter) -> bytes:
    # Senders split a character between words, so neighbours in one charset are decoded together.
    pieces: list[tuple[bytes, bytes]] = []
    for label, encoding, text in _ONE_ENCODED_WORD.findall(run[0]):
        charset = label.partition(b"*")[0].lower()
        data = transfer.from_base64(text) if encoding in b"bB" else binascii.a2b_qp(text, True)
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
