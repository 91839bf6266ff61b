"""The library's face: one model, opened from its store."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Self

import msgspec

from nbfilter.batches import batched
from nbfilter.errors import DamagedModelError, StoreError
from nbfilter.features import hashing
from nbfilter.learning.replica import Replica
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.scoring.scorer import Scorer
from nbfilter.settings import ModelSettings, Thresholds
from nbfilter.store import transfer
from nbfilter.store.database import WAIT, Database, connect
from nbfilter.store.ledger import Ledger, stored_user
from nbfilter.store.location import is_url, redact
from nbfilter.store.records import Records
from nbfilter.store.sqlite import MEMORY
from nbfilter.values import (
    ADMINISTRATOR,
    LABELS,
    Assessment,
    Explanation,
    HistoryEntry,
    Kind,
    Label,
    Mail,
    Outcome,
    Result,
    Retraining,
    Selection,
    Status,
    Vote,
    printable,
)

if TYPE_CHECKING:
    from nbfilter.learning.teacher import Teacher

Location = str | os.PathLike[str]

_SETTINGS = ModelSettings()
_THRESHOLDS = Thresholds()


class Model:
    """For one thread at a time. It follows what other processes learn."""

    def __init__(self, database: Database, settings: ModelSettings, thresholds: Thresholds) -> None:
        self.location = database.location
        self.settings = settings
        self.thresholds = thresholds
        self.records = Records(database)
        self._database = database
        self._ledger = Ledger(database)
        self._replica = Replica(database)
        self._scoring: tuple[object, Scorer] | None = None

    @staticmethod
    def init(location: Location) -> None:
        """Create or migrate a model. Safe to repeat."""
        connect(os.fspath(location), create=True).close()

    @classmethod
    def open(
        cls,
        location: Location,
        settings: ModelSettings = _SETTINGS,
        thresholds: Thresholds = _THRESHOLDS,
        wait: float = WAIT,
    ) -> Self:
        """`wait` is how many seconds a change waits for another writer."""
        return cls(connect(os.fspath(location), wait=wait), settings, thresholds)

    @classmethod
    def scratch(
        cls, settings: ModelSettings = _SETTINGS, thresholds: Thresholds = _THRESHOLDS
    ) -> Self:
        """An empty model in memory."""
        return cls(connect(MEMORY, create=True), settings, thresholds)

    @classmethod
    def restore(cls, location: Location, backup: Location) -> None:
        """Replace the model at `location`, if the backup's counts are the sum of its lessons."""
        backup = os.fspath(backup)
        if not (is_url(backup) or os.path.isfile(backup)):
            raise StoreError(f"there is no backup to read at {backup}; check the path")
        with ExitStack() as stack:
            try:
                source = stack.enter_context(cls.open(backup))
                stack.enter_context(source._database.reading())
                source.verify()
            except DamagedModelError:
                raise DamagedModelError(
                    f"{redact(backup)} is damaged or no backup, or its counts differ from its "
                    "lessons; nothing was changed, so try another backup"
                ) from None
            transfer.replace(source._database, os.fspath(location))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def version(self) -> object:
        """Compares unequal whenever scores may have changed."""
        return self._replica.stamp()

    def scorer(self) -> Scorer:
        """Valid until this model is next used; `Scorer.dump` gives a lasting copy."""
        current = self._replica.current()
        if not self._scoring or self._scoring[0] != current:
            self._scoring = current, Scorer(current[1], self.settings, self.thresholds)
        return self._scoring[1]

    def classify(self, raw: Mail, user: str | None = None) -> Result:
        return self.scorer().classify(raw, user)

    def classify_many(self, raws: Iterable[Mail], user: str | None = None) -> Iterator[Result]:
        for excerpts in batched((read_excerpt(raw, identify=False) for raw in raws), hashing.BATCH):
            yield from self.scorer().classify_batch(excerpts, hashing.extract(excerpts), user)

    def explain(self, raw: Mail, user: str | None = None) -> Explanation:
        return self.scorer().explain(raw, user)

    def assess(self, raws: Iterable[Mail]) -> Iterator[Assessment]:
        textbook = msgspec.structs.replace(self.settings, classifier="textbook")
        for excerpts in batched(map(read_excerpt, raws), hashing.BATCH):
            features = hashing.extract(excerpts)
            keys = [excerpt.key for excerpt in excerpts]
            learned = {lesson.key for lesson in self._ledger.with_keys(keys)}
            results = self.scorer().classify_batch(excerpts, features)
            baseline = Scorer(self._replica.current()[1], textbook, self.thresholds)
            for key, *both in zip(
                keys, results, baseline.classify_batch(excerpts, features), strict=True
            ):
                yield Assessment(key, key in learned, *both)

    def teach(self, votes: Iterable[Vote]) -> Counter[Outcome]:
        """All of them or, after a failure, none. Vote the same again changes nothing."""
        return self._teacher.teach(votes)

    def learn(self, raw: Mail, label: Label) -> Outcome:
        return self._teach_one(raw, _given(label), "training", None)

    def mark(self, raw: Mail, label: Label, user: str | None = None) -> Outcome:
        """Learn, and also fix the verdict of this message and its near copies."""
        return self._teach_one(raw, _given(label), "mark", user)

    def forget(self, raw: Mail, user: str | None = None) -> Outcome:
        return self._teach_one(raw, None, "mark", user)

    def undo(self, selection: Selection) -> int:
        """Forget these lessons, and return how many they were."""
        return self._teacher.undo(_normalised(selection))

    def history(self, selection: Selection, limit: int | None = None) -> Iterator[HistoryEntry]:
        """Newest first."""
        lessons = islice(self._ledger.selected(_normalised(selection), newest_first=True), limit)
        for one, excerpt in self._ledger.with_samples(lessons):
            yield HistoryEntry(
                one.learned_at, one.user, one.label, one.kind, one.source, one.sender,
                excerpt.subject, one.key,
            )  # fmt: skip

    def lessons(self) -> Iterator[Vote]:
        """The ledger in the order learned, in a form that another model can be taught."""
        for one, excerpt in self._ledger.with_samples(self._ledger.selected(Selection())):
            yield Vote(excerpt, one.label, one.kind, one.user, one.source)

    def retrain(self, force: bool = False) -> Retraining:
        from nbfilter.learning.retrain import retrain

        return retrain(self._database, self._replica, self._teacher, force)

    def backup(self, path: Location) -> None:
        """A damaged model does not replace an earlier backup, which may be the last good one."""
        if os.path.exists(path):
            self.verify()
        transfer.back_up(self._database, os.fspath(path))

    def verify(self) -> None:
        """Raise DamagedModelError unless the stored counts are exactly the sum of the lessons."""
        from nbfilter.learning.rebuild import sum_of

        with self._database.reading():
            _, stored = Replica(self._database).current()
            expected = sum_of(self._ledger)
        if stored.features_version == hashing.VERSION and stored.dump() != expected.dump():
            raise DamagedModelError(
                f"the counts in {self.location} differ from its lessons; "
                "rebuild them with `nbfilter retrain --force`"
            )

    def status(self) -> Status:
        with self._database.reading():
            groups = self._ledger.summary()
            marks = [(count, last) for _, kind, count, last in groups if kind == "mark"]
            return Status(
                self.location,
                {label: sum(row[2] for row in groups if row[0] == label) for label in LABELS},
                self.scorer().lacking,
                sum(count for count, _ in marks),
                self._ledger.count_users(),
                max((last for *_, last in groups), default=None),
                max((last for _, last in marks), default=None),
                self._database.size_bytes(),
            )

    @cached_property
    def _teacher(self) -> "Teacher":
        from nbfilter.learning.teacher import Teacher  # Scoring starts sooner without it.

        return Teacher(self._replica, self._ledger, self.settings)

    def _teach_one(self, raw: Mail, label: Label | None, kind: Kind, user: str | None) -> Outcome:
        [outcome] = self.teach([Vote(raw, label, kind, user or ADMINISTRATOR)])
        return outcome


def _given(label: Label | None) -> Label:
    if label is None:  # To the teacher that means to forget.
        raise ValueError("the label must be 'ham' or 'spam', not None")
    return label


def _normalised(selection: Selection) -> Selection:
    return selection._replace(
        user=selection.user and stored_user(selection.user),
        sender=selection.sender and printable(selection.sender.strip(" <>").lower()),
    )
