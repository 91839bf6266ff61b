"""What marks do beside teaching the shared model: the personal layer, and fixed verdicts."""

from nbfilter.bayes.state import State
from nbfilter.features.fingerprint import digest
from nbfilter.settings import Thresholds
from nbfilter.values import ADMINISTRATOR, LABELS, Clue, Label, printable

# A sender can be forged, so one mark tips only a doubtful message; several outweigh sure ham.
POINTS_PER_SENDER_MARK = 4.0
MAX_SPAM_MARKS = 6
MAX_HAM_MARKS = 2
# How far beyond its threshold a marked verdict is put.
CLEARANCE = 5.0

MARKED = "(marked)"


def keys(user: str, fingerprint: int, sender: str) -> tuple[int, ...]:
    """Where a mark is filed. Only users' marks speak of a sender; the administrator's cannot."""
    if user == ADMINISTRATOR:
        return (_copy_key(user, fingerprint),)
    by_copy = _copy_key(user, fingerprint)
    return (by_copy, _sender_key(user, sender)) if sender else (by_copy,)


def marked_as(state: State, user: str, fingerprint: int) -> Label | None:
    """The latest mark on a near copy, by this user or the administrator."""
    found = state.marks(_copy_key(ADMINISTRATOR, fingerprint))
    if user != ADMINISTRATOR:
        found += state.marks(_copy_key(user, fingerprint))
    return LABELS[max(found)[1]] if found else None


def adjustments(
    state: State, user: str, fingerprint: int, sender: str, score: float, thresholds: Thresholds
) -> list[Clue]:
    """The points that marks add to the shared model's score, for this user."""
    label = marked_as(state, user, fingerprint)
    if label == "spam":
        return [Clue(MARKED, "as spam", max(0.0, thresholds.tag + CLEARANCE - score))]
    if label == "ham":
        return [Clue(MARKED, "as ham", min(0.0, thresholds.unsure - CLEARANCE - score))]
    if user == ADMINISTRATOR:
        return []
    balance = sum(2 * is_spam - 1 for _, is_spam in state.marks(_sender_key(user, sender)))
    balance = min(max(balance, -MAX_HAM_MARKS), MAX_SPAM_MARKS)
    return [Clue("(sender marked)", sender, balance * POINTS_PER_SENDER_MARK)] if balance else []


def _copy_key(user: str, fingerprint: int) -> int:
    return digest(b"copy", user.encode(errors="replace"), fingerprint.to_bytes(8, signed=True))


def _sender_key(user: str, sender: str) -> int:
    return digest(b"sender", user.encode(errors="replace"), printable(sender).encode())
