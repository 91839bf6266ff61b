"""Learning from how users file their mail.

Only a change in a mailbox teaches, so a lesson that `undo` took back stays away. What was seen is
kept in the model's records as hashes and flags, after the lessons: a crash only repeats them.
"""

import pickle
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple, Self

import msgspec

from nbfilter.batches import batched
from nbfilter.feedback import notes
from nbfilter.feedback.filing import Filing, Opinion, Tagger, opinion, tagger_of
from nbfilter.feedback.screening import Examples, Judge, judge_by
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.model import Model
from nbfilter.sources.accounts import Account, Item
from nbfilter.sources.folders import Role
from nbfilter.values import Excerpt, Kind, Label, Vote

_STARTED = "sync:started"
_SILENT: tuple[Role | None, ...] = ("trash", "drafts", "sent")
# So that mail which returns from Trash, or from a disk that was away, is not taken for new.
_REMEMBER_DAYS = 30
_FILING_MEMORY = 10
_BATCH = 256


class Trace(msgspec.Struct, array_like=True, gc=False):
    """What is remembered of one delivered message."""

    tagger: Tagger
    was_filed: bool = False
    """It is believed to have been delivered to Junk."""
    filing: Filing | None = None
    taught: Opinion | None = None
    receipt: int = 0
    """The time of the last mark through the spool that has been taken into account."""
    gone_since: int | None = None


class Memory(msgspec.Struct):
    files_spam: int = 0
    """Of late, the tagged mail that turned up in Junk less that which turned up elsewhere."""
    fingerprints: dict[int, int] = {}
    """From a place in a folder to the message there, which saves reading it again."""
    traces: dict[int, Trace] = {}


class Change(NamedTuple):
    fingerprint: int
    filing: Filing
    view: Opinion
    excerpt: Excerpt

    @property
    def merely_read(self) -> bool:
        return self.view == Opinion("ham", False) and not self.filing.kept


