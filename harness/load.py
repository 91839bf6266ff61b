"""Clients that behave like a mail server: they try each message until it is acknowledged."""

import asyncio
import threading
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from harness.mail import ham, spam
from harness.next_hop import Arrival, digest

# What a careless relay would alter.
_AWKWARD = b"\n.\n..two dots\ntrailing space \n8-bit \xe9\n" + b"=" * 1200 + b"\n"


class Tally(NamedTuple):
    acknowledged: int
    missing: int
    altered: int
    refused: int
    """With a 5xx. The next hop never says one."""
    ham_tagged: int
    unscored: int
    sent_twice: int


def is_spam(number: int) -> bool:
    return number % 3 == 0


def message(number: int) -> bytes:
    raw = (spam if is_spam(number) else ham)(1_000_000 + number) + _AWKWARD
    if number % 500 == 0:
        raw += (b"=" * 76 + b"\n") * 13_000
    return raw.replace(b"\n", b"\r\n")


class Load(threading.Thread):
    def __init__(self, port: int, messages: int, connections: int) -> None:
        super().__init__(daemon=True)
        self._port, self._connections = port, connections
        self._waiting = iter(range(messages))
        self._refused = 0
        self.acknowledged: dict[int, str] = {}
        self.retries = 0
        self.allowed = messages
        """Messages past this number wait, so that the load cannot outrun the faults."""
        self.abandoned = False

    def run(self) -> None:
        async def clients() -> None:
            await asyncio.gather(*[self._client() for _ in range(self._connections)])

        asyncio.run(clients())

    def tally(self, arrivals: list[Arrival]) -> Tally:
        copies = Counter(arrival.number for arrival in arrivals)
        return Tally(
            len(self.acknowledged),
            len(self.acknowledged.keys() - copies.keys()),
            sum(a.digest != self.acknowledged.get(a.number) for a in arrivals),
            self._refused,
            sum(a.verdict == "spam" and not is_spam(a.number) for a in arrivals),
            sum(a.verdict == "unscored" for a in arrivals),
            copies.total() - len(copies),
        )

    async def _client(self) -> None:
        number = next(self._waiting, None)
        while number is not None and not self.abandoned:
            with suppress(OSError):
                reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
                try:
                    await self._expect(reader, b"220")
                    writer.write(b"EHLO load.test\r\n")
                    await self._expect(reader, b"250")
                    while number is not None and not self.abandoned:
                        if number >= self.allowed:
                            await asyncio.sleep(0.05)
                            continue
                        await self._send(number, reader, writer)
                        number = next(self._waiting, None)
                    return
                finally:
                    writer.close()
            self.retries += 1
            await asyncio.sleep(0.2)

    async def _send(
        self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        raw = message(number)
        for line, code in [
            (b"MAIL FROM:<load@example.org>", b"250"),
            (b"RCPT TO:<%d@example.com>" % number, b"250"),
            (b"DATA", b"354"),
            (raw.replace(b"\r\n.", b"\r\n..") + b".", b"250"),
        ]:
            writer.write(line + b"\r\n")
            await self._expect(reader, code)
        self.acknowledged[number] = digest(raw)

    async def _expect(self, reader: asyncio.StreamReader, code: bytes) -> None:
        while (line := await reader.readline())[3:4] == b"-":
            pass
        self._refused += line.startswith(b"5")
        if not line.startswith(code):
            raise ConnectionError(line)
