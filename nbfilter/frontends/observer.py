"""The log line of each message and fault."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from nbfilter.frontends.settings import Listener
from nbfilter.values import Decision, Envelope, printable

if TYPE_CHECKING:
    from nbfilter.decision.message import Message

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
    "dropped",
]


class Judgement(NamedTuple):
    """A decision, with what it was made of."""

    id: str
    decision: Decision
    raw: bytes
    envelope: Envelope
    message: "Message | None"
    """None if it was left alone, or could not be read."""
    seconds: float


class Observer:
    """Hears of every message and fault. The daemon's subclass also counts them."""

    def log_line(self, line: str, fields: Mapping[str, object]) -> None:
        log.info("%s", line, extra={"fields": fields})

    def message(
        self, listener: Listener, judgement: Judgement, disposition: Disposition, **details: str
    ) -> None:
        """`details` may hold addresses, but never content."""
        result = judgement.decision.result
        fields = {
            "id": judgement.id,
            "protocol": listener.protocol,
            "verdict": result.verdict,
            "score": round(result.score, 1),
            "reason": result.reason,
            "disposition": disposition,
            "size": len(judgement.raw),
            "ms": round(judgement.seconds * 1000, 1),
        }
        line = _LINE % tuple(fields.values())
        for key, value in details.items():
            if value:
                fields[key] = value = value[:1000]
                line += f" {key}={_quoted(value)}"
        self.log_line(line, fields)

    def fault(self, fault: Fault, cause: str) -> None:
        log.warning("%s: %s", fault, printable(cause))


def _quoted(value: str) -> str:
    """So that no address or reply can pose as another field of the log line."""
    if " " in value or '"' in value:
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return printable(value)
