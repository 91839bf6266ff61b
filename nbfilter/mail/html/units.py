"""Colours and lengths, from CSS values in lower case. None stands for a value that is invalid."""

import re
from typing import NamedTuple

from nbfilter.mail.html.memo import Memo

Color = tuple[float, float, float, float]
"""Red, green, blue and opacity, each from 0 to 1."""

TRANSPARENT: Color = (0, 0, 0, 0)
MEDIUM_FONT = 16.0

_PIXELS = {"px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "q": 0.945}
_PIXELS |= {"rem": MEDIUM_FONT, "vw": 10, "vh": 8, "vmin": 8, "vmax": 10}
_SHARES = {"em": 1, "ex": 0.5, "ch": 0.5, "lh": 1.2, "%": 0.01}
_DIMENSION = re.compile(r"([+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[+-]?\d+)?)([a-z]*|%)", re.ASCII)
_CALCULATION = re.compile(r"(calc|min|max|clamp|)\(([^()]*)\)")
_HEX_COLOR = re.compile(r"#(?:[0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})")
_RGB = re.compile(
    r"rgba?\({0},{0},{0}(?:, ?(0?\.\d+|[01]))?\)".format(r" ?(1?\d?\d|2[0-4]\d|25[0-5])"), re.A
)
_SYSTEM_COLORS = {"canvas": "#fff", "window": "#fff", "field": "#fff", "canvastext": "#000"}
_MAX_VALUE_CHARACTERS = 200
# What a percentage of the page's width or height is taken to be.
_PAGE_PIXELS = 1000


class Length(NamedTuple):
    pixels: float
    share: float = 0
    """Of the font's size or, for a percentage, of whatever the property measures against."""

    def given(self, whole: float) -> float:
        return self.pixels + self.share * whole


def number(value: str) -> float | None:
    found = _DIMENSION.fullmatch(value)
    if not found or found[2] not in ("", "%"):
        return None
    return float(found[1]) / (100 if found[2] else 1)


def length(value: str, quirks: bool = True) -> Length | None:
    """A page without a modern doctype has `quirks`: it may leave out `px` and `#`."""
    if "(" in value and len(value) < _MAX_VALUE_CHARACTERS:
        replaced = 1
        while replaced:
            value, replaced = _CALCULATION.subn(_calculate, value)
    if not (found := _DIMENSION.fullmatch(value)):
        return None
    amount, unit = float(found[1]), found[2]
    if unit in _SHARES:
        return Length(0, amount * _SHARES[unit])
    if unit in _PIXELS or (not unit and (quirks or not amount)):
        return Length(amount * _PIXELS.get(unit, 1))
    return None


def pixels(value: str | None, font_pixels: float) -> float | None:
    """For an offset or the size of a box."""
    if not value or (found := length(value)) is None:
        return None
    return found.given(_PAGE_PIXELS if value.endswith("%") else font_pixels)


def _calculate(call: re.Match[str]) -> str:
    try:
        sums = sorted(map(_sum, call[2].split(",")))
    except (ValueError, ZeroDivisionError):
        return "invalid"
    return f"{sums[{'max': -1, 'clamp': len(sums) // 2}.get(call[1], 0)]}px"


def _sum(expression: str) -> float:
    total = 0.0
    for term in expression.replace(" - ", " + -1*").split(" + "):
        product = 1.0
        for factor in term.replace("/", "*/").split("*"):
            if (found := length(factor.strip("/ "))) is None:
                raise ValueError(factor)
            amount = found.given(MEDIUM_FONT)
            product *= 1 / amount if factor.startswith("/") else amount
        total += product
    return total


def color(value: str, quirks: bool = False) -> Color | None:
    value = _SYSTEM_COLORS.get(value, value)
    if quirks and len(value) in (3, 6) and _HEX_COLOR.fullmatch("#" + value):
        value = "#" + value
    if _HEX_COLOR.fullmatch(value):
        digits = value[1:] if len(value) > 5 else "".join(digit * 2 for digit in value[1:])
        red, green, blue, alpha = bytes.fromhex(digits.ljust(8, "f"))
        return red / 255, green / 255, blue / 255, alpha / 255
    if rgb := _RGB.fullmatch(value):
        return int(rgb[1]) / 255, int(rgb[2]) / 255, int(rgb[3]) / 255, float(rgb[4] or 1)
    if len(value) < _MAX_VALUE_CHARACTERS and (value.isalpha() or value.endswith(")")):
        return _NAMED_OR_COMPUTED[value]
    return None


def _named_or_computed(value: str) -> Color | None:
    from tinycss2 import color4  # Slow to import, and most mail gives its colours in hex.

    try:
        found = color4.parse_color(value)
        if not isinstance(found, color4.Color):
            return None
        if found.space in ("lab", "lch", "oklab", "oklch"):  # The library cannot convert these.
            channels = [found.coordinates[0] / (1 if found.space.startswith("ok") else 100)] * 3
        else:
            channels = found.to("srgb").coordinates
    except (NotImplementedError, ValueError, ArithmeticError, LookupError):
        return None
    red, green, blue, alpha = (min(max(part, 0), 1) for part in (*channels, found.alpha))
    return red, green, blue, alpha


def _attribute_color(value: str) -> str:
    """The CSS for a colour attribute, by HTML's "rules for parsing a legacy colour value"."""
    value = value.strip().lower()[:128]
    if not value or value == "transparent":
        return ""
    if value.isalpha() and not value.endswith(("canvas", "text")) and color(value):
        return value
    if len(value) in (4, 7) and _HEX_COLOR.fullmatch(value):
        return value
    digits = re.sub("[^0-9a-f]", "0", value.removeprefix("#"))
    width = -(-len(digits) // 3) or 1
    parts = [digits.ljust(3 * width, "0")[n * width : (n + 1) * width][-8:] for n in range(3)]
    while len(parts[0]) > 2 and all(part[0] == "0" for part in parts):
        parts = [part[1:] for part in parts]
    return "#" + "".join(part[:2].zfill(2) for part in parts)


_NAMED_OR_COMPUTED = Memo(_named_or_computed)
ATTRIBUTE_COLORS = Memo(_attribute_color)
