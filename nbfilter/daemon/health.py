"""How the daemon is doing, for the health endpoint and, through a file, for `doctor`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import get_args

import msgspec

from nbfilter.daemon.counters import KEEPER, SUPERVISOR, Job, SharedCounters
from nbfilter.daemon.files import read_file, replace_file
from nbfilter.protocols.backend import Finding

STALE_AFTER = 10.0
"""Seconds without an answer from the store, which is asked five times a second."""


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
