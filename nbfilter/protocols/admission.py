"""The limits of one worker: who may connect and for how long, the mail in memory, and stopping."""

import asyncio
import ipaddress
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, Protocol

from nbfilter.protocols.settings import Limits, Listener

# A closed set, for the log and the metrics.
Fault = Literal[
    "scoring",
    "next_hop",
    "spool",
    "internal",
    "protocol",
    "untrusted",
    "connections",
    "buffer",
    "size",
    "recipients",
    "timeout",
    "dropped",
]


class Connection(Protocol):
    def wind_down(self) -> None:
        """Close at once if idle, or else when the transaction under way has been answered."""


class Admission:
    def __init__(self, limits: Limits, fault: Callable[[Fault, str], None]) -> None:
        self.limits = limits
        self.fault = fault
        self.connections: set[Connection] = set()
        self.buffered = 0
        self.draining = False
        self._drained = asyncio.Event()

    def enter(self, connection: Connection, listener: Listener, peer: object) -> Fault | None:
        """Admit a client, or say why not. `peer` is the transport's `peername`."""
        if not listener.listen.startswith("unix:") and not isinstance(peer, str | bytes):
            host = peer[0] if isinstance(peer, tuple) else ""
            if not _is_trusted(host, listener.trusted_networks):
                cause = f"{host} is not in trusted_networks of {listener.listen}"
                self.fault("untrusted", cause)
                return "untrusted"
        if self.draining:
            return "connections"
        if len(self.connections) >= self.limits.connections:
            self.fault("connections", f"{self.limits.connections} are open; see [limits]")
            return "connections"
        self.connections.add(connection)
        return None

    def leave(self, connection: Connection) -> None:
        self.connections.discard(connection)
        if self.draining and not self.connections:
            self._drained.set()

    def reserve(self, size: int) -> bool:
        """Ask to hold `size` more bytes of mail. What was granted must be released."""
        if self.buffered + size > self.limits.buffered_bytes:
            self.fault("buffer", f"{self.buffered} bytes of mail are in memory; see [limits]")
            return False
        self.buffered += size
        return True

    def release(self, size: int) -> None:
        self.buffered -= size

    async def drain(self) -> None:
        """Return when every transaction under way has been answered and its client is gone."""
        # A client that was just accepted takes a few turns of the loop to ask for admission.
        for _ in range(5):
            await asyncio.sleep(0)
        self.draining = True
        for connection in list(self.connections):
            connection.wind_down()
        if self.connections:
            await self._drained.wait()


@lru_cache(maxsize=1024)
def _is_trusted(host: str, networks: tuple[str, ...]) -> bool:
    if not host:
        return False
    address = ipaddress.ip_address(host)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in ipaddress.ip_network(network) for network in networks)


class Deadline:
    """A timeout that is cheap to push back, as a connection does at every command.

    It keeps one timer, and moves it only when the time comes nearer or the timer fires early.
    """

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
