"""How the daemon is doing: counters that its processes share, and what they add up to.

Each process writes only its own row of counters, so there are no locks. The sum is for the health
endpoint and, through a file, for `doctor`.
"""

import logging
import mmap
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Literal, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from nbfilter.decide.settings import LookupOutcome
from nbfilter.errors import NbfilterError
from nbfilter.ownership import read_file, replace_file
from nbfilter.protocols.admission import Fault
from nbfilter.protocols.backend import Disposition, Finding
from nbfilter.protocols.settings import Protocol
from nbfilter.values import Reason, Verdict

log = logging.getLogger("nbfilter")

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


_JOBS: dict[Job, tuple[str, str]] = {
    "read": ("cannot read the model", "the model can be read again"),
    "spool": ("cannot learn marks, so they wait in the spool", "marks are learned again"),
    "traffic": ("cannot store the traffic counts", "traffic counts are stored again"),
    "records": ("cannot store whom users wrote to", "correspondents are stored again"),
    "log": ("cannot write the message log", "the message log is written again"),
    "cache": ("cannot keep a local copy of the model", "the local copy is kept again"),
    "fit": ("cannot fit the model, so the last one stays in use", "the model is fitted again"),
}

STALE_AFTER = 10.0
"""Seconds without an answer from the store, which is asked five times a second."""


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


class Jobs:
    """A process's jobs with the store, each of which can fail while the others go on."""

    def __init__(self, row: Row) -> None:
        self._row = row
        self._errors: dict[Job, str] = {}

    @contextmanager
    def doing(self, job: Job) -> Iterator[None]:
        """Count every failure, but log only a change of state or of cause."""
        failure, recovery = _JOBS[job]
        try:
            yield
        except Exception as error:  # Damage can surface as any error, and other jobs must go on.
            self._row["failing", job] = 1
            self._row.add(("failures", job))
            if self._errors.get(job) != str(error):
                self._errors[job] = str(error)
                if isinstance(error, NbfilterError | OSError):
                    log.error("%s: %s", failure, error)
                else:
                    log.exception(failure)
        else:
            if self._row["failing", job]:
                self._row["failing", job] = 0
                self._errors.pop(job, None)
                log.info("%s", recovery)


class Health(msgspec.Struct, frozen=True):
    workers: int = 0
    problems: tuple[str, ...] = ()
    stale_since: float | None = None
    """When the model in memory was last known to equal the store's, if that is not now."""
    last_message: float | None = None
    senders: dict[str, int] = {}
    """What the checks have found since the start."""


def assess(counters: SharedCounters) -> Health:
    supervisor, keeper = counters.row(SUPERVISOR), counters.row(KEEPER)
    confirmed = keeper["model_confirmed"]
    stale = keeper["failing", "read"] or time.time() - confirmed > STALE_AFTER
    problems = {
        "workers_missing": supervisor["workers"] < supervisor["workers_wanted"],
        "reload_failed": supervisor["reload_failed"],
        "model_not_ready": not keeper["model_ready"],
        "model_stale": stale,
        **{f"{job}_failing": counters.total(("failing", job)) for job in get_args(Job)},
    }
    return Health(
        int(supervisor["workers"]),
        tuple(name for name, present in problems.items() if present),
        confirmed if stale else None,
        counters.highest("last_message") or None,
        {finding: int(counters.total(("sender", finding))) for finding in get_args(Finding)},
    )


class StatusFile:
    """The latest Health, written when it changes and at most once a second."""

    def __init__(self, state_dir: str) -> None:
        self.path = Path(state_dir, "daemon.json")
        self._written: Health | None = None
        self._next_try = 0.0

    def read(self) -> Health | None:
        try:
            return msgspec.json.decode(read_file(self.path), type=Health)
        except (OSError, msgspec.DecodeError):
            return None

    def update(self, counters: SharedCounters, at_once: bool = False) -> None:
        if time.monotonic() < self._next_try and not at_once:
            return
        self._next_try = time.monotonic() + 1
        health = assess(counters)
        if health != self._written:
            # The keeper reports a full disk, and doctor looks for one itself.
            with suppress(OSError):
                replace_file(self.path, msgspec.json.encode(health), 0o640)
                self._written = health
