"""The text of a page that is past the budget: without a tree, and so in linear time.

No text may be lost, so text is hidden only where nothing could show it. Other text that looks
hidden comes last, where it cannot push the rest out of the excerpt.
"""

import re
from itertools import islice

import turbohtml
from msgspec import Struct
from turbohtml import Token, TokenType

from nbfilter.mail.html import generated
from nbfilter.mail.html.tags import BLOCKS

_HIDING = r"(display\s*:\s*none|visibility\s*:\s*hidden|opacity\s*:\s*0|font-size\s*:\s*0(?:px)?)"
_SURELY_HIDES = re.compile(rf"(?:[\w\s:;.,#%!-]*;)?\s*{_HIDING}\s*(?:!important\s*)?(?:;|$)", re.A)
_MAY_HIDE = re.compile(rf"{_HIDING}(?![.\d])|color\s*:\s*(?:#f.f|white|transparent)|:\s*-\d{{3}}")
_MAY_UNDO = re.compile(r"all\s*:|anim|first-l|[\\&\v]|/\*")  # `\v` is no space in CSS.
_CLASS_RULE = re.compile(r"\.([\w-]{1,99}+)\s*+\{([^{}]{0,300})")
_CONTENT = re.compile(r"content\s*:[^;}]*", re.I)
_TAG = re.compile(r"<[a-zA-Z/][^<>]*>?")
_TEXT, _START_TAG = TokenType.TEXT, TokenType.START_TAG
_CODE = frozenset(("style", "script"))
_INHERITED = ("visibility", "font")
# These start tags close no element. Nor do `div` and `p`, inside a `div`.
_INLINE = frozenset(("span", "font", "b", "i", "u", "em", "strong", "small"))
_WITHIN = dict.fromkeys((*_INLINE, "p"), _INLINE) | {"div": _INLINE | {"div", "p"}}
_MAX_STYLE_CHARACTERS = 300
_MAX_GENERATED = 100
# Shorter text stays in its place, as it may be part of a word.
_MIN_MOVED_CHARACTERS = 100


class _Suspect(Struct, gc=False):
    reason: str
    """The property or attribute that hides it. Empty if it only looks hidden."""
    start: int
    end: int | None = None


def skim(html: str) -> tuple[str, str]:
    """The visible and the hidden text."""
    lower = html.lower()
    classes = {name for name, text in _CLASS_RULE.findall(lower) if _MAY_HIDE.search(text)}
    pieces, suspects, code = _scan(html, classes)
    sheets = " ".join(code)
    sure = _beyond_undoing(sheets.lower())
    hidden: list[str] = []
    last = [generated.content(it[0]) for it in islice(_CONTENT.finditer(sheets), _MAX_GENERATED)]
    if "<svg" in lower or "<math" in lower:  # There, what follows `<style>` may be markup.
        last += [_TAG.sub(" ", text[tag.start() :]) for text in code if (tag := _TAG.search(text))]
    for suspect in suspects:
        text = "".join(own := pieces[suspect.start : suspect.end])
        if suspect.reason in sure or len(text) >= _MIN_MOVED_CHARACTERS:
            (hidden if suspect.reason in sure else last).append(text)
            pieces[suspect.start : suspect.end] = [""] * len(own)
    return " ".join(["".join(pieces), *last]), " ".join(hidden)


def _scan(html: str, classes: set[str]) -> tuple[list[str], list[_Suspect], list[str]]:
    """A suspect element is taken to end at the first tag that could close it or undo its style."""
    pieces: list[str] = []
    suspects: list[_Suspect] = []
    code: list[str] = []
    unclosed: list[str] = []
    into = pieces
    for token in turbohtml.tokenize(html):
        if (tag := token.tag) is None:
            if token.type is _TEXT:
                into.append(token.data or "")
            elif (comment := token.data or "").startswith("[CDATA["):  # Text, in a drawing.
                into.append(comment[7:-2])
            continue
        starts = token.type is _START_TAG
        into = code if starts and tag in _CODE else pieces
        if unclosed and tag not in ("br", "img"):
            if starts and suspects[-1].reason not in _INHERITED and tag in _WITHIN[unclosed[0]]:
                unclosed.append(tag)
            elif starts or unclosed.pop() != tag or not unclosed:
                suspects[-1].end, unclosed = len(pieces), []
        if tag in BLOCKS:
            pieces.append(" ")
        if unclosed or not token.attrs or not starts:
            continue
        if tag == "input":
            pieces.append(f" {generated.label(token)} ")
        elif tag == "iframe":
            pieces.append(_TAG.sub(" ", f" {token.attr('srcdoc') or ''} "))
        elif tag in _WITHIN and (reason := _suspicion(token, classes)) is not None:
            # In a drawing, `font` is another element, and any tag of HTML closes it.
            suspects.append(_Suspect("" if tag == "font" else reason, len(pieces)))
            unclosed = [tag]
    return pieces, suspects, code


def _suspicion(tag: Token, classes: set[str]) -> str | None:
    style = (tag.attr("style") or "").lower()
    if style and _MAY_HIDE.search(style, 0, _MAX_STYLE_CHARACTERS):
        found = _SURELY_HIDES.match(style) if len(style) < _MAX_STYLE_CHARACTERS else None
        name = re.split(r"\W", found[1])[0] if found else ""
        is_alone = style.replace("font-family", "").count(name) == 1
        return name if is_alone and not _MAY_UNDO.search(style) else ""
    if tag.attr("hidden") is not None:
        return "" if style else "hidden"
    names = tag.attr("class")
    return "" if names and not classes.isdisjoint(names.lower().split()) else None


def _beyond_undoing(sheets: str) -> set[str]:
    """The ways of hiding that no rule of these sheets can override."""
    if _MAY_UNDO.search(sheets):
        return set()
    others = re.sub(_HIDING + r"(?=\s*[;}!])", "", sheets)
    sure = {name for name in ("display", "visibility", "opacity", "font") if name not in others}
    if "display" in sure:
        return sure | {"hidden"}
    return sure if "important" in others else sure | {"display"}
