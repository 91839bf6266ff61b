"""The workers' link to the store. However long it waits there, workers do not.

It hands each new snapshot to the workers, turns the spool into votes, and stores whom users
wrote to.
"""

import hashlib
import logging
import os
import signal
import socket
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import get_args

import msgspec

from nbfilter.bayes import hashing
from nbfilter.bayes.layout import Buffer
from nbfilter.bayes.snapshot import Snapshot
from nbfilter.config import Config
from nbfilter.daemon import channels
from nbfilter.daemon.channels import PARTS, News, Parcel, Part
from nbfilter.daemon.health import FIGURES, KEEPER, MESSAGES, Jobs, SharedCounters
from nbfilter.decide.correspondents import Letter
from nbfilter.decide.index import Index, Replica
from nbfilter.decide.scorer import Scorer
from nbfilter.errors import DamagedModelError, MissingModelError, StoreError
from nbfilter.mailboxes.spool import Spool, spool_path
from nbfilter.model import Model
from nbfilter.ownership import read_file, replace_file
from nbfilter.report.measures import latest_figures
from nbfilter.store.database import is_url, redact
from nbfilter.values import Verdict

log = logging.getLogger("nbfilter")


# In seconds:
POLL = 0.2
RETRY = 1.0
CHORES = 5.0
TIDYING = 600.0
LOCK_WAIT = 0.3
# While the store is away, so many letters wait. Then workers drop the rest.
MOST_LETTERS = 10_000

_LETTERS = msgspec.msgpack.Decoder(list[Letter])


class Keeper:
    def __init__(
        self,
        config: Config,
        counters: SharedCounters,
        channel: socket.socket,
        from_workers: socket.socket,
    ) -> None:
        self._config = config
        self._counters = counters
        self._row = counters.row(KEEPER)
        self._channel = channel
        self._from_workers = from_workers
        self._letters: list[Letter] = []
        self._files: dict[Part, int] = {}
        self._index: Index | None = None
        self._replica: Replica | None = None
        self._spool = Spool(spool_path(config.state_dir))
        self._cache = ModelCache(config) if is_url(config.db) else None
        self._model: Model | None = None
        self._snapshot_id: int | None = None
        """That of the snapshot which workers have."""
        self._written: int | None = None
        self._not_ready_reason: str | None = None
        self._jobs = Jobs(self._row)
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
            self._store_letters()
            self._follow()
            learned = self._learn()
            if time.monotonic() >= self._next_chores:
                self._chores()
            time.sleep(0 if learned else POLL if self._model else RETRY)
        self._store_letters()
        self._chores()
        self._close()

    def _begin(self) -> bool:
        """Give the supervisor a first model, or tell it to start without one or not at all."""
        with self._jobs.doing("read"):
            try:
                self._open()
            except MissingModelError as error:
                channels.send_parcel(self._channel, Parcel(refusal=str(error)))
                return False
        if self._model:
            self._follow()
        if self._model is None and not self._publish_cached():
            log.error("there is no model to score with, so mail passes unscored")
            channels.send_parcel(self._channel, Parcel())
        return True

    def _open(self) -> Model:
        if self._model is None:
            config = self._config
            self._model = Model.open(config.db, config.model, config.thresholds, wait=LOCK_WAIT)
            if self._replica:
                self._model.tables.go_on_from(self._replica)
            self._replica = self._model.tables
        return self._model

    def _close(self) -> None:
        model, self._model = self._model, None
        if model:
            with suppress(StoreError):
                model.close()

    def _follow(self) -> None:
        with self._jobs.doing("read"):
            # It is asked first, so that a change made while the model is read is not missed.
            written, self._written = self._written, self._file_written()
            if self._written != written:
                # SQLite trusts its cache, and would not notice a file that was overwritten.
                self._close()
            model = self._open()
            self._publish_changes(model)
            self._row["model_confirmed"] = time.time()
        if self._row["failing", "read"] and self._model:
            self._close()
            self._next_chores = 0  # Bring the local copy up to date now.

    def _file_written(self) -> int | None:
        try:
            return os.stat(self._config.db).st_ctime_ns
        except OSError:  # It is gone, or in PostgreSQL.
            return None

    def _publish_changes(self, model: Model) -> None:
        dumps: dict[Part, Buffer] = {}
        if (snapshot_id := model.head().snapshot_id) != self._snapshot_id:
            snapshot_id, dumps["model"] = model.snapshot()
        index = model.tables.index()
        if not dumps and index is self._index:
            return
        if not self._index or index.block is not self._index.block:
            dumps["index"] = index.block
        news = News(model.authserv_ids(), model.records.secret(), dict(index.recent))
        dumps["news"] = msgspec.msgpack.encode(news)
        self._publish(dumps)
        if self._cache:
            self._cache.hold(dumps)
        self._snapshot_id, self._index = snapshot_id, index

    def _publish(self, dumps: Mapping[Part, Buffer]) -> None:
        for part, dump in dumps.items():
            old, self._files[part] = self._files.get(part), channels.seal(part, dump)
            if old is not None:
                os.close(old)
        reason = self._not_ready_reason
        if "model" in dumps:
            self._row.add("model_loads")
            reason = Scorer(Snapshot.load(dumps["model"]), self._config.model).not_ready_reason
        self._row["model_ready"] = reason is None
        channels.send_parcel(self._channel, Parcel(tuple(self._files[part] for part in PARTS)))
        if reason != self._not_ready_reason:
            self._not_ready_reason = reason
            log.warning("%s", reason or "the model has learned enough to tag mail")

    def _publish_cached(self) -> bool:
        if self._cache is None:
            return False
        try:
            dumps, confirmed = self._cache.load()
            self._publish(dumps)
        except (StoreError, OSError) as error:
            log.warning("no local copy of the model: %s", error)
            return False
        self._row["model_confirmed"] = confirmed
        log.warning("scoring with the local copy, %.0f s old", time.time() - confirmed)
        return True

    def _learn(self) -> bool:
        if self._model is None or time.monotonic() < self._next_learning:
            return False
        with self._jobs.doing("spool"):
            count = self._spool.learn_batch(self._model)
            self._row.add("marks_learned", count)
            return count > 0
        self._next_learning = time.monotonic() + RETRY
        return False

    def _store_letters(self) -> None:
        batches = channels.waiting_batches(self._from_workers)
        while len(self._letters) < MOST_LETTERS and (batch := next(batches, None)):
            self._letters += _LETTERS.decode(batch)
        if self._letters and self._model:
            with self._jobs.doing("records"):
                self._model.correspondents.remember(self._letters)
                self._letters = []
                self._written = self._file_written()

    def _chores(self) -> None:
        self._next_chores = time.monotonic() + CHORES
        with suppress(OSError):  # Learning reports it.
            self._row["spool_backlog"] = self._spool.waiting()
        if self._cache:
            with self._jobs.doing("cache"):
                self._cache.save(self._row["model_confirmed"])
        if self._model:
            with suppress(StoreError):  # Following reports it.
                figures = latest_figures(self._model)
                for name in FIGURES:
                    self._row["figure", name] = figures.get(name, 0)
                    self._row["figure_known", name] = name in figures
            with self._jobs.doing("traffic"):
                self._store_traffic(self._model)
                self._tidy(self._model)

    def _tidy(self, model: Model) -> None:
        if time.monotonic() >= self._next_tidying:
            model.tidy()
            self._next_tidying = time.monotonic() + TIDYING

    def _store_traffic(self, model: Model) -> None:
        totals = self._counters.totals()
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


