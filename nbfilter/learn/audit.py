"""Looking through the ledger: who taught what, and whether it all adds up. It never writes."""

import shlex
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from nbfilter.batches import batched
from nbfilter.bayes import hashing
from nbfilter.errors import DamagedModelError
from nbfilter.learn.history import History
from nbfilter.store.database import Database
from nbfilter.store.ledger import Ledger, Message, StoredVote
from nbfilter.store.snapshots import Snapshots
from nbfilter.values import Excerpt, HistoryEntry, Kind, Label, SetAside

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
        if damaged := self.damaged():
            raise DamagedModelError(describe_damage(damaged, location))
        self.check_sums(location)

    def check_sums(self, location: str) -> None:
        """As `verify`, but a damaged excerpt passes, as it teaches nothing."""
        snapshots = Snapshots(self._database)
        with self._database.reading():
            # What another release has worked out is worked out again before it is used.
            if snapshots.head().features_version != hashing.VERSION:
                return
            summary, pools = self._ledger.summary(), Counter[str]()
            history = History(self._database, summary)
            is_right = not history.strays()
            for batch in batched(self._ledger.messages(), _AT_ONCE):
                is_right &= history.is_right(batch)
                pools.update(message.pool for message in batch if message.votes)
            with suppress(DamagedModelError):
                snapshots.load()
                if pools == Counter(summary.pools) and is_right:
                    return
        raise DamagedModelError(
            f"what is stored in {location} differs from what its votes give; "
            "work it out again with `nbfilter retrain`"
        )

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


def describe_set_aside(voters: Sequence[SetAside]) -> tuple[str, str]:
    """Whose marks are held back, and what to do about it."""
    names = [f"{one.messages:,} {one.label} marks of {one.user}" for one in voters[:_NAMED]]
    names += [f"those of {len(voters) - _NAMED} more"] * (len(voters) > _NAMED)
    whose = (
        f"--user {shlex.quote(voters[0].user)} --kind mark --label {voters[0].label} --held-back"
    )
    return (
        f"other people's mail contradicts many of the {', '.join(names)}, so they all hold for "
        "their user only",
        f"see them with `nbfilter history {whose}`{', and so on' * (len(voters) > 1)}; if they are "
        f"wrong, run `nbfilter undo {whose}`; if they are right, mark some of that mail yourself",
    )


def _entry(vote: StoredVote, message: Message, excerpt: Excerpt | None) -> HistoryEntry:
    return HistoryEntry(
        vote.cast_at, vote.user, vote.label, vote.kind, vote.source, message.sender,
        excerpt.subject if excerpt else "(damaged)", message.key,
        vote.basis == "deliberate", message.label, vote.held is not None,
    )  # fmt: skip
