"""A second opinion on mail that was merely read, for a site that has no model yet.

People open spam too. Each message is judged by a model that learned only the other half of the
site's mail, as one that had learned the message would agree with its label.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol

from nbfilter.model import Model
from nbfilter.values import LABELS, Excerpt, Label, Vote

# Of each class in each half. It bounds the time and memory, whatever the size of the site.
MAX_EXAMPLES = 2000


class Judge(Protocol):
    def __call__(self, excerpts: Sequence[Excerpt], user: str) -> set[bytes]:
        """The keys of those that may well be spam."""


def judge_by(model: Model) -> Judge:
    def doubted(excerpts: Sequence[Excerpt], user: str) -> set[bytes]:
        results = zip(excerpts, model.classify_many(excerpts, user), strict=True)
        return {excerpt.key for excerpt, result in results if result.verdict in ("unsure", "spam")}

    return doubted


class Examples:
    """An even draw from all the mail that is added."""

    def __init__(self) -> None:
        self._drawn: dict[tuple[int, Label], list[Excerpt]] = defaultdict(list)
        self._seen: Counter[tuple[int, Label]] = Counter()
        self._random = random.Random(0)

    def add(self, excerpt: Excerpt, label: Label) -> None:
        group = _half(excerpt), label
        drawn = self._drawn[group]
        self._seen[group] += 1
        if len(drawn) < MAX_EXAMPLES:
            drawn.append(excerpt)
        elif (place := self._random.randrange(self._seen[group])) < MAX_EXAMPLES:
            drawn[place] = excerpt

    @contextmanager
    def judge(self, model: Model) -> Iterator[Judge]:
        """`model` judges in place of a half that is too small."""
        with ExitStack() as stack:
            judges = []
            for other in (1, 0):
                scratch = stack.enter_context(Model.scratch(model.settings))
                scratch.teach(
                    Vote(excerpt, label)
                    for label in LABELS
                    for excerpt in self._drawn[other, label]
                )
                judges.append(judge_by(model if scratch.scorer().lacking else scratch))

            def doubted(excerpts: Sequence[Excerpt], user: str) -> set[bytes]:
                return {
                    key
                    for half, judge in enumerate(judges)
                    for key in judge(
                        [excerpt for excerpt in excerpts if _half(excerpt) == half], user
                    )
                }

            yield doubted


def _half(excerpt: Excerpt) -> int:
    return excerpt.key[0] % 2