class ModelCache:
    """A local copy of a PostgreSQL model, for a restart while the server is down.

    It has a file for each part, whose time of modification is when it last equalled the store.
    """

    def __init__(self, config: Config) -> None:
        # Named for its store, so that it never stands in for another.
        name = hashlib.sha256(redact(config.db).encode()).hexdigest()[:12]
        self._paths = {part: Path(config.state_dir, f"{part}-{name}.cache") for part in PARTS}
        self._newest: dict[Part, Buffer] = {}
        self._saved: set[Part] = set()

    def load(self) -> tuple[dict[Part, Buffer], float]:
        dumps: dict[Part, Buffer] = {part: self._read(part) for part in PARTS}
        return dumps, min(path.stat().st_mtime for path in self._paths.values())

    def hold(self, dumps: Mapping[Part, Buffer]) -> None:
        self._newest |= dumps
        self._saved -= dumps.keys()

    def save(self, confirmed: float) -> None:
        for part, dump in self._newest.items():
            path = self._paths[part]
            if part not in self._saved or not path.exists():
                replace_file(path, b"".join((dump, _checksum(dump))), 0o600, durable=True)
                self._saved.add(part)
            os.utime(path, (confirmed, confirmed), follow_symlinks=False)

    def _read(self, part: Part) -> memoryview:
        content = memoryview(read_file(self._paths[part]))
        if content[-4:] != _checksum(content[:-4]):
            raise DamagedModelError(f"{self._paths[part]} is damaged, or of another release")
        return content[:-4]


def _checksum(dump: Buffer) -> bytes:
    return zlib.crc32(dump, hashing.VERSION).to_bytes(4)
