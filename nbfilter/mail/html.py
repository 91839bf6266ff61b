"""HTML to the text that a reader sees, in linear time. Both are UTF-8.

Every pattern's terminator is optional, so that nothing unclosed is scanned twice.
"""

import re
from functools import lru_cache
from html import unescape

MAX_HIDDEN_ELEMENTS = 100
MAX_ENTITIES = 20_000

_BLOCKS = b"p|div|br|t[dhr]|table|li|[uod]l|d[dt]|h[1-6r]|blockquote|center|body|pre|option|section"
_UNSEEN = re.compile(
    rb"<(?=[!st])(?:!--(?:-?>|[^-]*(?:-(?!-!?>)[^-]*)*(?:--!?>)?)"
    rb"|(style|script|title)(?![^\s/>])[^<]*(?:<(?!/\1)[^<]*)*)"
)
# Neighbouring block tags go in one match, as layouts are made of little else.
_BLOCK_TAG = rb"</?(?:%b)\b[^>]*>?" % _BLOCKS
_BLOCK_TAGS = re.compile(rb"%b(?:\s*%b){0,20}" % (_BLOCK_TAG, _BLOCK_TAG))
_INLINE_TAG = re.compile(rb"<[a-z/!?][^>]*>?")
_TAG = re.compile(rb"<(/?)([a-z][a-z0-9]*)[^>]*")
_VOID = frozenset(b"img br hr input meta link area col source wbr".split())
# These start at a byte that the regex engine finds fast, and look back for the rest.
_HIDING_STYLE = re.compile(
    rb":(?= ?[nh01])(?:(?<=display:) ?none|(?<=visibility:) ?hidden|(?<=opacity:) ?0(?![.\d])"
    rb"|(?<=font-size:) ?(?P<tiny>0[a-z%]{0,3}|[01](?:\.\d{1,3})?p[xt])(?![.\d]))"
)
_HIDDEN_ATTRIBUTE = re.compile(rb"hidden(?<=[^:]\shidden)(?=[\s=>])")
_WHITE_TEXT = re.compile(rb"""color(?<![-g]color)[:=] ?["']?(?:#?fff(?:fff)?|white)\b""")
_BACKGROUND = re.compile(rb"""(?:background(?:-color)?|bgcolor)[:=](?! ?["']?(?:#?fff|white))""")
_ENTITY = re.compile(rb"&#?\w{1,32};?")


def html_text(html: bytes) -> tuple[bytes, bytes]:
    """The visible text and the text that styles hide, with ASCII in lower case."""
    visible, hidden = _separate_hidden(_without_unseen(html.lower()))
    return _strip_tags(visible), hidden and _strip_tags(hidden)


def _without_unseen(html: bytes) -> bytes:
    # Some mail programs end a comment that is never closed at the next `>`, like a tag.
    closed = max(html.rfind(b"-->"), 0)
    return _UNSEEN.sub(b"", html[:closed] + html[closed:].replace(b"<!--", b"<!"))


def _strip_tags(html: bytes) -> bytes:
    text = _INLINE_TAG.sub(b"", _BLOCK_TAGS.sub(b" ", html)).replace(b"&nbsp;", b" ")
    return _ENTITY.sub(lambda entity: _character(entity[0]), text, MAX_ENTITIES)


@lru_cache(maxsize=2048)
def _character(entity: bytes) -> bytes:
    return unescape(entity.decode()).encode().lower()


def _separate_hidden(html: bytes) -> tuple[bytes, bytes]:
    hints = [*_HIDING_STYLE.finditer(html), *_HIDDEN_ATTRIBUTE.finditer(html)]
    if not _BACKGROUND.search(html):
        hints += _WHITE_TEXT.finditer(html)
    visible, hidden = [], []
    position = searched = 0
    for hint in sorted(hints, key=re.Match.start):
        start = html.rfind(b"<", max(position, searched), hint.start())
        searched = hint.start()
        tag = _TAG.match(html, start, searched) if start >= 0 else None
        if (
            not tag
            or tag[1]
            or tag[2] in _VOID
            or tag.end() < searched
            or not _applies(hint, tag[0])
        ):
            continue
        end = _element_end(html, tag[2], hint.end(), until_resized=hint.lastgroup == "tiny")
        visible.append(html[position:start])
        hidden.append(html[start:end])
        position = end
        if len(hidden) == MAX_HIDDEN_ELEMENTS:
            break
    visible.append(html[position:])
    return b"".join(visible), b" ".join(hidden)


def _applies(hint: re.Match[bytes], tag_so_far: bytes) -> bool:
    """False for the same words in a value such as `title="a hidden gem"`."""
    if hint.re is _HIDDEN_ATTRIBUTE:
        return tag_so_far.count(b'"') % 2 == 0
    return hint.re is _WHITE_TEXT or b"style" in tag_so_far


def _element_end(html: bytes, name: bytes, position: int, until_resized: bool) -> int:
    """Layouts set a font size of 0 on a container and a real one inside, which shows again."""
    depth = 1
    for tag in _TAG.finditer(html, position):
        if until_resized and b"font" in tag[0]:
            return tag.start()
        if tag[2] == name:
            depth += -1 if tag[1] or name == b"p" else 1  # A paragraph ends at the next.
            if depth == 0:
                return tag.start()
    return len(html)
