"""One row of the log, and what a search for rows may ask."""

from typing import NamedTuple

import msgspec

from nbfilter.mail.headers import parse_date
from nbfilter.values import Action, Excerpt, Label, Reason, Step, Verdict


class Entry(msgspec.Struct, array_like=True, gc=False):
    """One copy of a message. Recipients whose verdicts differ have a copy each, under one id.

    All its text is printable.
    """

    time: float
    id: str
    queue_id: str
    next_queue_id: str
    """The one that the next hop named in its reply."""
    message_id: str
    client: str
    envelope_sender: str
    sender: str
    """The From address."""
    user: str
    """The recipient whose decision it is or, for mail from a user who logged in, that user."""
    verdict: Verdict
    score: float
    required: float
    reason: Reason
    action: Action
    disposition: str
    other_verdict: Label | None
    header_digest: int
    recipients: list[str]
    steps: tuple[Step, ...]
    excerpt: Excerpt | None = None
    """Only as `keep_text` says."""
    number: int = 0
    """Its place in the log."""

    @property
    def subject(self) -> str | None:
        return self.excerpt.subject if self.excerpt else None

    @property
    def is_trial(self) -> bool:
        return self.action == "note"

    @property
    def is_final(self) -> bool:
        """A deferred message comes again, and counts then."""
        return self.disposition != "deferred"

    def dated_excerpt(self) -> Excerpt | None:
        """As learning reads it. Workers spare themselves the date."""
        excerpt = self.excerpt
        return excerpt and excerpt._replace(date=parse_date(excerpt.fields.get(b"date", b"")))


class Search(NamedTuple):
    """Every field that is set must match."""

    id: str | None = None
    """Ours, a queue id or a Message-ID."""
    sender: str | None = None
    """An address, or `@domain` with its subdomains, in the From field or the envelope."""
    recipient: str | None = None
    """Likewise."""
    verdict: str | None = None
    """Or `rejected`."""
    since: float | None = None
    until: float | None = None
    before: int | None = None
    """The number of the last entry on the page before."""
