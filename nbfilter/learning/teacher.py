"""The one path by which lessons enter and leave the ledger."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing

from nbfilter.bayes.calibration import MIN_LESSONS_TO_FIT
from nbfilter.learning import fitting
from nbfilter.learning.rebuild import Rebuild
from nbfilter.learning.replica import Edit, Replica
from nbfilter.learning.requests import Requests, replaces
from nbfilter.learning.shelf import Shelf, with_slots
from nbfilter.scoring.marks import marked_as
from nbfilter.settings import ModelSettings
from nbfilter.store.ledger import Ledger, Lesson
from nbfilter.values import Outcome, Selection, Vote

# So that one user cannot push the others' lessons out of a pool.
MAX_LESSONS_OF_USER = 5000
# Steps fitted at one balance of ham and spam do not suit a very different one.
MAX_SHIFT_OF_BALANCE = 1.5


class Teacher:
    def __init__(self, replica: Replica, ledger: Ledger, settings: ModelSettings) -> None:
        self._replica = replica
        self._ledger = ledger
        self._settings = settings

    def teach(self, votes: Iterable[Vote]) -> Counter[Outcome]:
        with closing(Shelf()) as shelf:
            requests = Requests(votes, shelf, self._settings)
            if requests.wanted:
                with self._replica.editing() as edit:
                    new = self._make_way(edit, requests)
                    requests.wanted.clear()  # Fitting needs the memory.
                    self._add(edit, new, shelf)
        return +requests.outcomes

    def undo(self, selection: Selection) -> int:
        with self._replica.editing() as edit, closing(Shelf()) as shelf:
            lessons = list(self._ledger.selected(selection))
            if lessons:
                self._remove(edit, lessons)
                edit.store_whole()
                self._add(edit, [], shelf)
        return len(lessons)

    def _make_way(self, edit: Edit, requests: Requests) -> list[Lesson]:
        """Remove what is forgotten, replaced or aged out, and return the lessons to add."""
        keys = list({key for key, _ in requests.wanted})
        stored = {(old.key, old.user): old for old in self._ledger.with_keys(keys)}
        leaving: list[Lesson] = []
        new: list[Lesson] = []
        for identity, lesson in requests.wanted.items():
            old = stored.get(identity)
            if not _is_news(edit, lesson, old):
                requests.outcomes["unchanged"] += 1
                continue
            if old:
                leaving.append(old)
            if lesson:
                new.append(lesson)
            else:
                requests.outcomes["forgotten"] += 1
                edit.store_whole()  # The stored changes would keep its features.
        self._remove(edit, leaving)
        young = self._age_out(edit, new)
        requests.outcomes["skipped"] += len(new) - len(young)
        for lesson in young:
            old = stored.get((lesson.key, lesson.user))
            requests.outcomes["relabelled" if old and old.label != lesson.label else "learned"] += 1
        return young

    def _age_out(self, edit: Edit, new: list[Lesson]) -> list[Lesson]:
        """Keep the newest of each pool, be they stored or new; return the new that are kept."""
        too_old: list[Lesson] = []
        for pool, size in self._ledger.sizes().items():
            arriving = [lesson for lesson in new if lesson.pool == pool]
            excess = size + len(arriving) - self._settings.max_lessons
            if excess > 0:
                candidates = self._ledger.oldest(pool, excess) + arriving
                too_old += sorted(candidates, key=lambda one: (one.dated, one.key))[:excess]
        self._remove(edit, [lesson for lesson in too_old if lesson.id])
        dropped = {(lesson.key, lesson.user) for lesson in too_old}
        return [lesson for lesson in new if (lesson.key, lesson.user) not in dropped]

    def _add(self, edit: Edit, new: list[Lesson], shelf: Shelf) -> None:
        for lesson, id in zip(new, self._ledger.new_ids(len(new)), strict=True):
            lesson.id = id
        refit = self._balance_shifts(new)
        if refit:
            rebuild = Rebuild(self._ledger, shelf)
            edit.state = rebuild.fitted(rebuild.lessons + new)
            edit.store_whole()
            self._ledger.update(rebuild.lessons)
        else:
            fitting.fit(edit, new, shelf.slots)
        self._ledger.insert(new, shelf.packed_sample)
        if refit:
            self._ledger.note_fitted()
        self.bound_users(edit, new)

    def bound_users(self, edit: Edit, new: Sequence[Lesson]) -> None:
        """A user's newest lessons take over the sway, and the room, of the oldest."""
        for user, pool in sorted({(one.user, one.pool) for one in new if not one.in_full}):
            self._remove(edit, self._ledger.beyond_newest(user, pool, MAX_LESSONS_OF_USER))
            retiring = fitting.by_priority(self._ledger.swaying(user))[fitting.SWAYING_LESSONS :]
            for lesson, _, slots in with_slots(self._ledger.with_samples(retiring)):
                edit.apply(fitting.contribution(lesson, slots, -1)._replace(marks=()))
                lesson.counted = lesson.step = 0
            self._ledger.update(retiring)

    def _remove(self, edit: Edit, lessons: Sequence[Lesson]) -> None:
        if lessons:
            for lesson, _, slots in with_slots(self._ledger.with_samples(lessons)):
                edit.apply(fitting.contribution(lesson, slots, -1))
            self._ledger.delete(lessons)

    def _balance_shifts(self, new: Sequence[Lesson]) -> bool:
        now = Counter(self._ledger.sizes()) + Counter(lesson.pool for lesson in new)
        then = self._ledger.fitted_sizes()
        if min(now["ham"], now["spam"]) < MIN_LESSONS_TO_FIT:
            return False
        if not (then["ham"] and then["spam"]):
            return True
        shift = (now["ham"] / now["spam"]) / (then["ham"] / then["spam"])
        return max(shift, 1 / shift) > MAX_SHIFT_OF_BALANCE


def _is_news(edit: Edit, new: Lesson | None, old: Lesson | None) -> bool:
    if not (new and old):
        return bool(new or old)
    # Repeating a mark does matter once a later mark on a near copy has overruled it.
    overruled = new.kind == "mark" and marked_as(edit.state, new.user, new.fingerprint) != new.label
    return overruled or replaces(new, old)
