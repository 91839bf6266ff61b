"""The bound on the work that one message's HTML may cause."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from turbohtml import Document

MAX_TAGS = 12_000
# A step is about a microsecond. They are counted, not timed, so that a message always reads alike.
MAX_STEPS = 140_000

# HTML reopens these after a block, each time with a copy of their attributes.
_REOPENED = (
    "a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u"
)  # fmt: skip
_BYTES_PER_STEP = 1500
_STEPS_NOT_WORTH_MEASURING = 10_000


class TooCostlyError(Exception):
    pass


def css_steps(text: str) -> int:
    return 15 + len(text) // 10 + 12 * text.count(";") + 30 * text.count("(")


def selector_passes(selector: str) -> int:
    """The steps that it takes for each hundred elements."""
    combinators = len(selector.split()) - 1 + sum(map(selector.count, ">+~:"))
    return 1 + len(selector) // 20 + 12 * combinators + 120 * selector.count("(")


class Budget:
    def __init__(self) -> None:
        self._tags, self._steps = MAX_TAGS, MAX_STEPS

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise TooCostlyError

    def spend_on_tags(self, tags: int) -> None:
        if tags > self._tags:
            raise TooCostlyError
        self._tags -= tags
        self.spend(100 + 3 * tags)

    def spend_on_attributes(self, document: Document, source_bytes: int, scans: int) -> None:
        """For reading all attributes so many times. Copies can make them longer than the page."""
        reopened = list(document.iter_elements(_REOPENED))
        steps = scans * source_bytes * (1 + len(reopened)) // _BYTES_PER_STEP
        if steps > _STEPS_NOT_WORTH_MEASURING:
            steps = scans * source_bytes // _BYTES_PER_STEP
            for element in reopened:
                values = cast(list[str], element.xpath("@*"))
                self.spend(2 + len(values) + scans * sum(map(len, values)) // _BYTES_PER_STEP)
        self.spend(steps)
