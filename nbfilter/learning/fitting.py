"""How much each new lesson adds to the model."""

from collections import Counter
from collections.abc import Callable, Sequence

from nbfilter.bayes import calibration, weighted
from nbfilter.bayes.state import SPAM, Change, Slots
from nbfilter.learning.replica import Edit
from nbfilter.scoring import marks
from nbfilter.store.ledger import Lesson
from nbfilter.values import LABELS

PASSES = 2
MAX_MOVE = 1.0
ENOUGH_TO_CALIBRATE = 25

# One user's sway: this many lessons, each moving a margin at most this far.
SWAYING_LESSONS = 10
MAX_USER_MOVE = 0.2
# One user's word leaves a message short of the tag threshold for others.
# With a second user's it may pass that, but stays far short of rejection.
BELOW_TAG = 0.1
PAST_TAG = 0.3

SlotsOf = Callable[[Lesson], Slots]


def contribution(lesson: Lesson, slots: Slots, sign: int = 1) -> Change:
    """All that a fitted lesson adds or, with a sign of -1, takes back."""
    label = LABELS.index(lesson.label)
    keys = _mark_keys(lesson)
    return Change(
        label, slots, bool(lesson.counted), lesson.step, lesson.unseen, keys, lesson.id, sign
    )


def by_priority(lessons: Sequence[Lesson]) -> list[Lesson]:
    """The order in which one user's lessons get to sway: marks first, and the newest first."""
    return sorted(lessons, key=lambda lesson: (lesson.kind != "mark", -lesson.id))


def fit(edit: Edit, lessons: Sequence[Lesson], slots_of: SlotsOf) -> None:
    """Add lessons that have added nothing yet, and record in each what it added."""
    _fit_in_full(edit, [lesson for lesson in lessons if lesson.in_full], slots_of)
    for lesson in lessons:
        keys = _mark_keys(lesson)
        if keys or lesson.unseen is not None:
            label = LABELS.index(lesson.label)
            edit.apply(Change(label, unseen=lesson.unseen, marks=keys, lesson=lesson.id))
    if min(edit.state.lessons) < calibration.MIN_LESSONS_TO_FIT:
        return
    swaying: Counter[str] = Counter()
    for lesson in by_priority([lesson for lesson in lessons if not lesson.in_full]):
        if swaying[lesson.user] < SWAYING_LESSONS:
            _fit_bounded(edit, lesson, slots_of(lesson))
            swaying[lesson.user] += bool(lesson.counted or lesson.step)


def _fit_in_full(edit: Edit, lessons: Sequence[Lesson], slots_of: SlotsOf) -> None:
    # Keys are hashes: their order is a shuffle that ignores the order in which mail was given.
    # A message that several users hold counts once.
    by_key = sorted(lessons, key=lambda lesson: (lesson.key, lesson.user), reverse=True)
    distinct = list({lesson.key: lesson for lesson in by_key}.values())
    for lesson in distinct:
        lesson.counted = 1
        edit.apply(Change(LABELS.index(lesson.label), slots_of(lesson), counted=True))
    if min(edit.state.lessons) < calibration.MIN_LESSONS_TO_FIT:
        return
    # Marks are mostly errors, so no fair excerpt. Those on ham rightly raise the threshold;
    # those on spam would lower it, and so calibrate only where little else does.
    trained_spam = sum(one.kind == "training" and one.label == "spam" for one in distinct)
    few_spam = edit.state.unseen[SPAM].sum() + trained_spam < ENOUGH_TO_CALIBRATE
    for _ in range(PASSES if len(distinct) > 1 else 1):
        for lesson in distinct:
            label, slots = LABELS.index(lesson.label), slots_of(lesson)
            now = weighted.standing(edit.state, slots, without=label)
            if lesson.kind == "training" or label != SPAM or few_spam:
                lesson.unseen = now.margin - lesson.step * now.per_step
            if step := now.step_to(weighted.goal(now, label, MAX_MOVE, lesson.kind != "mark")):
                lesson.step += step
                edit.apply(Change(label, slots, step=step))


def _fit_bounded(edit: Edit, lesson: Lesson, slots: Slots) -> None:
    label = LABELS.index(lesson.label)
    unseen = weighted.standing(edit.state, slots)
    step = unseen.step_to(weighted.goal(unseen, label, MAX_USER_MOVE, lesson.kind != "mark"))
    if not step:
        return
    lesson.counted = 1
    edit.apply(Change(label, slots, counted=True))
    if label == SPAM:
        seconded = marks.others_marked_spam(edit.state, lesson.user, lesson.fingerprint)
        ceiling = calibration.tag_margin(edit.state.unseen) + (PAST_TAG if seconded else -BELOW_TAG)
        now = weighted.standing(edit.state, slots)
        if now.margin > ceiling:  # Its counts alone would take it too far.
            lesson.counted, now = 0, unseen
            edit.apply(Change(label, slots, counted=True, sign=-1))
        step = max(0, min(step, now.step_to(ceiling)))
    lesson.step = step
    edit.apply(Change(label, slots, step=step))


def _mark_keys(lesson: Lesson) -> tuple[int, ...]:
    is_mark = lesson.kind == "mark"
    return marks.keys(lesson.user, lesson.fingerprint, lesson.sender) if is_mark else ()
