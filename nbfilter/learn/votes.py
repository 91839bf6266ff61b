"""From the votes on one message to each person's stance, and from the stances to a label."""

from collections.abc import Container, Sequence

import msgspec

from nbfilter.store.ledger import Held, Message, Pool, StoredVote
from nbfilter.values import ADMINISTRATOR, Basis, Label

STRENGTH: dict[Basis, int] = {"read": 0, "kept": 1, "deliberate": 2}


class Stance(msgspec.Struct, gc=False, eq=False):
    """What one person says of one message, over all their votes since they last said otherwise."""

    user: str
    label: Label
    basis: Basis
    vouched: bool
    """It counts as the administrator's."""
    mark_turn: int
    """The turn of their latest mark, or 0 if none of these votes is a mark."""
    since: float
    held: Held | None
    vote_ids: tuple[int, ...]

    @property
    def is_passive(self) -> bool:
        return self.basis != "deliberate" and not self.vouched

    @property
    def is_mark(self) -> bool:
        """A user's deliberate stance, for which the administrator does not vouch."""
        return self.basis == "deliberate" and not self.vouched


def stances_on(message: Message, trusted: Container[str]) -> list[Stance]:
    by_user: dict[str, list[StoredVote]] = {}
    for vote in message.votes:
        by_user.setdefault(vote.user, []).append(vote)
    return [_stance(standing_votes(votes), trusted) for votes in by_user.values()]


def standing_votes(votes: list[StoredVote]) -> list[StoredVote]:
    """Of one person's votes on a message, those that make up their stance."""
    if len(votes) < 2:
        return votes
    deciding = [vote for vote in votes if vote.basis == "deliberate"] or votes
    label = deciding[-1].label
    changed = max((vote.id for vote in deciding if vote.label != label), default=0)
    return [vote for vote in votes if vote.label == label and vote.id > changed]


def _stance(votes: list[StoredVote], trusted: Container[str]) -> Stance:
    first = votes[0]
    basis, trained, mark_turn = first.basis, False, 0
    for vote in votes:
        basis = vote.basis if STRENGTH[vote.basis] > STRENGTH[basis] else basis
        trained |= vote.kind == "training"
        mark_turn = max(mark_turn, vote.turn) if vote.kind == "mark" else mark_turn
    user, ids = first.user, tuple(vote.id for vote in votes)
    vouched = trained or user == ADMINISTRATOR or (user in trusted and basis == "deliberate")
    return Stance(user, first.label, basis, vouched, mark_turn, first.cast_at, votes[-1].held, ids)


def label_by(stances: Sequence[Stance]) -> Label | None:
    """The administrator decides, or else those who are vouched for, or else all: by two thirds."""
    if len(stances) == 1:
        return stances[0].label
    deciding = (
        [stance for stance in stances if stance.user == ADMINISTRATOR]
        or [stance for stance in stances if stance.vouched]
        or stances
    )
    spam = sum(stance.label == "spam" for stance in deciding)
    ham = len(deciding) - spam
    if not deciding or max(ham, spam) < 2 * min(ham, spam):
        return None
    return "spam" if spam > ham else "ham"


def heeded(stances: Sequence[Stance]) -> list[Stance]:
    return [stance for stance in stances if not stance.held]


def pool(stances: Sequence[Stance]) -> Pool:
    if label := label_by([stance for stance in stances if stance.vouched]):
        return label
    return "mark" if any(stance.basis == "deliberate" for stance in stances) else "observed"
