"""A timeout that is cheap to push back, as a connection does at every command."""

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
