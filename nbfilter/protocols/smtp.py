"""The SMTP and LMTP server: aiosmtpd's command loop, with commands that are fit to relay."""

import asyncio
import logging
import math
import socket
import ssl
from collections.abc import Mapping
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple, Self, cast

import aiosmtpd.smtp

from nbfilter.errors import ConfigError
from nbfilter.protocols.admission import Admission, SessionDeadline
from nbfilter.protocols.backend import Backend
from nbfilter.protocols.next_hop import NextHop
from nbfilter.protocols.relay import Relay, deliver
from nbfilter.protocols.settings import Listener
from nbfilter.protocols.smtp_wire import XFORWARD_NAMES, DataDecoder, parse_party, parse_xforward

COMMAND_BYTES = 4096
_READ_AHEAD_BYTES = 64 * 1024

TOO_BIG = b"552 5.3.4 Message too big\r\n"
NO_ROOM = b"452 4.3.1 Too much mail at once, try again later\r\n"

GRACE_SECONDS = 1
"""At shutdown, a client between transactions has this long to begin one."""

HEADER_ROOM = 1024
"""Bytes that our headers and the next hop's own may add to a message."""

OK = b"250 2.0.0 Ok\r\n"
OUR_FAULT = b"451 4.3.0 Filter error, try again later\r\n"
BAD_SYNTAX = b"501 5.5.4 Bad syntax\r\n"
BAD_SEQUENCE = b"503 5.5.1 Bad sequence of commands\r\n"

_COMMANDS = "DATA EHLO HELO LHLO MAIL NOOP QUIT RCPT RSET STARTTLS VRFY XFORWARD"
_METHODS = {command: f"smtp_{command}" for command in _COMMANDS.split()}

logging.getLogger("mail.log").disabled = True  # aiosmtpd would log what clients send.


class Intake:
    """A message as it arrives. Past a limit it reads on to the final dot and keeps nothing."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._decoder = DataDecoder()
        self._message = BytesIO()  # It grows in place and is handed out without a copy.
        self._size = self._reserved = 0
        self.refusal = b""

    def feed(self, chunk: bytes) -> bytes | None:
        """Once the message has ended, what followed it."""
        piece = self._decoder.feed(chunk)
        self._size += len(piece)
        if self._size > self._admission.limits.message_bytes and self.refusal != TOO_BIG:
            self._refuse(too_big(self._admission))
        elif not self.refusal:
            if self._admission.reserve(len(piece)):
                self._reserved += len(piece)
                self._message.write(piece)
            else:
                self._refuse(NO_ROOM)
        return self._decoder.rest

    def message(self) -> bytes:
        return self._message.getvalue()

    def release(self) -> None:
        self._admission.release(self._reserved)
        self._reserved = 0
        self._message.close()

    def _refuse(self, refusal: bytes) -> None:
        self.refusal = refusal
        self.release()


def too_big(admission: Admission) -> bytes:
    admission.fault(
        "size", f"a message is over {admission.limits.message_bytes} bytes; see [limits]"
    )
    return TOO_BIG


class Inbound:
    """Takes the place of aiosmtpd's stream reader, which reads a message line by line."""

    transport: asyncio.Transport

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._unread = bytearray()
        self._intake: Intake | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._is_paused = False

    @property
    def in_message(self) -> bool:
        return self._intake is not None

    @property
    def has_line(self) -> bool:
        return b"\n" in self._unread

    def feed(self, data: bytes) -> None:
        if self._intake:
            if (rest := self._intake.feed(data)) is None:
                if len(data) > _READ_AHEAD_BYTES:
                    # The loop would go on reading megabytes before it served another client.
                    self._pause()
                    self._loop.call_soon(self._resume)
                return
            self._intake, data = None, rest
        self._unread += data
        if len(self._unread) > _READ_AHEAD_BYTES:
            self._pause()
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def readuntil(self) -> bytes:
        """The next line. One that is too long is cut, but stays too long."""
        while not (end := self._unread.find(b"\n") + 1):
            if len(self._unread) > COMMAND_BYTES + 1:
                self._unread[COMMAND_BYTES:] = b".."
            await self._more()
        line = bytes(self._unread[:end])
        del self._unread[:end]
        return line

    async def read_message(self, intake: Intake) -> None:
        self._intake = intake
        try:
            if self._unread:
                self.feed(self.take_unread())
            while self._intake:
                await self._more()
        finally:
            self._intake = None

    def take_unread(self) -> bytes:
        unread, self._unread = bytes(self._unread), bytearray()
        return unread

    def _pause(self) -> None:
        self._is_paused = True
        self.transport.pause_reading()

    def _resume(self) -> None:
        if self._is_paused and not self.transport.is_closing():
            self._is_paused = False
            self.transport.resume_reading()

    def _more(self) -> asyncio.Future[None]:
        self._resume()
        self._waiter = self._loop.create_future()
        return self._waiter


