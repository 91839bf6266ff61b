"""How much each lesson adds to the model."""

from collections.abc import Sequence
from operator import attrgetter

from nbfilter.bayes import calibration, weighted
from nbfilter.bayes.state import SPAM, Change, Slots, State
from nbfilter.learning.replica import Edit
from nbfilter.learning.slots import SlotCache
from nbfilter.store.ledger import Message, Summary
from nbfilter.values import LABELS

PASSES = 2
ENOUGH_TO_CALIBRATE = 25
MAX_MOVE = 1.0
# Some of the mail that was merely read is spam that the guards have let through.
MAX_MOVE_OF_READ = 0.3
# The weights have settled after the steps of this many lessons. It bounds the cost of a large fit.
AMPLE = 10_000


def contribution(lesson: Message, slots: Slots, sign: int = 1) -> Change:
    """All that a fitted lesson adds or, with a sign of -1, takes back."""
    step, margin = lesson.fit
    fresh = lesson.fresh_until is not None
    return Change(_class(lesson), slots, True, step or 0, margin, sign=sign, fresh=fresh)


def held_out_margin(state: State, message: Message, slots: Slots) -> float:
    """The margin that a message has without its own lesson, if it has one."""
    if message.label is None:
        return weighted.margin(state, slots)
    now = weighted.standing(state, slots, without=_class(message))
    return now.margin - (message.fit[0] or 0) * now.per_step


def fit(
    edit: Edit, lessons: Sequence[Message], slots: SlotCache, summary: Summary, rough: bool = False
) -> None:
    """Add lessons that the state lacks. Each that has no step for its label yet gets one.

    A `rough` state is only for judging others: all its lessons are counted, but not all get a step.
    """
    # Keys are hashes: their order is a shuffle that ignores the order in which mail was given.
    new = sorted((one for one in lessons if one.fit[0] is None), key=attrgetter("key"))
    if rough:
        del new[AMPLE:]
    for lesson in lessons:
        edit.apply(contribution(lesson, slots[lesson]))
    if min(edit.state.lessons) < calibration.MIN_LESSONS_TO_FIT:
        return
    for again in range(PASSES if len(new) > 1 else 1):
        # A lesson that settled weights had right at once needs no second look.
        for lesson in [one for n, one in enumerate(new) if not again or n < AMPLE or one.fit[0]]:
            label, own, step = _class(lesson), slots[lesson], lesson.fit[0] or 0
            now = weighted.standing(edit.state, own, without=label)
            more = now.step_to(_goal(lesson, now))
            lesson.set_fit(step + more, now.margin - step * now.per_step)
            if more:
                edit.apply(Change(label, own, step=more, fresh=lesson.fresh_until is not None))
    _calibrate(edit, new, summary.observes)


def _calibrate(edit: Edit, lessons: Sequence[Message], observes: bool) -> None:
    """Give the lessons' margins to the threshold.

    People mark only the spam that was missed. Unless the spam that was caught is observed too,
    such margins would pull the threshold ever lower, so they count only where little else does.
    """
    missed = {
        lesson.id
        for lesson in ([] if observes else lessons)
        if lesson.label == "spam" and all(vote.kind == "mark" for vote in lesson.votes)
    }
    for lesson in sorted(lessons, key=lambda lesson: lesson.id in missed):
        step, margin = lesson.fit
        if lesson.id in missed and edit.state.held_out_margins[SPAM].sum() >= ENOUGH_TO_CALIBRATE:
            lesson.set_fit(step or 0, None)
        else:
            fresh = lesson.fresh_until is not None
            edit.apply(Change(_class(lesson), held_out_margin=margin, fresh=fresh))


def _goal(lesson: Message, now: weighted.Standing) -> float:
    votes = [vote for vote in lesson.votes if vote.label == lesson.label]
    max_move = MAX_MOVE_OF_READ if all(vote.basis == "read" for vote in votes) else MAX_MOVE
    doubt = not any(vote.kind == "mark" for vote in votes)
    return weighted.goal(now, _class(lesson), max_move, doubt)


def _class(lesson: Message) -> int:
    return LABELS.index(lesson.label)
