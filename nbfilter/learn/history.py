"""The tables `marks` and `history`, which follow from the votes.

Each row names its message, and a message's rows are written anew whenever its votes change.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from sys import intern
from typing import Any, NamedTuple

from nbfilter.batches import batched
from nbfilter.bayes.fingerprint import fingerprint
from nbfilter.learn.votes import Stance, stances_on
from nbfilter.mail.authentication import Identity, identity, site_checks
from nbfilter.mail.origin import network_of
from nbfilter.store.database import Database, Row
from nbfilter.store.ledger import Message, Summary
from nbfilter.store.tables import HISTORY, MARKS, SITE, StoredTables, Table
from nbfilter.values import ADMINISTRATOR, Excerpt

_IDS_AT_ONCE = 500


class _Fate(NamedTuple):
    kept: int = 0
    rescued: int = 0
    junked: int = 0
    junked_at: int = 0


_KEPT, _RESCUED = _Fate(kept=1), _Fate(rescued=1)


def describe(message: Message, excerpt: Excerpt) -> None:
    """Sets the columns by which other mail is matched with it."""
    message.fingerprint, message.network = fingerprint(excerpt), intern(network_of(excerpt))


def sender_of(message: Message, authserv_ids: Collection[str]) -> str:
    """A verified address, or else an address together with where it came from."""
    known_as = identity(site_checks(message.checks(), authserv_ids))
    network = "" if known_as == "verified" else message.network
    return message.sender and intern(f"{message.sender} {known_as} {network}")


class History:
    def __init__(self, database: Database, summary: Summary) -> None:
        self._database = database
        self._tables = StoredTables(database)
        self._authserv_ids = summary.authserv_ids
        self._trusted = frozenset(summary.trusted_users)

    def save(self, messages: Collection[Message]) -> None:
        """A message without votes loses its rows."""
        for table, old, new in self._compared(messages):
            stale = {row[0] for row in old - new} | {row[0] for row in new - old}
            gone = [row for row in old if row[0] in stale]
            rows = [row for row in new.elements() if row[0] in stale]
            sql = f"DELETE FROM {table.name} WHERE message_id = ?"
            self._database.execute_many(sql, {row[:1] for row in gone})
            if rows:
                places = ", ".join("?" * len(rows[0]))
                self._database.execute_many(f"INSERT INTO {table.name} VALUES ({places})", rows)
            self._tables.note(table, {row[1 : 1 + table.key_length] for row in gone + rows})

    def erase_changes(self) -> None:
        self._tables.erase_changes()

    def is_right(self, messages: Collection[Message]) -> bool:
        return all(old == new for _, old, new in self._compared(messages))

    def strays(self) -> list[Message]:
        """Stand-ins for the messages that have rows but are not in the ledger, as after damage."""
        rows = self._database.query(
            "SELECT message_id FROM marks UNION SELECT message_id FROM history"
            " EXCEPT SELECT id FROM messages"
        )
        return [Message(id, b"", "", 0) for (id,) in rows]

    def _compared(
        self, messages: Collection[Message]
    ) -> Iterator[tuple[Table[Any], Counter[Row], Counter[Row]]]:
        """The rows that are stored, and those that the votes give."""
        new: dict[Table[Any], Counter[Row]] = {MARKS: Counter(), HISTORY: Counter()}
        for message in messages:
            for table, row in self._rows(message):
                new[table][message.id, *row] += 1
        for table, rows in new.items():
            old: Counter[Row] = Counter()
            for ids in batched((message.id for message in messages), _IDS_AT_ONCE):
                sql = (
                    f"SELECT * FROM {table.name} WHERE message_id IN ({', '.join('?' * len(ids))})"
                )
                old.update(self._database.query(sql, ids))
            yield table, old, rows

    def _rows(self, message: Message) -> Iterator[tuple[Table[Any], Row]]:
        # Mail that the administrator trained on is nobody's own, and says nothing of its sender.
        stances = [
            one for one in stances_on(message, self._trusted) if one.mark_turn or one.user != SITE
        ]
        if not stances:
            return
        known_as = identity(site_checks(message.checks(), self._authserv_ids))
        way = known_as, message.network
        for stance in stances:
            if stance.mark_turn:
                mark = stance.user, message.sender, *way, stance.label, stance.mark_turn
                yield MARKS, (message.fingerprint, *mark)
        for owner, fate in _fates(message, stances, known_as) if message.sender else ():
            yield HISTORY, (message.sender, owner, *way, *fate)


def _fates(
    message: Message, stances: Sequence[Stance], known_as: Identity
) -> Iterator[tuple[str, _Fate]]:
    """What the message adds to each user's history of its sender, and to the site's."""
    for_site = []
    for stance in stances:
        if stance.label == "ham" and stance.mark_turn:
            fate = _RESCUED
        elif stance.label == "ham" and known_as != "failed" and not stance.held:
            fate = _KEPT
        elif stance.label == "spam" and stance.basis == "deliberate":
            fate = _Fate(junked=1, junked_at=int(stance.since))
        else:  # Such as tagged mail that stays in Junk, which would only confirm our own verdict.
            continue
        if stance.user != ADMINISTRATOR:
            yield stance.user, fate
        if stance.label == message.label and not stance.held:
            # For the whole site, only the administrator can rescue.
            for_site.append(_KEPT if fate.rescued and stance.user != ADMINISTRATOR else fate)
    if for_site:
        yield SITE, min(for_site)
