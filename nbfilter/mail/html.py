"""HTML to the text that a reader sees, in linear time.

Every pattern's terminator is optional, so that nothing unclosed is scanned twice.
"""

import re
from html import unescape

MAX_HIDDEN_ELEMENTS = 100

_BLOCKS = "p|div|br|t[dhr]|table|li|[uod]l|d[dt]|h[1-6r]|blockquote|center|body|pre|option|section"
_UNSEEN = re.compile(
    r"<(?:!--(?:-?>|[^-]*(?:-(?!-!?>)[^-]*)*(?:--!?>)?)"
    r"|(style|script|title)\b[^<]*(?:<(?!/\1)[^<]*)*)"
)
_BLOCK_TAG = re.compile(rf"</?(?:{_BLOCKS})\b[^>]*>?")
_INLINE_TAG = re.compile(r"<[a-z/!?][^>]*>?")
_TAG = re.compile(r"<(/?)([a-z][a-z0-9]*)[^>]*")
_VOID = frozenset({"img", "br", "hr", "input", "meta", "link", "area", "col", "source", "wbr"})
# Each starts at the colon, which the regex engine finds fast, and looks back for the property.
_HIDING_STYLE = re.compile(
    r":(?<=[ye]:)(?:(?<=display:) ?none|(?<=visibility:) ?hidden|(?<=opacity:) ?0(?![.\d])"
    r"|(?<=font-size:) ?(?P<tiny>0[a-z%]{0,3}|[01](?:\.\d{1,3})?p[xt])(?![.\d]))"
)
_HIDDEN_ATTRIBUTE = re.compile(r" hidden(?=[\s=>])")
_WHITE_TEXT = re.compile(r"""color(?<![-g]color)[:=] ?["']?(?:#?fff(?:fff)?|white)\b""")
_BACKGROUND = re.compile(r"""(?:background(?:-color)?|bgcolor)[:=](?! ?["']?(?:#?fff|white))""")
_ENTITY = re.compile(r"&#?\w{1,32};?", re.A)


def html_text(html: str) -> tuple[str, str]:
    """The visible text and the text that styles hide, both in lower case."""
    visible, hidden = _separate_hidden(_UNSEEN.sub("", html.lower()))
    return _strip_tags(visible), _strip_tags(hidden)


def _strip_tags(html: str) -> str:
    text = _INLINE_TAG.sub("", _BLOCK_TAG.sub(" ", html)).replace("&nbsp;", " ")
    return _ENTITY.sub(lambda entity: unescape(entity[0]).lower(), text)


def _separate_hidden(html: str) -> tuple[str, str]:
    hints = [*_HIDING_STYLE.finditer(html), *_HIDDEN_ATTRIBUTE.finditer(html)]
    if not _BACKGROUND.search(html):
        hints += _WHITE_TEXT.finditer(html)
    visible, hidden = [], []
    position = searched = 0
    for hint in sorted(hints, key=re.Match.start)[:MAX_HIDDEN_ELEMENTS]:
        start = html.rfind("<", max(position, searched), hint.start())
        searched = hint.start()
        tag = _TAG.match(html, start) if start >= 0 else None
        if not tag or tag[1] or tag[2] in _VOID or tag.end() < hint.start():
            continue
        end = _element_end(html, tag[2], tag.end(), until_resized=hint.lastgroup == "tiny")
        visible.append(html[position:start])
        hidden.append(html[start:end])
        position = end
    visible.append(html[position:])
    return "".join(visible), " ".join(hidden)


def _element_end(html: str, name: str, position: int, until_resized: bool) -> int:
    """Layouts set a font size of 0 on a container and a real one inside, which shows again."""
    depth = 1
    for tag in _TAG.finditer(html, position):
        if until_resized and "font" in tag[0]:
            return tag.start()
        if tag[2] == name:
            depth += -1 if tag[1] else 1
            if depth == 0:
                return tag.start()
    return len(html)
