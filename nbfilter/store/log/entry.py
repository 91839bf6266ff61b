"""One row of the log, what a search for rows may ask, and the settings of what is kept."""

from typing import Annotated, Literal, NamedTuple

import msgspec

from nbfilter.mail.excerpt import MAX_SUBJECT_BYTES
from nbfilter.mail.headers import parse_date
from nbfilter.settings import Positive, Section
from nbfilter.values import Action, Excerpt, Label, Reason, Step, Verdict

MOVED = "moved to the inbox of "

Days = Annotated[int, msgspec.Meta(ge=0, le=3660)]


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
    joined_subject: str = ""
    """The kept subject as it was written, if it has joiners, which an excerpt drops."""

    @property
    def subject(self) -> str | None:
        return self.joined_subject or shown_subject(self.excerpt) if self.excerpt else None

    @property
    def fate(self) -> str:
        """What became of it, in a word."""
        if self.disposition not in ("delivered", "answered"):
            return self.disposition
        return "tagged" if self.action in ("tag", "inbox", "reject") else "passed"

    @property
    def is_filed(self) -> bool:
        """It went on with the flag by which rules put it in Junk."""
        return self.fate == "tagged" and self.action == "tag"

    @property
    def moved_for(self) -> list[str]:
        """The users to whom `mark --move` has given it back."""
        return [one.text.removeprefix(MOVED) for one in self.steps if one.text.startswith(MOVED)]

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
    after: int | None = None
    """Numbers of entries, for the older and the newer page."""
    text: str | None = None
    """A part of a sender, a recipient or a kept subject."""
    only_final: bool = False
    aliases: tuple[str, ...] = ()
    """Further names of the recipient."""


def shown(text: bytes, is_cut: bool) -> str:
    """A piece of an excerpt, which may end in the middle of a character."""
    return text.decode(errors="ignore") + "…" * is_cut


def shown_subject(excerpt: Excerpt) -> str:
    subject = excerpt.fields.get(b"subject", b"")
    return shown(subject, len(subject) >= MAX_SUBJECT_BYTES)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


class LogSettings(Section, frozen=True):
    keep_text: Literal["none", "spam", "unsure", "all"] = "spam"
    """Of which mail the subject and the excerpt are kept. `unsure` includes spam."""
    days: Days = 30
    """0 turns the log off."""
    text_days: Days = 14
    max_megabytes: Positive = 2000
    """Half is for rows and half for text, so that a flood of spam cannot crowd out the rows."""

    def keeps_text_of(self, verdict: Verdict) -> bool:
        return self.text_days > 0 and self.keep_text in ("all", verdict, _INCLUDED_IN.get(verdict))

    def why_no_text(self, entry: Entry) -> str:
        """With what to set, as an error has its remedy."""
        verdict = entry.verdict
        if entry.action == "leave":
            return "its sender had logged in, and such mail is not read"
        if self.keeps_text_of(verdict) or not self.text_days:
            return (
                f"its text was not kept, or is gone after {self.text_days} days; "
                "`text_days` and `keep_text` in `[log]` say what is kept"
            )
        needed = verdict if verdict in ("spam", "unsure") else "all"
        return (
            "its text was not kept; to keep that of such mail from now on, "
            f'set `keep_text = "{needed}"` in `[log]`'
        )


_INCLUDED_IN = {"spam": "unsure"}