class Service(NamedTuple):
    """What the sessions of one listener share."""

    listener: Listener
    backend: Backend
    next_hop: NextHop
    tls: ssl.SSLContext | None
    hostname: str

    @classmethod
    def of(cls, listener: Listener, backend: Backend) -> Self:
        tls = server_context(listener)
        return cls(listener, backend, NextHop(listener), tls, socket.gethostname())


@cache
def _new_session(hostname: str, is_lmtp: bool) -> dict[str, Any]:
    """What aiosmtpd's constructor sets. It searches the class for hooks, so it is run only once."""
    ident = "LMTP nbfilter" if is_lmtp else "ESMTP nbfilter"
    return vars(aiosmtpd.smtp.SMTP(None, hostname=hostname, ident=ident, enable_SMTPUTF8=True))


class Proxy(aiosmtpd.smtp.SMTP):
    """One client's session. A mistake in the set-up gets a 4xx, because a 5xx would bounce mail.

    aiosmtpd has no public way to refuse a client before the greeting (`_handle_client`), to read
    in bulk (`_reader`, `_writer`), to leave out a command (`_smtp_methods`), or to stop its timer
    while the next hop works (`_reset_timeout`, `_timeout_handle`).
    """

    command_size_limit = COMMAND_BYTES
    transport: asyncio.Transport | None

    def __init__(self, service: Service) -> None:
        is_lmtp = service.listener.protocol == "lmtp"
        self.__dict__ = _new_session(service.hostname, is_lmtp).copy()
        self.loop = asyncio.get_running_loop()
        asyncio.StreamReaderProtocol.__init__(self, cast(Any, None), loop=self.loop)
        self._service, self._is_lmtp = service, is_lmtp
        self._admission = service.backend.admission
        self._fault = service.backend.observer.fault
        self._smtp_methods = {command: getattr(self, name) for command, name in _METHODS.items()}
        self._relay = Relay(service.next_hop, self._admission, self.loop)
        limits = self._admission.limits
        self._deadline = SessionDeadline(self.loop, limits.message_seconds, self._time_out)
        self._timeout_handle = cast(Any, self._deadline)  # aiosmtpd cancels it with the connection
        self._is_greeted = self._is_listening = False
        self._needs_tls = service.tls is not None
        self._held_replies = b""
        self._writable: asyncio.Event | None = None
        """Present while the client does not read our replies."""
        self._no_transaction = BAD_SEQUENCE
        """The reply to RCPT or DATA without one: no 5xx, if we deferred or dropped it."""
        self._inbound = Inbound(self.loop)
        self._commands: asyncio.Task[Any] | None = None
        self._closing_time = math.inf

    # The connection

    async def _handle_client(self) -> None:
        assert self.session
        self._reader, self._commands = cast(Any, self._inbound), asyncio.current_task()
        refusal = self._admission.enter(self, self._service.listener, self.session.peer)
        if refusal == "untrusted":
            return self._hang_up(b"421 4.7.0 This client is not trusted\r\n")
        if refusal:
            return self._hang_up(b"421 4.3.2 Too busy, try again later\r\n")
        try:
            await super()._handle_client()
        except (OSError, asyncio.CancelledError):
            pass  # The client has left.
        finally:
            self._relay.close()
            self._admission.leave(self)
            self._deadline.set(self.loop.time() + GRACE_SECONDS)  # to read our last reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._use(cast(asyncio.Transport, transport))

    def _use(self, transport: asyncio.Transport) -> None:
        self.transport = self._inbound.transport = transport
        self._writer = cast(Any, transport)  # aiosmtpd's command loop only closes it.

    def pause_writing(self) -> None:
        self._writable = asyncio.Event()

    def resume_writing(self) -> None:
        if self._writable:
            self._writable.set()
        self._writable = None

    def data_received(self, data: bytes) -> None:
        if self._inbound.in_message:
            self._listen()
        self._inbound.feed(data)

    def eof_received(self) -> bool:
        """Left half open, a connection whose task had not yet begun would never be closed."""
        super().eof_received()
        return False

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        # These refer back to the session, which would leave it all to the cycle collector.
        self._smtp_methods = {}

    def wind_down(self) -> None:
        self._closing_time = self.loop.time() + GRACE_SECONDS
        if self._is_listening:
            self._listen()

    def _listen(self) -> None:
        """It is the client's turn, so its time runs."""
        self._is_listening = True
        patience, in_transaction = self._admission.limits.idle_seconds, bool(self._relay.sender)
        if self._admission.draining and not in_transaction:
            patience = min(patience, self._closing_time - self.loop.time())
        self._deadline.time_message(in_transaction)
        self._deadline.listen(patience)

    def _reset_timeout(self, duration: float | None = None) -> None:
        """aiosmtpd calls this as a command begins. The next hop's time is kept apart."""
        self._is_listening = False
        self._deadline.clear()

    def _time_out(self) -> None:
        if self.transport and self.transport.is_closing():
            self.transport.abort()
        elif self._admission.draining:
            self._hang_up(b"421 4.3.2 Shutting down, try again later\r\n")
        else:
            self._fault("timeout", "a client was idle or slow for too long; see [limits]")
            self._hang_up(b"421 4.4.2 Timed out\r\n")

    def _hang_up(self, reply: bytes) -> None:
        self._say(reply)
        self._inbound.take_unread()
        self._inbound.transport.close()
        if self._commands:
            self._commands.cancel()

    # Replies

    def _say(self, reply: bytes) -> None:
        self._listen()
        if self.transport and not self.transport.is_closing():
            self.transport.write(self._held_replies + reply)
        self._held_replies = b""

    async def _answer(self, reply: bytes, *, may_hold: bool = False) -> None:
        """Replies to pipelined envelope commands go out together, as RFC 2920 advises."""
        if may_hold and self._inbound.has_line and len(self._held_replies) < COMMAND_BYTES:
            self._held_replies += reply
            return
        self._say(reply)
        if self._writable and self.transport:
            await self._writable.wait()

    async def push(self, status: str | bytes) -> None:
        await self._answer((status.encode() if isinstance(status, str) else status) + b"\r\n")

    async def handle_exception(self, error: Exception) -> str:
        self._recover(error)
        return OUR_FAULT.decode().rstrip()

    def _recover(self, error: Exception) -> None:
        # The error's text could quote the message.
        self._fault("internal", f"a transaction failed with {type(error).__name__}")
        self._relay.close()
        self._relay.reset()
        self._no_transaction = OUR_FAULT

    # Commands

    async def smtp_HELO(self, hostname: str | None) -> None:
        if await self._greet(hostname, lmtp=False):
            await self.push(f"250 {self.hostname}")

    async def smtp_EHLO(self, hostname: str | None, lmtp: bool = False) -> None:
        if not await self._greet(hostname, lmtp):
            return
        if self._needs_tls:
            return await self.push(f"250-{self.hostname}\r\n250 STARTTLS")
        theirs = await self._relay.extensions()
        if theirs is None:
            return self._hang_up(b"421 4.4.1 Next hop unavailable, try again later\r\n")
        await self.push(_offer(self.hostname, theirs, self._admission.limits.message_bytes))

    async def smtp_LHLO(self, hostname: str | None) -> None:
        await self.smtp_EHLO(hostname, lmtp=True)

    async def _greet(self, hostname: str | None, lmtp: bool) -> bool:
        if lmtp != self._is_lmtp:
            protocol = self._service.listener.protocol.upper()
            self._fault("protocol", f"a client does not speak this listener's {protocol}")
            self._hang_up(f"421 4.3.5 This listener speaks {protocol}\r\n".encode())
            return False
        if not hostname:
            await self._answer(BAD_SYNTAX)
            return False
        self._relay.reset()
        self._is_greeted = True
        return True

    async def smtp_STARTTLS(self, arg: str | None) -> None:
        if not (self._needs_tls and self._service.tls and self.transport):
            return await self.push("454 4.7.0 TLS is not available")
        self._inbound.take_unread()  # What was sent in the clear must not pass for encrypted.
        self._say(b"220 2.0.0 Ready to start TLS\r\n")
        try:
            secured = await self.loop.start_tls(
                self.transport, self, self._service.tls, server_side=True
            )
        except BaseException as error:
            # After a failed handshake the event loop does not report the connection lost.
            self.transport.abort()
            self._deadline.cancel()
            self.transport = None
            if not isinstance(error, OSError):
                raise
            return self._fault("protocol", f"a client's TLS handshake failed: {error}")
        self._use(cast(asyncio.Transport, secured))
        self._needs_tls = self._is_greeted = False

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        attributes = parse_xforward(arg)
        if self._relay.sender:
            reply = BAD_SEQUENCE
        elif attributes is None:
            reply = BAD_SYNTAX
        elif self._needs_tls:
            reply = OK  # MAIL will be refused, and this must not outlive STARTTLS.
        else:
            self._relay.xforward |= attributes
            reply = OK
        await self._answer(reply, may_hold=True)

    async def smtp_MAIL(self, arg: str | None) -> None:
        sender = parse_party("FROM:", arg)
        if self._needs_tls:
            self._fault("protocol", "a client did not use STARTTLS, which tls_cert requires")
            reply = b"451 4.7.0 Must issue a STARTTLS command first\r\n"
        elif self._relay.sender or not self._is_greeted:
            reply = BAD_SEQUENCE
        elif sender is None:
            reply = BAD_SYNTAX
        elif self._admission.draining and self.loop.time() > self._closing_time:
            return self._time_out()
        elif sender.declared_size > self._admission.limits.message_bytes:
            reply = too_big(self._admission)
        else:
            self._deadline.time_message(False)  # After a pipelined RSET it still runs.
            reply = await self._relay.mail(sender)
        self._no_transaction = reply if reply.startswith(b"4") else BAD_SEQUENCE
        await self._answer(reply, may_hold=True)

    async def smtp_RCPT(self, arg: str | None) -> None:
        recipient = parse_party("TO:", arg)
        # An LMTP server may take a message for some recipients only, which SMTP cannot express.
        one_only = self._service.next_hop.is_lmtp and not self._is_lmtp
        limit = 1 if one_only else self._admission.limits.recipients
        if not self._relay.sender:
            reply = self._no_transaction
        elif recipient is None:
            reply = BAD_SYNTAX
        elif len(self._relay.recipients) >= limit:
            self._fault("recipients", f"a message has more than {limit}; the rest must wait")
            reply = b"452 4.5.3 Too many recipients\r\n"
        else:
            reply = await self._relay.rcpt(recipient)
        await self._answer(reply, may_hold=True)

    async def smtp_DATA(self, arg: str | None) -> None:
        if not self._relay.recipients or arg:
            return await self._answer(BAD_SYNTAX if arg else self._no_transaction)
        replies = [OUR_FAULT] * len(self._relay.recipients)
        intake = Intake(self._admission)
        try:
            self._say(b"354 End data with <CR><LF>.<CR><LF>\r\n")
            await self._inbound.read_message(intake)
            self._reset_timeout()
            if intake.refusal:
                replies = [intake.refusal] * len(replies)
            else:
                listener, backend = self._service[:2]
                await deliver(intake.message(), self._relay, listener, backend, replies)
        except Exception as error:
            self._recover(error)
        finally:
            intake.release()
            self._relay.reset()
        await self._answer(b"".join(replies) if self._is_lmtp else replies[0])

    async def smtp_RSET(self, arg: str | None) -> None:
        self._relay.reset()
        await self._answer(OK, may_hold=True)

    async def smtp_NOOP(self, arg: str | None) -> None:
        await self._answer(OK)

    async def smtp_VRFY(self, arg: str | None) -> None:
        await self.push("252 2.0.0 Send mail to find out")

    async def smtp_QUIT(self, arg: str | None) -> None:
        self._hang_up(b"221 2.0.0 Bye\r\n")


