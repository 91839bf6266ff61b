"""The ledger's rows. Each struct's fields are its table's columns, in their order."""

from sys import intern
from typing import Literal

import msgspec

from nbfilter.values import Basis, Checks, Kind, Label, printable

# Each pool ages by itself, so that a flood of one sort of mail never pushes out another.
# What the administrator vouches for is pooled by label, and the rest by how users voted.
Pool = Literal["ham", "spam", "mark", "observed"]


class StoredVote(msgspec.Struct, gc=False):
    id: int
    """Rises with time, and is never used again."""
    message_id: int
    user: str
    label: Label
    kind: Kind
    source: str
    basis: Basis
    cast_at: float
    turn: int
    """Rises whenever a mark is made or repeated. Of the marks on near copies, the latest holds."""
    left_at: float | None = None
    """For a passive vote for ham: when the message was last known to be in that mailbox."""


class Message(msgspec.Struct, gc=False):
    """One distinct message. It is stored, with its excerpt, for as long as it has votes."""

    id: int
    key: bytes
    sender: str
    fingerprint: int
    dated: float
    """Its age: when it arrived or was marked, or else its Date. Undated mail is the oldest."""
    pool: Pool = "observed"
    guard_margin: float | None = None
    """What the model made of it without having learned it. None until a guard has to know."""
    label: Label | None = None
    """The label of its lesson, or None if it teaches the shared model nothing."""
    fresh_until: float | None = None
    """Set while it is spam only by votes that are under a week old."""
    # What it adds to its features' weights, and the margin that it gives to calibration.
    # Both are kept for each label, so that a lesson which `undo` brings back is what it was.
    ham_step: int | None = None
    ham_margin: float | None = None
    spam_step: int | None = None
    spam_margin: float | None = None
    checked: str = ""
    """The excerpt's checks, by which its votes are sorted into verified, failed and unknown."""

    votes: list[StoredVote] = []
    """Oldest first. No column."""

    @property
    def fit(self) -> tuple[int | None, float | None]:
        """The step and the margin for its label. The step is None until it has been fitted."""
        if self.label == "ham":
            return self.ham_step, self.ham_margin
        return self.spam_step, self.spam_margin

    def set_fit(self, step: int, margin: float | None) -> None:
        if self.label == "ham":
            self.ham_step, self.ham_margin = step, margin
        else:
            self.spam_step, self.spam_margin = step, margin

    def checks(self) -> Checks:
        pairs = (line.partition(" ") for line in self.checked.splitlines())
        return tuple((server, word) for server, _, word in pairs)

    def set_checks(self, checks: Checks) -> None:
        self.checked = intern("\n".join(f"{printable(server)} {word}" for server, word in checks))

    def unlearn(self) -> None:
        """Blank all that follows from the votes and the model."""
        self.guard_margin = self.label = self.fresh_until = None
        self.ham_step = self.ham_margin = self.spam_step = self.spam_margin = None


class Voter(msgspec.Struct, gc=False):
    user: str
    messages: int = 0
    """Those on which the user has voted."""
    spam: int = 0
    """Those that the user calls spam."""
    doubted: int = 0
    """Those of the spam that the model firmly takes for ham."""


class Summary(msgspec.Struct):
    """The one row of `ledger`, as JSON.

    It holds the settings that decide which lessons exist. So a program that opens the model
    without the site's config neither ages lessons out nor takes them away from trusted users.
    """

    last_id: int
    max_lessons: int
    trusted_users: tuple[str, ...]
    authserv_ids: tuple[str, ...] = ()
    pools: dict[Pool, int] = {}
    """How many messages each holds."""
    claims: dict[Label, int] = {}
    """How many messages have each label by their votes alone, before the guards."""
    fitted_claims: dict[Label, int] = {}
    """The same when all lessons were last fitted together."""
    leftovers: bytes = b""
    """What that fit found, and what is stripped from excerpts before their features are drawn."""
    telltales: tuple[str, ...] = ()

    @property
    def observes(self) -> bool:
        """Some mail is known only from where users left it."""
        return bool(self.pools.get("observed"))

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id
