"""One fit: it reads the ledger, works without a lock, and then stores a new snapshot."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from nbfilter.bayes import hashing
from nbfilter.bayes.leftovers import SAMPLE, Leftovers, examine
from nbfilter.bayes.sections import as_a_lesson
from nbfilter.bayes.snapshot import Findings, Snapshot
from nbfilter.bayes.standing import StandingView
from nbfilter.errors import DamagedModelError, StoreError
from nbfilter.learn.guards import fresh_until, guard, is_heeded
from nbfilter.learn.history import sender_of
from nbfilter.learn.revision import Revision
from nbfilter.learn.sample import Case, Lesson, Sample, lessons_by
from nbfilter.learn.standing import fit_standing
from nbfilter.learn.votes import stances_on
from nbfilter.store.database import Database
from nbfilter.store.ledger import Hold, Ledger, Summary
from nbfilter.store.snapshots import Head, Snapshots, pack
from nbfilter.values import LABELS, Excerpt

# After a fit, daemons rest for so many times its CPU. So they spend under a fifth of a core on it.
REST = 4.5
# A fit that has not ended after this, and REST times the last one's CPU, is taken to have died.
PATIENCE_SECONDS = 10.0


class _Fit(NamedTuple):
    packed: bytes
    held: set[Hold]
    expires_at: float | None


class Fitter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._ledger = Ledger(database)
        self._snapshots = Snapshots(database)
        self._examined: deque[tuple[object, tuple[Leftovers, tuple[str, ...]]]] = deque(maxlen=2)

    def fit(self, in_turn: bool = False) -> bool:
        """Returns False if none was due. `in_turn` leaves the fit to whoever has begun one."""
        if not _is_wanted(self._snapshots.head(), in_turn):
            return False
        began = time.process_time()
        with self._database.writing():
            if not _is_wanted(head := self._snapshots.head(), in_turn):
                return False
            self._rest(PATIENCE_SECONDS + REST * head.cpu_seconds)
        try:
            began_at = time.time()
            with self._database.reading():
                revision, summary = self._snapshots.head().revision, self._ledger.summary()
                cases = self._cases(summary)
            fit = self._fit(cases, summary)
            del cases
            with self._database.writing():
                self._store(fit, revision, began_at, began)
        except BaseException:
            with suppress(StoreError), self._database.writing():
                self._rest(REST * (time.process_time() - began))
            raise
        return True

    def _rest(self, seconds: float) -> None:
        head = self._snapshots.head()
        self._snapshots.set_head(head._replace(resting_until=time.time() + seconds))

    def _cases(self, summary: Summary) -> list[Case]:
        """In the order of their keys, which is a shuffle that ignores how the mail came."""
        trusted, cases = frozenset(summary.trusted_users), []
        for message in self._ledger.messages():
            sender = sender_of(message, summary.authserv_ids)
            stances = stances_on(message, trusted)
            cases.append(
                Case(message.id, message.key, message.fingerprint, sender, message.dated, stances)
            )
        return sorted(cases, key=attrgetter("key"))

    def _fit(self, cases: Sequence[Case], summary: Summary) -> _Fit:
        leftovers, telltales = self._examine(lessons_by(cases, lambda *_: True))
        sample, now = self._sample(cases, leftovers, summary), time.time()
        guard(cases, sample)
        lessons = lessons_by(cases, is_heeded)
        # Not even by what is stripped may a vote that is held back sway the model.
        unguarded, (leftovers, telltales) = leftovers, self._examine(lessons)
        if leftovers.dump() != unguarded.dump():
            sample = self._sample(cases, leftovers, summary)
        weights, wording = sample.fit(lessons)
        aged = lessons_by(cases, lambda _, stance: not stance.held and fresh_until(stance) <= now)
        settled = weights if aged == lessons else sample.fit(aged)[0]

        def count(some: Sequence[Lesson]) -> tuple[int, int]:
            labels = Counter(one.label for one in some if one.case.id not in sample.unreadable)
            return labels["ham"], labels["spam"]

        standing = self._standing(lessons, leftovers, summary)
        counts = count(lessons), count(aged)
        findings = Findings(*counts, leftovers.dump(), telltales, standing, wording)
        ends = (fresh_until(stance) for case in cases for stance in case.stances if not stance.held)
        return _Fit(
            pack(Snapshot(findings, weights, settled).dump()),
            {hold for case in cases for hold in _holds(case)},
            min((end for end in ends if end > now), default=None),
        )

    def _sample(self, cases: Sequence[Case], leftovers: Leftovers, summary: Summary) -> Sample:
        def read(ids: Iterable[int]) -> Iterator[Excerpt | None]:
            for one in self._ledger.excerpts(ids):
                yield one and as_a_lesson(leftovers.strip(one), summary.authserv_ids)

        return Sample(cases, read, summary.authserv_ids)

    def _standing(
        self, lessons: Sequence[Lesson], leftovers: Leftovers, summary: Summary
    ) -> StandingView:
        """From the lessons of the sample."""
        labels = dict(sorted((one.case.id, one.label) for one in lessons if one.case.features))
        pairs = zip(self._ledger.excerpts(labels), labels.values(), strict=True)
        mail = ((leftovers.strip(excerpt), label) for excerpt, label in pairs if excerpt)
        return fit_standing(mail, summary.authserv_ids, summary.known_domains, self._last_standing)

    def _last_standing(self) -> StandingView:
        with suppress(DamagedModelError), self._database.reading():
            return Snapshot.load(self._snapshots.load()).findings.standing
        return StandingView()

    def _examine(self, lessons: Sequence[Lesson]) -> tuple[Leftovers, tuple[str, ...]]:
        """It looks at the first texts of each class, which a few more votes seldom change."""
        drawn = {}
        for label in LABELS:
            ids: dict[int, int] = {}
            for case in (one.case for one in lessons if one.label == label):
                ids.setdefault(case.fingerprint, case.id)
            drawn[label] = list(filter(None, self._ledger.excerpts(islice(ids.values(), SAMPLE))))
        for earlier, found in self._examined:
            if earlier == drawn:
                return found
        self._examined.append((drawn, found := examine(drawn)))
        return found

    def _store(self, fit: _Fit, revision: int, began_at: float, began: float) -> None:
        head = self._snapshots.head()
        # Meanwhile a later fit may have ended, or the model may have been restored or upgraded.
        is_news = head.fitted_revision <= revision <= head.revision
        if is_news and head.features_version == hashing.VERSION:
            changes = Revision(self._ledger, self._ledger.summary())
            held = {vote_id: why for _, vote_id, why in fit.held}
            for message in changes.open(id for id, _, _ in fit.held ^ self._ledger.holds()):
                changes.hold(message, held)
            changes.finish()
            head = head._replace(
                snapshot_id=self._snapshots.save(fit.packed),
                fitted_revision=revision,
                fitted_at=time.time(),
                cpu_seconds=time.process_time() - began,
                due_at=fit.expires_at if revision == head.revision else began_at,
            )
            self._snapshots.set_head(head)
        self._rest(REST * (time.process_time() - began))


def _holds(case: Case) -> Iterator[Hold]:
    return (
        (case.id, id, stance.held)
        for stance in case.stances
        if stance.held
        for id in stance.vote_ids
    )


def _is_wanted(head: Head, in_turn: bool) -> bool:
    is_ours = head.features_version == hashing.VERSION
    return head.is_due and is_ours and not (in_turn and head.is_resting)
