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
people's model. Where the others have taught too little, a user's stances stand: that user is the
site. There are two judges, as wrong marks vouch for each other and yet right ones must count.

The first has learned only what is sure. The voters are split in two halves, and it judges each half
by the administrator's stances and the other half's passive ones. It learns passive ham only from
senders who write again, as a stranger's message may be spam that was archived. Only a class of
which it would know too little is learned from all the others' stances.

What the first does not firmly support is open, and goes before the second. That one has also
learned everyone's marks that still stand. It forgets a user's open stances while it judges them.
To mark more than others gives nobody a greater say with it, and it takes two people's marks to
set a third aside.

- A stance that the first judge firmly contradicts is held back.
- Honest marks correct narrow errors. If a judge is firmly against clearly more of a user's marks of
  one label than it is narrowly against, the user is set aside: the marks that it judged are held
  back, all are judged again without them, and the administrator is told.
- Passive stances say little, since people open and archive spam and overlook good mail in Junk. So
  one for ham counts only if the judges agree. That alone would keep a new kind of good mail
  unlearned, and tagged for ever. So it needs no agreement once two people keep its sender's mail,
  and leaving a kept sender's mail in Junk does not count. A user hoards spam if most of their
  doubtful ham is from strangers and is held back. No judge learns any of that doubtful ham.

Refusing mail cannot be undone. So a second fit leaves out users' stances for spam of the last week,
and mail is refused only if that settled model would refuse it too.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import chain, permutations
from statistics import median_low
from typing import NamedTuple

from nbfilter.learn.judge import Docket, Finding, Judge, docket_of, each_text_once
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
# has not trained, it learns from marks too.
KNOWN_SHARE = 0.5
# These are margins against the stance's label.
CONTRADICTED, FIRMLY_AGAINST, SOMEWHAT_AGAINST, AGAINST, HARDLY_FOR = 0.8, 0.6, 0.2, 0.0, -0.3
# By how many the firm texts must outnumber the narrow ones, which is seldom so by chance.
CLEARLY_MORE = 4
# The second judge learns so many of a user's open marks of one label, or as many as is usual.
FAIR_SAY = 10
# A sender counts once people keep, read or rescue so many of their messages, if the administrator
# has called none of them spam. More give one person no more say about that sender.
REGULAR_MESSAGES = 3

DAY = 86_400
FRESH_DAYS = 7

_Voter = tuple[str, Label]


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
    hearing = _Hearing(cases, sample, trained, halves)
    # What suspects said has counted against the others, so all are judged again without it.
    if suspects := hearing.by_what_is_sure(set(), set()):
        hearing.by_what_is_sure(suspects, set())
    if guilty := hearing.by_others_marks():
        _hold_for_voter(guilty)
        hearing.by_what_is_sure(suspects | guilty, guilty)
    hearing.doubt_passive_ham()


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


