"""The process that writes the message log. The keeper may have to wait for the model."""

import select
import signal
import socket
import threading
import time
from collections import deque
from contextlib import suppress

import msgspec

from nbfilter.config import Config
from nbfilter.daemon.channels import waiting_batches
from nbfilter.daemon.health import RECORDER, Jobs, SharedCounters
from nbfilter.errors import NbfilterError, StoreError
from nbfilter.store.log.entry import Entry
from nbfilter.store.log.reader import MessageLog
from nbfilter.store.log.writer import LogWriter

# A write costs as much as some dozens of rows, and a kill loses the rows that wait for it.
WRITE_SECONDS = 1.5
TIDY_SECONDS = 600.0
TIDY_ROWS = 5000
LOCK_WAIT = 2.0
# While the store is away, so much waits. Then the oldest is dropped.
MOST_WAITING_BYTES = 32 * 2**20
_BYTES_AT_ONCE = 8 * 2**20

_ENTRIES = msgspec.msgpack.Decoder(list[Entry])
_COUNTER = msgspec.msgpack.Decoder(list[msgspec.Raw])


class Recorder:
    def __init__(
        self, config: Config, counters: SharedCounters, from_workers: socket.socket
    ) -> None:
        self._config = config
        self._counters = counters
        self._row = counters.row(RECORDER)
        self._from_workers = from_workers
        self._lock = threading.RLock()
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._entries: list[Entry] = []
        self._log: MessageLog | None = None
        self._jobs = Jobs(self._row)
        self._next_tidying = 0.0
        self._untidy_rows = 0

    def run(self) -> None:
        # The channel holds little, so it is emptied even while the store keeps us waiting.
        threading.Thread(target=self._listen, daemon=True).start()
        pause = WRITE_SECONDS
        while not signal.sigtimedwait([signal.SIGTERM], pause):
            pause = 0 if self._write() and self._waiting_bytes > _BYTES_AT_ONCE else WRITE_SECONDS
        self._lock.acquire()  # For good: what comes from now on is for the next recorder.
        self._receive()
        while (self._entries or self._waiting) and self._write():
            pass
        self._drop(len(self._entries) + sum(map(_count, self._waiting)))
        self._close()

    def _listen(self) -> None:
        ready = select.poll()
        ready.register(self._from_workers, select.POLLIN)
        while ready.poll():
            self._receive()

    def _receive(self) -> None:
        with self._lock:
            for batch in waiting_batches(self._from_workers):
                self._waiting.append(batch)
                self._waiting_bytes += len(batch)
                while self._waiting_bytes > MOST_WAITING_BYTES:
                    self._drop(_count(self._take()))

    def _drop(self, rows: int) -> None:
        with self._lock:
            self._row.add("log_dropped", rows)

    def _take(self) -> bytes:
        self._waiting_bytes -= len(self._waiting[0])
        return self._waiting.popleft()

    def _write(self) -> bool:
        """False if it failed."""
        self._row["heartbeat"] = time.monotonic()
        with self._jobs.doing("log"):
            self._tidy()
            self._add()
            return True
        self._close()
        return False

    def _add(self) -> None:
        if not self._entries:
            with self._lock:
                rest = max(self._waiting_bytes - _BYTES_AT_ONCE, 0)
                batches = []
                while self._waiting_bytes > rest:
                    batches.append(self._take())
            self._entries = [entry for batch in batches for entry in _ENTRIES.decode(batch)]
        if not (entries := self._entries):
            return
        dropped = int(self._counters.total("log_dropped") - self._row["log_drops_stored"])
        try:
            LogWriter(self._opened(create=True)).add(entries, dropped)
        except Exception as error:
            if not isinstance(error, NbfilterError | OSError):  # The same rows would fail again.
                self._drop(len(entries))
                self._entries = []
            raise
        self._entries = []
        self._row.add("log_drops_stored", dropped)
        self._row.add("log_rows", len(entries))
        self._untidy_rows += len(entries)

    def _tidy(self) -> None:
        if time.monotonic() >= self._next_tidying or self._untidy_rows >= TIDY_ROWS:
            opened, deadline = self._opened(create=False), time.monotonic() + WRITE_SECONDS
            while opened.exists and not LogWriter(opened).tidy(self._config.log, time.time()):
                if time.monotonic() > deadline:
                    return
            self._next_tidying, self._untidy_rows = time.monotonic() + TIDY_SECONDS, 0

    def _opened(self, create: bool) -> MessageLog:
        if not (self._log and self._log.exists):
            config = self._config
            self._log = MessageLog.open(config.db, config.feedback.domain, create, LOCK_WAIT)
        return self._log

    def _close(self) -> None:
        opened, self._log = self._log, None
        if opened:
            with suppress(StoreError):
                opened.close()


def _count(batch: bytes) -> int:
    return len(_COUNTER.decode(batch))
