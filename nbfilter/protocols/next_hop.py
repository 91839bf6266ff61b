"""A listener's next hop: one connection to it, and keeping those for a moment between clients."""

import asyncio
import socket
import ssl
from collections.abc import Iterable, Sequence
from typing import cast

from nbfilter.errors import ConfigError
from nbfilter.protocols.admission import Deadline
from nbfilter.protocols.settings import Listener, parse_address
from nbfilter.protocols.smtp_wire import (
    END,
    MalformedReply,
    ReplyParser,
    extensions,
    is_success,
    summary,
)

# As in Postfix's own connection cache. An idle connection occupies a process at the next hop.
KEEP_IDLE_SECONDS = 2
KEEP_SECONDS = 300
KEEP_CONNECTIONS = 8


class NextHopError(Exception):
    """The next hop is down, slow or confused. Its connection has been closed."""


class Client(asyncio.Protocol):
    """One connection. Its user sets `deadline`; past it, whatever waits raises NextHopError."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.opened = self._loop.time()
        self.deadline = Deadline(self._loop, self._expire)
        self.extensions: dict[str, str] = {}
        self.failure = ""
        """Why the connection is closed; empty while it is open."""
        self.in_transaction = False
        self.is_spotless = True
        """Servers count errors and resets against a connection, and slow it down for them."""
        self.replies: list[bytes] = []
        """Those to the last request, also when it failed before all had come."""
        self._expected = 1  # the greeting
        self._parser = ReplyParser()
        self._waiter: asyncio.Future[None] | None = None
        self._is_full = False

    async def greeting(self) -> bytes:
        while not self.replies:
            await self._change()
        return self.replies[0]

    async def ask(self, request: bytes, count: int = 1) -> list[bytes]:
        """Send, and wait for `count` replies."""
        self.replies, self._expected = [], count
        self._write(request)
        while len(self.replies) < count:
            await self._change()
        return self.replies

    async def ask_each(self, commands: Sequence[bytes]) -> list[bytes]:
        if len(commands) == 1 or "PIPELINING" in self.extensions:
            return await self.ask(b"".join(commands), len(commands))
        return [(await self.ask(command))[0] for command in commands]

    async def send_message(self, pieces: Iterable[bytes], count: int) -> list[bytes]:
        """After 354. The final dot goes last, so an abort at any point delivers nothing."""
        self.replies, self._expected = [], 0
        held = b""
        for piece in pieces:
            if held:
                self._write(held)
                await asyncio.sleep(0)  # Let other clients be served.
                while self._is_full:
                    await self._change()
            held = piece
        return await self.ask(held + END, count)

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        if self.failure or self._parser.is_midway:
            raise self.fail("it sent more in the clear after agreeing to STARTTLS")
        secured = await self._loop.start_tls(self._transport, self, context, server_hostname=host)
        self._transport = cast(asyncio.Transport, secured)

    def quit(self) -> None:
        if not self.failure:
            self.failure = "closed"
            self._transport.write(b"QUIT\r\n")
            # The reply is awaited, as closing first would reset the connection.
            self.deadline.set(self._loop.time() + 1)

    def fail(self, cause: str) -> NextHopError:
        """Drop the connection, with whatever has not been sent yet."""
        self.failure = self.failure or cause
        self.deadline.cancel()
        self._transport.abort()
        self._wake()
        return NextHopError(self.failure)

    def _write(self, wire: bytes) -> None:
        if self.failure or self._transport.is_closing():
            raise self.fail("it closed the connection")
        self._transport.write(wire)

    def _change(self) -> asyncio.Future[None]:
        if self.failure:
            raise NextHopError(self.failure)
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _expire(self) -> None:
        if self.failure or (self._waiter and not self._waiter.done()) or self.in_transaction:
            self.fail("it did not answer in time")
        else:
            self.quit()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, chunk: bytes) -> None:
        try:
            replies = self._parser.feed(chunk)
        except MalformedReply as error:
            self.fail(str(error))
            return
        for reply in replies:
            if len(self.replies) >= self._expected or reply.startswith(b"421"):
                self.fail(f"it said {summary(reply)}")
                return
            self.replies.append(reply)
            if reply >= b"4":
                self.is_spotless = False
        if len(self.replies) == self._expected:
            self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        self.fail(str(error or "it closed the connection"))

    def pause_writing(self) -> None:
        self._is_full = True

    def resume_writing(self) -> None:
        self._is_full = False
        self._wake()


class NextHop:
    def __init__(self, listener: Listener) -> None:
        self.name = listener.next_hop
        self.is_lmtp = listener.next_hop_is_lmtp
        self._address = parse_address(listener.next_hop)
        self._tls = next_hop_context(listener)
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


def next_hop_context(listener: Listener) -> ssl.SSLContext | None:
    """It verifies the certificate and the host name."""
    if not listener.next_hop_tls:
        return None
    try:
        return ssl.create_default_context(cafile=listener.next_hop_ca or None)
    except OSError as error:
        raise ConfigError(
            f"cannot load {listener.next_hop_ca}: {error.strerror}; next_hop_ca must name a PEM "
            "file that the daemon's user can read"
        ) from None
