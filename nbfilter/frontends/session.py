"""What a milter and a spamd connection share: admission, deadlines and their part of memory."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic
from typing import cast

from nbfilter.frontends.gate import Fault, Gate
from nbfilter.frontends.settings import Listener
from nbfilter.values import Teaching


class Session(asyncio.Protocol):
    """Works in the event loop's callbacks, as a task for each connection would cost more CPU."""

    def __init__(self, listener: Listener, gate: Gate) -> None:
        self.listener = listener
        self.gate = gate
        self.heard = monotonic()
        self.message_began: float | None = self.heard
        self._held = 0
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def turn_away(self, fault: Fault) -> None:
        """End the connection, with the protocol's word for `fault` if it has one."""
        raise NotImplementedError

    def patience(self) -> float:
        """For how many seconds the client may be silent now."""
        return self.gate.limits.idle_seconds

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if fault := self.gate.enter(self, self.listener, transport.get_extra_info("peername")):
            self.turn_away(fault)
        else:
            self._watch()

    def data_received(self, data: bytes) -> None:
        self.heard = monotonic()
        self.receive(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        self.hold(0)
        self.gate.leave(self)

    def wind_down(self) -> None:
        """A subclass's `patience` shortens while the gate drains."""
        self._watch()

    def hold(self, size: int) -> bool:
        """Account for `size` bytes of mail in all. False if the worker has no room for them."""
        if size <= self._held:
            self.gate.release(self._held - size)
        elif not self.gate.reserve(size - self._held):
            return False
        self._held = size
        return True

    def teach(self, teachings: Sequence[Teaching], then: Callable[[bool], None]) -> None:
        """Read nothing until the marks are on disk, and tell `then` whether they are."""

        async def wait() -> None:
            kept = not teachings or await self.gate.teach(teachings)
            self._task = None
            if not self.transport.is_closing():
                self.transport.resume_reading()
                then(kept)

        self.transport.pause_reading()
        self._task = asyncio.create_task(wait())

    def _watch(self) -> None:
        # One timer that looks again when it fires is cheaper than a new timer for every read.
        if self._timer:
            self._timer.cancel()
        limits = self.gate.limits
        deadline = self.heard + self.patience()
        if self.message_began:
            deadline = min(deadline, self.message_began + limits.message_seconds)
        if (left := deadline - monotonic()) > 0:
            wait = min(left, limits.idle_seconds, limits.message_seconds)
            self._timer = asyncio.get_running_loop().call_later(wait, self._watch)
            return
        if not self.gate.draining:
            self.gate.fault("timeout", f"a client of {self.listener.listen} is too slow")
        self.turn_away("timeout")
        self.transport.abort()
