"""The daemon's only user of the store. However long it waits there, workers do not.

It hands each new model to the workers, learns the spool, and stores the traffic counts.
"""

import logging
import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import get_args

from nbfilter.config import Config
from nbfilter.daemon import handover
from nbfilter.daemon.board import FIGURES, KEEPER, MESSAGES, Board, Job
from nbfilter.daemon.cache import ModelCache
from nbfilter.errors import MissingModelError, NbfilterError, StoreError
from nbfilter.evaluation.history import latest_figures
from nbfilter.feedback.spool import Spool, spool_path
from nbfilter.model import Model
from nbfilter.scoring.scorer import Scorer
from nbfilter.store.location import is_url
from nbfilter.values import Verdict

log = logging.getLogger("nbfilter")

# In seconds:
POLL = 0.2
RETRY = 1.0
CHORES = 5.0
TIDYING = 600.0
LOCK_WAIT = 0.3

_JOBS: dict[Job, tuple[str, str]] = {
    "read": ("cannot read the model", "the model can be read again"),
    "spool": ("cannot learn marks, so they wait in the spool", "marks are learned again"),
    "traffic": ("cannot store the traffic counts", "traffic counts are stored again"),
    "cache": ("cannot keep a local copy of the model", "the local copy is kept again"),
}


class Keeper:
    def __init__(self, config: Config, board: Board, channel: socket.socket) -> None:
        self._config = config
        self._board = board
        self._row = board.row(KEEPER)
        self._channel = channel
        self._spool = Spool(spool_path(config.state_dir))
        self._cache = ModelCache(config) if is_url(config.db) else None
        self._model: Model | None = None
        self._version: object = None
        self._written: int | None = None
        self._lacking: str | None = None
        self._errors: dict[Job, str] = {}
        self._next_learning = 0.0
        self._next_chores = 0.0
        self._next_tidying = 0.0

    def run(self, first: bool) -> None:
        """`first` means that the supervisor waits to hear whether it can start."""
        if first and not self._begin():
            signal.sigwait([signal.SIGTERM])
            return
        # SIGTERM stays blocked, so that it interrupts no work with the store.
        while signal.SIGTERM not in signal.sigpending():
            self._row["heartbeat"] = time.monotonic()
            self._follow()
            learned = self._learn()
            if time.monotonic() >= self._next_chores:
                self._chores()
            time.sleep(0 if learned else POLL if self._model else RETRY)
        self._chores()
        self._close()

    def _begin(self) -> bool:
        """Give the supervisor a first model, or tell it to start without one or not at all."""
        with self._doing("read"):
            try:
                self._open()
            except MissingModelError as error:
                handover.send(self._channel, handover.Parcel(None, str(error)))
                return False
        if self._model:
            self._follow()
        if self._model is None and not self._publish_cached():
            log.error("there is no model to score with, so mail passes unscored")
            handover.send(self._channel, handover.Parcel(None))
        return True

    def _open(self) -> Model:
        if self._model is None:
            config = self._config
            self._model = Model.open(config.db, config.model, config.thresholds, wait=LOCK_WAIT)
            self._version = object()
        return self._model

    def _close(self) -> None:
        model, self._model = self._model, None
        if model:
            with suppress(StoreError):
                model.close()

    def _follow(self) -> None:
        with self._doing("read"):
            # Both are asked first, so that a change made while the model is read is not missed.
            written, self._written = self._written, self._file_written()
            if self._model and self._written != written and self._model.version() == self._version:
                # SQLite trusts its cache, and would not notice a file that was overwritten.
                self._close()
            model = self._open()
            version = model.version()
            if version != self._version:
                dump = model.scorer().dump()
                self._publish(dump)
                self._version = version
                if self._cache:
                    self._cache.hold(dump)
            self._row["model_confirmed"] = time.time()
        if self._row["failing", "read"] and self._model:
            self._close()
            self._next_chores = 0  # Bring the local copy up to date now.

    def _file_written(self) -> int | None:
        try:
            return os.stat(self._config.db).st_ctime_ns
        except OSError:  # It is gone, or in PostgreSQL.
            return None

    def _publish(self, dump: bytes) -> None:
        lacking = Scorer.load(dump, self._config.model, self._config.thresholds).lacking
        fd = handover.seal(dump)
        try:
            self._row["model_ready"] = lacking is None
            self._row.add("model_loads")
            handover.send(self._channel, handover.Parcel(fd))
        finally:
            os.close(fd)
        if lacking != self._lacking:
            self._lacking = lacking
            log.warning("%s", lacking or "the model has learned enough to tag mail")

    def _publish_cached(self) -> bool:
        if self._cache is None:
            return False
        try:
            dump, confirmed = self._cache.load()
            self._publish(dump)
        except (StoreError, OSError) as error:
            log.warning("no local copy of the model: %s", error)
            return False
        self._row["model_confirmed"] = confirmed
        log.warning("scoring with the local copy, %.0f s old", time.time() - confirmed)
        return True

    def _learn(self) -> bool:
        if self._model is None or time.monotonic() < self._next_learning:
            return False
        with self._doing("spool"):
            count = self._spool.learn_batch(self._model)
            self._row.add("marks_learned", count)
            return count > 0
        self._next_learning = time.monotonic() + RETRY
        return False

    def _chores(self) -> None:
        self._next_chores = time.monotonic() + CHORES
        with suppress(OSError):  # Learning reports it.
            self._row["spool_backlog"] = self._spool.waiting()
        if self._cache:
            with self._doing("cache"):
                self._cache.save(self._row["model_confirmed"])
        if self._model:
            with suppress(StoreError):  # Following reports it.
                figures = latest_figures(self._model)
                for name in FIGURES:
                    self._row["figure", name] = figures.get(name, 0)
                    self._row["figure_known", name] = name in figures
            with self._doing("traffic"):
                self._store_traffic(self._model)
                self._tidy(self._model)

    def _tidy(self, model: Model) -> None:
        if time.monotonic() >= self._next_tidying:
            model.tidy()
            self._next_tidying = time.monotonic() + TIDYING

    def _store_traffic(self, model: Model) -> None:
        totals = self._board.totals()
        counts: dict[Verdict, int] = {v: -int(totals["stored", v]) for v in get_args(Verdict)}
        for protocol, verdict, disposition in MESSAGES:
            # A deferred message comes again, and is counted then.
            if disposition != "deferred":
                counts[verdict] += int(totals[protocol, verdict, disposition])
        if counts := {verdict: count for verdict, count in counts.items() if count}:
            model.records.add_traffic(counts, time.time())
            self._written = self._file_written()
            for verdict, count in counts.items():
                self._row.add(("stored", verdict), count)

    @contextmanager
    def _doing(self, job: Job) -> Iterator[None]:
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
