"""What a mail program shows of an invitation (RFC 5545)."""

import re

_FOLD = re.compile(rb"\r?\n[ \t]")
_PROPERTY = re.compile(
    rb"\n(?:summary|description|location|url|comment|x-alt-desc)"
    rb"""(?:;(?:[^":\n]|"[^"\n]*"){0,500})?:([^\r\n]+)""",
    re.I,
)
_MAX_PROPERTIES = 50


def shown_values(calendar: bytes) -> list[bytes]:
    """The text of each property that is for people, once. Some programs put HTML in any of them."""
    found = _PROPERTY.findall(_FOLD.sub(b"", calendar))[:_MAX_PROPERTIES]
    return list(dict.fromkeys(_unescape(value) for value in found))


def _unescape(value: bytes) -> bytes:
    for escaped, plain in ((b"\\\\", b"\0"), (b"\\n", b"\n"), (b"\\N", b"\n"), (b"\\", b"")):
        value = value.replace(escaped, plain)
    return value.replace(b"\0", b"\\")
