"""The rules of a style sheet, and their selectors.

turbohtml's own parser leaves out `@media`, and tinycss2's is too slow for every message.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace
from turbohtml import Element
from turbohtml.convert import css_specificity

from nbfilter.mail.html import css, screens
from nbfilter.mail.html.budget import TooCostlyError, selector_passes
from nbfilter.mail.html.memo import Memo

# Text up to a brace, and after an opening one the whole block, if it holds no other.
_PIECE = re.compile(r"([^{}]*+)(?:(\{)(?:([^{}]*+)(\}))?|\}|$)")
_SELECTOR = re.compile(r"""(?:[^,(\[]|\((?:[^()]|\([^()]*\))*\)?|\[[^\]]*\]?)+""")
# Of each selector in a list, its first class or id, unless that is in brackets or has an escape.
_KEY = re.compile(r"(?:^|,)[^,.#(\[\\]*+(?:[.#]([\w-]++)(?![\\\x80-\U0010ffff]))?")
_PSEUDO_ELEMENT = re.compile(r"(?:::|:(?=before|after|first-l))(.*)", re.I | re.S)
_LAYER_STATEMENT = re.compile(r"@layer\s([^;]*)", re.I)
_SUPPORTS = re.compile(r"@supports\s*(not\s*)?\(([^()]{1,100})\)")
_MAX_NESTING = 8
# A nested rule repeats the selectors around it, so a few bytes could grow without end.
_MAX_REPEATED_CHARACTERS = 300
_MAX_NESTED_CHARACTERS = 50_000
_NOWHERE = Element("p")


class Rule(Struct, eq=False, gc=False):
    selectors: str
    declarations: str
    media: tuple[str, ...]
    """Media queries that must all hold."""
    layer: tuple[str, ...] = ()
    keys: Sequence[str] = ()
    """A page needs one of these classes or ids for it to apply. Every page has the empty one."""


class Selector(Struct, gc=False):
    text: str
    """Without its pseudo-element."""
    pseudo: str
    specificity: tuple[int, int, int]
    passes: int
    """The steps that it takes for each hundred elements."""


def of_element(style: Element) -> str:
    if (style.attr("type") or "text/css").lower() != "text/css":
        return ""
    media = style.attr("media") or "all"
    return style.text if media in ("all", "screen") else f"@media {media}{{{style.text}"


def _rules(sheet: str) -> Iterator[Rule]:
    """A layer is announced by an empty rule. At-rules that hold no style rules are left out."""
    pieces = _PIECE.findall(css.defused(sheet).replace("<!--", " ").replace("-->", " "))
    # For each open block: what its declarations belong to, or None where they are ignored.
    blocks: list[Rule | None] = [Rule("", "", ())]
    room = _MAX_NESTED_CHARACTERS
    for position, (text, opens, content, closes) in enumerate(pieces):
        within, head = blocks[-1], text.strip()
        if within and (within.selectors or head[:1] == "@"):
            text, _, head = head.rpartition(";") if opens else (head, "", "")
            yield from _statements(within, text)
        if not opens:
            if len(blocks) > 1:
                blocks.pop()
            continue
        if within is None or len(blocks) > _MAX_NESTING or not (head := head.lstrip()):
            inner = None
        elif head[0] == "@":
            inner = _at_rule(within, head.lower(), f"{len(sheet)} {position}")
            if inner and inner.layer != within.layer:
                yield replace(inner, selectors="")
        else:
            if within.selectors:
                size = (head.count("&") + head.count(",") + 1) * len(within.selectors)
                room -= min(size, _MAX_REPEATED_CHARACTERS)
                if room < 0:
                    raise TooCostlyError
                head = _nested(head, within.selectors) if size < _MAX_REPEATED_CHARACTERS else "!"
            inner = Rule(head, content, within.media, within.layer, _KEY.findall(head.lower()))
            if closes:
                yield inner
                continue
        if not closes:
            blocks.append(inner)
        elif inner:
            yield from _statements(inner, content)


def _statements(within: Rule, text: str) -> list[Rule]:
    if within.selectors:
        return [replace(within, declarations=text)]
    lists = (names.split(",")[:_MAX_NESTING] for names in _LAYER_STATEMENT.findall(text))
    return [_in_layer(within, name) for names in lists for name in names]


def _at_rule(within: Rule, head: str, own_name: str) -> Rule | None:
    if head.startswith("@media"):
        return replace(within, media=(*within.media, head[6:]))
    if head.startswith("@layer"):
        return _in_layer(within, head[6:] or own_name)
    if (test := _SUPPORTS.fullmatch(head)) and css.is_known(test[2]):
        return None if test[1] else within
    if head.startswith(("@supports", "@container", "@scope")):
        return replace(within, media=(*within.media, screens.SOMETIMES))
    return None


def _in_layer(outer: Rule, name: str) -> Rule:
    return replace(outer, layer=(*outer.layer, *name.strip().lower().split("."))[:_MAX_NESTING])


def _nested(selectors: str, outer: str) -> str:
    whole = (one if "&" in one else f"& {one}" for one in _split(selectors))
    return ",".join(whole).replace("&", f":is({outer})")


def _split(text: str) -> list[str]:
    return _SELECTOR.findall(text) if "," in text else [text]


def _selectors(text: str) -> list[Selector]:
    found = []
    for one in _split(text):
        element, pseudo = one.strip(), ""
        if tail := _PSEUDO_ELEMENT.search(one):
            element, pseudo = one[: tail.start()], tail[1].strip().lower() or "?"
            if not element or element[-1] in " \t\n>+~":
                element += "*"
        try:
            _NOWHERE.matches(element)
            specificity = css_specificity(element)[0]
        except ValueError:  # As in a browser, one bad selector drops its whole rule.
            return []
        found.append(Selector(element, pseudo, specificity, selector_passes(one)))
    return found


RULES = Memo(lambda sheet: list(_rules(sheet)))
SELECTORS = Memo(_selectors)
