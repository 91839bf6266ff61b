"""Text that is drawn although the page has no text node for it."""

import re
import sys

from turbohtml import Element, Token

_WITHOUT_LABEL = frozenset(("hidden", "password", "checkbox", "radio", "file", "range", "color"))
_CONTENT = re.compile(r"(?:^|;)\s*content\s*:([^;]*)", re.I)
_PIECE = re.compile(
    r"""attr\( ?([\w-]+)|url\([^)]*|"((?:[^"\\]|\\.)*)"?|'((?:[^'\\]|\\.)*)'?|/.*""", re.I | re.S
)
_ESCAPE = re.compile(r"\\(?:([0-9a-f]{1,6})\s?|(.))", re.I | re.S)
_LETTER = re.compile(r"\w")
_MAX_CHARACTERS = 6000


def label(field: Element | Token) -> str:
    """What an `input` shows."""
    if (field.attr("type") or "").lower() in _WITHOUT_LABEL or field.attr("src"):
        return ""
    return (field.attr("value") or field.attr("placeholder") or "")[:_MAX_CHARACTERS]


def content(declarations: str, element: Element | None = None) -> str:
    """The words of the `content` that wins. Bullets and icons are none."""
    values = _CONTENT.findall(declarations)
    winner = max(
        reversed(values), key=lambda value: value.lower().endswith("important"), default=""
    )
    text = ""
    for name, double, single in _PIECE.findall(winner[:_MAX_CHARACTERS]):
        if name:
            text += name if element is None else element.attr(name.lower()) or ""
        text = (text + _ESCAPE.sub(_unescape, double or single))[:_MAX_CHARACTERS]
    return text if _LETTER.search(text) else ""


def _unescape(escape: re.Match[str]) -> str:
    if not escape[1]:
        return escape[2]
    code = int(escape[1], 16)
    return chr(code) if 0 < code < 0xD800 or 0xE000 <= code <= sys.maxunicode else "\ufffd"
