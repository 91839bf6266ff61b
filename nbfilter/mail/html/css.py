"""The declarations that bear on whether text is seen."""

import re
from functools import partial
from typing import Any

from nbfilter.mail.html import units
from nbfilter.mail.html.memo import Memo
from nbfilter.mail.html.units import Length

Style = dict[str, Any]
"""The winning value of each property. Those not parsed in `_longhands` are kept as written."""

INHERIT = "inherit"
# Chromium's name for the colour that a table takes on a page with quirks.
BODY_COLOR = "-internal-quirk-inherit"
# Starts the name of a property of `::first-line`. No page can write it: HTML replaces NUL.
FIRST_LINE = "\0"
# In an essence, says that the element may need all of its declarations to be judged.
INCOMPLETE = ";\0\0"

_SIDES = ("top", "right", "bottom", "left")
_AS_WRITTEN = frozenset((
    "position", *_SIDES, "inset", "z-index", "float", "margin-top", "margin-left", "padding-top",
    "padding-bottom", "padding-left", "text-indent", "transform", "scale", "translate", "zoom",
    "clip", "clip-path", "content-visibility", "overflow-x", "overflow-y", "width", "max-width",
    "min-width", "height", "max-height", "min-height", "line-height", "text-shadow", "text-stroke",
    "text-stroke-color", "background-clip", "animation", "animation-name", "box-shadow", "filter",
    "backdrop-filter", "mix-blend-mode", "color-scheme", "content",
))  # fmt: skip
_PARSED = frozenset((
    "display", "visibility", "opacity", "font", "font-size", "color", "text-fill-color", "all",
    "background", "background-color", "background-image", "margin", "padding", "overflow",
    *(f"border{side}{part}" for side in ("", "-left") for part in ("", "-width", "-style")),
))  # fmt: skip
# The essence of a style is found in one search. It captures each declaration that tells by itself,
# and finds those that make sizes matter: a tiny size, an offset, or a negative or large margin.
_ESSENTIAL = re.compile(
    r";\s*+(?:((?:-webkit-)?(?:color|background(?:-[ci]|\s*:)|display|font(?:-size)?\s*:|visibility"
    r"|opacity|text-(?:s[ht]|fill|indent)|trans[fl]|scale|zoom|filter|clip|content-|anim|float"
    r"|all\s*:|box-sh[^;]*inset|backdrop-|mix-|position|--|\0)[^;]*)"
    r"|(?:max-)?(?:width|height)\s*:\s*+(?!auto|none|(?:[3-9]|[1-9]\d+)(?:\.\d+)?[p%])"
    r"|line-height\s*:\s*(?:0(?!\.)|var)|(?:top|right|bottom|left)\s*:"
    r"|(?:margin|padding|border(?!-r))[^;]{0,99}?[ :(](?:-|\d{3}(?![,)])|\d\d[eic]))"
)
_DISPLAY = re.compile(
    r"none|contents|list-item|flow-root|inherit|initial|unset|revert|-webkit-(inline-)?box"
    r"|table-(row|cell|caption|column|(row|header|footer|column)-group)"
    r"|(inline[- ]|block )?(block|flex|grid|table|flow)|inline"
)
_FONT_SIZES = {"xx-small": 9, "x-small": 10, "small": 13, "medium": 16, "initial": 16}
_FONT_SIZES |= {"large": 18, "x-large": 24, "xx-large": 32, "xxx-large": 48}
_FONT_SCALES = {"smaller": 0.83, "larger": 1.2, INHERIT: 1}
_FONT = re.compile(
    r"(?:(?:[a-z-]+|[1-9]00) ){0,4}?"  # Style and weight.
    r"([^ /\d]{0,9}\d[^ /]*|[a-z-]{0,4}(?:small|medium|large))(?<![1-9]00)(?: ?/ ?\S+)? \S"
)
# Comments, strings, addresses and escapes: punctuation inside them is not CSS's own.
_OPAQUE = re.compile(
    r"""/\*[^*]*(?:\*(?!/)[^*]*)*(?:\*/)?|\\.|"[^"\\\n]*(?:\\.[^"\\\n]*)*"?"""
    r"""|'[^'\\\n]*(?:\\.[^'\\\n]*)*'?|\([^;{}()"'/]*(?:/(?!\*)[^;{}()"'/]*)*;[^()]*\)?""",
    re.DOTALL,
)
_NOTHING_OPAQUE = re.compile(
    r"""(?:[^/\\"'(]++|/(?!\*)|"[^"\\\n;{}]*+"|'[^'\\\n;{}]*+'|\((?=[^;]{0,300}?\)))*+"""
)
# Spaces to Python, but not to CSS, where one spoils its declaration or selector.
_FALSE_SPACES = re.compile(
    "[\v\x1c-\x1f\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]+"
)
_PUNCTUATION = re.compile("[{};]")
_ESCAPE = re.compile(r"\\(?:([0-9a-f]{1,6}) ?|(.))")
_WORD = re.compile(r"(?:[^ ,()]|\((?:[^()]|\([^()]*\))*\)?)+")
_MAX_VALUE_CHARACTERS = 1000
_LINE_STYLES = frozenset(
    ("solid", "dotted", "dashed", "double", "groove", "ridge", "inset", "outset")
)
_OF_A_LINE = re.compile(r"(?:^|;)\s*((?:font|font-size|color)\s*:[^;]*)", re.I)


