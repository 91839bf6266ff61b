"""The ledger's mail as a fit reads it, in bounded memory.

The features of a sample are kept, and the weights are fitted on those. Other messages are only
counted or scored, and their features are drawn anew each time.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np

from nbfilter.batches import batched
from nbfilter.bayes import bounces, hashing
from nbfilter.bayes.fit import ROUGH_ROUNDS, ROUNDS, Counts, Fit, Labels
from nbfilter.bayes.layout import TEXT, Features
from nbfilter.bayes.weights import Weights
from nbfilter.learn.votes import Stance, label_by, pool
from nbfilter.mail.origin import is_bounce
from nbfilter.values import LABELS, Excerpt, Label

SAMPLE = 20_000
# So many lessons, and this share of their class, may be alike before some are left out as copies.
ALIKE, ALIKE_SHARE = 50, 0.02
# Lessons of each class.
ENOUGH_TO_JUDGE = 50
# How hard passive ham pulls before the guards have judged it. Some of it is spam that was opened.
UNJUDGED_STRENGTH = 0.3


class Case(msgspec.Struct, gc=False, eq=False):
    """A message, with what people say of it."""

    id: int
    key: bytes
    fingerprint: int
    sender: str
    dated: float
    stances: list[Stance]
    features: Features | None = None
    """Only in the sample."""

    @property
    def is_passive(self) -> bool:
        return all(stance.is_passive for stance in self.stances)


class Lesson(NamedTuple):
    case: Case
    label: Label


Heeding = Callable[[Case, Stance], bool]


def lessons_by(cases: Iterable[Case], counts: Heeding) -> list[Lesson]:
    """What these cases teach, if only some of the stances count."""
    labels = (
        (one, label_by([stance for stance in one.stances if counts(one, stance)])) for one in cases
    )
    return [Lesson(case, label) for case, label in labels if label]


def lacking(lessons: Counter[Label]) -> list[Label]:
    """The classes of which these are too few to judge by."""
    return [label for label in LABELS if lessons[label] < ENOUGH_TO_JUDGE]


class Sample:
    def __init__(
        self,
        cases: Sequence[Case],
        read: Callable[[Iterable[int]], Iterator[Excerpt | None]],
        authserv_ids: Sequence[str],
    ) -> None:
        """`read` gives the excerpt for each id, or None if it is damaged or has just gone."""
        self.unreadable: set[int] = set()
        self._bounces: set[Case] = set()
        self._read = read
        self._authserv_ids = authserv_ids
        for case in cases:  # An earlier sample may have stripped other things.
            case.features = None
        for batch, features in self._batches(sorted(_newest(cases), key=attrgetter("id"))):
            for case, own in zip(batch, features.split(), strict=True):
                case.features = own
        self.cases = [case for case in cases if case.features]

    def fit(self, lessons: Sequence[Lesson]) -> tuple[Weights, bytes]:
        """With the weights comes the wording of bounces."""
        counts, copies = self.sift(lessons)
        inside = [one for one in lessons if one.case.features and one.case not in copies]
        is_unjudged = bool(lacking(Counter(one.label for one in inside)))
        junked = [one for one in lessons if one.case in self._bounces and one.label == "spam"]
        in_bounces = self._count([one for one in junked if one.case not in copies])
        wording = bounces.wording(in_bounces.slots[1], counts.slots[1])
        return _fit(counts, inside, is_unjudged, ROUNDS).weights(), wording

    def fit_roughly(self, lessons: Sequence[Lesson]) -> Fit:
        """For judging. The lessons are of the sample, and no copies."""
        return _fit(self._count(lessons), lessons, True, ROUGH_ROUNDS)

    def sift(self, lessons: Sequence[Lesson]) -> tuple[Counts, set[Case]]:
        """The counts without the copies that are left out, and those copies."""
        counts = self._count([lesson for lesson in lessons if lesson.case.features])
        in_sample, copies = deepcopy(counts), set[Case]()
        for batch, features, is_spam in self._labelled(lessons):
            if not batch[0].features:
                counts.add(features, is_spam)
            if (is_copy := _are_copies(batch, features, is_spam, in_sample)).any():
                singles = list(compress(features.split(), is_copy))
                counts.add(Features.join(singles), is_spam[is_copy], -1)
                copies.update(compress(batch, is_copy))
        return counts, copies

    def margins(self, fit: Fit, cases: Iterable[Case]) -> Iterator[tuple[Case, float]]:
        for batch, features in self._batches(cases):
            yield from zip(batch, fit.margins(features), strict=True)

    def _count(self, lessons: Sequence[Lesson]) -> Counts:
        counts = Counts()
        for _, features, is_spam in self._labelled(lessons):
            counts.add(features, is_spam)
        return counts

    def _labelled(self, lessons: Sequence[Lesson]) -> Iterator[tuple[list[Case], Features, Labels]]:
        is_spam = {lesson.case: lesson.label == "spam" for lesson in lessons}
        for batch, features in self._batches(is_spam):
            yield batch, features, np.array([is_spam[case] for case in batch])

    def _batches(self, cases: Iterable[Case]) -> Iterator[tuple[list[Case], Features]]:
        """First those of the sample, in the order given."""
        cases = list(cases)
        for batch in batched((case for case in cases if case.features), hashing.BATCH):
            yield batch, Features.join([case.features for case in batch if case.features])
        others = sorted((case for case in cases if not case.features), key=attrgetter("id"))
        for batch in batched(others, hashing.BATCH):
            read = dict(zip(batch, self._read(case.id for case in batch), strict=True))
            self.unreadable.update(case.id for case in batch if not read[case])
            if excerpts := list(filter(None, read.values())):
                whole = [case for case in batch if read[case]]
                self._bounces.update(compress(whole, map(is_bounce, excerpts)))
                yield whole, hashing.extract(excerpts, self._authserv_ids)


def _fit(counts: Counts, lessons: Sequence[Lesson], is_unjudged: bool, rounds: int) -> Fit:
    is_weak = [is_unjudged and one.label == "ham" and one.case.is_passive for one in lessons]
    return Fit(
        counts,
        [one.case.features for one in lessons if one.case.features],
        np.array([lesson.label == "spam" for lesson in lessons], bool),
        np.where(is_weak, UNJUDGED_STRENGTH, 1).astype(np.float32),
        rounds,
    )


def _are_copies(
    batch: Sequence[Case], features: Features, is_spam: Labels, counts: Counts
) -> Labels:
    """Thousands of copies of one text would make all else of their class seem rare."""
    allowed = ALIKE + ALIKE_SHARE * counts.views[is_spam.astype(int), TEXT]
    chances = (allowed / counts.usual_count(features, is_spam)) ** 2
    # Keys are hashes, so this is a fair draw, and the same one each time.
    draws = [int.from_bytes(case.key[-4:]) / 2**32 for case in batch]
    return np.asarray(draws >= chances)


def _newest(cases: Sequence[Case]) -> list[Case]:
    """The newest of each label in each pool, in equal parts if possible."""
    if len(cases) <= SAMPLE:
        return list(cases)
    taken: Counter[object] = Counter()
    places = {}
    for case in sorted(cases, key=attrgetter("dated"), reverse=True):
        sort = label_by(case.stances), pool(case.stances)
        taken[sort] += 1
        places[case] = taken[sort]
    return sorted(cases, key=places.__getitem__)[:SAMPLE]