def _offer(hostname: str, theirs: Mapping[str, str], message_bytes: int) -> str:
    """The reply to EHLO. It promises nothing on which the next hop would bounce a message."""
    size = theirs.get("SIZE", "")[:20]
    their_limit = int(size) if size.isdecimal() else 0
    if their_limit:
        message_bytes = min(message_bytes, max(their_limit - HEADER_ROOM, 1))  # 0 is no limit.
    lines = [
        hostname,
        "PIPELINING",
        f"SIZE {message_bytes}",
        "8BITMIME",  # Or Postfix would recode bodies, and break their signatures.
        *[name for name in ("SMTPUTF8", "DSN", "ENHANCEDSTATUSCODES") if name in theirs],
    ]
    return "250-" + "\r\n250-".join(lines) + "\r\n250 XFORWARD " + " ".join(XFORWARD_NAMES)


def server_context(listener: Listener) -> ssl.SSLContext | None:
    if not listener.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask for an encrypted key's on the terminal.
        context.load_cert_chain(listener.tls_cert, listener.tls_key or None, password="")
    except OSError as error:
        files = " and ".join(filter(None, (listener.tls_cert, listener.tls_key)))
        raise ConfigError(
            f"cannot load {files}: {error.strerror}; tls_cert and tls_key must name a PEM "
            "certificate and its unencrypted key that the daemon's user can read"
        ) from None
    return context
