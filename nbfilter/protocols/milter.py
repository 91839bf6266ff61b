"""A milter connection from Postfix or Sendmail: its events, answered with our decisions."""

from collections.abc import Iterator
from functools import partial

from nbfilter.mail.stamp import Stamp
from nbfilter.protocols import milter_wire as wire
from nbfilter.protocols.admission import Fault
from nbfilter.protocols.backend import Backend
from nbfilter.protocols.milter_wire import Conversation, Event, Message, ProtocolError, Transaction
from nbfilter.protocols.session import Session
from nbfilter.protocols.settings import Listener
from nbfilter.values import Vote, user_id

# A quiet connection stands for an SMTP client that may be about to send, and closing it costs
# that client a 451. So a worker that is stopping waits this long for it.
GRACE_SECONDS = 3.0

# A mail server reads each answer before it says more.
_MAX_UNREAD = 2**20

_TOO_LARGE = wire.refusal("552 5.3.4 Message too big")
_TRY_LATER = wire.refusal("451 4.3.0 Try again later")
_NOTHING_ATTACHED = wire.refusal("550 5.6.0 Forward the message as an attachment")


class MilterSession(Session):
    def __init__(self, listener: Listener, backend: Backend) -> None:
        super().__init__(listener, backend)
        self._conversation = Conversation(
            backend.admission.limits.message_bytes,
            backend.reports.is_address if backend.reports else None,
        )

    def receive(self, data: bytes) -> None:
        self._work(self._conversation.feed(data))

    def turn_away(self, fault: Fault) -> None:
        self.transport.close()

    def patience(self) -> float:
        conversation, limits = self._conversation, self.admission.limits
        if self.admission.draining and not (conversation.in_message or self.is_waiting):
            return GRACE_SECONDS
        if conversation.buffered or not conversation.negotiated:
            return limits.idle_seconds
        # The mail server says nothing while its own client uploads.
        return limits.idle_seconds + limits.message_seconds

    def _work(self, events: Iterator[Event], answered: bool = False) -> None:
        conversation = self._conversation
        try:
            for event in events:
                if isinstance(event, bytes):
                    self.transport.write(event)
                elif isinstance(event, Transaction):
                    self._answer_data(event)
                else:
                    self.wait_for(self._answer_message(event), partial(self._resume, events))
                    return
        except ProtocolError as error:
            self._hang_up(str(error))
            return
        under_way = conversation.in_message or conversation.buffered > 0
        self.deadline.time_message(under_way and not answered)
        if conversation.ended or (
            answered and self.admission.draining and not conversation.in_message
        ):
            self.transport.close()
        elif self.transport.get_write_buffer_size() > _MAX_UNREAD:
            self._hang_up("replies are not being read")
        elif not self.hold(conversation.buffered):
            conversation.discard("buffer")
            self.hold(0)

    def _hang_up(self, cause: str) -> None:
        self.observer.fault("protocol", f"milter {self.listener.listen}: {cause}")
        self.transport.abort()

    def _answer_data(self, envelope: Transaction) -> None:
        if envelope.login and not (envelope.reports or self.listener.filter_authenticated):
            self._conversation.skip_body()  # The header says whom the user wrote to.
        self.transport.write(wire.CONTINUE)

    async def _decide(self, message: Message) -> bytes:
        given, client = message.envelope, self._conversation.client
        # A milter is not shown the site's own Received line, so the top one is the sender's.
        envelope = self.listener.envelope(given.recipients, given.sender, given.login or None)
        envelope = envelope._replace(client=client, peer=(client[1], self._conversation.helo))
        if message.excess and (envelope.trial or envelope.is_left_alone) and not given.reports:
            return wire.ACCEPT
        if message.excess == "buffer":
            return _TRY_LATER
        if message.excess:
            self.observer.fault("size", f"queue_id={given.queue_id} is refused as too large")
            return _TOO_LARGE
        judgement = await self.backend.judge(message.raw, envelope)
        action = judgement.decision.action
        self.backend.conclude(
            self.listener,
            judgement,
            "rejected" if action == "reject" else "answered",
            queue_id=given.queue_id,
            client=envelope.client[1],
            sender=given.sender,
            recipients=",".join(given.recipients),
        )
        if action == "leave":
            return wire.ACCEPT
        if action == "reject":
            return wire.refusal(f"550 5.7.1 Message refused as spam (id {judgement.id})")
        stamp = Stamp.of(judgement.decision, judgement.id)
        return self._conversation.edits(message, stamp) + wire.CONTINUE

    def _votes(self, message: Message) -> list[Vote]:
        envelope, reports = message.envelope, self.backend.reports
        if reports is None or message.excess:
            return []
        return [
            vote
            for address in dict.fromkeys(map(user_id, envelope.reports))
            for vote in reports.votes(message.raw, address, envelope.login)
        ]

    async def _answer_message(self, message: Message) -> bytes:
        envelope = message.envelope
        votes = self._votes(message)
        if votes and not await self.backend.teach(votes):
            return _TRY_LATER
        if envelope.reports and not envelope.recipients and not message.excess:
            return wire.DISCARD if votes else _NOTHING_ATTACHED
        return b"".join(map(wire.delete_recipient, envelope.reports)) + await self._decide(message)

    def _resume(self, events: Iterator[Event], answer: bytes) -> None:
        self.transport.write(answer)
        self._work(events, answered=True)
