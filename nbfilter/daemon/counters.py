"""Numbers that the daemon's processes share. Each process writes only its own row, so no locks."""

import mmap
from collections.abc import Hashable
from itertools import product
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from nbfilter.decide.settings import LookupOutcome
from nbfilter.protocols.admission import Fault
from nbfilter.protocols.backend import Disposition, Finding
from nbfilter.protocols.settings import Protocol
from nbfilter.values import Reason, Verdict

Job = Literal["read", "spool", "traffic", "cache", "records", "log", "fit"]
"""What the keeper, the recorder and the fitter do with the store. Each can fail by itself."""

ROWS = 1024
SUPERVISOR, KEEPER, RECORDER, FITTER = range(4)
"""Their rows. The others are for workers, and counts in them outlive the worker."""

MESSAGES = list(product(get_args(Protocol), get_args(Verdict), get_args(Disposition)))
SCORING_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.1, float("inf"))
FIGURES = (
    "timestamp_seconds",
    "ham",
    "spam",
    "tp",
    "fp",
    "precision",
    "recall",
    "false_positive_rate",
    "one_minus_roca_percent",
)

_CELLS: list[Hashable] = [
    "heartbeat",  # by the monotonic clock; other times are Unix times
    # Workers
    "connections",
    "buffered",
    "last_message",
    "bytes",
    "scoring_seconds",
    *MESSAGES,
    *product(["scoring"], range(len(SCORING_BOUNDS))),
    *product(["reason"], get_args(Reason)),
    *product(["fault"], get_args(Fault)),
    *product(["dns"], get_args(LookupOutcome)),
    *product(["sender"], get_args(Finding)),
    # The keeper
    "model_confirmed",
    "model_loads",
    "model_ready",
    "marks_learned",
    "spool_backlog",
    *product(["failing", "failures"], get_args(Job)),
    *product(["stored"], get_args(Verdict)),
    *product(["figure", "figure_known"], FIGURES),
    # The recorder. Workers too count what they drop.
    "log_rows",
    "log_dropped",
    "log_drops_stored",
    # The fitter
    "fits",
    "behind_since",
    # The supervisor
    "workers",
    "workers_wanted",
    "restarts",
    "reload_failed",
]
_COLUMN = {cell: column for column, cell in enumerate(_CELLS)}


class Row:
    def __init__(self, cells: NDArray[np.float64]) -> None:
        self._cells = cells.data.cast("B").cast("d")  # Single cells are quicker without numpy.

    def __getitem__(self, cell: Hashable) -> float:
        return self._cells[_COLUMN[cell]]

    def __setitem__(self, cell: Hashable, value: float) -> None:
        self._cells[_COLUMN[cell]] = value

    def add(self, cell: Hashable, amount: float = 1) -> None:
        self._cells[_COLUMN[cell]] += amount


class SharedCounters:
    """Made before the first fork."""

    def __init__(self) -> None:
        memory = mmap.mmap(-1, ROWS * len(_CELLS) * 8)
        self._table = np.frombuffer(memory, np.float64).reshape(ROWS, len(_CELLS))

    def row(self, number: int) -> Row:
        return Row(self._table[number])

    def totals(self) -> Row:
        return Row(self._table.sum(axis=0))

    def total(self, cell: Hashable) -> float:
        return float(self._table[:, _COLUMN[cell]].sum())

    def highest(self, cell: Hashable) -> float:
        return float(self._table[:, _COLUMN[cell]].max())
