"""Whom each user wrote to, and under which Message-IDs.

A row names its user, but has only a digest of the rest. So the table lists nobody's contacts.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

from nbfilter.batches import batched
from nbfilter.decide import history, letters
from nbfilter.decide.index import Tables
from nbfilter.decide.letters import Letter, person
from nbfilter.decide.message import Message
from nbfilter.mail.addresses import domain_of
from nbfilter.store.database import Database
from nbfilter.store.tables import CORRESPONDENTS, StoredTables

DAY = 86_400
# What a digest is of. Its first bits say so, as in release 2.0, whose digests are still in use.
_PERSON, _LETTER = 3, 4
_KIND_SHIFT = 59
_SECONDS_KEPT = {_PERSON: 365 * DAY, _LETTER: 90 * DAY}
LONGEST_KEPT = max(_SECONDS_KEPT.values())
# For each user. Past it, the oldest rows go.
MAX_ROWS = 20_000
_ROWS_AT_ONCE = 20_000

# In the place of the user, it stands for anyone here who wrote from a domain.
_FROM = "from@"
# In the place of the person: the rows of release 2.0 no longer count for this user.
_ERASED = "erased"


def wrote_at(tables: Tables, names: Sequence[str], message: Message) -> int:
    """When the user last wrote to this sender, or 0."""
    if message.identity == "failed" or CORRESPONDENTS not in tables.in_use:
        return 0
    sender = person(message.sender)
    latest = max(_sent_at(tables, _PERSON, person(name), sender) for name in names)
    if not latest or _is_list(tables, message):
        return 0
    # Colleagues log in. Their addresses are the first that a forger tries.
    is_colleague = _sent_at(tables, _PERSON, _FROM, domain_of(sender)) or any(
        domain_of(name) == domain_of(sender) for name in names
    )
    return 0 if is_colleague and message.identity != "verified" else latest


def is_answer(tables: Tables, names: Sequence[str], message: Message) -> bool:
    """Whether it cites a private letter from this user to its sender."""
    if message.identity == "failed":
        return False
    return _cites(tables, names, message, message.sender) and not _is_list(tables, message)


def is_own_bounce(tables: Tables, names: Sequence[str], message: Message) -> bool:
    """Many honest bounces fail the checks. What proves one is that it knows a private letter."""
    return message.is_bounce and any(
        _cites(tables, names, message, address) and not history.is_known_list(tables, address)
        for address in letters.bounced_addresses(message)
    )


def _is_list(tables: Tables, message: Message) -> bool:
    """What was sent to a mailing list is public, and anyone can write through it."""
    return message.is_from_its_list or history.is_known_list(tables, message.sender)


def _cites(tables: Tables, names: Sequence[str], message: Message, address: str) -> bool:
    """A letter to this address, whose mail the user has not junked since."""
    if CORRESPONDENTS not in tables.in_use or not (ids := letters.cited_ids(message)):
        return False
    writers = set(names)
    if "@" not in names[0]:  # The mail server did not say whom it is for.
        writers.update(map(person, letters.named_recipients(message)))
    sent_at = max(
        _sent_at(tables, _LETTER, writer, person(address), id)
        for writer in map(person, writers)
        for id in ids
    )
    return bool(sent_at) and sent_at > history.junked_at(
        history.past(tables, list(writers), address), None if message.is_bounce else message
    )


def _sent_at(tables: Tables, kind: int, user: str, to: str, message_id: str = "") -> int:
    for row in tables.get(CORRESPONDENTS, _digest(kind, user, to, message_id)):
        is_erased = row.is_unowned and tables.get(CORRESPONDENTS, _digest(_PERSON, user, _ERASED))
        if row.sent_at + _SECONDS_KEPT[kind] > time.time() and not is_erased:
            return row.sent_at
    return 0


class Correspondents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables = StoredTables(database)
        self._expired_on = 0

    def remember(self, sent: Iterable[Letter]) -> None:
        now = time.time()
        rows = {
            (digest, letter.user): (letter.address, letter.sent_at)
            for letter in sorted(sent, key=lambda letter: letter.sent_at)
            for digest in _digests(letter)
            if letter.sent_at + _SECONDS_KEPT[digest >> _KIND_SHIFT] > now
        }
        if not rows:
            return
        with self._database.writing():
            self._add(rows)
            for user in {user for _, user in rows}:
                oldest = self._database.query(
                    "SELECT digest, user_id FROM correspondents WHERE user_id = ?"
                    " ORDER BY sent_at DESC, digest DESC LIMIT ? OFFSET ?",
                    [user, 2**62, MAX_ROWS],
                )
                self._delete(oldest)

    def expire(self) -> None:
        """It reads them all, so once a day is enough."""
        if (today := int(time.time() // DAY)) == self._expired_on:
            return
        for kind, seconds in _SECONDS_KEPT.items():
            where, values = (
                f"digest >> {_KIND_SHIFT} = {kind} AND sent_at < ?",
                [time.time() - seconds],
            )
            sql = f"SELECT digest, user_id FROM correspondents WHERE {where}"
            # The search holds no lock, so each row is checked again as it goes.
            for piece in batched(self._database.query(sql, values), _ROWS_AT_ONCE):
                with self._database.writing():
                    self._delete([(*row, *values) for row in piece], f" AND {where}")
        self._expired_on = today

    def writers(self) -> set[str]:
        """The users who have any."""
        sql = "SELECT DISTINCT user_id, address FROM correspondents WHERE user_id <> ''"
        return {address or user for user, address in self._database.query(sql)}

    def erase(self, user: str) -> None:
        """Rows of release 2.0 do not say whose they are. So they stay, and no longer count."""
        query, name = self._database.query, person(user)
        with self._database.writing():
            sql = "SELECT digest, user_id FROM correspondents WHERE ? IN (user_id, address)"
            self._delete(query(sql, [name]) if name else [])
            [(last,)] = query("SELECT max(sent_at) FROM correspondents WHERE user_id = ''")
            if last:
                self._add({(_digest(_PERSON, name, _ERASED), ""): ("", last)})
            self._tables.erase_changes()

    def _add(self, rows: dict[tuple[int, str], tuple[str, int]]) -> None:
        digests = {key[:1] for key in rows}
        # Now it is known whose they are.
        sql = "DELETE FROM correspondents WHERE digest = ? AND user_id = ''"
        self._database.execute_many(sql, digests)
        self._database.execute_many(
            "INSERT INTO correspondents VALUES (?, ?, ?, ?) ON CONFLICT (digest, user_id) DO UPDATE"
            " SET sent_at = excluded.sent_at WHERE excluded.sent_at > correspondents.sent_at",
            (key + row for key, row in sorted(rows.items())),
        )
        self._tables.note(CORRESPONDENTS, digests)

    def _delete(self, rows: Sequence[Sequence[object]], condition: str = "") -> None:
        sql = f"DELETE FROM correspondents WHERE digest = ? AND user_id = ?{condition}"
        self._database.execute_many(sql, rows)
        self._tables.note(CORRESPONDENTS, {(row[0],) for row in rows})


def _digests(letter: Letter) -> Iterator[int]:
    yield _digest(_PERSON, _FROM, domain_of(letter.address or letter.user))
    for to in letter.people:
        for name in filter(None, (letter.user, letter.address)):
            yield _digest(_PERSON, name, to)
            if letter.message_id:
                yield _digest(_LETTER, name, to, letter.message_id)


def _digest(kind: int, user: str, to: str, message_id: str = "") -> int:
    hashed = sha256(f"{user}\0{to}\0{message_id}".encode(errors="replace")).digest()
    return kind << _KIND_SHIFT | int.from_bytes(hashed[:8]) >> (64 - _KIND_SHIFT)
