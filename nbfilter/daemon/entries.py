"""What a worker hands to the message log."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping

from nbfilter.daemon.outbox import Outbox
from nbfilter.features.header_digest import header_digest
from nbfilter.frontends.observer import Disposition, Judgement
from nbfilter.mail.addresses import MAX_ADDRESS, addresses
from nbfilter.mail.excerpt import MAX_FIELD_BYTES, key_of
from nbfilter.mail.headers import FieldFinder, decode_value, header_of
from nbfilter.mail.other_verdict import other_verdict
from nbfilter.messagelog.entry import Entry
from nbfilter.messagelog.settings import LogSettings
from nbfilter.values import printable

# Postfix and Exim.
_QUEUED_AS = re.compile(r"(?:queued as |OK id=)([\w-]{1,40})")
_NAMING_FIELDS = FieldFinder(["from", "message-id"])


_DELAY_SECONDS = 0.4
_MOST_HELD, _MOST_HELD_BYTES = 64, 2**20


class LogFeed:
    """It makes entries in batches: right after a message, with cold caches, one costs thrice."""

    def __init__(self, keep: LogSettings, outbox: Outbox, lost: Callable[[str], object]) -> None:
        """`lost` is told of a message for which no entry could be made."""
        self._keep = keep
        self._outbox = outbox
        self._lost = lost
        self._held: list[tuple[float, Judgement, Disposition, Mapping[str, str]]] = []
        self._held_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(
        self, judgement: Judgement, disposition: Disposition, details: Mapping[str, str]
    ) -> None:
        """Only from the event loop. It neither waits nor raises."""
        if self._keep.days:
            self._held.append((time.time(), judgement, disposition, details))
            self._held_bytes += len(judgement.raw)
            if len(self._held) >= _MOST_HELD or self._held_bytes > _MOST_HELD_BYTES:
                self._make_entries()
            if not self._timer:
                self._timer = asyncio.get_running_loop().call_later(_DELAY_SECONDS, self.flush)

    def flush(self) -> None:
        self._timer = None
        self._make_entries()
        self._outbox.flush()

    def _make_entries(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        for when, judgement, disposition, details in held:
            try:
                self._outbox.put(entry_of(when, judgement, disposition, details, self._keep))
            except Exception as error:  # Its text could quote the message.
                self._lost(f"id={judgement.id} is not logged, after {type(error).__name__}")


def entry_of(
    when: float,
    judgement: Judgement,
    disposition: Disposition,
    details: Mapping[str, str],
    keep: LogSettings,
) -> Entry:
    """`details` are those of the log line."""
    decision, envelope, raw = judgement.decision, judgement.envelope, judgement.raw
    result, kept = decision.result, None
    if judgement.message:
        excerpt = judgement.message.excerpt
        sender, digest = judgement.message.sender, header_digest(excerpt)
        message_id = excerpt.fields.get(b"message-id", b"")
        if keep.keeps_text_of(result.verdict):
            # With its key, a mark from the log is a vote on the same message as a user's.
            kept = excerpt._replace(key=key_of(raw))
    else:
        fields = _NAMING_FIELDS.find(header_of(raw))
        sender, digest = _short("".join(addresses(fields.get(b"from", b""))[:1])), 0
        message_id = decode_value(fields.get(b"message-id", b""))[:MAX_FIELD_BYTES]
    queued = _QUEUED_AS.search(details.get("reply", ""))
    steps = decision.steps
    if not all(step.text.isprintable() for step in steps):
        steps = tuple(step._replace(text=printable(step.text)) for step in steps)
    # Up to the blank line, which is found much sooner than the header's exact end.
    header = raw[: max(raw.find(b"\r\n\r\n", 0, 65_536), 0)] or header_of(raw)
    return Entry(
        when,
        judgement.id,
        _short(details.get("queue_id", "")),
        queued[1] if queued else "",
        printable(message_id.decode(errors="replace")),
        _short(details.get("client", "")),
        _short(envelope.sender or ""),
        sender,
        _short(envelope.login or "" if decision.action == "leave" else decision.user),
        result.verdict,
        result.score,
        decision.required,
        result.reason,
        decision.action,
        disposition,
        other_verdict(header),
        digest,
        list(map(_short, envelope.recipients)),
        steps,
        kept,
    )


def _short(text: str) -> str:
    return printable(text[:MAX_ADDRESS])
