"""One connection to the next hop."""

import asyncio
import ssl
from collections.abc import Iterable, Sequence
from typing import cast

from nbfilter.frontends.deadline import Deadline
from nbfilter.frontends.smtp.data import END
from nbfilter.frontends.smtp.replies import MalformedReply, ReplyParser, summary


class NextHopError(Exception):
    """The next hop is down, slow or confused. Its connection has been closed."""


class Client(asyncio.Protocol):
    """The user sets `deadline`; past it, whatever is waiting raises NextHopError."""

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
