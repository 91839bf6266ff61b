"""What styles say on the few things that hide text in every mail program."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Color = tuple[int, int, int]
Style = dict[str, Any]
"""By the names in `UNKNOWN`. A value of None is in doubt, and hides nothing."""
Rule = tuple[str, str, bool]
"""Selectors, declarations, and whether it holds on every screen."""

UNKNOWN: Style = dict.fromkeys(("display", "flat", "clipped", "tiny", "color", "background"))
MIN_FONT_PIXELS = 4
MIN_BOX_PIXELS = 3
_MAX_SELECTOR_CHARACTERS = 1000
_MAX_VALUE_CHARACTERS = 100
# An entry counts for some more than its text, so that many short ones are bounded too.
_MEMO_CHARACTERS, _ENTRY_CHARACTERS = 1_000_000, 60

_MEANINGS = {
    "display": "display", "height": "flat", "max-height": "flat", "overflow": "clipped",
    "overflow-y": "clipped", "font-size": "tiny", "font": "tiny", "color": "color",
    "background": "background", "background-color": "background", "background-image": "background",
    # In some programs these bring hidden text back.
    "min-height": "flat", "padding": "flat", "padding-top": "flat", "padding-bottom": "flat",
    "zoom": "tiny", "transform": "tiny", "scale": "tiny", "text-shadow": "color", "filter": "color",
    "-webkit-text-fill-color": "color", "-webkit-text-stroke": "color", "position": "background",
    "box-shadow": "background", "mix-blend-mode": "background",
}  # fmt: skip
_NOTHING = frozenset(("none", "0", "0px", "auto", "transparent", "static", "relative"))
_DECLARATION = re.compile(
    rf";[ \t\r\n]*+({'|'.join(_MEANINGS)})[ \t\r\n]*+:([^;]{{0,{_MAX_VALUE_CHARACTERS}}})"
)
_QUOTED = re.compile(r"""/\*.*?(?:\*/|\Z)|"[^"\\]*+"|'[^'\\]*+'""", re.S)
_ODD = re.compile(r"""[\\"'\[{]|\([^();]*+[(;]|;\s*+(?:all|animation(?:-name)?)\s*+:""")
_LENGTH = re.compile(r"(\d*\.?\d+)([a-z%]*)", re.A)
# A size, a line's height and families. Mail programs ignore a declaration that they cannot read.
_FAMILY = r"(?!inherit|initial|unset|revert|default)(?:[a-z][a-z-]*|\?)"
_FONT = re.compile(rf"([^ /]+)(?:/\d*\.?\d+(?:px)?)? {_FAMILY}(?:, ?{_FAMILY})*", re.A)
# The most that each unit can be. No font is larger than 10,000 pixels.
_PIXELS = {"px": 1, "pt": 4 / 3, "rem": 16, "vw": 40, "vh": 40}
_PIXELS |= {"em": 10_000, "ex": 10_000, "%": 100}
_HEX = re.compile(r"#([0-9a-f]{3}){1,2}")
_RGB = re.compile(r"rgb\( ?(\d+), ?(\d+), ?(\d+) ?\)", re.A)
# HTML's sixteen, and those that are all but white.
_NAMES = {
    "white": "#fff", "black": "#000", "red": "#f00", "lime": "#0f0", "blue": "#00f", "aqua": "#0ff",
    "yellow": "#ff0", "fuchsia": "#f0f", "silver": "#c0c0c0", "gray": "#808080", "navy": "#000080",
    "maroon": "#800000", "green": "#008000", "olive": "#808000", "purple": "#800080",
    "teal": "#008080", "snow": "#fffafa", "ivory": "#fffff0", "azure": "#f0ffff",
    "ghostwhite": "#f8f8ff", "mintcream": "#f5fffa", "whitesmoke": "#f5f5f5",
}  # fmt: skip

# Begins with the colon, which a search skips to quickly.
_HINT = re.compile(
    r":(?:(?<=[^-]color:)([^;!}]{1,30})|(?:(?<=d-color:)|(?<=ground:))([^;!}]{1,30})"
    r"|(?<=display:)\s*(?:none|/)|(?:(?<=size:)|(?<=font:))\s*(?:[0.]|[1-3][.\d]{0,9}p(?<!\d\dp))"
    r"|(?:(?<=flow:)|(?<=flow-y:))\s*h|(?<=\s:))"
)

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.S)
_BRACKETS = r"\((?>[^()]++|\([^()]*+\))*+\)|\[[^\[\]]*+\]"
_BALANCED = re.compile(rf"""(?>[^"'(\[\\]++|\\.|"[^"]*+"|'[^']*+'|{_BRACKETS})*+""")
_SIMPLE = r"[ \t\n]*+(?=[^,])(?:[a-zA-Z][a-zA-Z\d]*+)?(?:[.#][a-zA-Z_][\w-]*+)?[ \t\n]*+"
SIMPLE_SELECTORS = re.compile(rf"{_SIMPLE}(?>,{_SIMPLE})*+", re.A)
"""Each is a tag, a class or an id, or a tag with one of those."""
_SUBJECT = re.compile(
    rf"(?<![^\s>+~,])(?=[^\s>+~,])\*?(\w*+)(?=([.#\[][\w-]++|))"
    rf"(?>[^\s>+~,(\[]++|{_BRACKETS})*+\s*+(?:,|\Z)"
)


