"""What a milter and a spamd connection share: admission, deadlines and their part of memory."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

from nbfilter.protocols.admission import Fault, SessionDeadline
from nbfilter.protocols.backend import Backend
from nbfilter.protocols.settings import Listener

T = TypeVar("T")


class Session(asyncio.Protocol):
    """Works in the event loop's callbacks, as a task for each connection would cost more CPU."""

    def __init__(self, listener: Listener, backend: Backend) -> None:
        self.listener = listener
        self.backend = backend
        self.admission, self.observer = backend.admission, backend.observer
        self._held = 0
        self.deadline = SessionDeadline(
            asyncio.get_running_loop(), self.admission.limits.message_seconds, self._time_out
        )
        self._task: asyncio.Task[None] | None = None
        self._early = b""

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def turn_away(self, fault: Fault) -> None:
        """End the connection, with the protocol's word for `fault` if it has one."""
        raise NotImplementedError

    def patience(self) -> float:
        """For how many seconds the client may be silent now."""
        return self.admission.limits.idle_seconds

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if fault := self.admission.enter(self, self.listener, transport.get_extra_info("peername")):
            self.turn_away(fault)
        else:
            self.deadline.listen(self.patience())

    def data_received(self, data: bytes) -> None:
        if self._task and data:
            # Clients seldom speak out of turn, so only those that do pay for the pause.
            self._early += data
            self.transport.pause_reading()
        else:
            self._take_turn(self.receive, data)

    def _take_turn(self, step: Callable[[T], None], argument: T) -> None:
        try:
            step(argument)
        except Exception as error:
            self._fail(error)
        self.deadline.listen(self.patience())

    def _fail(self, error: Exception) -> None:
        # The error's text could quote the message.
        self.observer.fault("internal", f"{self.listener.protocol} met {type(error).__name__}")
        self.turn_away("internal")

    def connection_lost(self, exc: Exception | None) -> None:
        self.deadline.cancel()
        self.hold(0)
        self.admission.leave(self)

    def wind_down(self) -> None:
        """A subclass's `patience` shortens while the worker drains."""
        self.deadline.listen(self.patience())

    def hold(self, size: int) -> bool:
        """Account for `size` bytes of mail in all. False if the worker has no room for them."""
        if size <= self._held:
            self.admission.release(self._held - size)
        elif not self.admission.reserve(size - self._held):
            return False
        self._held = size
        return True

    @property
    def is_waiting(self) -> bool:
        return self._task is not None

    def wait_for(self, work: Awaitable[T], then: Callable[[T], None]) -> None:
        """Take no input until `work` is done, and give its result to `then`."""
        self._task = asyncio.create_task(self._wait(work, then))

    async def _wait(self, work: Awaitable[T], then: Callable[[T], None]) -> None:
        try:
            result = await work
        except Exception as error:
            return self._fail(error)
        finally:
            self._task = None
        if not self.transport.is_closing():
            self._take_turn(then, result)
        if self._early and not self._task and not self.transport.is_closing():
            early, self._early = self._early, b""
            self.transport.resume_reading()
            self.data_received(early)

    def _time_out(self) -> None:
        if not self.admission.draining:
            self.observer.fault("timeout", f"a client of {self.listener.listen} is too slow")
        self.turn_away("timeout")
        self.transport.abort()
