"""Mail is made from templates, so most of its CSS has been seen before."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_MAX_CHARACTERS = 1_000_000
# What an entry costs beside its text, so that many short ones are bounded too.
_OVERHEAD = 60


class Memo(dict[str, T]):
    """A function of a text, bounded by the size of the texts. A hit runs no Python."""

    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute
        self._characters = 0

    def __missing__(self, text: str) -> T:
        self._characters += len(text) + _OVERHEAD
        if self._characters > _MAX_CHARACTERS:
            self.clear()
            self._characters = len(text)
        self[text] = value = self._compute(text)
        return value
