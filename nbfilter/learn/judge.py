"""A rough model of some stances, by which others are judged."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from nbfilter.bayes.fit import Fit
from nbfilter.learn.sample import Case, Heeding, Lesson, Sample, lacking, lessons_by
from nbfilter.learn.votes import Stance
from nbfilter.values import Label

# A judge with fewer lessons than this share of what it judges knows little of that mail.
VERSED_SHARE = 0.2

Docket = Mapping[Case, Sequence[Stance]]
"""The stances that are to be judged."""


class Finding(NamedTuple):
    case: Case
    stance: Stance
    against: float
    """The margin against the stance's label."""
    is_versed: bool


class Judge:
    def __init__(self, sample: Sample, lessons: Sequence[Lesson]) -> None:
        self._sample, self._lessons = sample, lessons

    @cached_property
    def _fit(self) -> Fit:
        return self._sample.fit_roughly(self._lessons)

    def findings(self, docket: Docket, size: int, left_out: Sequence[int] = ()) -> list[Finding]:
        """Empty if it knows too little. `size` is the number of texts that it should know of."""
        known = self._known - Counter(self._lessons[number].label for number in left_out)
        if not docket or lacking(known):
            return []
        with self._fit.without(left_out):
            margins = list(self._sample.margins(self._fit, docket))
        is_versed = known.total() >= VERSED_SHARE * size
        return [
            Finding(case, stance, margin if stance.label == "ham" else -margin, is_versed)
            for case, margin in margins
            for stance in docket[case]
        ]

    def by_other_people(
        self, docket: Docket, is_forgotten: Heeding, silenced: Container[Stance] = ()
    ) -> Iterator[Finding]:
        """While it judges a user, it forgets these of the stances that nobody shares with them.

        It forgets the `silenced` ones all the while.
        """
        own: dict[str | None, list[int]] = defaultdict(list)
        always: list[int] = []
        for number, (case, label) in enumerate(self._lessons):
            if (stance := _sole(case).get(label)) and is_forgotten(case, stance):
                (always if stance in silenced else own[stance.user]).append(number)
        by_user: dict[str | None, dict[Case, list[Stance]]] = defaultdict(dict)
        for case, stances in docket.items():
            sole = _sole(case)
            for stance in stances:
                user = stance.user if stance.label in sole else None
                by_user[user].setdefault(case, []).append(stance)
        for user, theirs in by_user.items():
            yield from self.findings(theirs, len(theirs), own[user] + always)

    def by_other_texts(self, hams: Sequence[Case]) -> dict[Case, float]:
        """Their margins. A text must not vouch for itself, and so not for its twins."""
        if not hams or lacking(self._known):
            return {}
        alone = zip(self._lessons, self._fit.alone.tolist(), strict=True)
        by_text = {case.fingerprint: margin for (case, label), margin in alone if label == "ham"}
        margins = {case: by_text[case.fingerprint] for case in hams if case.fingerprint in by_text}
        others = [case for case in hams if case not in margins]
        return margins | dict(self._sample.margins(self._fit, others))

    @cached_property
    def _known(self) -> Counter[Label]:
        return Counter(lesson.label for lesson in self._lessons)


def docket_of(cases: Iterable[Case], is_judged: Heeding) -> Docket:
    stances = ((case, [one for one in case.stances if is_judged(case, one)]) for case in cases)
    return {case: some for case, some in stances if some}


def each_text_once(cases: Sequence[Case], counts: Heeding) -> list[Lesson]:
    lessons = lessons_by(cases, counts)
    return list({(one.case.fingerprint, one.label): one for one in lessons}.values())


def _sole(case: Case) -> dict[Label, Stance]:
    """The stances whose label nobody shares."""
    voices = Counter(stance.label for stance in case.stances)
    return {stance.label: stance for stance in case.stances if voices[stance.label] == 1}
