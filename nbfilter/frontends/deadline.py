"""Timeouts that are cheap to push back, as a connection does at every command."""

import asyncio
import math
from collections.abc import Callable


class Deadline:
    """Keeps one timer, and moves it only when the time comes nearer or the timer fires early."""

    def __init__(self, loop: asyncio.AbstractEventLoop, expired: Callable[[], object]) -> None:
        self._loop = loop
        self._expired: Callable[[], object] | None = expired
        self._when = self._armed_for = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def set(self, when: float) -> None:
        """`when` is on the loop's clock."""
        self._when = when
        if when < self._armed_for and self._expired:
            if self._timer:
                self._timer.cancel()
            self._armed_for = when
            self._timer = self._loop.call_at(when, self._fire)

    def clear(self) -> None:
        self._when = math.inf

    def cancel(self) -> None:
        """For good."""
        self._expired = None
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _fire(self) -> None:
        is_due = self._when <= self._armed_for
        self._armed_for = math.inf
        if not is_due:
            self.set(self._when)
        elif self._expired:
            self._expired()


class SessionDeadline(Deadline):
    """A client's two limits, in every protocol: on its silence, and on one whole message."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, message_seconds: float, expired: Callable[[], object]
    ) -> None:
        super().__init__(loop, expired)
        self._message_seconds = message_seconds
        self._message_due = math.inf

    def time_message(self, under_way: bool) -> None:
        """Start the message's clock or keep it running, or else reset it."""
        if not under_way:
            self._message_due = math.inf
        elif self._message_due == math.inf:
            self._message_due = self._loop.time() + self._message_seconds

    def listen(self, patience: float) -> None:
        """It is the client's turn, and it may be silent for so many seconds."""
        self.set(min(self._loop.time() + patience, self._message_due))
