"""What a client sends: command lines and, after DATA, a message that is held within the limits."""

import asyncio
from io import BytesIO

from nbfilter.protocols.admission import Admission
from nbfilter.protocols.smtp.wire import DataDecoder

COMMAND_BYTES = 4096
_READ_AHEAD_BYTES = 64 * 1024

TOO_BIG = b"552 5.3.4 Message too big\r\n"
NO_ROOM = b"452 4.3.1 Too much mail at once, try again later\r\n"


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
