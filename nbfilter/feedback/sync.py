"""Learning from how users file their mail.

Only a change in a mailbox teaches, so a lesson that `undo` took back stays away. What was seen is
kept in the model's records as hashes and flags, after the lessons: a crash only repeats them.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from hashlib import blake2b

import msgspec

from nbfilter.feedback.filing import Filing, Opinion, Tagger, opinion, tagger_of
from nbfilter.model import Model
from nbfilter.sources.accounts import Account, Item
from nbfilter.sources.folders import Role
from nbfilter.values import Kind, Label, Teaching

_STARTED = "sync:started"
_SILENT: tuple[Role | None, ...] = ("trash", "drafts", "sent")
# So that mail which returns from Trash, or from a disk that was away, is not taken for new.
_REMEMBER_DAYS = 30


class Trace(msgspec.Struct, array_like=True, gc=False):
    """What is remembered of one delivered message."""

    tagger: Tagger
    filing: Filing | None = None
    taught: Opinion | None = None
    gone_since: int | None = None


class Memory(msgspec.Struct):
    files_spam: bool = False
    fingerprints: dict[int, int] = {}
    """From a place in a folder to the message there, which saves reading it again."""
    traces: dict[int, Trace] = {}


class Sync:
    """One run. A site's first trains the model in full; later ones have a user's bounded sway."""

    def __init__(self, model: Model, training: bool | None = None) -> None:
        self._model = model
        self._first = model.records.note(_STARTED) is None
        self._forced = training
        self.lessons: Counter[tuple[Label, Kind]] = Counter()
        self.unreadable = 0
        self.accounts = 0

    def learn(self, account: Account, user: str) -> None:
        name = _note_of(user)
        stored = self._model.records.note(name)
        memory = msgspec.msgpack.decode(stored, type=Memory) if stored else Memory()
        training = self._first and stored is None if self._forced is None else self._forced
        copies = self._survey(account, memory)
        changes = dict(_changes(copies, memory))
        lessons: Counter[tuple[Label, Kind]] = Counter()

        def teachings() -> Iterator[Teaching]:
            for item, raw in account.fetch(list(changes)):
                trace, filing, view = changes[item]
                trace.filing, trace.taught = filing, view
                kind = _kind(view, trace.tagger, training)
                lessons[view.label, kind] += 1
                yield Teaching(raw, view.label, kind, user, "sync")

        if changes:
            self._model.teach(teachings())
            self.lessons += lessons
        if (encoded := msgspec.msgpack.encode(memory)) != stored:
            self._model.records.set_note(name, encoded)
        self.accounts += 1

    def finish(self) -> None:
        if self._first and self.accounts:
            self._model.records.set_note(_STARTED, b"1")

    def _survey(self, account: Account, memory: Memory) -> dict[int, list[Item]]:
        """Each message's copies. Only those at places not seen before are read."""
        known, memory.fingerprints = memory.fingerprints, {}
        copies: dict[int, list[Item]] = defaultdict(list)
        new = []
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
            fingerprint = memory.fingerprints[_place(item)] = _hash(content)
            copies[fingerprint].append(item)
            if fingerprint not in memory.traces:
                memory.traces[fingerprint] = Trace(tagger := tagger_of(content))
                memory.files_spam |= bool(tagger) and item.role == "junk"
        today = int(time.time() // 86_400)
        for fingerprint, trace in list(memory.traces.items()):
            trace.gone_since = None if fingerprint in copies else trace.gone_since or today
            if trace.gone_since and today - trace.gone_since > _REMEMBER_DAYS:
                del memory.traces[fingerprint]
        return copies


def erase(model: Model, user: str) -> None:
    """Forget what was seen of this user's mailbox."""
    model.records.set_note(_note_of(user), None)


def _changes(
    copies: dict[int, list[Item]], memory: Memory
) -> Iterator[tuple[Item, tuple[Trace, Filing, Opinion]]]:
    """The messages that have something new to teach. The traces of the rest are updated."""
    for fingerprint, items in copies.items():
        trace, filing = memory.traces[fingerprint], Filing.of(items)
        if filing == trace.filing:
            continue
        view = opinion(filing, trace.filing, trace.taught, trace.tagger, memory.files_spam)
        if view:
            yield items[0], (trace, filing, view)
        else:
            trace.filing = filing


def _kind(view: Opinion, tagger: Tagger, training: bool) -> Kind:
    # Our own verdict, which a user merely looked at, is never vouched for.
    if training and (view.deliberate or tagger != "nbfilter"):
        return "training"
    return "mark" if view.deliberate else "observed"


def _note_of(user: str) -> str:
    return f"sync:{_hash(user.encode(errors='replace')):016x}"


def _place(item: Item) -> int:
    return _hash(f"{item.folder}\0{item.id}".encode(errors="surrogateescape"))


def _hash(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest())
