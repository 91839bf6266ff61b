"""What all protocols share in one worker: the verdict, the log line, the limits and the hooks."""

import asyncio
import ipaddress
import logging
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from nbfilter import policy
from nbfilter.frontends.settings import Limits, Listener
from nbfilter.mail.stamp import stamp, verdict_headers
from nbfilter.settings import Thresholds
from nbfilter.values import UNSCORED, Result, Vote, printable, user_id

if TYPE_CHECKING:
    from nbfilter.scoring.scorer import Scorer

log = logging.getLogger("nbfilter")
_LINE = "id=%s protocol=%s verdict=%s score=%.1f reason=%s disposition=%s size=%d ms=%.1f"

# Closed sets, for the log and the metrics.
Disposition = Literal["delivered", "rejected", "deferred", "refused", "answered"]
"""`rejected` is our 550, `refused` the next hop's; `answered` leaves delivery to the client."""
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
]


class Judgement(NamedTuple):
    id: str
    result: Result
    action: Literal["pass", "tag", "reject"]
    headers: list[tuple[str, str]]
    subject_tag: str
    """Empty unless this message's subject is to be tagged."""
    size: int
    seconds: float

    def stamp(self, raw: bytes) -> bytes:
        return stamp(raw, self.headers, self.subject_tag)


class Observer:
    """Hears of every message and fault. The daemon's subclass counts them."""

    def log_line(self, line: str, fields: Mapping[str, object]) -> None:
        log.info("%s", line, extra={"fields": fields})

    def message(self, listener: Listener, judgement: Judgement, disposition: Disposition) -> None:
        pass

    def fault(self, fault: Fault) -> None:
        pass


class Connection(Protocol):
    def wind_down(self) -> None:
        """Close at once if idle, or else when the transaction under way has been answered."""


class Reports(Protocol):
    """The addresses to which users forward mail that they want learned."""

    def is_address(self, recipient: str) -> bool: ...

    def votes(self, raw: bytes, recipient: str, login: str) -> list[Vote]:
        """Empty without a `login`, which only a milter is told."""


class Gate:
    """The daemon may assign to any public attribute at any time, from the event loop."""

    def __init__(self, thresholds: Thresholds, limits: Limits, subject_tag: str = "") -> None:
        self.thresholds = thresholds
        self.limits = limits
        self.subject_tag = subject_tag
        self.scorer: Scorer | None = None
        self.observer = Observer()
        self.spool: Callable[[Vote], object] | None = None
        """Stores a mark durably, or raises. It is called in a thread."""
        self.reports: Reports | None = None
        self.user_of: Callable[[str | None], str] = user_id
        """From a login or a recipient to the user whose marks apply."""
        self.connections: set[Connection] = set()
        self.buffered = 0
        self.draining = False
        self._drained = asyncio.Event()

    def judge(self, raw: bytes, may_reject: bool, user: str | None = None) -> Judgement:
        return self.judge_for(raw, may_reject, [user])[0]

    def judge_for(
        self, raw: bytes, may_reject: bool, users: Sequence[str | None]
    ) -> list[Judgement]:
        """One judgement for each user, under one id. A failure to score gives `unscored`."""
        started = time.perf_counter()
        id = f"{random.getrandbits(48):012x}"
        results = [UNSCORED] * len(users)
        if self.scorer is not None:
            try:
                scored = self.scorer.classify_for(raw, [self.user_of(u) for u in users])
                if not all(math.isfinite(result.score) for result in scored):
                    raise ArithmeticError
                results = scored
            except Exception as error:
                # The error's text could quote the message.
                self.fault("scoring", f"id={id} passes unscored after {type(error).__name__}")
        seconds = time.perf_counter() - started
        return [
            Judgement(
                id,
                result,
                policy.action(result, may_reject),
                verdict_headers(result, self.thresholds.tag, id),
                self.subject_tag if result.verdict == "spam" else "",
                len(raw),
                seconds,
            )
            for result in results
        ]

    def record(
        self, listener: Listener, judgement: Judgement, disposition: Disposition, **envelope: str
    ) -> None:
        """Write a message's one log line. `envelope` may hold addresses, but never content."""
        self.observer.message(listener, judgement, disposition)
        result = judgement.result
        fields = {
            "id": judgement.id,
            "protocol": listener.protocol,
            "verdict": result.verdict,
            "score": round(result.score, 1),
            "reason": result.reason,
            "disposition": disposition,
            "size": judgement.size,
            "ms": round(judgement.seconds * 1000, 1),
        }
        line = _LINE % tuple(fields.values())
        for key, value in envelope.items():
            if value:
                fields[key] = value = value[:1000]
                line += f" {key}={_quoted(value)}"
        self.observer.log_line(line, fields)

    def fault(self, fault: Fault, cause: str) -> None:
        self.observer.fault(fault)
        log.warning("%s: %s", fault, printable(cause))

    async def teach(self, votes: Sequence[Vote]) -> bool:
        """Hand marks to the spool. False means that the client should try again later."""
        if self.spool is None:
            return False
        try:
            for vote in votes:
                await asyncio.to_thread(self.spool, vote)
        except Exception as error:
            self.fault("spool", f"cannot keep a mark: {error}")
            return False
        return True

    def enter(self, connection: Connection, listener: Listener, peer: object) -> Fault | None:
        """Admit a client, or say why not. `peer` is the transport's `peername`."""
        if not listener.listen.startswith("unix:") and not isinstance(peer, str | bytes):
            host = peer[0] if isinstance(peer, tuple) else ""
            if not _is_trusted(host, listener.trusted_networks):
                self.fault("untrusted", f"{host} is not in trusted_networks of {listener.listen}")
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


def _quoted(value: str) -> str:
    """So that no address or reply can pose as another field of the log line."""
    if " " in value or '"' in value:
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return printable(value)
