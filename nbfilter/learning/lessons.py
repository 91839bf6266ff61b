"""From the votes on a message to its lesson.

Theory of operation

A vote is one person's label for one message. Votes are only ever added, and `undo` removes them.
All else is worked out from the votes that are there, in four steps:

1. Each person has one word on a message: their latest deliberate vote or, if they have none,
   their latest passive one.
2. Guards set some words aside. They go by the margin that the model gives the message without
   having learned it. A user's word for spam is set aside if the model firmly takes the message
   for ham, or if that is so for much of what the user calls spam: such a user treats Junk as a
   bin. Mail that was merely read is no word for ham if the model leans to spam, as people open
   spam too. At a site without passive votes nobody speaks for good mail of a new kind, so there
   a user needs a second one to call spam what the model leans to take for ham.
3. The words that remain give the label. The administrator's decides. Without it, the words that
   the administrator vouches for decide, and without those all words, by a majority of two thirds.
4. A message with a label is a lesson, and counts once and in full. Without one it teaches the
   shared model nothing. Either way, each person's mark fixes that person's own verdict.

Refusing mail cannot be undone. So a lesson is fresh while it is spam only by users' words of the
last week, and mail is refused only if the model without the fresh lessons would refuse it too.

Nothing here depends on the route of a vote, on its batch, or on the name of its user.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from nbfilter.store.ledger import Message, Pool, StoredVote, Voter
from nbfilter.values import ADMINISTRATOR, Basis, Label

FIRMLY_HAM = -0.6
LEANS_TO_SPAM = 0.0
# Of one user's spam, this many and this share may be firmly ham before Junk counts as a bin.
SLIPS, SHARE_OF_SLIPS = 2, 0.3
FRESH_SECONDS = 7 * 86_400

STRENGTH: dict[Basis, int] = {"read": 0, "kept": 1, "deliberate": 2}


class Word(NamedTuple):
    """What one person says of one message, over all their votes since they last said otherwise."""

    user: str
    label: Label
    basis: Basis
    vouched: bool
    """It counts as the administrator's."""
    mark_turn: int
    """The turn of their latest mark, or 0 if none of these votes is a mark."""
    since: float


def words_on(message: Message, trusted: Container[str]) -> list[Word]:
    by_user: dict[str, list[StoredVote]] = {}
    for vote in message.votes:
        by_user.setdefault(vote.user, []).append(vote)
    return [_word(standing_votes(votes), trusted) for votes in by_user.values()]


def standing_votes(votes: list[StoredVote]) -> list[StoredVote]:
    """Of one person's votes on a message, those that make up their word."""
    if len(votes) < 2:
        return votes
    deciding = [vote for vote in votes if vote.basis == "deliberate"] or votes
    label = deciding[-1].label
    changed = max((vote.id for vote in deciding if vote.label != label), default=0)
    return [vote for vote in votes if vote.label == label and vote.id > changed]


def _word(votes: list[StoredVote], trusted: Container[str]) -> Word:
    first = votes[0]
    basis, trained, mark_turn = first.basis, False, 0
    for vote in votes:
        basis = vote.basis if STRENGTH[vote.basis] > STRENGTH[basis] else basis
        trained |= vote.kind == "training"
        mark_turn = max(mark_turn, vote.turn) if vote.kind == "mark" else mark_turn
    user = first.user
    vouched = trained or user == ADMINISTRATOR or (user in trusted and basis == "deliberate")
    return Word(user, first.label, basis, vouched, mark_turn, first.cast_at)


def is_guarded(word: Word) -> bool:
    return not word.vouched if word.label == "spam" else word.basis == "read"


def uses_junk_as_bin(voter: Voter) -> bool:
    return voter.doubted > SLIPS + SHARE_OF_SLIPS * voter.spam


def count_in(voter: Voter, word: Word, message: Message, sign: int = 1) -> None:
    """Add one word to its user's tally or, with a sign of -1, take it out."""
    voter.messages += sign
    if word.label == "spam" and not word.vouched:
        voter.spam += sign
        # To agree with the administrator is no slip, whatever the model thinks.
        voter.doubted += sign * (_firmly_ham(message.guard_margin) and message.pool != "spam")


def lesson(
    words: Sequence[Word], margin: float | None, bins: Container[str], observes: bool, now: float
) -> tuple[Label | None, float | None]:
    """The label, and until when it is fresh.

    `margin` is None while the model cannot judge. `observes` says that the site has passive votes.
    """
    heeded = [word for word in words if not is_set_aside(word, margin, bins)]
    label = claim(heeded)
    if label != "spam":
        return label, None
    is_alone = len(heeded) == 1 and is_guarded(heeded[0])
    if is_alone and not observes and margin is not None and margin < LEANS_TO_SPAM:
        return None, None
    settled, fresh = [], []
    for word in heeded:
        if is_guarded(word) and word.label == "spam" and word.since + FRESH_SECONDS > now:
            fresh.append(word.since + FRESH_SECONDS)
        else:
            settled.append(word)
    return label, None if claim(settled) == "spam" else min(fresh)


def claim(words: Sequence[Word]) -> Label | None:
    """The label that these words give, with no regard to the guards."""
    if len(words) == 1:
        return words[0].label
    deciding = (
        [word for word in words if word.user == ADMINISTRATOR]
        or [word for word in words if word.vouched]
        or words
    )
    spam = sum(word.label == "spam" for word in deciding)
    ham = len(deciding) - spam
    if not deciding or max(ham, spam) < 2 * min(ham, spam):
        return None
    return "spam" if spam > ham else "ham"


def pool(words: Sequence[Word]) -> Pool:
    if label := claim([word for word in words if word.vouched]):
        return label
    return "mark" if any(word.basis == "deliberate" for word in words) else "observed"


def is_set_aside(word: Word, margin: float | None, bins: Container[str]) -> bool:
    if not is_guarded(word):
        return False
    if word.label == "spam":
        return _firmly_ham(margin) or word.user in bins
    return margin is not None and margin > LEANS_TO_SPAM


def _firmly_ham(margin: float | None) -> bool:
    return margin is not None and margin < FIRMLY_HAM
