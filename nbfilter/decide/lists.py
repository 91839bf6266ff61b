"""The allow and block lists."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Literal, NamedTuple

from nbfilter.decide.index import Tables
from nbfilter.decide.message import Incoming
from nbfilter.errors import ConfigError
from nbfilter.mail.addresses import (
    as_address,
    as_list_id,
    covering,
    domain_of,
    is_free_mail,
    is_public_suffix,
    matching,
    parse_recipient,
    parse_sender,
    registered_name,
)
from nbfilter.mail.authentication import NOT_NAMED, vouchers
from nbfilter.store.database import Database, in_pieces
from nbfilter.store.tables import LISTS, SITE, ListName, StoredTables

Effect = Literal["added", "moved", "unchanged", "removed", "absent"]

SAID: dict[Effect, str] = {
    "added": "Added",
    "moved": "Moved from the other list",
    "unchanged": "Already there",
    "removed": "Removed",
    "absent": "Not there",
}

_NAMES: tuple[ListName, ListName] = ("allow", "block")
_ORDER = attrgetter("owner", "pattern")


class ListEntry(NamedTuple):
    list: ListName
    pattern: str
    owner: str
    """A user, `@domain`, or SITE."""
    added_at: float = 0.0

    def __str__(self) -> str:
        return f"{self.list} {self.pattern} for {self.owner or 'the site'}"


def parse_entry(name: ListName, pattern: str, owner: str | None = None) -> ListEntry:
    if name not in _NAMES:
        raise ValueError(f"the list must be 'allow' or 'block', not {name!r}")
    try:
        # Some sites' users have names without a domain.
        if owner and "@" not in owner:
            owner = parse_recipient(f"{owner}@-").removesuffix("@-")
        elif owner:
            owner = parse_recipient(owner)
        return ListEntry(name, parse_sender(pattern), owner or SITE)
    except ValueError as error:
        raise ConfigError(str(error).replace("@-'", "'")) from None


def entries_for(
    tables: Tables, message: Incoming, user: str, mailbox: str
) -> Iterator[tuple[ListEntry, str]]:
    """The user's first, then the domain's and the site's; of each, the most specific first.

    Each comes with the reason why it does not cover this message, if there is one.
    """
    if LISTS not in tables.in_use:
        return
    found = [
        (ListEntry(row.list, pattern, row.owner), list_name)
        for pattern, list_name in patterns_for(message.sender, *message.list_names)
        for row in tables.get(LISTS, pattern)
    ]
    for owner in [*covering(user, mailbox), SITE] if found else ():
        for entry, list_name in found:
            if entry.owner == owner:
                yield entry, _doubt(message, list_name) if entry.list == "allow" else ""


@lru_cache(maxsize=512)
def patterns_for(sender: str, *list_names: str) -> list[tuple[str, str]]:
    """Addresses before domains. Each comes with the name of the mailing list that it covers."""
    named = [(pattern, "") for pattern in matching(sender)]
    for name in list_names:
        named += [(pattern, name) for pattern in (as_list_id(name), *matching(as_address(name)))]
    return sorted(dict.fromkeys(named), key=lambda one: one[0][0] == "@")


def _doubt(message: Incoming, list_name: str) -> str:
    if not list_name:
        if message.identity == "unknown" and NOT_NAMED in message.checks:
            return "mail from a server that its domain does not name"
        return "mail that failed" if message.identity == "failed" else ""
    domain = registered_name(domain_of(as_address(list_name)))
    vouching = vouchers(message.checks)
    if message.identity == "verified":
        vouching.add(registered_name(domain_of(message.sender)))
    # A free mail provider signs what any of its users write, so they could all pose as its lists.
    return "" if domain in vouching and not is_free_mail(domain) else "a list that is not verified"


class Lists:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables = StoredTables(database)

    def entries(self) -> list[ListEntry]:
        return sorted(self._select(), key=_ORDER)

    def having(self, column: Literal["pattern", "owner"], names: Iterable[str]) -> list[ListEntry]:
        pieces = in_pieces(set(names))
        found = (self._select(f"WHERE {column} IN ({some})", piece) for piece, some in pieces)
        return sorted(chain.from_iterable(found), key=_ORDER)

    def newest(self, most: int) -> list[ListEntry]:
        return self._select("ORDER BY added_at DESC, owner, pattern LIMIT ?", [most])

    def _select(self, clauses: str = "", values: Sequence[object] = ()) -> list[ListEntry]:
        sql = f"SELECT list, pattern, owner, added_at FROM lists {clauses}"
        return list(map(ListEntry._make, self._database.query(sql, values)))

    def add(self, entries: Iterable[ListEntry]) -> list[Effect]:
        """An entry takes the place of the same owner's for the same pattern on the other list."""
        entries = list(entries)
        for entry in entries:
            if entry.list == "allow" and is_public_suffix(entry.pattern):
                raise ConfigError(
                    f"{entry.pattern} is a public suffix, under which strangers have their "
                    f"domains; allow a single one, such as @example.{entry.pattern[1:]}"
                )
        return self._change(entries, adding=True)

    def remove(self, entries: Iterable[ListEntry]) -> list[Effect]:
        return self._change(list(entries), adding=False)

    def _change(self, entries: list[ListEntry], adding: bool) -> list[Effect]:
        changes: list[Effect] = []
        changed: dict[tuple[str, str], ListEntry] = {}
        with self._database.writing():
            stored = self._tables.get_many(LISTS, [(entry.pattern,) for entry in entries])
            names = {(*key, owner): name for key, rows in stored.items() for owner, name in rows}
            for entry in entries:
                old = names.get(place := (entry.pattern, entry.owner))
                if (old == entry.list) == adding:
                    changes.append("unchanged" if adding else "absent")
                    continue
                changes.append(("moved" if old else "added") if adding else "removed")
                names[place] = entry.list if adding else None
                changed[place] = entry._replace(added_at=time.time())
            sql = "DELETE FROM lists WHERE pattern = ? AND owner = ?"
            self._database.execute_many(sql, changed)
            if adding:
                sql = "INSERT INTO lists (list, pattern, owner, added_at) VALUES (?, ?, ?, ?)"
                self._database.execute_many(sql, changed.values())
            self._tables.note(LISTS, {place[:1] for place in changed})
            if changed and not adding:
                self._tables.erase_changes()
        return changes
