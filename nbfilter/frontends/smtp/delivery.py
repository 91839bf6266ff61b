"""What happens to a message after its final dot: a verdict, and a copy for each verdict."""

import math
import time
from collections.abc import Iterator
from itertools import chain

from nbfilter.frontends.gate import Disposition, Gate, Judgement
from nbfilter.frontends.settings import Listener
from nbfilter.frontends.smtp.commands import known
from nbfilter.frontends.smtp.data import PIECE_BYTES, encode
from nbfilter.frontends.smtp.relay import UNAVAILABLE, Relay
from nbfilter.frontends.smtp.replies import summary

_REJECTED = "550 5.7.1 Message refused as spam (id {})\r\n"
_DISPOSITIONS: dict[bytes, Disposition] = {b"2": "delivered", b"4": "deferred", b"5": "refused"}


async def deliver(
    raw: bytes, relay: Relay, listener: Listener, gate: Gate, replies: list[bytes]
) -> None:
    """Fill in `replies`, one for each recipient, as they become known."""
    assert relay.sender
    queue_id = known(relay.xforward, "IDENT")
    # A queue id shows that a listener whose position was left unsaid stands after a queue.
    may_reject = listener.reject and not (queue_id and listener.position is None)
    addresses = [recipient.address for recipient in relay.recipients]
    last_start = math.inf
    for judgement, places in _copies(raw, addresses, may_reject, listener, gate):
        outcomes: list[bytes] = []
        try:
            if judgement.action == "reject":
                outcomes = [_REJECTED.format(judgement.id).encode()] * len(places)
            elif (now := time.monotonic()) > last_start:
                # A client that tired of waiting would send again the copies that did arrive.
                outcomes = [UNAVAILABLE] * len(places)
            else:
                last_start = min(last_start, now + gate.limits.next_hop_seconds / 2)
                recipients = [relay.recipients[place] for place in places]
                outcomes = await relay.deliver(_wire(raw, judgement), recipients)
            for place, outcome in zip(places, outcomes, strict=True):
                replies[place] = outcome
        finally:
            best = min(outcomes, default=b"4")
            gate.record(
                listener,
                judgement,
                "rejected" if judgement.action == "reject" else _DISPOSITIONS[best[:1]],
                queue_id=queue_id,
                client=known(relay.xforward, "ADDR"),
                sender=relay.sender.address or "<>",
                recipients=",".join([addresses[place] for place in places]),
                reply=summary(best) if outcomes else "none: the transaction was interrupted",
            )


def _wire(raw: bytes, judgement: Judgement) -> Iterator[bytes]:
    """The stamped message. Only the start of a big one is copied; the rest is sent as it lies."""
    if len(raw) <= PIECE_BYTES or (blank_line := raw.find(b"\r\n\r\n")) < 0:
        return encode(judgement.stamp(raw))
    body = blank_line + 4
    return chain(encode(judgement.stamp(raw[:body])), encode(raw, start=body))


def _copies(
    raw: bytes, addresses: list[str], may_reject: bool, listener: Listener, gate: Gate
) -> list[tuple[Judgement, list[int]]]:
    """Each distinct judgement, with the places of the recipients whose it is."""
    if len(addresses) == 1 or listener.protocol == "smtp":
        # SMTP has one reply for all recipients, so it can carry only one copy.
        user = addresses[0] if len(addresses) == 1 else None
        return [(gate.judge(raw, may_reject, user), list(range(len(addresses))))]
    copies: dict[object, tuple[Judgement, list[int]]] = {}
    for place, judgement in enumerate(gate.judge_for(raw, may_reject, addresses)):
        copies.setdefault(tuple(judgement.headers), (judgement, []))[1].append(place)
    return list(copies.values())
