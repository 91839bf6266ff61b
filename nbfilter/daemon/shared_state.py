"""The model in memory that all workers share, where a mark costs only the rows that it changes.

There are two copies. Workers read the current one, which is never written. Changes go into the
spare one, and then the two change places. Each descriptor that is lent to workers carries a lock,
which the kernel keeps until the last process has closed and unmapped it (flock(2)). So the keeper
knows when the spare is free, and no worker sees half a change, even if the keeper dies in one.
"""

import fcntl
import mmap
import os
import time
import weakref
from collections.abc import Sequence

from nbfilter.bayes.state import Buffer, Change, State
from nbfilter.daemon import handover

# A worker that clings to the spare for longer may keep it, and a new copy is made.
_PATIENCE_SECONDS = 0.5


class _Copy:
    def __init__(self, dump: Buffer) -> None:
        self._fd = handover.seal("model", dump, writable=True)
        weakref.finalize(self, os.close, self._fd)
        self.state = State.over(mmap.mmap(self._fd, 0))

    def lend(self) -> int:
        # Opened anew, because duplicates of a descriptor would share one lock.
        fd = os.open(f"/proc/self/fd/{self._fd}", os.O_RDONLY)
        fcntl.flock(fd, fcntl.LOCK_SH)
        return fd

    def comes_back(self) -> bool:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.005)
            else:
                fcntl.flock(self._fd, fcntl.LOCK_UN)
                return True
        return False


class SharedState:
    def __init__(self, dump: Buffer) -> None:
        self._current, self._spare = _Copy(dump), _Copy(dump)
        self._spare_lacks: Sequence[Change] = ()

    @property
    def state(self) -> State:
        return self._current.state

    def lend(self) -> int:
        """A descriptor to read the present state from, which the caller closes."""
        return self._current.lend()

    def apply(self, changes: Sequence[Change]) -> None:
        """After a failure this object is of no more use."""
        if not self._spare.comes_back():
            self._spare, self._spare_lacks = _Copy(self.state.dump()), ()
        for change in (*self._spare_lacks, *changes):
            self._spare.state.apply(change)
        self._current, self._spare, self._spare_lacks = self._spare, self._current, changes