class Sync:
    """One run. A site's first trains the model in full; later ones have a user's bounded sway."""

    def __init__(self, model: Model, training: bool | None = None) -> None:
        self._model = model
        self._first = model.records.note(_STARTED) is None
        self._forced = training
        # Training waits here for the other mailboxes, by which its read mail is judged.
        self._shelf = tempfile.TemporaryFile()  # noqa: SIM115
        self._shelved: list[tuple[str, bytes, int]] = []
        self._examples = Examples()
        self.lessons: Counter[tuple[Label, Kind]] = Counter()
        self.doubted = 0
        self.unreadable = 0
        self.accounts = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shelf.close()

    def learn(self, account: Account, user: str) -> None:
        stored = self._model.records.note(notes.note_name("sync", user))
        memory = _decoded(stored) if stored else Memory()
        training = self._first and stored is None if self._forced is None else self._forced
        changes = _changes(account, self._survey(account, memory, stored is None), memory)
        if training:
            start = self._shelf.tell()
            for change in changes:
                self._examples.add(change.excerpt, change.view.label)
                pickle.dump(change, self._shelf)
            pickle.dump(None, self._shelf)
            self._shelved.append((user, msgspec.msgpack.encode(memory), start))
        else:
            self._teach(user, memory, changes, judge_by(self._model), training=False)
        self.accounts += 1

    def finish(self) -> None:
        if self._shelved:
            with self._examples.judge(self._model) as judge:
                for user, memory, start in self._shelved:
                    changes = _unshelved(self._shelf, start)
                    self._teach(user, _decoded(memory), changes, judge, training=True)
        if self._first and self.accounts:
            self._model.records.set_note(_STARTED, b"1")

    def _teach(
        self, user: str, memory: Memory, changes: Iterable[Change], judge: Judge, training: bool
    ) -> None:
        receipts = notes.receipts(self._model, user)
        lessons: Counter[tuple[Label, Kind]] = Counter()

        def votes() -> Iterator[Vote]:
            for batch in batched(changes, _BATCH):
                doubted = judge([change.excerpt for change in batch if change.merely_read], user)
                for change in batch:
                    fingerprint, filing, view, excerpt = change
                    trace = memory.traces[fingerprint]
                    trace.filing = filing
                    if change.merely_read and excerpt.key in doubted:
                        self.doubted += 1
                        continue
                    trace.taught = view
                    receipt = receipts.get(excerpt.key)
                    if receipt and receipt.time_ns != trace.receipt:
                        trace.receipt = receipt.time_ns
                        if receipt.label == view.label or not view.deliberate:
                            continue
                    kind = _kind(view, trace.tagger, training)
                    lessons[view.label, kind] += 1
                    yield Vote(excerpt, view.label, kind, user, "sync")

        self._model.teach(votes())
        self.lessons += lessons
        name, encoded = notes.note_name("sync", user), msgspec.msgpack.encode(memory)
        if encoded != self._model.records.note(name):
            self._model.records.set_note(name, encoded)

    def _survey(self, account: Account, memory: Memory, first: bool) -> dict[int, list[Item]]:
        """Each message's copies. Only those at places not seen before are read."""
        known, memory.fingerprints = memory.fingerprints, {}
        copies: dict[int, list[Item]] = defaultdict(list)
        new = []
        tagged: list[tuple[Trace, bool]] = []
        for item in account.items(_SILENT):
            if "\\deleted" in item.flags:
                continue
            if (place := _place(item)) in known:
                memory.fingerprints[place] = known[place]
                copies[known[place]].append(item)
            else:
                new.append(item)
        for item, content in account.glance(new):
            if not content:
                self.unreadable += 1
                continue
            fingerprint = memory.fingerprints[_place(item)] = notes.short_hash(content)
            copies[fingerprint].append(item)
            if fingerprint not in memory.traces:
                trace = memory.traces[fingerprint] = Trace(tagger_of(content))
                if trace.tagger:
                    tagged.append((trace, item.role == "junk"))
        # Old mail does not show where it was delivered: the user may have sorted it by hand.
        if not first:
            balance = memory.files_spam + sum(1 if in_junk else -1 for _, in_junk in tagged)
            memory.files_spam = max(-_FILING_MEMORY, min(balance, _FILING_MEMORY))
            for trace, _ in tagged:
                trace.was_filed = balance >= 0
        today = int(time.time() // 86_400)
        for fingerprint, trace in list(memory.traces.items()):
            trace.gone_since = None if fingerprint in copies else trace.gone_since or today
            if trace.gone_since and today - trace.gone_since > _REMEMBER_DAYS:
                del memory.traces[fingerprint]
        return copies


def _changes(account: Account, copies: dict[int, list[Item]], memory: Memory) -> Iterator[Change]:
    """The messages that have something new to teach. The traces of the rest are updated."""
    changed: dict[Item, tuple[int, Filing, Opinion]] = {}
    for fingerprint, items in copies.items():
        trace, filing = memory.traces[fingerprint], Filing.of(items)
        if filing == trace.filing:
            continue
        if view := opinion(filing, trace.filing, trace.taught, trace.tagger, trace.was_filed):
            changed[items[0]] = fingerprint, filing, view
        else:
            trace.filing = filing
    for item, raw in account.fetch(list(changed)):
        if raw:
            yield Change(*changed[item], read_excerpt(raw))


def _unshelved(shelf: IO[bytes], start: int) -> Iterator[Change]:
    shelf.seek(start)
    while change := pickle.load(shelf):
        yield change


def _decoded(note: bytes) -> Memory:
    return msgspec.msgpack.decode(note, type=Memory)


def _kind(view: Opinion, tagger: Tagger, training: bool) -> Kind:
    # Our own verdict, which a user merely looked at, is never vouched for.
    if training and (view.deliberate or tagger != "nbfilter"):
        return "training"
    return "mark" if view.deliberate else "observed"


def _place(item: Item) -> int:
    return notes.short_hash(f"{item.folder}\0{item.id}".encode(errors="surrogateescape"))
