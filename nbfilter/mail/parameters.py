"""The parameters of Content-Type and Content-Disposition (RFC 2045 and RFC 2231)."""

import re
from functools import lru_cache
from itertools import islice
from urllib.parse import unquote_to_bytes

from nbfilter.mail import charsets
from nbfilter.mail.headers import MAX_VALUE_BYTES

# Senders leave out semicolons and closing quotes.
_PARAMETER = re.compile(
    rb"""[;\s]([\w.-]{1,40})(?:\*(\d{1,3}))?(\*?)\s{0,8}=\s*(?:"((?:[^"\\]|\\.)*)|([^\s;]+))""",
    re.DOTALL,
)
_MAX_PARAMETERS = 64
_QUOTED_PAIR = re.compile(rb'\\(["\\])')


def parameter(field: bytes, name: bytes) -> bytes:
    """The value of a lower-case name; empty if there is none."""
    return _value(field[:MAX_VALUE_BYTES], name) if name in field.lower() else b""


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
    return charsets.to_utf8(data, charset)