def words_of(value: str) -> list[str]:
    return _WORD.findall(value)


def of_first_line(declarations: str) -> str:
    return "".join(f";{FIRST_LINE}{found}" for found in _OF_A_LINE.findall(declarations))


def defused(text: str) -> str:
    """Without comments, and without punctuation and spaces that are not CSS's own."""
    text = text if _NOTHING_OPAQUE.fullmatch(text) else _OPAQUE.sub(_defuse, text)
    return _FALSE_SPACES.sub(r"\\a0 ", text)


def is_known(declaration: str) -> bool:
    """Whether it is surely valid."""
    return declaration.partition(":")[0].strip() in _PARSED and bool(_DECLARATIONS[0][declaration])


def _essence(declarations: str) -> str:
    """Without sizes and what cannot matter. Most blocks then look alike, and are parsed once."""
    text = ";" + defused(declarations).lower().replace(": ", ":")
    if "\\" in text:  # An escape could spell anything.
        return text + INCOMPLETE
    return "".join([";" + one if one else INCOMPLETE for one in _ESSENTIAL.findall(text)])


def _style(declarations: str, quirks: bool) -> Style:
    """As in the cascade, the last valid value wins unless an earlier one is `!important`."""
    normal: Style = {}
    important: Style = {}
    for found in map(_DECLARATIONS[quirks].__getitem__, declarations.split(";")):
        if found:
            if "all" in found[0]:
                _reset(important if found[1] else normal)
            (important if found[1] else normal).update(found[0])
    if "all" in important:
        _reset(normal)
    return normal | important if important else normal


def _reset(style: Style) -> None:
    for name in [name for name in style if not name.startswith(("--", FIRST_LINE))]:
        del style[name]


def _defuse(found: re.Match[str]) -> str:
    return " " if found[0].startswith("/*") else _PUNCTUATION.sub("_", found[0])


