"""The screens that mail is read on, and the media queries that describe them."""

import re
from functools import partial
from typing import NamedTuple

from nbfilter.mail.html import units
from nbfilter.mail.html.memo import Memo

_FEATURE = re.compile(r"\(([^()]*)\)")
_RANGE = re.compile(r"(?:(min|max)-)?(?:device-)?(width|height) ?(:|[<>]=?) ?(.+)")


class _Screen(NamedTuple):
    width: int
    height: int
    scheme: str


def _holds(queries: str, screen: _Screen) -> bool:
    """Whether any of a list of media queries describes the screen."""
    for query in " ".join(queries.split()).split(","):
        words = set(_FEATURE.sub(" ", query).split())
        features = [_has(feature.strip(), screen) for feature in _FEATURE.findall(query)]
        holds = words <= {"only", "not", "and", "or", "screen", "all"} and (
            any(features) if "or" in words else all(features)
        )
        if holds != ("not" in words):
            return True
    return False


def _has(feature: str, screen: _Screen) -> bool:
    if feature.startswith("prefers-color-scheme"):
        return feature.endswith(screen.scheme)
    if feature.startswith("orientation"):
        return feature.endswith("portrait") == (screen.width <= screen.height)
    if not (found := _RANGE.fullmatch(feature)):
        return feature in ("color", "width", "height") or feature.startswith("-webkit-min-")
    if not (bound := units.length(found[4], quirks=False)):
        return False
    excess = (screen.width if found[2] == "width" else screen.height) - bound.given(16)
    if found[1] == "min" or found[3][0] == ">":
        return excess >= 0
    return excess <= 0 if found[1] == "max" or found[3][0] == "<" else excess == 0


# For each screen, whether a query holds. Text is hidden only if no screen shows it.
DESKTOP, *PHONES = (
    Memo(partial(_holds, screen=_Screen(*screen)))
    for screen in ((1024, 800, "light"), (375, 800, "light"), (375, 800, "dark"))
)
# Stands for a condition that only some mail programs meet.
SOMETIMES = "(max-width:375px)"
