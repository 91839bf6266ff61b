"""Which votes teach the shared model.

Theory of operation

    votes -> stances -> guards -> lessons -> fit -> snapshot

The model is a function of the votes. A fit reads them all and gives a snapshot, which is never
changed, only replaced. So the route, the order and the batches of the votes leave no trace, and to
undo a vote is to delete it. What must hold at once, a mark on a text or a sender's record, is
personal and lives beside the snapshot.

1. A vote is one person's label for one message. Each person has one stance on a message: their
   latest deliberate vote or, if they have none, their latest passive one.
2. The guards below hold some stances back. Such a stance holds for its voter only.
3. The stances that remain give the label (votes.py). A message with a label is a lesson, and counts
   once, however many people have it.
4. The fit weighs all lessons together (bayes/fit.py), so that each is checked by the others.

The guards rest on one idea, the same for ham and for spam: a user's stances are judged by other
people's model. The voters are split in two halves. The judge of each half learns from the
administrator and from the other half's passive stances, and each text only once. It learns from no
user's marks, as wrong marks vouch for each other, and passive ham only from senders who write
again, as a stranger's message may be spam that was archived. Only a class of which it would know
too little is learned from all the others' stances. Where even those are too few, a user's stances
stand: that user is the site.

- A stance that the judge firmly contradicts is held back.
- Honest marks correct narrow errors. If the judge is firmly against clearly more of a user's marks
  of one label than it is narrowly against, the user is set aside: all those marks are held back,
  all are judged again without them, and the administrator is told.
- Passive stances say little, since people open and archive spam and overlook good mail in Junk. So
  one for ham counts only if the model agrees. That alone would keep a new kind of good mail
  unlearned, and tagged for ever. So it needs no agreement once two people keep its sender's mail,
  and leaving a kept sender's mail in Junk does not count.

Refusing mail cannot be undone. So a second fit leaves out users' stances for spam of the last week,
and mail is refused only if that settled model would refuse it too.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from nbfilter.learn.sample import (
    ENOUGH_TO_JUDGE,
    Case,
    Heeding,
    Lesson,
    Sample,
    lacking,
    lessons_by,
)
from nbfilter.learn.votes import Stance
from nbfilter.values import Label

# A judge's lessons as a share of those that it judges. With less in a class that the administrator
# has not trained, it learns from marks too. With less of all, it doubts passive ham only firmly.
KNOWN_SHARE, VERSED_SHARE = 0.5, 0.2
# These are margins against the stance's label.
CONTRADICTED, FIRMLY_AGAINST, AGAINST, HARDLY_FOR = 0.8, 0.6, 0.0, -0.3
# By how many the firm texts must outnumber the narrow ones, which is seldom so by chance.
CLEARLY_MORE = 4
# A sender counts once people keep, read or rescue so many of their messages, if the administrator
# has called none of them spam. More give one person no more say about that sender.
REGULAR_MESSAGES = 3

DAY = 86_400
FRESH_DAYS = 7


class _Half(NamedTuple):
    users: set[str]
    cases: list[Case]


def guard(cases: Sequence[Case], sample: Sample) -> None:
    """Sets `held` of every stance."""
    for case in cases:
        for stance in case.stances:
            stance.held = None
    trained = _originals(sample, lambda _, stance: stance.vouched)
    halves = [_Half(users, _originals(sample, _cast_by(users))) for users in _halves(cases)]
    kept = _judge_all(cases, sample, trained, halves)
    if any(stance.held == "voter" for case in cases for stance in case.stances):
        # What they said has counted against the others, so all are judged again without it.
        kept = _judge_all(cases, sample, trained, halves)
    _doubt_passive_ham(cases, sample, trained + halves[0].cases + halves[1].cases, kept)


def is_heeded(_: Case, stance: Stance) -> bool:
    return not stance.held


def fresh_until(stance: Stance) -> float:
    """It is a midnight, so that the passing of time asks for one fit a day at most."""
    if stance.label == "ham" or stance.vouched:
        return 0
    return (math.floor(stance.since / DAY) + 1 + FRESH_DAYS) * DAY


def _cast_by(users: Container[str]) -> Heeding:
    return lambda _, stance: stance.user in users and not stance.vouched


def _originals(sample: Sample, counts: Heeding) -> list[Case]:
    """Each party's mail is sifted apart, so that its copies crowd out no other's lessons."""
    lessons = lessons_by(sample.cases, counts)
    _, copies = sample.sift(lessons)
    return [one.case for one in lessons if one.case not in copies]


def _each_text_once(cases: Sequence[Case], counts: Heeding) -> list[Lesson]:
    lessons = lessons_by(cases, counts)
    return list({(one.case.fingerprint, one.label): one for one in lessons}.values())


def _judge_all(
    cases: Sequence[Case], sample: Sample, trained: list[Case], halves: Sequence[_Half]
) -> Container[str]:
    """Returns the senders whose mail is kept."""
    regular, kept = _senders(cases)

    def reset(case: Case, stance: Stance) -> None:
        is_overlooked = stance.is_passive and stance.label == "spam" and case.sender in kept
        stance.held = "vote" if is_overlooked else None

    for case in cases:
        for stance in _not_set_aside(case):
            reset(case, stance)
    # Both judges are chosen first, so that neither half's verdicts sway the other's.
    judges = [_of_others(trained, own, others, regular) for own, others in permutations(halves)]
    for half, (lessons, is_versed) in zip(halves, judges, strict=True):
        if half.users and not lacking(lessons):
            for case in cases:
                for stance in case.stances:
                    if stance.user in half.users:
                        reset(case, stance)
            _judge(cases, sample, half.users, lessons, kept, is_versed)
    return kept


def _not_set_aside(case: Case) -> list[Stance]:
    return [stance for stance in case.stances if stance.held != "voter"]


def _senders(cases: Sequence[Case]) -> tuple[set[str], dict[str, int]]:
    """Those who write again, and how many people keep each that is kept twice as much as junked."""
    texts: dict[str, list[int]] = defaultdict(list)
    leads: dict[str, Counter[str]] = defaultdict(Counter)
    spammers = set()
    for case in cases:
        if any(stance.label == "spam" and stance.vouched for stance in case.stances):
            spammers.add(case.sender)
        elif case.sender:
            stances = _not_set_aside(case)
            if any(stance.label == "ham" for stance in stances):
                texts[case.sender].append(case.fingerprint)
            for stance in stances:
                if stance.label == "ham" or not stance.is_passive:
                    leads[case.sender][stance.user] += 1 if stance.label == "ham" else -2
    regular, kept, most = set(), {}, REGULAR_MESSAGES
    for sender in texts.keys() - spammers:
        says = [max(-2 * most, min(lead, most)) for lead in leads[sender].values()]
        if len(texts[sender]) >= most and sum(says) >= 0:
            kept[sender] = sum(say > 0 for say in says)
        # One reader's copies of a campaign must not outvote all who junk it.
        if sender in kept or len(set(texts[sender])) >= most:
            regular.add(sender)
    return regular, kept


def _halves(cases: Sequence[Case]) -> tuple[set[str], set[str]]:
    """Each half has about as many passive stances. Who has none gets the better judge."""
    passive: Counter[str] = Counter()
    for case in cases:
        for stance in case.stances:
            if not stance.vouched:
                passive[stance.user] += stance.is_passive
    halves: tuple[set[str], set[str]] = set(), set()
    loads = [0, 0]
    for user in sorted(passive, key=lambda user: (-passive[user], user)):
        lighter = loads.index(min(loads))
        halves[lighter].add(user)
        loads[lighter] += passive[user]
    return halves


def _of_others(
    trained: list[Case], half: _Half, others: _Half, regular: Container[str]
) -> tuple[list[Lesson], bool]:
    """What the judge of this half learns, and whether that is enough to doubt ham narrowly."""

    def lessons(scarce: Container[Label]) -> list[Lesson]:
        def counts(case: Case, stance: Stance) -> bool:
            if stance.vouched or stance.held or stance.user in half.users:
                return stance.vouched
            is_strangers_ham = stance.label == "ham" and case.sender and case.sender not in regular
            return stance.label in scarce or not (stance.is_mark or is_strangers_ham)

        return _each_text_once(trained + others.cases, counts)

    sure = lessons(())
    known = Counter(one.label for one in sure)
    judged = Counter(one.label for one in _each_text_once(half.cases, _cast_by(half.users)))
    scarce = [
        label
        for label in lacking(_each_text_once(trained, lambda _, stance: stance.vouched))
        if known[label] < max(ENOUGH_TO_JUDGE, KNOWN_SHARE * judged[label])
    ]
    learned = lessons(scarce) if scarce else sure
    # One that knows little of this mail would keep whole kinds of good mail unlearned.
    return learned, len(learned) >= VERSED_SHARE * judged.total()


def _judge(
    cases: Sequence[Case],
    sample: Sample,
    half: Container[str],
    lessons: Sequence[Lesson],
    kept: Mapping[str, int],
    is_versed: bool,
) -> None:
    def theirs(case: Case) -> list[Stance]:
        return [one for one in case.stances if one.user in half and not one.vouched]

    judge, _ = sample.fit_roughly(lessons)
    suspect: dict[tuple[str, Label], list[Stance]] = defaultdict(list)
    is_firm: dict[tuple[str, Label], dict[int, bool]] = defaultdict(dict)
    for case, margin in sample.margins(judge, filter(theirs, cases)):
        for stance in theirs(case):
            against = margin if stance.label == "ham" else -margin
            needs_agreement = is_versed and stance.is_passive and stance.label == "ham"
            is_alone = kept.get(case.sender, 0) < 2
            if against > (HARDLY_FOR if needs_agreement and is_alone else CONTRADICTED):
                stance.held = "vote"
            if stance.is_mark or against > AGAINST:
                suspect[stance.user, stance.label].append(stance)
            if stance.is_mark and against > AGAINST:
                is_firm[stance.user, stance.label][case.fingerprint] = against > FIRMLY_AGAINST
    for voter, texts in is_firm.items():
        if sum(1 if firm else -1 for firm in texts.values()) >= CLEARLY_MORE:
            for stance in suspect[voter]:
                stance.held = "voter"


def _doubt_passive_ham(
    cases: Sequence[Case], sample: Sample, originals: Sequence[Case], kept: Container[str]
) -> None:
    """Users' own marks show best which spam they open, so here the whole model is the judge."""

    def passive(case: Case) -> list[Stance]:
        hams = (stance for stance in case.stances if stance.label == "ham" and not stance.held)
        return [stance for stance in hams if stance.is_passive or stance.basis == "read"]

    doubted = [case for case in cases if case.sender not in kept and passive(case)]
    if not doubted or lacking(lessons := _each_text_once(originals, is_heeded)):
        return
    weights, alone = sample.fit_roughly(lessons)
    # A text must not vouch for itself, and so not for its twins.
    by_text = {one.case.fingerprint: alone[one.case] for one in lessons if one.label == "ham"}
    margins = {case: by_text[case.fingerprint] for case in doubted if case.fingerprint in by_text}
    margins |= sample.margins(weights, [case for case in doubted if case not in margins])
    for case in doubted:
        for stance in passive(case) if case in margins else ():
            if margins[case] > (HARDLY_FOR if stance.basis == "read" else AGAINST):
                stance.held = "vote"
