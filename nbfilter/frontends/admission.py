"""The limits of one worker: who may connect, how much mail is in memory, and how it stops."""

import asyncio
import ipaddress
from functools import lru_cache
from typing import Protocol

from nbfilter.frontends.observer import Fault, Observer
from nbfilter.frontends.settings import Limits, Listener


class Connection(Protocol):
    def wind_down(self) -> None:
        """Close at once if idle, or else when the transaction under way has been answered."""


class Admission:
    def __init__(self, limits: Limits, observer: Observer) -> None:
        self.limits = limits
        self.observer = observer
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
                self.observer.fault("untrusted", cause)
                return "untrusted"
        if self.draining:
            return "connections"
        if len(self.connections) >= self.limits.connections:
            self.observer.fault("connections", f"{self.limits.connections} are open; see [limits]")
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
            self.observer.fault(
                "buffer", f"{self.buffered} bytes of mail are in memory; see [limits]"
            )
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
