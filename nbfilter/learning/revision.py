"""One transaction: votes come and go, and the lessons and the state are brought into line."""

import time
from collections.abc import Iterable, Iterator

from nbfilter.batches import SpillFile
from nbfilter.bayes.calibration import MIN_LESSONS_TO_FIT
from nbfilter.bayes.state import HAM, Change
from nbfilter.learning import fitting, lessons
from nbfilter.learning.imprint import Imprint
from nbfilter.learning.lessons import Word, words_on
from nbfilter.learning.rebuild import ENOUGH_TO_JUDGE, can_judge, rebuild, tally
from nbfilter.learning.replica import Edit
from nbfilter.learning.slots import SlotCache
from nbfilter.store.ledger import Ledger, Message, StoredVote, Summary, Voter
from nbfilter.values import LABELS, Basis

# Steps and guards' margins suit the model that they were found with. Once a class has grown or
# shrunk by this factor, all is worked out afresh; so the cost of that is a constant per lesson.
MAX_GROWTH = 1.25


class _DamageError(Exception):
    """What a lesson added cannot be taken back without its excerpt."""


class Revision:
    def __init__(self, ledger: Ledger, summary: Summary, edit: Edit) -> None:
        self.summary = summary
        self.needs_rebuild = False
        self.erases = False
        """Nothing of what it removes may stay behind, not even features among stored changes."""
        self._ledger = ledger
        self._observed_before = summary.observes
        self._edit = edit
        self._trusted = frozenset(self.summary.trusted_users)
        self._open: dict[int, Message] = {}
        self._imprint = Imprint(summary.authserv_ids)
        self._voters: dict[str, Voter] = {}
        """What is to be added to each user's stored tally."""
        self._saved_votes: dict[int, StoredVote] = {}
        self._removed_votes: list[int] = []

    def open(self, ids: Iterable[int]) -> list[Message]:
        """These stored messages, whose lessons are then worked out again."""
        ids = dict.fromkeys(ids)
        for message in self._ledger.with_ids([id for id in ids if id not in self._open]):
            self._take(message)
        return [self._open[id] for id in ids if id in self._open]

    def add_vote(self, message: Message, vote: StoredVote, dated: float) -> None:
        self._take(message)
        vote.id = vote.turn = self.summary.new_id()
        vote.message_id = message.id
        message.votes.append(vote)
        message.dated = max(message.dated, dated)
        self._saved_votes[vote.id] = vote

    def renew_vote(self, message: Message, vote: StoredVote, basis: Basis) -> None:
        self._take(message)
        vote.basis, vote.turn = basis, self.summary.new_id()
        self._saved_votes[vote.id] = vote

    def remove_votes(self, message: Message, votes: Iterable[StoredVote]) -> None:
        if ids := {vote.id for vote in votes}:
            self._take(message)
            message.votes = [vote for vote in message.votes if vote.id not in ids]
            self._removed_votes += ids
            for id in ids:
                self._saved_votes.pop(id, None)

    def age_out(self) -> None:
        """Keep the newest of each pool, be they stored or new."""
        arriving: dict[str, list[Message]] = {}
        for message, words in self._words():
            if words:
                arriving.setdefault(lessons.pool(words), []).append(message)
        for pool in ("ham", "spam", "mark", "observed"):
            candidates = arriving.get(pool, [])
            excess = self.summary.pools.get(pool, 0) + len(candidates) - self.summary.max_lessons
            if excess > 0:
                oldest = self._ledger.oldest(pool, excess + len(self._open))
                others = [id for id in oldest if id not in self._open][:excess]
                candidates += self._ledger.with_ids(others)
                candidates.sort(key=lambda message: (message.dated, message.key))
                for message in candidates[:excess]:
                    self.remove_votes(message, message.votes)

    def finish(self) -> None:
        self._ledger.delete_votes(self._removed_votes)
        self._ledger.save_votes(self._saved_votes.values())
        self._saved_votes.clear()
        self.needs_rebuild |= self._has_outgrown_its_fit()
        if not self.needs_rebuild:
            with SpillFile() as spill:
                try:
                    self._update(SlotCache(self._ledger, self.summary, spill))
                except _DamageError:
                    self.needs_rebuild = True
        if self.summary.observes != self._observed_before and self.summary.pools.get("mark"):
            self.needs_rebuild = True  # The guard on lone marks has started or ended.
        self._ledger.save(message for message in self._open.values() if message.votes)
        self._ledger.delete([id for id, message in self._open.items() if not message.votes])
        if self.needs_rebuild:
            self._open.clear()
            self._edit.replace(rebuild(self._ledger, self.summary))
        if observed := self.summary.pools.get("observed", 0) - self._edit.state.observed:
            self._edit.apply(Change(HAM, observed=observed))
        if self.erases:
            self._edit.store_whole()
        self._ledger.set_summary(self.summary)

    def _take(self, message: Message) -> None:
        """Before its votes change, a message leaves the totals. `_update` counts it in again."""
        if message.id in self._open:
            return
        if message.id:
            words = words_on(message, self._trusted)
            self._imprint.add(message, words, -1)
            tally(self.summary, self._voters, message, words, -1)
        else:
            message.id = self.summary.new_id()
        self._open[message.id] = message

    def _words(self) -> Iterator[tuple[Message, list[Word]]]:
        return ((message, words_on(message, self._trusted)) for message in self._open.values())

    def _has_outgrown_its_fit(self) -> bool:
        claims = [lessons.claim(words) for _, words in self._words()]
        now = [self.summary.claims.get(label, 0) + claims.count(label) for label in LABELS]
        if min(now) < MIN_LESSONS_TO_FIT:
            self.summary.fitted_claims = {}
            return bool(self.summary.leftovers or self.summary.telltales)  # Their mail is gone.
        then = [self.summary.fitted_claims.get(label, 0) for label in LABELS]
        if min(then) < ENOUGH_TO_JUDGE <= min(now):
            return True  # The guards start with a fit.
        return any(max(both) > MAX_GROWTH * min(both) for both in zip(now, then, strict=True))

    def _update(self, slots: SlotCache) -> None:
        self._judge(slots)
        for message, words in self._words():
            message.pool = lessons.pool(words)
            tally(self.summary, self._voters, message, words)
        self._update_lessons(self._update_voters(), slots)
        for message, words in self._words():
            self._imprint.add(message, words)
        self._imprint.add_to(self._ledger.facts)

    def _judge(self, slots: SlotCache) -> None:
        state = self._edit.state
        if can_judge(self.summary, state):
            asked = [
                message
                for message, words in self._words()
                if message.guard_margin is None and any(map(lessons.is_guarded, words))
            ]
            _load(slots, asked)
            for message in asked:
                message.guard_margin = fitting.held_out_margin(state, message, slots[message])

    def _update_voters(self) -> set[str]:
        """Returns those who use Junk as a bin, of all who have a word on an open message."""
        were_bins = set()
        for stored in self._ledger.voters(self._voters):
            voter = self._voters[stored.user]
            voter.messages += stored.messages
            voter.spam += stored.spam
            voter.doubted += stored.doubted
            were_bins |= {stored.user} if lessons.uses_junk_as_bin(stored) else set()
        self._ledger.save_voters(self._voters.values())
        for user, voter in self._voters.items():
            if lessons.uses_junk_as_bin(voter) != (user in were_bins):
                # Their other spam keeps its votes, and so its place in the totals.
                ids = [id for id in self._ledger.called_spam_by(user) if id not in self._open]
                for message in self._ledger.with_ids(ids):
                    self._imprint.add(message, words_on(message, self._trusted), -1)
                    self._open[message.id] = message
        users = {vote.user for message in self._open.values() for vote in message.votes}
        return {one.user for one in self._ledger.voters(users) if lessons.uses_junk_as_bin(one)}

    def _update_lessons(self, bins: set[str], slots: SlotCache) -> None:
        observes, now = self.summary.observes, time.time()
        changing = []
        for message, words in self._words():
            label, fresh_until = lessons.lesson(words, message.guard_margin, bins, observes, now)
            if (label, fresh_until is None) != (message.label, message.fresh_until is None):
                changing.append((message, label, fresh_until))
            else:
                message.fresh_until = fresh_until
        _load(slots, (message for message, *_ in changing))
        for message, label, fresh_until in changing:
            if message.label:
                self._edit.apply(fitting.contribution(message, slots[message], -1))
            message.label, message.fresh_until = label, fresh_until
        entering = [message for message, label, _ in changing if label]
        fitting.fit(self._edit, entering, slots, self.summary)


def _load(slots: SlotCache, messages: Iterable[Message]) -> None:
    slots.load(messages)
    if slots.damaged:
        raise _DamageError
