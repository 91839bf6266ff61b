"""Fitting the whole ledger afresh."""

from collections.abc import Iterable, Sequence

from nbfilter.bayes.state import State
from nbfilter.features import hashing
from nbfilter.features.fingerprint import fingerprint
from nbfilter.learning import fitting
from nbfilter.learning.replica import Edit
from nbfilter.learning.shelf import Shelf, with_slots
from nbfilter.store.ledger import Ledger, Lesson
from nbfilter.values import Selection


class Rebuild:
    """The ledger's lessons, with the features that this release draws from their excerpts."""

    def __init__(self, ledger: Ledger, shelf: Shelf) -> None:
        self._ledger = ledger
        self._shelf = shelf
        self.lessons = self.shelve(ledger.selected(Selection()))

    def shelve(self, lessons: Iterable[Lesson]) -> list[Lesson]:
        shelved = []
        for lesson, excerpt, slots in with_slots(self._ledger.with_samples(lessons)):
            lesson.fingerprint = fingerprint(excerpt)
            self._shelf.put(lesson, slots)
            shelved.append(lesson)
        return shelved

    def fitted(self, lessons: Sequence[Lesson]) -> State:
        """A new state of just these lessons, each of which then records its new contribution."""
        edit = Edit(State.empty(hashing.VERSION))
        edit.store_whole()
        fitting.fit(edit, blank(lessons), self._shelf.slots)
        return edit.state


def blank(lessons: Sequence[Lesson]) -> Sequence[Lesson]:
    for lesson in lessons:
        lesson.counted, lesson.step, lesson.unseen = 0, 0, None
    return lessons


def sum_of(ledger: Ledger) -> State:
    """What the stored state must be."""
    state = State.empty(hashing.VERSION)
    for lesson, _, slots in with_slots(ledger.with_samples(ledger.selected(Selection()))):
        state.apply(fitting.contribution(lesson, slots))
    return state
