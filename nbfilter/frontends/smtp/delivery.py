"""What happens to a message after its final dot: a verdict, and a copy for each verdict."""

import math
import time
from collections.abc import Iterator
from itertools import chain

from nbfilter.frontends.backend import Backend
from nbfilter.frontends.observer import Disposition, Judgement
from nbfilter.frontends.settings import Listener
from nbfilter.frontends.smtp.commands import known
from nbfilter.frontends.smtp.data import PIECE_BYTES, encode
from nbfilter.frontends.smtp.relay import UNAVAILABLE, Relay
from nbfilter.frontends.smtp.replies import summary
from nbfilter.mail.received import login_in
from nbfilter.mail.stamp import Stamp
from nbfilter.values import Envelope

_REJECTED = "550 5.7.1 Message refused as spam (id {})\r\n"
_DISPOSITIONS: dict[bytes, Disposition] = {b"2": "delivered", b"4": "deferred", b"5": "refused"}


async def deliver(
    raw: bytes, relay: Relay, listener: Listener, backend: Backend, replies: list[bytes]
) -> None:
    """Fill in `replies`, one for each recipient, as they become known."""
    assert relay.sender
    queue_id = known(relay.xforward, "IDENT")
    addresses = [recipient.address for recipient in relay.recipients]
    envelope = listener.envelope(addresses, relay.sender.address, login_in(raw))
    # A queue id shows that a listener whose position was left unsaid stands after a queue.
    if queue_id and listener.position is None:
        envelope = envelope._replace(may_reject=False)
    elif relay.xforward and not listener.after_queue:
        # Postfix shows its milters the message only once the proxy has handed it back.
        envelope = envelope._replace(before_checks=True)
    last_start = math.inf
    for judgement, places in _copies(raw, envelope, listener, backend):
        rejected = judgement.decision.action == "reject"
        outcomes: list[bytes] = []
        try:
            if rejected:
                outcomes = [_REJECTED.format(judgement.id).encode()] * len(places)
            elif (now := time.monotonic()) > last_start:
                # A client that tired of waiting would send again the copies that did arrive.
                outcomes = [UNAVAILABLE] * len(places)
            else:
                last_start = min(last_start, now + backend.admission.limits.next_hop_seconds / 2)
                recipients = [relay.recipients[place] for place in places]
                outcomes = await relay.deliver(_wire(raw, judgement), recipients)
            for place, outcome in zip(places, outcomes, strict=True):
                replies[place] = outcome
        finally:
            best = min(outcomes, default=b"4")
            if len(places) < len(addresses):
                served = envelope._replace(recipients=[addresses[place] for place in places])
                judgement = judgement._replace(envelope=served)
            backend.conclude(
                listener,
                judgement,
                "rejected" if rejected else _DISPOSITIONS[best[:1]],
                queue_id=queue_id,
                client=known(relay.xforward, "ADDR"),
                sender=relay.sender.address or "<>",
                recipients=",".join(judgement.envelope.recipients),
                reply=summary(best) if outcomes else "none: the transaction was interrupted",
            )


def _wire(raw: bytes, judgement: Judgement) -> Iterator[bytes]:
    """The stamped message. Only the start of a big one is copied; the rest is sent as it lies."""
    stamp = Stamp.of(judgement.decision, judgement.id)
    if len(raw) <= PIECE_BYTES or (blank_line := raw.find(b"\r\n\r\n")) < 0:
        return encode(stamp.on(raw))
    body = blank_line + 4
    return chain(encode(stamp.on(raw[:body])), encode(raw, start=body))


def _copies(
    raw: bytes, envelope: Envelope, listener: Listener, backend: Backend
) -> list[tuple[Judgement, list[int]]]:
    """A judgement for each distinct copy, with the places of the recipients whose it is."""
    count = len(envelope.recipients)
    if count == 1 or listener.protocol == "smtp":
        # SMTP has one reply for all recipients, so it can carry only one copy.
        return [(backend.judge(raw, envelope), list(range(count)))]
    copies: dict[Stamp, tuple[Judgement, list[int]]] = {}
    for place, judgement in enumerate(backend.judge_each(raw, envelope)):
        stamp = Stamp.of(judgement.decision, judgement.id)
        copies.setdefault(stamp, (judgement, []))[1].append(place)
    return list(copies.values())
