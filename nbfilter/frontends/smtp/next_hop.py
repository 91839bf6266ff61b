"""A listener's next hop: opens connections, and keeps them for a moment between clients."""

import asyncio
import socket

from nbfilter.frontends.settings import Listener, parse_address
from nbfilter.frontends.smtp import tls
from nbfilter.frontends.smtp.client import Client, NextHopError
from nbfilter.frontends.smtp.replies import extensions, is_success, summary

# As in Postfix's own connection cache. An idle connection occupies a process at the next hop.
KEEP_IDLE_SECONDS = 2
KEEP_SECONDS = 300
KEEP_CONNECTIONS = 8


class NextHop:
    def __init__(self, listener: Listener) -> None:
        self.name = listener.next_hop
        self.is_lmtp = listener.next_hop_is_lmtp
        self._address = parse_address(listener.next_hop)
        self._tls = tls.next_hop_context(listener)
        self._hello = f"{'LHLO' if self.is_lmtp else 'EHLO'} {socket.gethostname()}\r\n".encode()
        self._idle: list[Client] = []

    def kept(self) -> Client | None:
        while self._idle:
            client = self._idle.pop()
            if not client.failure:
                client.deadline.clear()
                return client
        return None

    def keep(self, client: Client, now: float) -> None:
        """Before the queue each message comes on a new connection; the next hop need not know."""
        self._idle = [idle for idle in self._idle if not idle.failure]
        if (
            client.is_spotless
            and not (client.in_transaction or client.failure)
            and now < client.opened + KEEP_SECONDS
            and len(self._idle) < KEEP_CONNECTIONS
        ):
            client.deadline.set(now + KEEP_IDLE_SECONDS)
            self._idle.append(client)
        else:
            client.quit()

    async def connect(self, deadline: float) -> Client:
        client = None
        try:
            async with asyncio.timeout_at(deadline):
                client = await self._open()
                await self._introduce(client)
        except BaseException as error:
            if client:
                client.fail("it could not be used")
            if isinstance(error, OSError | UnicodeError):
                raise NextHopError(str(error) or "it did not answer in time") from None
            raise
        return client

    async def _open(self) -> Client:
        loop = asyncio.get_running_loop()
        if isinstance(self._address, str):
            return (await loop.create_unix_connection(Client, self._address))[1]
        return (await loop.create_connection(Client, *self._address))[1]

    async def _introduce(self, client: Client) -> None:
        _require(await client.greeting())
        (offer,) = await client.ask(self._hello)
        _require(offer)
        if self._tls:
            if "STARTTLS" not in extensions(offer):
                raise NextHopError("it does not offer STARTTLS, which next_hop_tls requires")
            _require(*await client.ask(b"STARTTLS\r\n"))
            await client.start_tls(self._tls, self._address[0])
            (offer,) = await client.ask(self._hello)
            _require(offer)
        client.extensions = extensions(offer)


def _require(reply: bytes) -> None:
    if not is_success(reply):
        raise NextHopError(f"it said {summary(reply)}")