class Hint(NamedTuple):
    """What a glance at some CSS tells."""

    may_hide: bool
    """Other than by a colour."""
    colors: list[Color | None]
    backgrounds: list[Color | None]


def add(style: Style, other: Style) -> None:
    """Which of two declarations wins is not worked out. If they differ, it is in doubt."""
    for name, value in other.items():
        style[name] = value if style.get(name, value) == value else None


def _read_style(declarations: str) -> Style:
    text = ";" + declarations.lower()
    if "/*" in text or _ODD.search(text):
        text = _QUOTED.sub(_blank, text)
        if _ODD.search(text):
            return UNKNOWN
    style: Style = {}
    for declaration in _DECLARATION.findall(text):
        add(style, _meaning(declaration))
    return style


def _blank(quoted: re.Match[str]) -> str:
    return " " if quoted[0][0] == "/" else "?"


@lru_cache(maxsize=4096)
def _meaning(declaration: tuple[str, str]) -> Style:
    prop, text = declaration
    name = _MEANINGS[prop]
    value = text.rstrip(" \t\r\n").removesuffix("!important").strip(" \t\r\n")
    match prop:
        case _ if len(text) == _MAX_VALUE_CHARACTERS:  # It is cut off.
            pass
        case "display":
            return {name: value}
        case "overflow" | "overflow-y":
            return {name: value == "hidden"}
        case "height" | "max-height":
            return {name: _is_under(MIN_BOX_PIXELS, value)}
        case "font-size":
            return {name: _is_under(MIN_FONT_PIXELS, value)}
        case "font" if font := _FONT.fullmatch(value):
            return {name: _is_under(MIN_FONT_PIXELS, font[1])}
        case "color":
            return {name: color(value)}
        case _ if value in _NOTHING:
            return {}
        case "background" | "background-color":
            return {name: color(value)}
    return {name: None}


def _is_under(pixels: int, length: str) -> bool:
    if not (found := _LENGTH.fullmatch(length)):
        return False
    amount, unit = float(found[1]), found[2]
    return amount * _PIXELS[unit] < pixels if unit in _PIXELS else not (amount or unit)


@lru_cache(maxsize=4096)
def color(value: str) -> Color | None:
    """Takes lower case."""
    value = value.strip(" ")
    if found := _HEX.fullmatch(value := _NAMES.get(value, value)):
        digits = value[1:] if len(value) == 7 else "".join(digit * 2 for digit in found[1])
        red, green, blue = bytes.fromhex(digits)
    elif found := _RGB.fullmatch(value):
        red, green, blue = (min(int(number), 255) for number in found.groups())
    else:
        return None
    return red, green, blue


def _glance(text: str) -> Hint | None:
    if not (found := _HINT.findall(f";{text.lower()}")):
        return None
    colors = [color(it) for it, _ in found if it]
    return Hint(("", "") in found, colors, [color(it) for _, it in found if it])


def _read_rules(sheet: str) -> list[Rule]:
    rules, depth, is_sound = [], 0, True
    for piece in _COMMENT.sub(" ", sheet).replace("<!--", "").replace("-->", "").split("}"):
        *heads, declarations = piece.split("{")
        is_sound = is_sound and depth >= 0 and _BALANCED.fullmatch(piece) is not None
        for text in heads[1:] if not depth else heads or [declarations]:
            if ":" in text and (";" in text or not heads):  # Declarations beside a nested rule.
                rules.append(("*", text, False))
        depth += len(heads) - 1
        if heads and "@font-face" not in heads[-1] and "@page" not in heads[-1]:
            rules.append((heads[-1], declarations, is_sound and not depth))
    return rules


def _index(sheet: str) -> dict[str, list[Rule]]:
    """The rules by the tag and the first `.class`, `#id` or `[attribute` that an element needs.

    The rest of a selector is left out, so a rule may not apply. The empty key is for all elements.
    """
    index: dict[str, list[Rule]] = {}
    for rule in RULES[sheet]:
        head = rule[0]
        is_odd = "\\" in head or "@" in head or len(head) > _MAX_SELECTOR_CHARACTERS
        if is_odd or len(found := _SUBJECT.findall(head)) <= head.count(","):
            found = [("", "")]
        for key in {tag.lower() + (mark.lower() if "[" in mark else mark) for tag, mark in found}:
            index.setdefault(key, []).append(rule)
    return index


class Memo(dict[str, T]):
    """A function of a text, bounded by the size of the texts. A hit runs no Python."""

    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute
        self._characters = 0

    def __missing__(self, text: str) -> T:
        self._characters += len(text) + _ENTRY_CHARACTERS
        if self._characters > _MEMO_CHARACTERS:
            self.clear()
            self._characters = len(text)
        self[text] = value = self._compute(text)
        return value


# Mail is made from templates, so most of its CSS has been seen before.
STYLES, HINTS, RULES, INDEXES = Memo(_read_style), Memo(_glance), Memo(_read_rules), Memo(_index)
