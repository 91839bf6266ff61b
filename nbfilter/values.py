"""The plain values that pass between the parts."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Label = Literal["ham", "spam"]
LABELS: tuple[Label, Label] = ("ham", "spam")

Verdict = Literal["ham", "unsure", "spam", "unscored"]

# One closed set, for the header, the log and the metrics.
Reason = Literal[
    "authenticated", "gtube", "allowed", "blocked", "marked", "reply", "record",
    "dmarc", "dnslist", "rule", "model", "untrained", "error",
]  # fmt: skip

# The mildest first.
# leave:  change nothing.
# note:   add X-Nbfilter alone, as in a trial.
# pass:   add our headers.
# inbox:  tag the subject of spam, with headers by which no rule files it.
# tag:    add our headers, with X-Spam-Flag.
Action = Literal["leave", "note", "pass", "inbox", "tag", "reject"]

# training: counts as the administrator's, whoever it comes from.
# mark:     a correction; also fixes the verdict of the message and its near copies.
# observed: inferred from what a user left as it was.
Kind = Literal["training", "mark", "observed"]

# deliberate: a mark, a move or training. The other two are passive.
# kept:       answered or archived or, for spam, left in Junk.
# read:       merely opened, and not deleted.
Basis = Literal["deliberate", "kept", "read"]

Outcome = Literal["learned", "relabelled", "unchanged", "forgotten", "skipped"]

# The ways in of a vote.
SOURCES = ("train", "mark", "console", "imapsieve", "sync", "report", "spamd", "library")

ADMINISTRATOR = ""

Address = str | tuple[str, int]
"""The path of a Unix socket, or a host and a port."""

Checks = tuple[tuple[str, str], ...]
"""Pairs of an authserv-id and a result that it claims. Our own results have an empty id."""


class Excerpt(NamedTuple):
    """The bounded part of a message that is scored, and kept in the ledger. All text is UTF-8."""

    fields: dict[bytes, bytes]
    """Decoded header fields, by lower-case name. Of Received, only where the site got it from."""
    text: bytes
    hidden_text: bytes
    links: bytes
    """The hosts that the message links to."""
    parts: bytes
    """Media types and attachments' extensions."""
    gtube: bool
    key: bytes
    """Names the message, however it was stored or delivered."""
    sender: str
    """The From address."""
    date: float | None
    checks: Checks = ()
    origin: bytes = b""
    """Words on who sent it. Empty if release 1.0 made the excerpt."""

    @property
    def subject(self) -> str:
        return self.fields.get(b"subject", b"").decode(errors="replace")


Mail = bytes | Excerpt


class Result(NamedTuple):
    verdict: Verdict
    probability: float
    score: float
    reason: Reason
    rejectable: bool = False
    """A listener that rejects would refuse it."""


UNSCORED = Result("unscored", 0.5, 0.0, "error")


class Envelope(NamedTuple):
    """What the site's own server says of a message, and what the listener may do with it."""

    recipients: Sequence[str] = ()
    """Without any, the decision is the site's."""
    sender: str | None = None
    """Empty for a bounce, and None where it is not known."""
    login: str | None = None
    """Of the user who sent it; empty if the server did not name them. None for other mail."""
    may_reject: bool = False
    trial: bool = False
    filter_authenticated: bool = False
    before_checks: bool = False
    """The site's DKIM and DMARC checks are still to come, so any pass is a sender's claim."""
    client: tuple[str, str, str] = "", "", ""
    """Where the site's Received line is missing: the client's name and address, and the server."""
    peer: tuple[str, str] | None = None
    """The client's address and greeting, unless only the site's Received line tells them."""
    is_anonymous: bool = False
    """Anyone may have made it up. So it neither makes correspondents nor shows who they are."""

    @property
    def is_left_alone(self) -> bool:
        return self.login is not None and not self.filter_authenticated


class Step(NamedTuple):
    name: Reason | Literal["policy", "sender", "recipients", "reject"]
    text: str
    """It may name addresses, but quotes nothing else of the message."""
    points: float = 0.0

    @property
    def is_entry(self) -> bool:
        """Whether its text is an entry of the allow or the block list."""
        return self.name in ("allowed", "blocked") and self.text.startswith(("allow", "block"))


