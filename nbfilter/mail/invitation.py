"""What a mail program shows of an invitation (RFC 5545)."""

import re

_FOLD = re.compile(rb"\r?\n[ \t]")
_PROPERTY = re.compile(
    rb"\n(?:summary|description|location|url|comment|x-alt-desc)"
    rb"""(?:;(?:[^":\n]|"[^"\n]*"){0,500})?:([^\r\n]+)""",
    re.I,
)
_ORGANIZER = re.compile(rb"""\norganizer[^\n]{0,500}?;cn=(?:"([^"\r\n]+)|([^;:\r\n]+))""", re.I)
# Each value may be a page to parse. Those past this many are read as one.
_MAX_VALUES = 50


def shown_values(calendar: bytes) -> list[bytes]:
    """The text of each property that is for people, once. Some programs put HTML in any of them."""
    unfolded = _FOLD.sub(b"", calendar)
    names = [quoted or bare for quoted, bare in _ORGANIZER.findall(unfolded)]
    found = list(dict.fromkeys(_PROPERTY.findall(unfolded)))
    values = [
        *found[:_MAX_VALUES],
        b"\n".join(found[_MAX_VALUES:]),
        b"\n".join(dict.fromkeys(names)),
    ]
    return [_unescape(value) for value in values if value]


def _unescape(value: bytes) -> bytes:
    for escaped, plain in ((b"\\\\", b"\0"), (b"\\n", b"\n"), (b"\\N", b"\n"), (b"\\", b"")):
        value = value.replace(escaped, plain)
    return value.replace(b"\0", b"\\")
