"""What a worker records of each message: a line, its counts, and an entry for the message log."""

import asyncio
import re
import socket
import time
from bisect import bisect_left
from collections.abc import Mapping

import msgspec

from nbfilter.bayes.fingerprint import header_digest
from nbfilter.config import Config
from nbfilter.daemon.channels import send_batches
from nbfilter.daemon.health import SCORING_BOUNDS, Row
from nbfilter.daemon.logs import LineHandler
from nbfilter.mail.addresses import MAX_ADDRESS, addresses
from nbfilter.mail.excerpt import MAX_FIELD_BYTES, MAX_SUBJECT_BYTES, read_excerpt
from nbfilter.mail.headers import MAX_HEADER_BYTES, FieldFinder, decode_value, shown_value
from nbfilter.mail.key import key_of
from nbfilter.mail.spacing import squeeze
from nbfilter.mail.stamp import Stamp, first_blank_line, other_verdict
from nbfilter.mail.unwrapping import unwrap
from nbfilter.protocols.admission import Fault
from nbfilter.protocols.backend import Disposition, Finding, Judgement, Observer
from nbfilter.protocols.settings import Listener
from nbfilter.store.log.entry import Entry, LogSettings, shortened
from nbfilter.values import Excerpt, printable

# Postfix and Exim.
_QUEUED_AS = re.compile(r"(?:queued as |OK id=)([\w-]{1,40})")
_NAMING_FIELDS = FieldFinder(["from", "message-id"])

# Entries are made in batches: right after its message, with cold caches, one costs thrice as much.
_DELAY_SECONDS = 0.4
_MOST_HELD, _MOST_HELD_BYTES = 64, 2**20


class WorkerObserver(Observer):
    def __init__(self, row: Row, config: Config, to_recorder: socket.socket) -> None:
        self._row = row
        self._log = LineHandler(config.serve.log_format)
        self._keep = config.log
        self._to_recorder = to_recorder
        self._held: list[tuple[float, Judgement, Disposition, Mapping[str, str]]] = []
        self._held_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def log_line(self, line: str, fields: Mapping[str, object]) -> None:
        # Going through `logging` would cost more than the write.
        self._log.write("info", line, fields)

    def message(
        self, listener: Listener, judgement: Judgement, disposition: Disposition, **details: str
    ) -> None:
        super().message(listener, judgement, disposition, **details)
        row, result = self._row, judgement.decision.result
        row.add((listener.protocol, result.verdict, disposition))
        row.add(("reason", result.reason))
        row.add(("scoring", bisect_left(SCORING_BOUNDS, judgement.seconds)))
        row.add("scoring_seconds", judgement.seconds)
        row.add("bytes", len(judgement.raw))
        row["last_message"] = time.time()
        self.hold_for_log(judgement, disposition, details)

    def sender(self, finding: Finding) -> None:
        self._row.add(("sender", finding))

    def fault(self, fault: Fault, cause: str) -> None:
        super().fault(fault, cause)
        self._row.add(("fault", fault))

    def hold_for_log(
        self, judgement: Judgement, disposition: Disposition, details: Mapping[str, str]
    ) -> None:
        if not self._keep.days:
            return
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_DELAY_SECONDS, self.flush)
        self._held.append((time.time(), judgement, disposition, details))
        self._held_bytes += len(judgement.raw)
        if len(self._held) >= _MOST_HELD or self._held_bytes > _MOST_HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        """Send the recorder an entry for each message that is held. It neither waits nor raises."""
        if self._timer:
            self._timer.cancel()
        held, self._held, self._held_bytes, self._timer = self._held, [], 0, None
        entries = []
        for when, judgement, disposition, details in held:
            try:
                entry = entry_of(when, judgement, disposition, details, self._keep)
                entries.append(msgspec.msgpack.encode(entry))
            except Exception as error:  # Its text could quote the message.
                cause = f"id={judgement.id} is not logged, after {type(error).__name__}"
                self.fault("internal", cause)
        dropped = len(held) - len(entries) + send_batches(self._to_recorder, entries)
        self._row.add("log_dropped", dropped)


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
            kept = _as_users_vote_on(judgement, excerpt)
            digest = header_digest(kept)
    else:
        fields = _NAMING_FIELDS.find(raw)
        sender, digest = _short("".join(addresses(fields.get(b"from", b""))[:1])), 0
        message_id = decode_value(fields.get(b"message-id", b""))[:MAX_FIELD_BYTES]
    queued = _QUEUED_AS.search(details.get("reply", ""))
    steps = decision.steps
    if not all(step.text.isprintable() for step in steps):
        steps = tuple(step._replace(text=printable(step.text)) for step in steps)
    # The blank line is found much sooner than the header's exact end.
    header = raw[: first_blank_line(raw[:MAX_HEADER_BYTES])]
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
        joined_subject=_joined_subject(raw, kept) if kept else "",
    )


def _joined_subject(raw: bytes, kept: Excerpt) -> str:
    if kept.subject.isascii():
        return ""
    written = shown_value(raw, "subject")
    # A report that stands for its original has another subject than that.
    is_same = squeeze(written.encode()).startswith(kept.fields[b"subject"])
    has_more = is_same and not written.startswith(kept.subject)
    return printable(shortened(written, MAX_SUBJECT_BYTES)) if has_more else ""


def _as_users_vote_on(judgement: Judgement, excerpt: Excerpt) -> Excerpt:
    """With its key, so that a mark from the log and a user's move are votes on one message."""
    raw = judgement.raw
    if unwrap(raw) is not raw:  # Whether a report stands for its original depends on our stamp.
        delivered = Stamp.of(judgement.decision, judgement.id).on(raw)
        if (original := unwrap(delivered)) is not delivered:
            return read_excerpt(original, opener=None)  # The worker must not wait.
    return excerpt._replace(key=key_of(raw))


def _short(text: str) -> str:
    return printable(text[:MAX_ADDRESS])
