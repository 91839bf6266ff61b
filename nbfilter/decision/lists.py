"""The allow and block lists. The table `lists` is the truth, and facts are its index."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from nbfilter.decision.facts import ENTRY, LISTED, Facts, key
from nbfilter.decision.patterns import (
    covering,
    is_public_suffix,
    matching,
    parse_pattern,
    parse_recipient,
)
from nbfilter.errors import ConfigError
from nbfilter.store.database import Database
from nbfilter.store.facts import StoredFacts

ListName = Literal["allow", "block"]
Effect = Literal["added", "moved", "unchanged", "removed", "absent"]

SITE = ""

SAID: dict[Effect, str] = {
    "added": "Added",
    "moved": "Moved from the other list",
    "unchanged": "Already there",
    "removed": "Removed",
    "absent": "Not there",
}

_NAMES: tuple[ListName, ListName] = ("allow", "block")


class Entry(NamedTuple):
    list: ListName
    pattern: str
    owner: str
    """A user, `@domain`, or SITE."""
    added_at: float = 0.0

    def __str__(self) -> str:
        return f"{self.list} {self.pattern} for {self.owner or 'the site'}"


def parse_entry(name: ListName, pattern: str, owner: str | None = None) -> Entry:
    if name not in _NAMES:
        raise ValueError(f"the list must be 'allow' or 'block', not {name!r}")
    try:
        # Some sites' users have names without a domain.
        if owner and "@" not in owner:
            owner = parse_recipient(f"{owner}@-").removesuffix("@-")
        elif owner:
            owner = parse_recipient(owner)
        return Entry(name, parse_pattern(pattern), owner or SITE)
    except ValueError as error:
        raise ConfigError(str(error).replace("@-'", "'")) from None


def entries_for(facts: Facts, sender: str, user: str, mailbox: str) -> Iterator[Entry]:
    """The user's first, then the domain's and the site's; of each, the most specific first."""
    if LISTED in facts.kinds:
        patterns = [pattern for pattern in matching(sender) if facts.get(key(LISTED, pattern))]
        for owner in [*covering(user, mailbox), SITE] if patterns else ():
            for pattern in patterns:
                if value := facts.get(_entry_key(owner, pattern)):
                    yield Entry(_NAMES[value - 1], pattern, owner)


class Lists:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._facts = StoredFacts(database)

    def entries(self) -> list[Entry]:
        rows = self._database.query("SELECT list, pattern, owner, added_at FROM lists")
        return sorted((Entry(*row) for row in rows), key=lambda one: (one.owner, one.pattern))

    def search(self, text: str, start: int, limit: int) -> list[Entry]:
        """The entries that have `text` in their pattern or owner, newest first."""
        like = "%" + re.sub(r"[!%_]", r"!\g<0>", text) + "%"
        rows = self._database.query(
            "SELECT list, pattern, owner, added_at FROM lists"
            " WHERE pattern LIKE ? ESCAPE '!' OR owner LIKE ? ESCAPE '!'"
            " ORDER BY added_at DESC, pattern, owner LIMIT ? OFFSET ?",
            [like, like, limit, start],
        )
        return [Entry(*row) for row in rows]

    def add(self, entries: Iterable[Entry]) -> list[Effect]:
        """An entry takes the place of the same owner's for the same pattern on the other list."""
        entries = list(entries)
        for entry in entries:
            if entry.list == "allow" and is_public_suffix(entry.pattern):
                raise ConfigError(
                    f"{entry.pattern} is a public suffix, under which strangers have their "
                    f"domains; allow a single one, such as @example.{entry.pattern[1:]}"
                )
        return self._change(entries, adding=True)

    def remove(self, entries: Iterable[Entry]) -> list[Effect]:
        return self._change(list(entries), adding=False)

    def _change(self, entries: list[Entry], adding: bool) -> list[Effect]:
        keys = [(_entry_key(one.owner, one.pattern), key(LISTED, one.pattern)) for one in entries]
        changes: list[Effect] = []
        rows = []
        with self._database.writing():
            stored = self._facts.get_many(key for pair in keys for key in pair)
            facts = Counter(stored)
            for entry, (entry_key, listed_key) in zip(entries, keys, strict=True):
                old, value = facts[entry_key], _NAMES.index(entry.list) + 1
                if (old == value) == adding:
                    changes.append("unchanged" if adding else "absent")
                    continue
                changes.append(("moved" if old else "added") if adding else "removed")
                facts[entry_key] = value if adding else 0
                facts[listed_key] += adding - bool(old)
                rows.append(entry._replace(added_at=time.time()))
            self._database.execute_many(
                "DELETE FROM lists WHERE pattern = ? AND owner = ?", (row[1:3] for row in rows)
            )
            if adding:
                latest = {row[1:3]: row for row in rows}
                self._database.execute_many(
                    "INSERT INTO lists (list, pattern, owner, added_at) VALUES (?, ?, ?, ?)",
                    latest.values(),
                )
            self._facts.put({key: n for key, n in facts.items() if n != stored.get(key, 0)})
        return changes


def _entry_key(owner: str, pattern: str) -> int:
    return key(ENTRY, f"{owner}\0{pattern}")
