"""A batch of votes: read before the store is locked, and then added to the ledger."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from sys import intern
from typing import TYPE_CHECKING

import msgspec

from nbfilter.batches import SpillFile
from nbfilter.learn.history import describe
from nbfilter.learn.votes import STRENGTH, standing_votes
from nbfilter.mail.authentication import opened
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mail.unwrapping import unwrap
from nbfilter.store.ledger import Ledger, Message, StoredVote, pack, stored_user
from nbfilter.values import LABELS, Basis, Kind, Label, Outcome, Vote, printable

if TYPE_CHECKING:
    from nbfilter.learn.revision import Revision

# Clocks and time zones are often wrong by this much. A Date further ahead is no date.
_DATE_SLACK = 86_400


class _Entry(msgspec.Struct, gc=False):
    """A vote without its mail."""

    message: Message
    user: str
    label: Label | None
    kind: Kind
    source: str
    basis: Basis
    cast_at: float
    dated: float
    is_act: bool
    """Somebody has just done this, as against a label that is read and may be read again."""

    @property
    def route(self) -> tuple[str, str, bool]:
        return _route(self)


class Batch:
    def __init__(self, votes: Iterable[Vote], spill: SpillFile, secret: bytes) -> None:
        self.outcomes: Counter[Outcome] = Counter()
        self._spill = spill
        self._secret = secret
        self._now = time.time()
        self._messages: dict[bytes, Message] = {}
        self._places: dict[bytes, int] = {}
        self._wrappers: dict[bytes, set[str]] = {}
        """Who voted on what other filters' reports hold, by the key of the report."""
        self._learned: list[tuple[Message, Outcome]] = []
        self._entries = self._without_contradictions([self._read(vote) for vote in votes])

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add_to(self, revision: "Revision", ledger: Ledger) -> None:
        """The same as adding each vote by itself, in the order given."""
        # A model of format 1 may have learned the report itself. The original takes its place.
        for wrapper in ledger.with_keys(self._wrappers.keys() - self._messages.keys()):
            voters = self._wrappers[wrapper.key]
            revision.remove_votes(wrapper, [vote for vote in wrapper.votes if vote.user in voters])
        stored = {message.key: message for message in ledger.with_keys(self._messages)}
        # The mail is at hand again, so a damaged excerpt of it can be mended.
        excerpts = zip(stored.values(), ledger.excerpts(m.id for m in stored.values()), strict=True)
        if damaged := [message for message, excerpt in excerpts if not excerpt]:
            ledger.save_excerpts(self._excerpts(damaged))
            for message in damaged:
                revision.take(message)
        for entry in self._entries:
            message = stored.get(entry.message.key, entry.message)
            outcome = self._cast(entry, message, revision)
            if outcome in ("learned", "relabelled"):
                self._learned.append((message, outcome))
            else:
                self.outcomes[outcome] += 1
        revision.age_out()
        self.outcomes.update(outcome if one.votes else "skipped" for one, outcome in self._learned)
        ledger.save_excerpts(self._excerpts(one for one in self._messages.values() if one.votes))

    def _read(self, vote: Vote) -> _Entry:
        if vote.label not in (*LABELS, None):
            raise ValueError(f"the label must be 'ham' or 'spam', not {vote.label!r}")
        original = unwrap(vote.raw) if isinstance(vote.raw, bytes) else vote.raw
        if original is not vote.raw:
            wrapper = read_excerpt(vote.raw).key
            self._wrappers.setdefault(wrapper, set()).add(stored_user(vote.user))
        excerpt = opened(read_excerpt(original), self._secret)
        if (message := self._messages.get(excerpt.key)) is None:
            message = Message(0, excerpt.key, printable(excerpt.sender), 0)
            describe(message, excerpt)
            message.set_checks(excerpt.checks)
            self._messages[excerpt.key] = message
            self._places[excerpt.key] = self._spill.put(pack(excerpt))
        # What may be read again gets the same age each time, or a full ledger would never rest.
        date = excerpt.date if vote.kind == "training" else self._now
        date = date if vote.arrived is None else vote.arrived
        return _Entry(
            message,
            stored_user(vote.user),
            vote.label,
            vote.kind,
            intern(vote.source),
            vote.basis or ("kept" if vote.kind == "observed" else "deliberate"),
            vote.cast_at or self._now,
            date if date and date < self._now + _DATE_SLACK else 0,
            vote.kind == "mark" and vote.arrived is None,
        )

    def _without_contradictions(self, entries: list[_Entry]) -> list[_Entry]:
        """To take either of two labels that one run finds would depend on the order of sources."""
        found = [entry for entry in entries if not entry.is_act]
        spam = {(one.message.key, one.user, one.route) for one in found if one.label == "spam"}
        ham = ((one.message.key, one.user, one.route) for one in found if one.label == "ham")
        if not (both := spam.intersection(ham)):
            return entries
        kept = [one for one in entries if (one.message.key, one.user, one.route) not in both]
        self.outcomes["skipped"] += len(entries) - len(kept)
        return kept

    def _cast(self, entry: _Entry, message: Message, revision: "Revision") -> Outcome:
        mine = [vote for vote in message.votes if vote.user == entry.user]
        if entry.label is None:
            earlier = [vote for vote in mine if not _is_later(vote, entry)]
            revision.remove_votes(message, earlier)
            return "forgotten" if earlier else "unchanged"
        if _is_overtaken(entry, mine):
            return "unchanged"
        standing = standing_votes(mine)
        by_route = [vote for vote in mine if _route(vote) == entry.route]
        last = by_route[-1] if by_route and by_route[-1].label == entry.label else None
        if last and (last in standing or not entry.is_act):
            # No new vote. But a mark that is repeated overrules later marks on near copies.
            if entry.is_act or STRENGTH[entry.basis] > STRENGTH[last.basis]:
                revision.renew_vote(message, last, entry.basis)
            return "unchanged"
        vote = StoredVote(
            0, 0, entry.user, entry.label, entry.kind, entry.source, entry.basis,
            entry.cast_at, 0, dated=entry.dated,
        )  # fmt: skip
        revision.add_vote(message, vote)
        if vote not in standing_votes([*mine, vote]):
            return "unchanged"
        if standing and standing[0].label != vote.label:
            return "relabelled"
        return "unchanged" if any(_says_as_much(old, vote) for old in standing) else "learned"

    def _excerpts(self, messages: Iterable[Message]) -> Iterator[tuple[int, bytes]]:
        return ((one.id, self._spill.get(self._places[one.key])) for one in messages)


def _is_later(vote: StoredVote, entry: _Entry) -> bool:
    """It was cast while the entry lay in the spool, or while a long run went on.

    A time that has not come yet is a wrong clock's, and must not keep its vote from correction.
    """
    return entry.cast_at < vote.cast_at <= time.time()


def _is_overtaken(entry: _Entry, votes: list[StoredVote]) -> bool:
    """Its user has said otherwise since."""
    return entry.basis == "deliberate" and any(
        vote.basis == "deliberate" and vote.label != entry.label and _is_later(vote, entry)
        for vote in votes
    )


def _says_as_much(old: StoredVote, new: StoredVote) -> bool:
    return STRENGTH[old.basis] >= STRENGTH[new.basis] and (old.kind == "mark" or new.kind != "mark")


def _route(vote: _Entry | StoredVote) -> tuple[str, str, bool]:
    # Dovecot's hook and sync see the same moves.
    source = "sync" if vote.source == "imapsieve" else vote.source
    return source, vote.kind, vote.basis == "deliberate"
