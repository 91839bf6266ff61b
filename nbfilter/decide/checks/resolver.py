"""Look-ups that run side by side, are shared between messages, and are kept for their TTL."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, Literal

import dns.asyncbackend
import dns.asyncresolver
import dns.exception
import dns.name
import dns.resolver

from nbfilter.decide.settings import LookupOutcome, name_server

WAIT_SECONDS = 1.9
"""For all the look-ups of one message."""
MAX_UNDER_WAY = 1000
CACHE_BYTES = 8 * 2**20
_ENTRY_BYTES = 600
_LONGEST_TTL = 86_400
# Long enough to spare a burst of mail the wait, and short enough to see DNS recover.
_FAILURE_TTL = 5

Kind = Literal["A", "AAAA", "MX", "PTR", "TXT"]
Question = tuple[str, Kind]
Records = tuple[str, ...]
"""Addresses, host names or texts. Empty if the name has none, or does not exist."""
Answer = asyncio.Task[Records | None]


class NoAnswer(Exception):
    """DNS failed, or was too slow. It says nothing about the sender."""


class Resolver:
    def __init__(
        self, setting: str, count: Callable[[LookupOutcome], object] = lambda _: None
    ) -> None:
        self._server = name_server(setting)
        self._count = count
        self._library: dns.asyncresolver.Resolver | None = None
        self._cache: dict[Question, tuple[Answer, float, int]] = {}
        """With the time at which it expires and its size. The least recently used comes first."""
        self._cached_bytes = self._under_way = 0

    def ask(self, question: Question) -> Answer:
        """It gives None for a failure, and never raises."""
        answer, expires, size = self._cache.pop(question, (None, 0.0, 0))
        if answer and time.monotonic() < expires:
            self._count("cached")
            self._cache[question] = answer, expires, size
        else:
            self._cached_bytes -= size
            answer = asyncio.create_task(self._look_up(question))
            self._cache[question] = answer, math.inf, 0
        return answer

    async def _look_up(self, question: Question) -> Records | None:
        records, ttl = None, _FAILURE_TTL
        self._under_way += 1
        try:
            if self._under_way <= MAX_UNDER_WAY:
                records, ttl = await self._query(*question)
        except (dns.exception.DNSException, OSError, ValueError):
            self._library = None  # resolv.conf may have changed, as it does soon after booting.
        self._under_way -= 1
        self._count("failed" if records is None else "answered")
        self._keep(question, ttl, _ENTRY_BYTES + sum(len(one) + 60 for one in records or ()))
        return records

    def _keep(self, question: Question, ttl: int, size: int) -> None:
        if entry := self._cache.get(question):
            self._cache[question] = entry[0], time.monotonic() + min(ttl, _LONGEST_TTL), size
            self._cached_bytes += size - entry[2]
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= self._cache.pop(next(iter(self._cache)))[2]

    async def _query(self, name: str, kind: Kind) -> tuple[Records, int]:
        try:
            # From labels, so that no character has a special meaning.
            whole = dns.name.Name([*name.encode(errors="replace").split(b"."), b""])
        except (dns.exception.SyntaxError, dns.name.NameTooLong):
            return (), 0  # Or a forger could have "no answer" at will.
        self._library = self._library or self._configured()
        backend = dns.asyncbackend.get_backend("asyncio")
        try:
            answer = await self._library.resolve(
                whole, kind, raise_on_no_answer=False, backend=backend
            )
            response = answer.response
        except dns.resolver.NXDOMAIN as error:
            response = error.response(whole)  # type: ignore[no-untyped-call]
        found = response.resolve_chaining()
        # Without an SOA record, nothing says how long a name stays absent (RFC 2308, section 5).
        ttl = found.minimum_ttl if found.answer or response.authority else _FAILURE_TTL
        return tuple(_text(record, kind) for record in found.answer or ()), ttl

    def _configured(self) -> dns.asyncresolver.Resolver:
        library = dns.asyncresolver.Resolver(configure=not self._server)
        if self._server:
            library.nameservers, library.port = [self._server[0]], self._server[1]
        library.use_edns(0, 0, 1232)
        # Each server gets its turn while a message waits. A later answer serves the next message.
        library.timeout = WAIT_SECONDS / len(library.nameservers)
        library.lifetime = 2 * WAIT_SECONDS
        return library


def _text(record: Any, kind: Kind) -> str:
    if kind == "TXT":
        return b"".join(record.strings).decode("latin-1")
    if kind in ("MX", "PTR"):
        return str((record.exchange if kind == "MX" else record.target).to_text(True))
    return str(record.address)


class Lookups:
    """Those of one message. Once its time is up, only answers that have come count."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._deadline = time.monotonic() + WAIT_SECONDS
        self._answers: dict[Question, Answer] = {}

    def start(self, name: str, kind: Kind) -> Answer:
        question = name.lower(), kind
        if not (answer := self._answers.get(question)):
            answer = self._answers[question] = self._resolver.ask(question)
        return answer

    async def get(self, name: str, kind: Kind) -> Records:
        answer = self.start(name, kind)
        if not answer.done() and (left := self._deadline - time.monotonic()) > 0:
            await asyncio.wait([answer], timeout=left)
        if not answer.done() or (records := answer.result()) is None:
            raise NoAnswer
        return records
