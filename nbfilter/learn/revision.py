"""One transaction in which votes come and go. The snapshot is left to the next fit."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import get_args

from nbfilter.batches import batched
from nbfilter.bayes import hashing
from nbfilter.learn.history import History, describe
from nbfilter.learn.votes import Stance, heeded, label_by, pool, stances_on
from nbfilter.store.ledger import Held, Ledger, Message, Pool, StoredVote, Summary
from nbfilter.values import Basis


class Revision:
    def __init__(self, ledger: Ledger, summary: Summary) -> None:
        self.summary = summary
        self.erases = False
        """Nothing of what it removes may stay behind, not even among the stored changes."""
        self._ledger = ledger
        self._trusted = frozenset(self.summary.trusted_users)
        self._open: dict[int, Message] = {}
        self._history = History(ledger.database, summary)
        self._pools = Counter(summary.pools)
        """Without the open messages."""
        self._first_new_id = summary.last_id + 1
        self._saved_votes: dict[int, StoredVote] = {}
        self._removed_votes: list[int] = []

    def open(self, ids: Iterable[int]) -> list[Message]:
        """These stored messages, to be changed."""
        ids = dict.fromkeys(ids)
        for message in self._ledger.with_ids([id for id in ids if id not in self._open]):
            self.take(message)
        return [self._open[id] for id in ids if id in self._open]

    def add_vote(self, message: Message, vote: StoredVote) -> None:
        self.take(message)
        vote.id = vote.turn = self.summary.new_id()
        vote.message_id = message.id
        message.votes.append(vote)
        self._saved_votes[vote.id] = vote

    def renew_vote(self, message: Message, vote: StoredVote, basis: Basis) -> None:
        self.take(message)
        vote.basis, vote.turn = basis, self.summary.new_id()
        self._saved_votes[vote.id] = vote

    def remove_votes(self, message: Message, votes: Iterable[StoredVote]) -> None:
        if ids := {vote.id for vote in votes}:
            self.take(message)
            message.votes = [vote for vote in message.votes if vote.id not in ids]
            self._removed_votes += ids
            for id in ids:
                self._saved_votes.pop(id, None)

    def hold(self, message: Message, held: Mapping[int, Held]) -> None:
        """Of an open message's votes, those with these ids are held back, and no others."""
        for vote in message.votes:
            vote.held = held.get(vote.id)
            self._saved_votes[vote.id] = vote

    def age_out(self) -> None:
        """Keep the newest of each pool, be they stored or new."""
        arriving = [message for message in self._open.values() if self._derive(message)]
        for name in get_args(Pool):
            candidates = [message for message in arriving if message.pool == name]
            excess = self._pools[name] + len(candidates) - self.summary.max_lessons
            if excess > 0:
                oldest = self._ledger.oldest(name, excess + len(self._open))
                others = [id for id in oldest if id not in self._open][:excess]
                candidates += self._ledger.with_ids(others)
                candidates.sort(key=lambda message: (message.dated, message.key))
                for message in candidates[:excess]:
                    self.remove_votes(message, message.votes)

    def finish(self, afresh: bool = False) -> int:
        """Returns how many messages have changed. `afresh` works all out again from the votes."""
        ledger = self._ledger
        ledger.delete_votes(self._removed_votes)
        ledger.save_votes(self._saved_votes.values())
        ledger.delete([id for id, message in self._open.items() if not message.votes])
        self._save([message for message in self._open.values() if message.votes])
        self._history.save(self._open.values())
        if afresh:
            self._pools = Counter()
            for batch in batched(ledger.messages(), hashing.BATCH):
                for message, one in zip(batch, ledger.excerpts(m.id for m in batch), strict=True):
                    if one:
                        describe(message, one)
                self._save(batch)
                self._history.save(batch)
            self._history.save(self._history.strays())
        if self.erases:
            self._history.erase_changes()
        self.summary.pools = dict(+self._pools)
        ledger.set_summary(self.summary)
        return sum(id < self._first_new_id or bool(one.votes) for id, one in self._open.items())

    def take(self, message: Message) -> None:
        """Before its votes change, a message leaves the totals. `_save` counts it in again."""
        if message.id in self._open:
            return
        if message.id:
            self._pools[message.pool] -= 1
        else:
            message.id = self.summary.new_id()
        self._open[message.id] = message

    def _save(self, messages: list[Message]) -> None:
        for message in messages:
            self._derive(message)
            self._pools[message.pool] += 1
        self._ledger.save(messages)

    def _derive(self, message: Message) -> list[Stance]:
        """Sets the columns that follow from the message's votes."""
        if stances := stances_on(message, self._trusted):
            message.pool, message.label = pool(stances), label_by(heeded(stances))
            message.dated = max(vote.dated for vote in message.votes)
        return stances