class _Hearing:
    def __init__(
        self, cases: Sequence[Case], sample: Sample, trained: list[Case], halves: Sequence[_Half]
    ) -> None:
        self._cases, self._sample, self._trained, self._halves = cases, sample, trained, halves

    def by_what_is_sure(self, suspects: set[Stance], guilty: set[Stance]) -> set[Stance]:
        """Starts afresh but for `guilty`, and learns no suspect stance. Returns those it finds."""
        self._regular, self._kept = _senders(self._cases)
        for case in self._cases:
            for stance in case.stances:
                is_overlooked = stance.is_passive and stance.label == "spam"
                stance.held = "vote" if is_overlooked and case.sender in self._kept else None
        findings = []
        for half, others in permutations(self._halves):
            findings += self._by_half(half, others, suspects)
        self._hold_back(findings)
        _hold_for_voter(set_aside := _careless(findings) | guilty)

        self._supported = {one.stance for one in findings if one.against < -CONTRADICTED}
        unsure = [one for one in findings if one.stance not in self._supported]
        hams = [one for one in unsure if self._needs_agreement(one)]
        self._open_ham = {one.stance for one in hams if not one.stance.held}
        strangers = {one.stance for one in hams if self._is_from_a_stranger(one.case)}
        hoarders = _hoarders([one.stance for one in hams], strangers)
        hoarded = {one.stance for one in hams if one.stance.user in hoarders} - strangers
        marks = [one.stance for one in unsure if one.stance.is_mark and not one.stance.held]
        self._unsafe = strangers | hoarded | _beyond_a_fair_say(marks)
        self._second = self._judge_without(set())
        return set_aside | hoarded

    def by_others_marks(self) -> set[Stance]:
        """The stances of the users who are to be set aside."""
        docket = self._open_marks()
        # Forgetting leaves a judge milder than the new fit that the accused then get. Wrong spam
        # marks junk good mail, so it takes less to accuse those.
        accused = _careless(self._second.by_other_people(docket, self._is_open), SOMEWHAT_AGAINST)
        against = [_witnesses(docket, label) for label in {stance.label for stance in accused}]
        if not any(len(witnesses) > 1 for witnesses in against):
            return set()
        # Between two people there is no majority. So a charge must stand without its chief witness.
        chiefs = [max(witnesses, key=len) for witnesses in against if witnesses]
        docket = docket_of(docket, lambda _, stance: stance in accused)
        return _careless(self._judge_without(accused.union(*chiefs)).findings(docket, len(docket)))

    def doubt_passive_ham(self) -> None:
        """First by other people. Then by the user's own marks too, which show what they open."""
        docket = docket_of(self._cases, lambda _, stance: stance in self._open_ham)
        chief = max(_witnesses(self._open_marks(), "ham"), key=len, default=[])
        self._hold_back(list(self._second.by_other_people(docket, self._is_open, set(chief))))

        def is_doubted(case: Case, stance: Stance) -> bool:
            is_passive = stance.is_passive or stance.basis == "read"
            is_heeded_ham = stance.label == "ham" and not stance.held
            return is_passive and is_heeded_ham and case.sender not in self._kept

        docket = docket_of(self._cases, is_doubted)
        for case, margin in self._second.by_other_texts(list(docket)).items():
            for stance in docket[case]:
                # What the judge has learned is helped by all that is like it.
                is_strict = stance.basis == "read" and stance not in self._unsafe
                if margin > (HARDLY_FOR if is_strict else AGAINST):
                    stance.held = "vote"

    def _judge_without(self, suspects: set[Stance]) -> Judge:
        def counts(_: Case, stance: Stance) -> bool:
            return not (stance.held or stance in self._unsafe or stance in suspects)

        originals = self._trained + self._halves[0].cases + self._halves[1].cases
        return Judge(self._sample, each_text_once(originals, counts))

    def _open_marks(self) -> Docket:
        return docket_of(self._cases, lambda *one: one[1].is_mark and self._is_open(*one))

    def _is_open(self, _: Case, stance: Stance) -> bool:
        return not (stance.vouched or stance in self._supported or stance.held == "voter")

    def _is_from_a_stranger(self, case: Case) -> bool:
        return bool(case.sender) and case.sender not in self._regular

    def _needs_agreement(self, finding: Finding) -> bool:
        """A judge that knows little of this mail would keep whole kinds of good mail unlearned."""
        case, stance, _, is_versed = finding
        is_alone = self._kept.get(case.sender, 0) < 2
        return is_versed and is_alone and stance.is_passive and stance.label == "ham"

    def _by_half(self, half: _Half, others: _Half, suspects: set[Stance]) -> list[Finding]:
        def lessons(scarce: Container[Label]) -> list[Lesson]:
            def counts(case: Case, stance: Stance) -> bool:
                if stance.vouched or stance.user in half.users or stance.held or stance in suspects:
                    return stance.vouched
                is_strangers_ham = stance.label == "ham" and self._is_from_a_stranger(case)
                return stance.label in scarce or not (stance.is_mark or is_strangers_ham)

            return each_text_once(self._trained + others.cases, counts)

        sure = lessons(())
        known = Counter(one.label for one in sure)
        judged = Counter(one.label for one in each_text_once(half.cases, _cast_by(half.users)))
        trained = each_text_once(self._trained, lambda _, stance: stance.vouched)
        scarce = [
            label
            for label in lacking(Counter(one.label for one in trained))
            if known[label] < max(ENOUGH_TO_JUDGE, KNOWN_SHARE * judged[label])
        ]
        judge = Judge(self._sample, lessons(scarce) if scarce else sure)
        return judge.findings(docket_of(self._cases, _cast_by(half.users)), judged.total())

    def _hold_back(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.against > (HARDLY_FOR if self._needs_agreement(finding) else CONTRADICTED):
                finding.stance.held = "vote"


def _careless(findings: Iterable[Finding], firmly_ham: float = FIRMLY_AGAINST) -> set[Stance]:
    """The stances of the users whom these findings set aside."""
    suspect: dict[_Voter, list[Stance]] = defaultdict(list)
    is_firm: dict[_Voter, dict[int, bool]] = defaultdict(dict)
    for case, stance, against, _ in findings:
        if stance.is_mark or against > AGAINST:
            suspect[stance.user, stance.label].append(stance)
        if stance.is_mark and against > AGAINST:
            firmly = firmly_ham if stance.label == "spam" else FIRMLY_AGAINST
            is_firm[stance.user, stance.label][case.fingerprint] = against > firmly
    leads = {voter: 2 * sum(texts.values()) - len(texts) for voter, texts in is_firm.items()}
    return {one for voter in leads if leads[voter] >= CLEARLY_MORE for one in suspect[voter]}


def _hold_for_voter(stances: Iterable[Stance]) -> None:
    for stance in stances:
        stance.held = "voter"


def _witnesses(marks: Docket, against: Label) -> list[list[Stance]]:
    """Each user's marks for the other label that still stand."""
    said = _by_voter(one for one in chain(*marks.values()) if not one.held)
    return [said[voter] for voter in sorted(said) if voter[1] != against]


def _by_voter(stances: Iterable[Stance]) -> dict[_Voter, list[Stance]]:
    said: dict[_Voter, list[Stance]] = defaultdict(list)
    for stance in stances:
        said[stance.user, stance.label].append(stance)
    return said


def _hoarders(hams: Iterable[Stance], strangers: Container[Stance]) -> set[str]:
    """Clearly over three fifths of their doubtful ham is from strangers, and is held back."""
    leads: Counter[str] = Counter()
    for stance in hams:
        leads[stance.user] += 2 if stance.held and stance in strangers else -3
    return {user for user, lead in leads.items() if lead >= 2 * CLEARLY_MORE}


def _beyond_a_fair_say(marks: Sequence[Stance]) -> set[Stance]:
    """Or whoever marks most would be the judge of all the others."""
    most = max(FAIR_SAY, median_low(Counter(stance.user for stance in marks).values() or [0]))
    return {stance for own in _by_voter(marks).values() for stance in own[most:]}


def _senders(cases: Sequence[Case]) -> tuple[set[str], dict[str, int]]:
    """Those who write again, and how many people keep each that is kept twice as much as junked."""
    texts: dict[str, list[int]] = defaultdict(list)
    leads: dict[str, Counter[str]] = defaultdict(Counter)
    spammers = set()
    for case in cases:
        if any(stance.label == "spam" and stance.vouched for stance in case.stances):
            spammers.add(case.sender)
        elif case.sender:
            stances = [stance for stance in case.stances if stance.held != "voter"]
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
