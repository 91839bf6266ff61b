"""One client's transactions, mirrored at the next hop, which gets a copy for each verdict."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from nbfilter.decide.decide import with_entries
from nbfilter.mail.authentication import login_in
from nbfilter.mail.stamp import Stamp
from nbfilter.protocols.admission import Admission
from nbfilter.protocols.backend import Backend, Disposition, Judgement
from nbfilter.protocols.next_hop import Client, NextHop, NextHopError
from nbfilter.protocols.settings import Listener
from nbfilter.protocols.smtp_wire import (
    PIECE_BYTES,
    Party,
    encode,
    is_success,
    known,
    summary,
    xforward_commands,
)
from nbfilter.values import Envelope

UNAVAILABLE = b"451 4.4.1 Next hop unavailable, try again later\r\n"

_REJECTED = "550 5.7.1 Message refused as spam (id {})\r\n"
_DISPOSITIONS: dict[bytes, Disposition] = {b"2": "delivered", b"4": "deferred", b"5": "refused"}


class Relay:
    """Each method answers with the next hop's own reply, or with 451 where there is none."""

    def __init__(
        self, next_hop: NextHop, admission: Admission, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._next_hop = next_hop
        self._admission = admission
        self._now = loop.time
        self._client: Client | None = None
        self._is_waiting = False
        self.reset()

    def reset(self) -> None:
        """The next hop is told when the next transaction begins."""
        self.xforward: dict[str, str] = {}
        self.sender: Party | None = None
        self.recipients: list[Party] = []

    def close(self) -> None:
        client, self._client = self._client, None
        if client and self._is_waiting:
            client.fail("the client left")
        elif client:
            self._next_hop.keep(client, self._now())

    async def extensions(self) -> Mapping[str, str] | None:
        """What the next hop offers, or None if it is unavailable."""
        try:
            return (self._usable() or await self._connect(self._deadline())).extensions
        except NextHopError as error:
            self._report(error)
            return None

    async def mail(self, sender: Party) -> bytes:
        deadline = self._start_waiting()
        try:
            reply = (await self._begin(sender, (), deadline))[1][0]
        except NextHopError as error:
            reply = self._report(error)
        self._stop_waiting()
        if is_success(reply):
            self.sender = sender
        return reply

    async def rcpt(self, recipient: Party) -> bytes:
        deadline = self._start_waiting()
        try:
            client = self._current(deadline) or await self._resume(deadline)
            command = recipient.command("RCPT TO:", client.extensions)
            (reply,) = _final(client, await client.ask(command))
        except NextHopError as error:
            reply = self._report(error)
        self._stop_waiting()
        if is_success(reply):
            self.recipients.append(recipient)
        return reply

    async def deliver(self, wire: Iterable[bytes], recipients: Sequence[Party]) -> list[bytes]:
        """One reply for each of `recipients`, who are all or some of those accepted."""
        assert self.sender
        deadline = self._start_waiting()
        replies = [UNAVAILABLE] * len(recipients)
        try:
            if len(recipients) == len(self.recipients):
                client = self._current(deadline) or await self._resume(deadline)
                accepted: Sequence[int] = range(len(recipients))
            else:
                client, (began, *answers) = await self._begin(self.sender, recipients, deadline)
                accepted = [place for place, answer in enumerate(answers) if is_success(answer)]
                if not is_success(began):
                    raise client.fail(f"it took a sender once, and then said {summary(began)}")
                replies = [UNAVAILABLE if is_success(answer) else answer for answer in answers]
            if accepted:
                outcomes = await self._send_data(client, wire, len(accepted))
                for place, outcome in zip(accepted, outcomes, strict=False):
                    replies[place] = outcome
        except NextHopError as error:
            self._report(error)
        self._stop_waiting()
        return replies

    async def _send_data(self, client: Client, wire: Iterable[bytes], count: int) -> list[bytes]:
        """The replies for `count` recipients, or for the first few if the next hop then failed."""
        (reply,) = await client.ask(b"DATA\r\n")
        if reply >= b"4":
            return [reply] * count
        if not reply.startswith(b"354"):
            raise client.fail(f"it answered DATA with {summary(reply)}")
        try:
            await client.send_message(wire, count if self._next_hop.is_lmtp else 1)
            client.in_transaction = False
        except NextHopError as error:
            self._report(error)
        replies = _final(client, client.replies)
        return replies if self._next_hop.is_lmtp else replies * count

    async def _begin(
        self, sender: Party, recipients: Sequence[Party], deadline: float
    ) -> tuple[Client, list[bytes]]:
        """Open a transaction. The replies are those to MAIL and to each RCPT."""
        if client := self._usable():
            try:
                return client, await self._send_envelope(client, sender, recipients, deadline)
            except NextHopError:
                # The next hop may have closed an idle connection just as it was needed.
                if self._now() >= deadline - 0.01:
                    raise
        client = await self._connect(deadline)
        return client, await self._send_envelope(client, sender, recipients, deadline)

    async def _send_envelope(
        self, client: Client, sender: Party, recipients: Sequence[Party], deadline: float
    ) -> list[bytes]:
        client.deadline.set(deadline)
        if client.in_transaction:
            client.is_spotless = False
            (reply,) = await client.ask(b"RSET\r\n")
            if not is_success(reply):
                raise client.fail(f"it answered RSET with {summary(reply)}")
        client.in_transaction = True
        offered = client.extensions
        commands = []
        if self.xforward:
            commands = xforward_commands(self.xforward, offered.get("XFORWARD", ""))
        commands.append(sender.command("MAIL FROM:", offered))
        commands += [recipient.command("RCPT TO:", offered) for recipient in recipients]
        return _final(client, await client.ask_each(commands))[-1 - len(recipients) :]

    def _current(self, deadline: float) -> Client | None:
        """The connection that holds this transaction, unless it has been lost."""
        if self._client is None or self._client.failure:
            return None
        self._client.deadline.set(deadline)
        return self._client

    async def _resume(self, deadline: float) -> Client:
        """Repeat the envelope on a new connection, as when a slow client outlasted the old one."""
        assert self.sender
        client, replies = await self._begin(self.sender, self.recipients, deadline)
        for reply in replies:
            if not is_success(reply):
                raise client.fail(f"it took an envelope once, and then said {summary(reply)}")
        return client

    def _usable(self) -> Client | None:
        if self._client is None or self._client.failure:
            self._client = self._next_hop.kept()
        return self._client

    async def _connect(self, deadline: float) -> Client:
        self._client = await self._next_hop.connect(deadline)
        return self._client

    def _deadline(self) -> float:
        return self._now() + self._admission.limits.next_hop_seconds

    def _start_waiting(self) -> float:
        self._is_waiting = True
        return self._deadline()

    def _stop_waiting(self) -> None:
        """Not reached after a cancellation or a bug, so `close` then drops the connection."""
        self._is_waiting = False
        if self._client:
            self._client.deadline.clear()

    def _report(self, error: NextHopError) -> bytes:
        self._admission.fault("next_hop", f"{self._next_hop.name}: {error}")
        return UNAVAILABLE


def _final(client: Client, replies: list[bytes]) -> list[bytes]:
    for reply in replies:
        if reply.startswith(b"3"):
            raise client.fail(f"it said {summary(reply)} out of turn")
    return replies


async def deliver(
    raw: bytes, relay: Relay, listener: Listener, backend: Backend, replies: list[bytes]
) -> None:
    """Fill in `replies`, one for each recipient, as they become known."""
    assert relay.sender
    queue_id = known(relay.xforward, "IDENT")
    addresses = [recipient.address for recipient in relay.recipients]
    envelope = listener.envelope(addresses, relay.sender.address, login_in(raw))
    if address := known(relay.xforward, "ADDR"):
        envelope = envelope._replace(peer=(address, known(relay.xforward, "HELO")))
    # A queue id shows that a listener whose position was left unsaid stands after a queue.
    if queue_id and listener.position is None:
        envelope = envelope._replace(may_reject=False)
    elif relay.xforward and not listener.after_queue:
        # Postfix shows its milters the message only once the proxy has handed it back.
        envelope = envelope._replace(before_checks=True)
    last_start = math.inf
    for judgement, places in await _copies(raw, envelope, listener, backend):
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


async def _copies(
    raw: bytes, envelope: Envelope, listener: Listener, backend: Backend
) -> list[tuple[Judgement, list[int]]]:
    """A judgement for each distinct copy, with the places of the recipients whose it is."""
    count = len(envelope.recipients)
    if count == 1 or listener.protocol == "smtp":
        # SMTP has one reply for all recipients, so it can carry only one copy.
        return [(await backend.judge(raw, envelope), list(range(count)))]
    judgements, places = await backend.judge_each(raw, envelope), defaultdict(list)
    for place, judgement in enumerate(judgements):
        places[Stamp.of(judgement.decision, judgement.id)].append(place)

    def for_all(same: list[int]) -> Judgement:
        decisions = [judgements[place].decision for place in same]
        return judgements[same[0]]._replace(decision=with_entries(decisions[0], decisions))

    return [(for_all(same), same) for same in places.values()]
