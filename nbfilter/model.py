"""The library's face: one model, opened from its store."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Self

import msgspec

from nbfilter.batches import batched
from nbfilter.bayes import hashing
from nbfilter.bayes.layout import Buffer
from nbfilter.bayes.snapshot import Snapshot
from nbfilter.decide.correspondents import Correspondents
from nbfilter.decide.decide import Decider
from nbfilter.decide.index import Index, Replica
from nbfilter.decide.lists import Lists
from nbfilter.decide.message import Incoming
from nbfilter.decide.scorer import Scorer
from nbfilter.decide.settings import Rulebook
from nbfilter.errors import DamagedModelError, StoreError
from nbfilter.settings import ModelSettings, Thresholds
from nbfilter.store.database import WAIT, Database, is_url, redact
from nbfilter.store.ledger import Ledger, stored_user
from nbfilter.store.opening import connect, create
from nbfilter.store.records import Records
from nbfilter.store.snapshots import Head, Snapshots
from nbfilter.store.sqlite import MEMORY
from nbfilter.store.tables import StoredTables
from nbfilter.values import (
    ADMINISTRATOR,
    LABELS,
    Assessment,
    Checks,
    Clue,
    Decision,
    Envelope,
    Excerpt,
    Explanation,
    HistoryEntry,
    Holdings,
    Kind,
    Label,
    Mail,
    Outcome,
    Result,
    Selection,
    Status,
    Vote,
    printable,
)

if TYPE_CHECKING:
    from nbfilter.learn.audit import Audit
    from nbfilter.learn.fitting import Fitter
    from nbfilter.learn.opinions import Opinions
    from nbfilter.learn.teacher import Teacher

Location = str | os.PathLike[str]

# With the start of a command, a fit of this much CPU takes about two seconds.
QUICK_FIT_SECONDS = 1.3
# Where a fit takes more, single votes wait for it until they have changed this share of the ledger.
UNFITTED_SHARE = 0.01

_SETTINGS = ModelSettings()
_THRESHOLDS = Thresholds()
_RULEBOOK = Rulebook()


class Model:
    """For one thread at a time. It follows what other processes learn."""

    def __init__(
        self,
        database: Database,
        settings: ModelSettings,
        thresholds: Thresholds,
        rulebook: Rulebook = _RULEBOOK,
    ) -> None:
        self.location = database.location
        self.settings = settings
        self.thresholds = thresholds
        self.records = Records(database)
        self.lists = Lists(database)
        self.correspondents = Correspondents(database)
        self.tables = Replica(StoredTables(database))
        self._decider = Decider(None, Index.empty(), thresholds, rulebook)
        self._database = database
        self._ledger = Ledger(database)
        self._snapshots = Snapshots(database)
        self._scoring: tuple[int, Scorer] | None = None
        self._owes_fit = False
        """For single votes, so that a run of them costs one fit."""

    @staticmethod
    def init(location: Location, settings: ModelSettings = _SETTINGS) -> None:
        """Create or migrate a model, and rebuild it if the features changed. Safe to repeat."""
        upgrade = partial(_upgrade, settings)
        with Model(create(os.fspath(location), upgrade), settings, _THRESHOLDS) as model:
            upgrade(model._database)

    @classmethod
    def open(
        cls,
        location: Location,
        settings: ModelSettings = _SETTINGS,
        thresholds: Thresholds = _THRESHOLDS,
        wait: float = WAIT,
        rulebook: Rulebook = _RULEBOOK,
    ) -> Self:
        """`wait` is how many seconds a change waits for another writer."""
        return cls(connect(os.fspath(location), wait), settings, thresholds, rulebook)

    @classmethod
    def scratch(
        cls, settings: ModelSettings = _SETTINGS, thresholds: Thresholds = _THRESHOLDS
    ) -> Self:
        """An empty model in memory."""
        return cls(create(MEMORY, partial(_upgrade, settings)), settings, thresholds)

    @classmethod
    def restore(cls, location: Location, backup: Location) -> None:
        """Replace the model at `location`, if the backup is whole."""
        from nbfilter.store import backups

        backup, upgrade = os.fspath(backup), partial(_upgrade, _SETTINGS)
        if not (is_url(backup) or os.path.isfile(backup)):
            raise StoreError(f"there is no backup to read at {backup}; check the path")
        with ExitStack() as stack:
            try:
                source = stack.enter_context(backups.upgraded(backup, upgrade))
                stack.enter_context(source.reading())
                _audit(source).check_sums(backup)
            except DamagedModelError:
                raise DamagedModelError(
                    f"{redact(backup)} is damaged or no backup; "
                    "nothing was changed, so try another backup"
                ) from None
            backups.replace(source, os.fspath(location), upgrade)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._owes_fit &= kind is None
        self.close()

    def close(self) -> None:
        with closing(self._database):
            self._catch_up()

    def head(self) -> Head:
        """Which snapshot is stored, and how far it is behind the votes."""
        self._catch_up()
        return self._snapshots.head()

    def snapshot(self) -> tuple[int, Buffer]:
        """Its id and its dump."""
        with self._database.reading():
            self._snapshots.check_release(hashing.VERSION)
            return self._snapshots.head().snapshot_id, self._snapshots.load()

    def authserv_ids(self) -> tuple[str, ...]:
        return self._settings_in_force().authserv_ids or ()

    def latest_checks(self, count: int) -> list[Checks]:
        return [message.checks() for message in self._ledger.latest(count)]

    def scorer(self) -> Scorer:
        snapshot_id = self.head().snapshot_id
        if not self._scoring or self._scoring[0] != snapshot_id:
            snapshot_id, dump = self.snapshot()
            self._scoring = snapshot_id, Scorer(Snapshot.load(dump), self._settings_in_force())
            self._decider.secret = self.records.secret()  # A restore changes both.
        return self._scoring[1]

    def decider(self) -> Decider:
        """Valid until this model is next used."""
        self._decider.scorer, self._decider.tables = self.scorer(), self.tables.current()
        return self._decider

    def decide(self, raw: Mail, envelope: Envelope) -> Decision:
        decider = self.decider()
        return decider.decide(decider.read(raw, envelope), envelope)

    def classify(self, raw: Mail, user: str | None = None) -> Result:
        return self.decide(raw, self._decider.envelope(raw, user)).result

    def classify_many(self, raws: Iterable[Mail], user: str | None = None) -> Iterator[Result]:
        for batch in self._read(raws):
            decider = self.decider()
            decider.score(batch)
            with self._database.reading():  # Or each fact that is asked for would take a lock.
                results = [
                    decider.decide(message, decider.envelope(message.start, user)).result
                    for message in batch
                ]
            yield from results

    def explain(self, raw: Mail, user: str | None = None) -> Explanation:
        decider = self.decider()
        message = decider.read(raw)
        decision = decider.decide(message, decider.envelope(raw, user))
        clues = []
        for name, text, points in decision.steps:
            if points and name == "model":
                clues += self.scorer().clues(message.excerpt)
            elif points or name == decision.result.reason != "model":
                clues.append(Clue(f"({name})", text, points))
        clues.sort(key=lambda clue: -abs(clue.points))
        return Explanation(decision.result, clues)

    def assess(self, raws: Iterable[Mail]) -> Iterator[Assessment]:
        from nbfilter.mail.unwrapping import unwrap

        textbook = msgspec.structs.replace(self._settings_in_force(), classifier="textbook")
        originals = (unwrap(raw) if isinstance(raw, bytes) else raw for raw in raws)
        for batch in self._read(originals, identify=True):
            keys = [message.excerpt.key for message in batch]
            learned = {message.key for message in self._ledger.with_keys(keys)}
            decider, results = self.decider(), []
            plain = Scorer(self.scorer().snapshot, textbook)
            for decider.scorer in (self.scorer(), plain):
                decider.score(batch)
                results.append([decider.decide(message, Envelope()).result for message in batch])
            for key, *both in zip(keys, *results, strict=True):
                yield Assessment(key, key in learned, *both)

    def teach(self, votes: Iterable[Vote], fit: bool = True) -> Counter[Outcome]:
        """All of them or, after a failure, none. Teaching the same again changes nothing.

        Marks hold at once. Without `fit`, the shared model follows at the next fit.
        """
        outcomes = self._teacher.teach(votes)
        if fit:
            self.fit()
        return outcomes

    def fit(self, in_turn: bool = False) -> bool:
        """Make the snapshot what the votes give. Returns False if there was nothing to do.

        `in_turn` is for daemons, of which one fits at a time, with rests in between.
        """
        self._owes_fit = False
        return self._snapshots.head().is_due and self._fitter.fit(in_turn)

    def fit_if_quick(self) -> bool:
        """After a few votes, for someone who is waiting. Returns whether the model is current."""
        head = self._snapshots.head()
        if head.is_due and head.cpu_seconds > QUICK_FIT_SECONDS:
            messages = sum(self._ledger.summary().pools.values())
            if head.revision - head.fitted_revision < UNFITTED_SHARE * messages:
                return False
        self.fit()
        return True

    def learn(self, raw: Mail, label: Label) -> Outcome:
        return self._teach_one(raw, _given(label), "training", None)

    def mark(self, raw: Mail, label: Label, user: str | None = None) -> Outcome:
        """Learn, and also fix the verdict of this message and its near copies."""
        return self._teach_one(raw, _given(label), "mark", user)

    def forget(self, raw: Mail, user: str | None = None) -> Outcome:
        return self._teach_one(raw, None, "mark", user)

    def undo(self, selection: Selection, fit: bool = True) -> int:
        """Take these votes back, and return how many they were."""
        count = self._teacher.undo(_normalised(selection))
        if fit:
            self.fit()
        return count

    def history(self, selection: Selection, limit: int | None = None) -> Iterator[HistoryEntry]:
        """The votes, newest first."""
        return self._audit.history(islice(self._ledger.votes(_normalised(selection)), limit))

    def lessons(
        self, shares: Mapping[Label, float] | None = None
    ) -> Iterator[tuple[Excerpt, Label, set[Kind]]]:
        """Each with the kinds of its votes, in the order first learned. `shares` draws a sample."""
        return self._audit.lessons(shares)

    def note_holdings(self, holdings: Sequence[Holdings]) -> None:
        self._teacher.note_holdings(holdings)

    def close_mailbox(self, user: str) -> None:
        """All this user's mail has left."""
        self._teacher.close_mailbox(user)

    def tidy(self) -> None:
        """Erase the excerpts and correspondents whose time is up. It does not fit."""
        self._teacher.tidy()
        self.correspondents.expire()

    def retrain(self, drop_damaged: bool = False) -> list[HistoryEntry]:
        """Returns `damaged()` as it was. Those teach nothing afterwards, dropped or not."""
        damaged = self.damaged()
        self._teacher.rebuild([entry.key for entry in damaged] if drop_damaged else [])
        self.fit()
        return damaged

    def damaged(self) -> list[HistoryEntry]:
        """The last vote on each message whose excerpt cannot be read."""
        return self._audit.damaged()

    def backup(self, path: Location) -> None:
        """A copy that would not restore gets no name, and replaces no earlier backup."""
        from nbfilter.store.backups import back_up

        back_up(self._database, os.fspath(path), lambda copy: _audit(copy).verify(self.location))

    def verify(self) -> None:
        """Raise DamagedModelError unless all is readable, and adds up."""
        self._audit.verify(self.location)

    def status(self) -> Status:
        from nbfilter.bayes.leftovers import Leftovers

        self._catch_up()
        with self._database.reading():
            scorer, head, kinds = self.scorer(), self.head(), self._ledger.kinds()
            findings = scorer.snapshot.findings
            marks, last_mark = kinds.get("mark", (0, None))
            return Status(
                self.location,
                dict(zip(LABELS, findings.lessons, strict=True)),
                scorer.not_ready_reason,
                sum(count for count, _ in kinds.values()),
                self._ledger.count_withheld(),
                marks,
                self._ledger.count_users(),
                self._ledger.set_aside(),
                max((last for _, last in kinds.values()), default=None),
                last_mark,
                self._database.size_bytes(),
                head.fitted_at,
                head.due_at if head.is_due else None,
                Leftovers.load(findings.leftovers).found,
                findings.telltales,
            )

    @cached_property
    def opinions(self) -> "Opinions":
        from nbfilter.learn.opinions import Opinions

        return Opinions(self._database)

    @property
    def _audit(self) -> "Audit":
        self._catch_up()
        return _audit(self._database)

    @cached_property
    def _teacher(self) -> "Teacher":
        from nbfilter.learn.teacher import Teacher  # Scoring starts sooner without it.

        return Teacher(self._database, self.settings)

    @cached_property
    def _fitter(self) -> "Fitter":
        from nbfilter.learn.fitting import Fitter

        return Fitter(self._database)

    def _catch_up(self) -> None:
        if self._owes_fit:
            self._owes_fit = False
            self.fit_if_quick()

    def _settings_in_force(self) -> ModelSettings:
        return self.settings.with_authserv_ids(self._ledger.summary().authserv_ids)

    def _read(self, raws: Iterable[Mail], identify: bool = False) -> Iterator[list[Incoming]]:
        return batched(map(partial(self.decider().read, identify=identify), raws), hashing.BATCH)

    def _teach_one(self, raw: Mail, label: Label | None, kind: Kind, user: str | None) -> Outcome:
        [outcome] = self.teach([Vote(raw, label, kind, user or ADMINISTRATOR)], fit=False)
        self._owes_fit = True
        return outcome


def _upgrade(settings: ModelSettings, database: Database) -> None:
    """Work all out again, if that was last done with other features than this release's."""
    model = Model(database, settings, _THRESHOLDS)
    model.records.make_secret()
    if model.head().features_version != hashing.VERSION:
        with database.writing():
            model._teacher.rebuild()
            model.fit()


def _audit(database: Database) -> "Audit":
    from nbfilter.learn.audit import Audit

    return Audit(database)


def _given(label: Label | None) -> Label:
    if label is None:  # To the teacher that means to forget.
        raise ValueError("the label must be 'ham' or 'spam', not None")
    return label


def _normalised(selection: Selection) -> Selection:
    return selection._replace(
        user=selection.user and stored_user(selection.user),
        sender=selection.sender and printable(selection.sender.strip(" <>").lower()),
    )
