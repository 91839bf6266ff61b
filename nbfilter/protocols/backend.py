"""What stands behind all the listeners of one worker: it judges each message, and logs it."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from nbfilter.decide.aliases import Aliases, Mailboxes
from nbfilter.decide.correspondents import Letter, read_letter
from nbfilter.decide.decide import Decider
from nbfilter.decide.message import Incoming
from nbfilter.mail.authentication import NO_ANSWER
from nbfilter.protocols.admission import Admission, Fault
from nbfilter.protocols.settings import Limits, Listener
from nbfilter.values import Decision, Envelope, Vote, printable

if TYPE_CHECKING:
    from nbfilter.decide.checks.checker import Checker

log = logging.getLogger("nbfilter")
_LINE = "id=%s protocol=%s verdict=%s score=%.1f reason=%s disposition=%s size=%d ms=%.1f"

# Of messages whose attachments are read: how many at once, and how many seconds one may wait.
READERS = 4
READING_PATIENCE = 20
# How many seconds a message waits for the tables of aliases.
ALIAS_PATIENCE = 3

# A closed set, for the log and the metrics.
Disposition = Literal["delivered", "rejected", "deferred", "refused", "answered"]
"""`rejected` is our 550, `refused` the next hop's; `answered` leaves delivery to the client."""
Finding = Literal["verified", "failed", "unknown", "no_answer"]
"""What the checks made of a sender."""


class Judgement(NamedTuple):
    """A decision, with what it was made of."""

    id: str
    decision: Decision
    raw: bytes
    envelope: Envelope
    message: Incoming | None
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

    def sender(self, finding: Finding) -> None:
        pass

    def fault(self, fault: Fault, cause: str) -> None:
        log.warning("%s: %s", fault, printable(cause))


def _quoted(value: str) -> str:
    """So that no address or reply can pose as another field of the log line."""
    if " " in value or '"' in value:
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return printable(value)


class Reports(Protocol):
    """The addresses to which users forward mail that they want learned."""

    def is_address(self, recipient: str) -> bool: ...

    def votes(self, raw: bytes, recipient: str, login: str) -> list[Vote]:
        """Empty without a `login` from the milter's macro."""


class Backend:
    """The daemon may assign to any public attribute at any time, from the event loop."""

    def __init__(self, decider: Decider, limits: Limits, observer: Observer) -> None:
        self.decider = decider
        self.observer = observer
        self.admission = Admission(limits, observer.fault)
        self.spool: Callable[[Vote], object] | None = None
        """Stores a mark durably, or raises. It is called in a thread."""
        self.remember: Callable[[Letter], object] | None = None
        """It neither waits nor raises."""
        self.reports: Reports | None = None
        self.checker: Checker | None = None
        """None while DNS is off."""
        self.aliases: Aliases | None = None
        """None if the site has none."""
        self._readers = ThreadPoolExecutor(READERS)
        self._asker = ThreadPoolExecutor(1)

    async def judge(self, raw: bytes, envelope: Envelope) -> Judgement:
        """For one copy that serves all recipients."""
        return (await self._judge(raw, envelope, lambda *given: [Decider.decide(*given)]))[0]

    async def judge_each(self, raw: bytes, envelope: Envelope) -> list[Judgement]:
        """One for each recipient, under one id."""
        return await self._judge(raw, envelope, Decider.decide_each)

    async def _judge(
        self,
        raw: bytes,
        envelope: Envelope,
        decide: Callable[[Decider, Incoming | None, Envelope], list[Decision]],
    ) -> list[Judgement]:
        started = time.perf_counter()
        id = f"{random.getrandbits(48):012x}"
        mailboxes = await self._mailboxes(envelope, id)
        try:
            message = None if envelope.is_left_alone else await self._read(raw, envelope, id)
            # A user who logged in sends from anywhere, and the site signs only afterwards.
            if message and self.checker and envelope.login is None:
                message = await self._checked(self.checker, raw, message, envelope)
            if message:
                self.decider.score([message], envelope.may_reject)
            decisions = decide(self._knowing(mailboxes), message, envelope)
        except Exception as error:
            # The error's text could quote the message.
            self.observer.fault("scoring", f"id={id} passes unscored after {type(error).__name__}")
            message, decisions = None, decide(self._knowing(mailboxes), None, envelope)
        seconds = time.perf_counter() - started
        return [Judgement(id, one, raw, envelope, message, seconds) for one in decisions]

    async def _mailboxes(self, envelope: Envelope, id: str) -> Mailboxes:
        """Tables are read by a thread. Empty if they are not needed, or cannot be had in time."""
        if envelope.is_left_alone or not (aliases := self.aliases):
            return {}
        users = set(map(self.decider.user, envelope.recipients))
        try:
            if (found := aliases.at_hand(users)) is not None:
                return found
            asking = asyncio.wrap_future(self._asker.submit(aliases.look_up, users))
            return await asyncio.wait_for(asking, ALIAS_PATIENCE)
        except Exception as error:
            fault: Fault = "timeout" if isinstance(error, TimeoutError) else "internal"
            self.observer.fault(fault, f"id={id} is judged without aliases: {error!r}")
            return {}

    def _knowing(self, mailboxes: Mailboxes) -> Decider:
        """A decider that reads no table."""
        if not self.aliases:
            return self.decider
        decider = copy(self.decider)
        decider.mailboxes = lambda user: mailboxes.get(user, [user])
        return decider

    async def _read(self, raw: bytes, envelope: Envelope, id: str) -> Incoming:
        """One that needs its attachments is read again by a thread, which can wait for them."""
        wanted: list[object] = []
        message = self.decider.read(raw, envelope, opener=wanted.append)
        if wanted:
            reading = asyncio.wrap_future(self._readers.submit(self.decider.read, raw, envelope))
            try:
                return await asyncio.wait_for(reading, READING_PATIENCE)
            except TimeoutError:
                self.observer.fault("timeout", f"id={id} is scored without its attachments")
        return message

    async def _checked(
        self, checker: "Checker", raw: bytes, message: Incoming, envelope: Envelope
    ) -> Incoming:
        try:
            results, listings = await checker.check(raw, message.excerpt, envelope)
        except Exception as error:  # Its text could quote the message.
            self.observer.fault("internal", f"a sender is unknown after {type(error).__name__}")
            results, listings = (NO_ANSWER,), []
        message.add_checks(results, listings)
        self.observer.sender("no_answer" if NO_ANSWER in results else message.identity)
        return message

    def conclude(
        self, listener: Listener, judgement: Judgement, disposition: Disposition, **details: str
    ) -> None:
        """Log what became of a message and, if a user sent it, note whom they wrote to."""
        self.observer.message(listener, judgement, disposition, **details)
        envelope = judgement.envelope
        if (
            self.remember
            and envelope.login is not None
            # On the way to a mailbox, an unnamed login's letter can wait for `sync`.
            and (envelope.login or not listener.next_hop_is_lmtp)
            and not envelope.is_anonymous
            and envelope.sender != ""
            and disposition in ("delivered", "answered")
            and judgement.decision.result.verdict != "spam"
        ):
            user = self.decider.user(envelope.login or envelope.sender)
            if letter := read_letter(judgement.raw, user, envelope.recipients):
                self.remember(letter)

    async def teach(self, votes: Sequence[Vote]) -> bool:
        """Hand marks to the spool. False means that the client should try again later."""
        if self.spool is None:
            return False
        try:
            for vote in votes:
                await asyncio.to_thread(self.spool, vote)
        except Exception as error:
            self.observer.fault("spool", f"cannot keep a mark: {error}")
            return False
        return True
