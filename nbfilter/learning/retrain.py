"""Rebuilding the model beside the one in use, and switching if it is no worse."""

from collections.abc import Iterable
from contextlib import closing, suppress
from operator import attrgetter

from nbfilter.bayes import weighted
from nbfilter.bayes.ranking import one_minus_roca_percent
from nbfilter.bayes.state import State
from nbfilter.errors import DamagedModelError
from nbfilter.features import hashing
from nbfilter.learning import fitting
from nbfilter.learning.rebuild import Rebuild, blank
from nbfilter.learning.replica import Replica
from nbfilter.learning.shelf import Shelf
from nbfilter.learning.teacher import Teacher
from nbfilter.store.database import Database
from nbfilter.store.ledger import Ledger, Lesson
from nbfilter.values import LABELS, Retraining, Selection

# One lesson in this many is left out of both models to compare them.
_COMPARE_ONE_IN = 10


def retrain(database: Database, replica: Replica, teacher: Teacher, force: bool) -> Retraining:
    """Writers wait only for the switch, which takes in what they did meanwhile."""
    ledger = Ledger(database)
    with closing(Shelf()) as shelf:
        old = None
        with database.reading():
            with suppress(DamagedModelError):
                old = replica.current()[1].copy()
            rebuild = Rebuild(ledger, shelf)
        outcome = Retraining(len(rebuild.lessons), switched=True)
        if old and old.features_version == hashing.VERSION:
            outcome = _compare(old, rebuild, shelf)
        del old
        if not (outcome.switched or force):
            return outcome
        with replica.editing(rebuild.fitted(rebuild.lessons)) as edit:
            kept, gone, arrived = _reconcile(rebuild.lessons, ledger.selected(Selection()))
            for lesson in gone:
                edit.apply(fitting.contribution(lesson, shelf.slots(lesson), -1))
            fitting.fit(edit, blank(rebuild.shelve(arrived)), shelf.slots)
            ledger.update(kept + arrived)
            ledger.note_fitted()
            teacher.bound_users(edit, arrived)
    return outcome._replace(lessons=len(kept) + len(arrived), switched=True)


def _reconcile(
    fitted: list[Lesson], stored: Iterable[Lesson]
) -> tuple[list[Lesson], list[Lesson], list[Lesson]]:
    """The fitted lessons that are still stored, those that are not, and the stored ones besides."""
    # After a restore, an id can name another lesson.
    identity = attrgetter("key", "user", "label", "learned_at")
    unmatched = {lesson.id: lesson for lesson in fitted}
    kept, arrived = [], []
    for lesson in stored:
        if lesson.id in unmatched and identity(unmatched[lesson.id]) == identity(lesson):
            kept.append(unmatched.pop(lesson.id))
        else:
            arrived.append(lesson)
    return kept, list(unmatched.values()), arrived


def _compare(old: State, rebuild: Rebuild, shelf: Shelf) -> Retraining:
    """Takes an excerpt of the lessons out of the old model, and never gives them to the new."""
    sampled = [lesson for lesson in rebuild.lessons if lesson.key[-1] % _COMPARE_ONE_IN == 0]
    trial = [[lesson for lesson in sampled if lesson.pool == label] for label in LABELS]
    if not all(trial):
        return Retraining(len(rebuild.lessons), switched=True)
    keys = {lesson.key for lessons in trial for lesson in lessons}
    for lesson in rebuild.lessons:
        if lesson.key in keys:
            old.apply(fitting.contribution(lesson, shelf.slots(lesson), -1))
    new = rebuild.fitted([lesson for lesson in rebuild.lessons if lesson.key not in keys])

    def misordered(state: State) -> float:
        ham, spam = (
            [weighted.standing(state, shelf.slots(lesson)).margin for lesson in lessons]
            for lessons in trial
        )
        return one_minus_roca_percent(ham, spam) or 0.0

    before, after = misordered(old), misordered(new)
    return Retraining(len(rebuild.lessons), after <= before, sum(map(len, trial)), before, after)