class Decision(NamedTuple):
    """Plain values throughout, so msgspec stores and reads it as it is."""

    result: Result
    action: Action
    steps: tuple[Step, ...]
    """In order. Their points add up to the score."""
    user: str
    """The recipient whose decision it is, or empty for the site's."""
    required: float
    """That recipient's tag threshold."""
    subject_tag: str
    """Empty unless the subject is to be tagged."""
    checks: str = ""
    """What X-Nbfilter says of the sender."""


class Clue(NamedTuple):
    field: str
    """A header's name, or `body`, `link`, `part`, or `(...)` for what is not in the message."""
    text: str
    points: float


class Explanation(NamedTuple):
    result: Result
    clues: list[Clue]
    """Strongest first. Their points add up to the score."""


class Assessment(NamedTuple):
    """What an evaluation needs to know of one message."""

    key: bytes
    learned: bool
    result: Result
    baseline: Result
    """The textbook classifier's result, from the same lessons."""


class Vote(NamedTuple):
    """One person's label for one message or, without a label, the wish to forget theirs."""

    raw: Mail
    label: Label | None
    kind: Kind = "training"
    user: str = ADMINISTRATOR
    source: str = "library"
    """One of SOURCES."""
    basis: Basis | None = None
    """By default `kept` for an observed vote, and otherwise `deliberate`."""
    cast_at: float | None = None
    """For a vote that has waited."""
    arrived: float | None = None
    """For mail that was found lying in a mailbox: when it came there."""


class Holdings(NamedTuple):
    """What `sync` found of the messages on which a user has voted, by their keys."""

    user: str
    held: set[bytes]
    discarded: set[bytes]
    """Read, and deleted soon after they came."""


class Selection(NamedTuple):
    """Which votes are meant. Every field that is set must match."""

    user: str | None = None
    sender: str | None = None
    """An address, or `@domain`."""
    source: str | None = None
    kind: Kind | None = None
    since: float | None = None
    until: float | None = None
    key: bytes | None = None
    """Of one message."""
    label: Label | None = None
    held_back: bool = False
    """Only those that a guard holds back."""


class HistoryEntry(NamedTuple):
    time: float
    user: str
    label: Label
    kind: Kind
    source: str
    sender: str
    subject: str
    key: bytes
    deliberate: bool
    lesson: Label | None
    """What all the votes on the message teach the shared model."""
    held_back: bool = False


class SetAside(NamedTuple):
    """A user whose marks of one label are all held back."""

    user: str
    label: Label
    messages: int


class Status(NamedTuple):
    location: str
    """Safe to print: it holds no password."""
    lessons: Mapping[Label, int]
    not_ready_reason: str | None
    """Why the model tags nothing yet, as a sentence; None once it is ready."""
    votes: int
    withheld: int
    """Messages that have votes and teach nothing, being disputed or held back by a guard."""
    marks: int
    users: int
    held_back: list[SetAside]
    last_lesson: float | None
    last_mark: float | None
    size_bytes: int
    fitted_at: float
    behind_since: float | None
    """Since when the model is not what the votes give, if a fit is due."""
    leftovers: tuple[str, ...] = ()
    """Other filters' subject tags and banners in the lessons, which teach nothing."""
    telltales: tuple[str, ...] = ()
    """Differences between the classes that come from how they were stored, and mislead."""

    @property
    def set_aside(self) -> list[str]:
        return sorted({one.user for one in self.held_back})


def user_id(address: str | None, default_domain: str = "") -> str:
    """The one name of a mailbox: letter case and `+detail` do not make another user."""
    if not address:
        return ADMINISTRATOR
    local, at, domain = address.strip().strip("<>").lower().partition("@")
    if local and not at and default_domain:
        at, domain = "@", default_domain.lower()
    return (local.partition("+")[0] or local) + at + domain


def printable(text: str) -> str:
    """Text from mail, made safe for one line of a terminal or a log."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or _is_spelling(c, text[n - 1 : n]) else ascii(c)[1:-1]
        for n, c in enumerate(text)
    )


def _is_spelling(character: str, before: str) -> bool:
    """Emoji that are newer than this Python, and the joiners of Persian and of emoji."""
    is_joiner = character in "\u200c\u200d" and before > "\u05ff"
    return is_joiner or "\U0001f000" <= character <= "\U0001faff"
