"""Colours that may lie behind text, beside the background. Only layout could tell if they do."""

import re

from nbfilter.mail.html import units
from nbfilter.mail.html.css import Style, words_of
from nbfilter.mail.html.units import Color

Backdrops = tuple[Color | None, ...]
"""None stands for a picture."""

MAX_BACKDROPS = 8
DARK_CANVAS: Color = (0.07, 0.07, 0.07, 1.0)
# A thinner shadow is a frame around the text.
_MIN_SHADOW_PIXELS = 8
_FILTER = re.compile(r"(invert|brightness)\(([^()]*)")


def painted(style: Style, color: Color, behind: Color | None) -> Backdrops:
    """By an element's own shadow."""
    words = words_of(style.get("box-shadow", ""))[:12]
    sizes = (abs(size.given(units.MEDIUM_FONT)) for size in map(units.length, words) if size)
    if "inset" not in words or max(sizes, default=0) < _MIN_SHADOW_PIXELS:
        return ()
    return tuple(
        over(paint, behind) for paint in [*filter(None, map(units.color, words))] or [color]
    )


def filtered(style: Style, behind: Color | None) -> Backdrops:
    """A filter changes the text but not what is behind it. The contrast is that of the reverse."""
    if behind is None:
        return ()
    filters = style.get("filter", "") + style.get("backdrop-filter", "")
    if style.get("mix-blend-mode") in ("difference", "exclusion"):
        filters += "invert()"
    channels = behind[:3]
    for name, argument in _FILTER.findall(filters)[:4]:
        amount = units.number(argument.strip() or "1")
        if amount is not None and amount >= 0:
            share = min(amount, 1)
            base, factor = (share, 1 - 2 * share) if name == "invert" else (0, amount)
            red, green, blue = (min(base + factor * channel, 1) for channel in channels)
            channels = red, green, blue
    return () if channels == behind[:3] else ((*channels, 1),)


def over(paint: Color, behind: Color | None) -> Color | None:
    alpha = paint[3]
    if alpha == 1:
        return paint
    if behind is None or not alpha:
        return behind
    red, green, blue = (alpha * paint[n] + (1 - alpha) * behind[n] for n in range(3))
    return red, green, blue, 1
