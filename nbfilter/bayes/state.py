"""All that scoring knows: a sum of lessons, in integers, so that taking one out is exact."""

from mmap import mmap
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes import calibration

SLOT_BITS = 20
# A message is weighed in three views, so that a long text cannot drown who sent it.
ORIGIN, HEADER, TEXT = range(3)
SCRIPTS = 128
"""The text's first slots. A message of which much is not in Latin letters has one of them."""
_PART = 1 << (SLOT_BITS - 4)
EDGES = np.array([0, _PART - SCRIPTS, 3 * _PART - SCRIPTS, 16 * _PART], np.uint32)
"""Where each view's slots begin, and where the last one's end."""
HAS_ORIGIN = 0
"""The slot of every message that has an origin. Each message has slots in the other views."""
SCRIPT_SLOTS = range(EDGES[TEXT], EDGES[TEXT] + SCRIPTS)

# numpy fetches rows of 16 bytes fastest, each from one cache line.
HAM, SPAM, WEIGHT, FRESH = range(_COLUMNS := 4)

Slots = NDArray[np.uint32]
Buffer = bytes | mmap | memoryview

NO_SLOTS: Slots = np.zeros(0, np.uint32)

# Offsets in the totals. Counts of lessons and of tokens have a place for each class.
# With the checksum they fill two cache lines, so that the table begins on one.
_FEATURES, _VOCABULARY, _LESSONS, _TOKENS, _FRESH_LESSONS, _OBSERVED = 0, 1, 2, 4, 6, 7
_TOTALS = 15
# Part of the checksum, so that a dump of another layout is never taken for one of this.
_LAYOUT = 2


class Change(NamedTuple):
    """A lesson, or a part of one. With a sign of -1 it takes the same back."""

    label: int
    slots: Slots = NO_SLOTS
    counted: bool = False
    step: int = 0
    """Added to the weight of each slot."""
    held_out_margin: float | None = None
    """The margin that the message had while the model did not know it."""
    sign: int = 1
    fresh: bool = False
    """It is spam on users' recent word alone, which `State.settled` leaves out."""
    observed: int = 0
    """Added to `State.observed`."""


