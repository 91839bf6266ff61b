"""Child processes: forked, watched, replaced with back-off, and dead when their parent is."""

import ctypes
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

log = logging.getLogger("nbfilter")

FIRST_DELAY = 0.1
LONGEST_DELAY = 10.0
STEADY_AFTER = 10.0
"""A child that lived this many seconds is replaced at once."""

_PR_SET_PDEATHSIG = 1
_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD}


class Child:
    """One job, and the process that does it at present."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.pid = 0
        self.retired = False
        self._delay = 0.0
        self.started = 0.0
        self._not_before = 0.0
        self._deadline: float | None = None

    @property
    def due(self) -> bool:
        return not self.pid and not self.retired and time.monotonic() >= self._not_before

    @property
    def is_stopping(self) -> bool:
        return bool(self.pid) and self._deadline is not None

    def start(self, main: Callable[[], object]) -> None:
        """Fork. SIGTERM stays blocked in the child until it calls `accept_sigterm`."""
        self.started = time.monotonic()
        self._deadline = None
        parent = os.getpid()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            self.pid = os.fork()
            if not self.pid:
                self._live(parent, main)
        except OSError as error:
            self._back_off(f"could not be started: {error.strerror}")
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def start_if_due(self, main: Callable[[], object]) -> None:
        if self.due:
            self.start(main)

    def stop(self, grace: float) -> None:
        """Ask the process to finish. It is killed after `grace` seconds."""
        if self.pid and self._deadline is None:
            self._deadline = time.monotonic() + grace
            os.kill(self.pid, signal.SIGTERM)

    def kill(self, why: str) -> None:
        log.error("%s %d %s; killing it", self.name, self.pid, why)
        os.kill(self.pid, signal.SIGKILL)

    def reap(self) -> bool:
        """Collect the process if it has ended. True if it did so unasked."""
        if not self.pid:
            return False
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if not pid:
            if self._deadline is not None and time.monotonic() > self._deadline:
                self.kill("did not finish in time")
            return False
        self.pid = 0
        if self._deadline is not None:
            return False
        code = os.waitstatus_to_exitcode(status)
        self._back_off(f"{pid} ended with {f'signal {-code}' if code < 0 else f'status {code}'}")
        return True

    def _back_off(self, what: str) -> None:
        now = time.monotonic()
        steady = now - self.started > STEADY_AFTER
        self._delay = 0.0 if steady else min(max(2 * self._delay, FIRST_DELAY), LONGEST_DELAY)
        self._not_before = now + self._delay
        log.error("%s %s; replacing it in %.1f s", self.name, what, self._delay)

    def _live(self, parent: int, main: Callable[[], object]) -> None:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            # A terminal sends these to the whole group; the supervisor alone acts on them.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTERM})
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            with suppress(OSError), open("/proc/self/comm", "w") as comm:
                comm.write(f"nbf-{self.name}")
            if os.getppid() == parent:
                main()
            status = 0
        except BaseException:
            log.exception("%s failed", self.name)
        finally:
            with suppress(OSError):
                sys.stderr.flush()
            os._exit(status)


def accept_sigterm() -> None:
    """For a child to call once its handler is in place."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