def _declaration(text: str, quirks: bool) -> tuple[Style, bool] | None:
    """What it sets, and whether it is important."""
    if text.startswith(FIRST_LINE):
        inner = _declaration(text[1:], quirks)
        return inner and ({FIRST_LINE + name: it for name, it in inner[0].items()}, inner[1])
    if "\\" in text:
        text = " ".join(text.split())[:_MAX_VALUE_CHARACTERS]
        text = _ESCAPE.sub(lambda it: it[2] or chr(min(int(it[1], 16), 0x7F)).lower(), text)
    name, _, value = text.partition(":")
    name = name.strip().removeprefix("-webkit-")
    as_written = name in _AS_WRITTEN or name.startswith("--")
    if not as_written and name not in _PARSED:
        return None
    value, bang, priority = " ".join(value.split())[:_MAX_VALUE_CHARACTERS].partition("!")
    if not (value := value.strip()) or (bang and priority.strip() != "important"):
        return None
    if as_written:
        return {name: value}, bool(bang)
    found = _longhands(name, INHERIT if value in ("unset", "revert") else value, quirks)
    return None if None in found.values() else (found, bool(bang))


def _longhands(name: str, value: str, quirks: bool) -> Style:
    """None among the values makes the declaration invalid."""
    match name:
        case "color" | "text-fill-color" | "background-color":
            if value in (INHERIT, "currentcolor") or (name, value) == ("color", BODY_COLOR):
                return {name: value}
            if value == "initial":
                value = "#0000" if name == "background-color" else "#000"
            return {name: units.color(value, quirks)}
        case "background" if "url(" not in value and "gradient(" not in value:
            words = _WORD.findall(value)[:8]
            colors = (word if word == "currentcolor" else units.color(word) for word in words)
            behind = next(filter(None, colors), None)
            if behind is None and (len(words) > 1 or value in ("none", "0", "initial", INHERIT)):
                behind = units.TRANSPARENT
            return {"background-color": behind, "background-image": False}
        case "background" | "background-image":
            return {"background-image": "(" in value}
        case "font-size":
            return {name: _font_size(value, quirks)}
        case "font":
            size = _FONT.match(value)
            return {"font-size": _font_size(size[1], False) if size else None}
        case "display":
            return {name: value if _DISPLAY.fullmatch(value) else None}
        case "visibility":
            known = {"visible": True, "initial": True, "hidden": False, "collapse": False}
            return {name: INHERIT if value == INHERIT else known.get(value)}
        case "opacity":
            if value in (INHERIT, "initial"):
                return {name: 1}
            calculated = units.length(value) if "(" in value else None
            return {name: calculated.pixels if calculated else units.number(value)}
        case "overflow":
            return {"overflow-x": value, "overflow-y": value}
        case "all" if value == "initial":
            return _style("all:unset;visibility:initial;font-size:initial;color:initial", quirks)
        case "all":
            return {name: True if value in (INHERIT, "revert-layer") else None}
    if name.startswith("border"):
        return _left_border(name, _WORD.findall(value)[:4] or ["0"])
    words = _WORD.findall(value)[:4] or ["0"]
    sides = [*words, words[1]] if len(words) == 3 else words * 4
    found = {f"{name}-{side}": size for side, size in zip(_SIDES, sides, strict=False)}
    return {name: size for name, size in found.items() if name in _AS_WRITTEN}


def _left_border(name: str, words: list[str]) -> Style:
    if name in ("border-width", "border-style"):
        words = [words[(0, 1, 1, 3)[len(words) - 1]]]
    found: Style = {}
    if not name.endswith("style"):
        found["border-left-width"] = next((word for word in words if units.length(word)), "0")
    if not name.endswith("width"):
        found["border-left-style"] = not _LINE_STYLES.isdisjoint(words)
    return found


def _font_size(value: str, quirks: bool) -> Length | None:
    if value in _FONT_SIZES:
        return Length(_FONT_SIZES[value])
    if value in _FONT_SCALES:
        return Length(0, _FONT_SCALES[value])
    size = units.length(value, quirks)
    return size if size and (min(size) >= 0 or "(" in value) else None


ESSENCES = Memo(_essence)
# These are looked up by whether the page has quirks, and then by the text's essence.
STYLES = [Memo(partial(_style, quirks=quirks)) for quirks in (False, True)]
_DECLARATIONS = [Memo(partial(_declaration, quirks=quirks)) for quirks in (False, True)]