class State:
    def __init__(
        self,
        totals: NDArray[np.int64],
        histograms: NDArray[np.int64],
        table: NDArray[np.int32],
        fresh_weights: NDArray[np.int32],
    ) -> None:
        self._totals = totals
        self._histograms = histograms
        """Held-out margins: a row for ham, one for spam, and one for the fresh among the spam."""
        self.table = table
        """A row a slot: HAM and SPAM count the lessons that have it, WEIGHT sums their steps.

        FRESH and `_fresh_weights` are the parts of SPAM and WEIGHT that come from fresh lessons.
        """
        self._fresh_weights = fresh_weights

    @classmethod
    def empty(cls, features_version: int) -> Self:
        totals = np.zeros(_TOTALS, np.int64)
        totals[_FEATURES] = features_version
        histograms = np.zeros((3, calibration.BINS), np.int64)
        table = np.zeros((1 << SLOT_BITS, _COLUMNS), np.int32)
        fresh_weights = np.zeros(1 << SLOT_BITS, np.int32)
        return cls(totals, histograms, table, fresh_weights)

    @classmethod
    def load(cls, buffer: Buffer) -> Self:
        """Copies nothing until the state changes. Raises ValueError if the buffer is damaged."""
        words = np.frombuffer(buffer, "<i8")
        if not len(words) or words[0] != _checksum(words[1:]):
            raise ValueError("wrong checksum")
        return cls.over(buffer)

    @classmethod
    def over(cls, buffer: Buffer) -> Self:
        """As `load`, without the checksum, which changes to a writable buffer leave stale."""
        words = np.frombuffer(buffer, "<i8")
        column = 1 << (SLOT_BITS - 1)
        ends = np.cumsum([1, _TOTALS, 3 * calibration.BINS, _COLUMNS * column, column])
        if len(words) != ends[-1]:
            raise ValueError("wrong size")
        _, totals, histograms, table, fresh = np.split(words, ends[:-1])
        table = table.view("<i4").reshape(-1, _COLUMNS)
        return cls(totals, histograms.reshape(3, -1), table, fresh.view("<i4"))

    def dump(self) -> bytes:
        words = [np.ascontiguousarray(p, p.dtype.newbyteorder("<")).ravel() for p in self._sums]
        checksum = _checksum(np.array([part.view("<i8").sum() for part in words]))
        return b"".join((checksum.astype("<i8").tobytes(), *(part.data for part in words)))

    def equals(self, other: "State") -> bool:
        return all(map(np.array_equal, self._sums, other._sums))

    def copy(self) -> Self:
        totals, histograms, table, fresh_weights = (part.copy() for part in self._sums)
        return type(self)(totals, histograms, table, fresh_weights)

    def settled(self) -> "State":
        """A view for scoring, without the fresh lessons. It is this state if there are none."""
        if not (fresh := self._totals[_FRESH_LESSONS]):
            return self
        totals, histograms = self._totals.copy(), self._histograms.copy()
        totals[_LESSONS + SPAM] -= fresh
        histograms[SPAM] -= histograms[-1]
        return _Settled(totals, histograms, self.table, self._fresh_weights)

    def without_copies(self, count: int, step: int) -> "State":
        """A view for scoring one message, without these ham lessons, its near copies."""
        return _WithoutCopies(self, count, step)

    @property
    def _sums(self) -> tuple[NDArray[Any], ...]:
        return self._totals, self._histograms, self.table, self._fresh_weights

    @property
    def held_out_margins(self) -> NDArray[np.int64]:
        """For each class, a histogram of the margins that its lessons had while not learned."""
        return self._histograms[:2]

    @property
    def features_version(self) -> int:
        return int(self._totals[_FEATURES])

    @property
    def lessons(self) -> list[int]:
        """How many ham and spam lessons are counted."""
        return self._totals[_LESSONS : _LESSONS + 2].tolist()  # type: ignore[no-any-return]

    @property
    def with_origin(self) -> list[int]:
        """Likewise, of those that have an origin."""
        return self.table[HAS_ORIGIN, :2].tolist()  # type: ignore[no-any-return]

    @property
    def tokens(self) -> list[int]:
        return self._totals[_TOKENS : _TOKENS + 2].tolist()  # type: ignore[no-any-return]

    @property
    def vocabulary(self) -> int:
        return int(self._totals[_VOCABULARY])

    @property
    def observed(self) -> int:
        """How many messages are known only from where users left them."""
        return int(self._totals[_OBSERVED])

    def columns(self, slots: Slots) -> NDArray[np.float32]:
        """The HAM, SPAM and WEIGHT of these slots."""
        return self.table.take(slots, axis=0).T[:3].astype(np.float32, order="C")

    def apply(self, change: Change) -> None:
        if not self.table.flags.writeable:
            vars(self).update(vars(self.copy()))
        label, sign = change.label, change.sign
        slots = change.slots.astype(np.intp)
        if change.counted:
            rows = self.table.take(slots, axis=0)
            self.table[:, label][slots] = rows[:, label] + sign
            first_or_last = np.count_nonzero(rows[:, HAM] + rows[:, SPAM] == (sign < 0))
            self._totals[_VOCABULARY] += sign * first_or_last
            self._totals[_LESSONS + label] += sign
            self._totals[_TOKENS + label] += sign * len(slots)
        if change.step:
            self.table[:, WEIGHT][slots] += sign * change.step
        if change.observed:
            self._totals[_OBSERVED] += sign * change.observed
        if change.held_out_margin is not None:
            self._histograms[label, calibration.bin_of(change.held_out_margin)] += sign
            self._histograms[-1, calibration.bin_of(change.held_out_margin)] += sign * change.fresh
        if change.fresh:
            if change.counted:
                self.table[:, FRESH][slots] += sign
                self._totals[_FRESH_LESSONS] += sign
            if change.step:
                self._fresh_weights[slots] += sign * change.step


class _Settled(State):
    @property
    def with_origin(self) -> list[int]:
        ham, spam, _, fresh = self.table[HAS_ORIGIN].tolist()
        return [ham, spam - fresh]

    def columns(self, slots: Slots) -> NDArray[np.float32]:
        rows = self.table.take(slots, axis=0).T
        rows[SPAM] -= rows[FRESH]
        rows[WEIGHT] -= self._fresh_weights.take(slots)
        return rows[:3].astype(np.float32, order="C")


class _WithoutCopies(State):
    def __init__(self, state: State, count: int, step: int) -> None:
        super().__init__(*state._sums)
        self._count, self._step = count, step

    def columns(self, slots: Slots) -> NDArray[np.float32]:
        rows = super().columns(slots)
        # They share its text. Of the rest, they surely had only what no other ham has.
        theirs = np.where(slots < EDGES[TEXT], rows[HAM] == self._count, rows[HAM] >= self._count)
        rows[HAM, theirs] -= self._count
        rows[WEIGHT, theirs] -= self._step
        return rows


def _checksum(words: NDArray[np.int64]) -> np.int64:
    """SQLite does not notice a damaged page, and a damaged table could junk good mail."""
    return np.int64(~words.sum() ^ _LAYOUT)
