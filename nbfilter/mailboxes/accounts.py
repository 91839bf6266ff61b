"""What `sync` needs of a user's mailbox, wherever it is kept."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple, Protocol

from nbfilter.mailboxes.folders import Role


class Item(NamedTuple):
    """A message in a folder, as a listing shows it."""

    folder: str
    role: Role | None
    id: str
    """Names the same content for as long as the message stays in its folder."""
    handle: str
    """What the account needs to fetch it."""
    flags: frozenset[str]
    """IMAP's flags and keywords, in lower case."""
    arrived: float
    """When the mailbox says that it came: IMAP's INTERNALDATE, a file's time of modification."""


class Account(Protocol):
    """Read-only. Messages that vanish meanwhile are left out; other failures are SourceError."""

    login: str

    def items(self, skip: Container[Role | None]) -> Iterator[Item]:
        """Every message but those in folders with a role in `skip`."""

    def glance(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]:
        """The header, and enough more to tell one delivery from another after a move."""

    def fetch(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]: ...
