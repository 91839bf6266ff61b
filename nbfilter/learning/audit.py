"""Looking through the ledger: who taught what, and whether it all adds up. It never writes."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nbfilter.batches import batched
from nbfilter.bayes.state import HAM, Change, State
from nbfilter.errors import DamagedModelError
from nbfilter.features import hashing
from nbfilter.learning import fitting
from nbfilter.learning.imprint import Imprint
from nbfilter.learning.lessons import words_on
from nbfilter.learning.slots import with_slots
from nbfilter.store.database import Database
from nbfilter.store.journal import Journal
from nbfilter.store.ledger import Ledger, Message, StoredVote
from nbfilter.values import Excerpt, HistoryEntry, Kind, Label

_AT_ONCE = 200
_NAMED = 20


class Audit:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._ledger = Ledger(database)

    def history(self, votes: Iterable[StoredVote]) -> Iterator[HistoryEntry]:
        """Leaves out a vote whose message another process has erased since it was read."""
        for batch in batched(votes, _AT_ONCE):
            with self._database.reading():
                messages = self._ledger.without_votes({vote.message_id for vote in batch})
                found = {pair[0].id: pair for pair in self._with_excerpts(messages)}
            yield from (
                _entry(one, *found[one.message_id]) for one in batch if one.message_id in found
            )

    def lessons(
        self, shares: Mapping[Label, float] | None
    ) -> Iterator[tuple[Excerpt, Label, set[Kind]]]:
        def is_drawn(message: Message) -> bool:
            if not message.label:
                return False
            # Keys are hashes, so this is a fair draw, and the same one each time.
            return not shares or int.from_bytes(message.key[:4]) < shares[message.label] * 2**32

        for message, excerpt in self._with_excerpts(filter(is_drawn, self._ledger.messages())):
            if excerpt and message.label:
                yield excerpt, message.label, {vote.kind for vote in message.votes}

    def damaged(self) -> list[HistoryEntry]:
        with self._database.reading():
            pairs = self._with_excerpts(self._ledger.messages())
            return [_entry(one.votes[-1], one, None) for one, excerpt in pairs if not excerpt]

    def verify(self, location: str) -> None:
        """Raises DamagedModelError. `location` is the model that this is, or is a copy of."""
        damaged: list[Message] = []
        adds_up = self._adds_up(damaged)
        if damaged:
            entries = [_entry(message.votes[-1], message, None) for message in damaged]
            raise DamagedModelError(describe_damage(entries, location))
        if not adds_up:
            raise _wrong_counts(location)

    def check_counts(self) -> None:
        """As `verify`, but a damaged excerpt passes if it teaches nothing."""
        if not self._adds_up([]):
            raise _wrong_counts(self._database.location)

    def _adds_up(self, damaged: list[Message]) -> bool:
        journal, expected = Journal(self._database), State.empty(hashing.VERSION)
        with self._database.reading():
            summary, messages = self._ledger.summary(), self._ledger.messages()
            trusted, imprint = frozenset(summary.trusted_users), Imprint(summary.authserv_ids)
            for message, _, slots in with_slots(self._ledger, summary, messages, damaged):
                imprint.add(message, words_on(message, trusted))
                if message.label:
                    expected.apply(fitting.contribution(message, slots))
            for message in damaged:
                imprint.add(message, words_on(message, trusted))
            expected.apply(Change(HAM, observed=summary.pools.get("observed", 0)))
            try:
                head = journal.head()
                # Counts of other features cannot be checked, and are rebuilt before they are used.
                return head.features_version != hashing.VERSION or (
                    journal.load(head).equals(expected) and imprint.equals(self._ledger.facts)
                )
            except DamagedModelError:
                return False

    def _with_excerpts(
        self, messages: Iterable[Message]
    ) -> Iterator[tuple[Message, Excerpt | None]]:
        for batch in batched(messages, _AT_ONCE):
            yield from zip(batch, self._ledger.excerpts(one.id for one in batch), strict=True)


def describe_damage(damaged: list[HistoryEntry], location: str) -> str:
    first = damaged[0]
    day = time.strftime("%Y-%m-%d", time.localtime(first.time))
    others = f", as are {len(damaged) - 1} more" if len(damaged) > 1 else ""
    return (
        f"in {location}, the excerpt of the {first.label} from {first.sender or 'nobody'} that was "
        f"learned on {day} (key {first.key.hex()}) is damaged{others}; "
        "drop what is damaged with `nbfilter retrain --force`, or restore a backup"
    )


def describe_bins(users: Sequence[str]) -> str:
    names = ", ".join(users[:_NAMED]) + (f" and {len(users) - _NAMED} more" * (len(users) > _NAMED))
    return (
        f"the votes for spam of {names}, who put much good mail in Junk; ask them to delete good "
        "mail instead, and see their votes with `nbfilter history --user`"
    )


def _wrong_counts(location: str) -> DamagedModelError:
    return DamagedModelError(
        f"the counts in {location} differ from its lessons; rebuild them with `nbfilter retrain`"
    )


def _entry(vote: StoredVote, message: Message, excerpt: Excerpt | None) -> HistoryEntry:
    return HistoryEntry(
        vote.cast_at, vote.user, vote.label, vote.kind, vote.source, message.sender,
        excerpt.subject if excerpt else "(damaged)", message.key,
        vote.basis == "deliberate", message.label,
    )  # fmt: skip
