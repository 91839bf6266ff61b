"""The ledger: messages, their excerpts, and the votes on them.

Each struct's fields are its table's columns, in their order.
"""

import zlib
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from sys import intern
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec.structs import astuple

from nbfilter.errors import DamagedModelError
from nbfilter.store.database import ROWS_AT_ONCE, Database, Row, in_pieces
from nbfilter.values import (
    ADMINISTRATOR,
    Basis,
    Checks,
    Excerpt,
    Kind,
    Label,
    Selection,
    SetAside,
    printable,
    user_id,
)

T = TypeVar("T")

_PASSIVE_HAM = "user_id = ? AND votes.label = 'ham' AND basis <> 'deliberate'"
_DECODER = msgspec.msgpack.Decoder(Excerpt)

# Each pool ages by itself, so that a flood of one sort of mail never pushes out another.
# What the administrator vouches for is pooled by label, and the rest by how users voted.
Pool = Literal["ham", "spam", "mark", "observed"]
# Why a vote holds for its voter only: a guard doubts it, or all that voter's marks of its label.
Held = Literal["vote", "voter"]
Hold = tuple[int, int, Held]
"""With the ids of the message and of the vote."""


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
    dated: float = 0
    """When the mail arrived or was marked, or else its Date. Undated mail is the oldest."""
    held: Held | None = None
    """As the last fit found."""


class Message(msgspec.Struct, gc=False):
    """One distinct message. It is stored, with its excerpt, for as long as it has votes."""

    id: int
    key: bytes
    sender: str
    fingerprint: int
    dated: float = 0
    """Its age, which is that of its youngest vote."""
    pool: Pool = "observed"
    label: Label | None = None
    """By the votes that are not held back. None if it teaches the shared model nothing."""
    checked: str = ""
    """The excerpt's checks, by which its votes are sorted into verified, failed and unknown."""
    network: str = ""
    """Where the site got it from."""

    votes: list[StoredVote] = []
    """Oldest first. No column."""

    def checks(self) -> Checks:
        pairs = (line.partition(" ") for line in self.checked.splitlines())
        return tuple((server, word) for server, _, word in pairs)

    def set_checks(self, checks: Checks) -> None:
        self.checked = intern("\n".join(f"{printable(server)} {word}" for server, word in checks))


class Voter(NamedTuple):
    user: str
    messages: int
    """Those on which the user has voted."""
    spam: int
    """Those that the user calls spam."""
    held_back: int
    """Those on which a guard holds back the user's mark."""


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
    known_domains: str = ""
    domains_edition: str = ""
    """Of the lists of domains, when they were last looked at."""

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id


# All but the id and the key, which never change.
_CHANGING = Message.__struct_fields__[2:-1]


def stored_user(address: str) -> str:
    """The user's name in text that either store can hold, whatever bytes it came from."""
    return intern(user_id(address).encode(errors="replace").decode().replace("\0", "?"))


def pack(excerpt: Excerpt) -> bytes:
    # A small window is as good for a few kilobytes, and much quicker to set up.
    compressor = zlib.compressobj(level=1, wbits=13, memLevel=6)
    return compressor.compress(msgspec.msgpack.encode(excerpt)) + compressor.flush()


def unpack(packed: bytes) -> Excerpt | None:
    """None if it is damaged, which zlib's checksum shows."""
    try:
        return _DECODER.decode(zlib.decompress(packed))
    except (zlib.error, msgspec.DecodeError):
        return None


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._query = database.query

    def summary(self) -> Summary:
        try:
            [(text,)] = self._query("SELECT summary FROM ledger")
            return msgspec.json.decode(text, type=Summary)
        except ValueError:
            raise DamagedModelError(
                f"the ledger in {self.database.location} is damaged; "
                "use `nbfilter restore` with a backup"
            ) from None

    def set_summary(self, summary: Summary) -> None:
        self._query("UPDATE ledger SET summary = ?", [msgspec.json.encode(summary).decode()])

    # Messages come with their votes, except from `without_votes`.

    def messages(self) -> Iterator[Message]:
        last = 0
        while found := self._messages(f"id > ? ORDER BY id LIMIT {ROWS_AT_ONCE}", [last]):
            yield from found
            last = found[-1].id

    def with_keys(self, keys: Iterable[bytes]) -> Iterator[Message]:
        for piece, places in in_pieces(keys):
            yield from self._messages(f"message_key IN ({places})", piece)

    def with_ids(self, ids: Iterable[int]) -> Iterator[Message]:
        for piece, places in in_pieces(ids):
            yield from self._messages(f"id IN ({places})", piece)

    def without_votes(self, ids: Iterable[int]) -> Iterator[Message]:
        """Only to be looked at. A message can have a vote from every user."""
        for piece, places in in_pieces(ids):
            for row in self._query(f"SELECT * FROM messages WHERE id IN ({places})", piece):
                yield Message(*row)

    def latest(self, count: int) -> list[Message]:
        return self._messages("TRUE ORDER BY id DESC LIMIT ?", [count])

    def oldest(self, pool: Pool, count: int) -> list[int]:
        sql = "SELECT id FROM messages WHERE pool = ? ORDER BY dated, message_key LIMIT ?"
        return self._ids(sql, pool, count)

    def left_before(self, time: float) -> list[int]:
        """Messages with no votes but passive ones for ham, from mailboxes that they have left."""
        return self._ids(
            "SELECT message_id FROM votes"
            " WHERE message_id IN (SELECT message_id FROM votes WHERE left_at < ?)"
            " GROUP BY message_id HAVING count(left_at) = count(*) AND max(left_at) < ?",
            time,
            time,
        )

    def excerpts(self, ids: Iterable[int]) -> Iterator[Excerpt | None]:
        """One for each id, in their order: None where it is damaged."""
        for piece, places in in_pieces(ids):
            sql = f"SELECT id, excerpt FROM excerpts WHERE id IN ({places})"
            packed: dict[int, bytes] = dict(self._query(sql, piece))
            yield from (unpack(packed.get(id, b"")) for id in piece)

    def save_excerpts(self, packed: Iterable[tuple[int, bytes]]) -> None:
        self.database.execute_many(
            "INSERT INTO excerpts VALUES (?, ?)"
            " ON CONFLICT (id) DO UPDATE SET excerpt = excluded.excerpt",
            packed,
        )

    def save(self, messages: Iterable[Message]) -> None:
        changes = ", ".join(f"{name} = excluded.{name}" for name in _CHANGING)
        self.database.execute_many(
            f"INSERT INTO messages VALUES (?, ?{', ?' * len(_CHANGING)})"
            f" ON CONFLICT (id) DO UPDATE SET {changes}",
            (astuple(message)[:-1] for message in messages),
        )

    def delete(self, ids: Collection[int]) -> None:
        for table in ("messages", "excerpts"):
            self.database.execute_many(f"DELETE FROM {table} WHERE id = ?", zip(ids))

    def save_votes(self, votes: Iterable[StoredVote]) -> None:
        self.database.execute_many(
            f"INSERT INTO votes VALUES (?{', ?' * 11}) ON CONFLICT (id) DO UPDATE"
            " SET basis = excluded.basis, turn = excluded.turn, held = excluded.held",
            map(astuple, votes),
        )

    def delete_votes(self, ids: Iterable[int]) -> None:
        self.database.execute_many("DELETE FROM votes WHERE id = ?", zip(ids))

    def votes(self, selection: Selection) -> Iterator[StoredVote]:
        """Newest first."""
        conditions, values = _conditions(selection)
        sql = (
            "SELECT votes.* FROM votes JOIN messages ON messages.id = message_id"
            f" WHERE {' AND '.join([*conditions, 'votes.id < ?'])}"
            f" ORDER BY votes.id DESC LIMIT {ROWS_AT_ONCE}"
        )
        last = 2**62
        while rows := self._query(sql, [*values, last]):
            yield from map(_vote, rows)
            last = rows[-1][0]

    def count_votes(self, selection: Selection) -> int:
        conditions, values = _conditions(selection)
        join = " JOIN messages ON messages.id = message_id" * bool(selection.sender)
        where = " AND ".join(conditions) or "1 = 1"
        return int(self._query(f"SELECT count(*) FROM votes{join} WHERE {where}", values)[0][0])

    def kinds(self) -> dict[str, tuple[int, float]]:
        """For each kind of vote, how many there are and when the last was cast."""
        rows = self._query("SELECT kind, count(*), max(cast_at) FROM votes GROUP BY kind")
        return {kind: (count, last) for kind, count, last in rows}

    def voters(self) -> list[Voter]:
        rows = self._query(
            "SELECT user_id, count(DISTINCT message_id),"
            " count(DISTINCT CASE WHEN label = 'spam' THEN message_id END),"
            " count(DISTINCT CASE WHEN held IS NOT NULL AND kind = 'mark' THEN message_id END)"
            " FROM votes GROUP BY user_id ORDER BY user_id"
        )
        return [Voter(*row) for row in rows]

    def count_users(self) -> int:
        sql = "SELECT count(DISTINCT user_id) FROM votes WHERE user_id <> ?"
        return int(self._query(sql, [ADMINISTRATOR])[0][0])

    def count_withheld(self) -> int:
        return int(self._query("SELECT count(*) FROM messages WHERE label IS NULL")[0][0])

    def holds(self) -> set[Hold]:
        return set(self._query("SELECT message_id, id, held FROM votes WHERE held IS NOT NULL"))

    def set_aside(self) -> list[SetAside]:
        rows = self._query(
            "SELECT user_id, label, count(DISTINCT message_id) FROM votes"
            " WHERE held = 'voter' AND kind = 'mark'"
            " GROUP BY user_id, label ORDER BY user_id, label"
        )
        return [SetAside(*row) for row in rows]

    def _ids(self, sql: str, *values: object) -> list[int]:
        return [id for (id,) in self._query(sql, values)]

    def _messages(self, where: str, values: Sequence[Any]) -> list[Message]:
        messages = {}
        for row in self._query(f"SELECT * FROM messages WHERE {where}", values):
            message = messages[row[0]] = Message(*row)
            message.pool, message.label = _word(message.pool), _word(message.label)
            message.checked, message.network = _word(message.checked), _word(message.network)
        for piece, places in in_pieces(messages):
            sql = f"SELECT * FROM votes WHERE message_id IN ({places}) ORDER BY id"
            for vote in map(_vote, self._query(sql, piece)):
                messages[vote.message_id].votes.append(vote)
        return list(messages.values())


class Mailboxes:
    """Which of the mail that was passively learned as ham is still in its mailbox."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, user: str, held: Container[bytes], now: float) -> None:
        """`held` has the keys of the messages that are there now."""
        query = self._database.query
        [(last_seen,)] = query("SELECT max(synced_at) FROM mailboxes WHERE user_id = ?", [user])
        votes = query(
            "SELECT votes.id, message_key, left_at FROM votes"
            f" JOIN messages ON messages.id = message_id WHERE {_PASSIVE_HAM}",
            [user],
        )
        self._database.execute_many(
            "UPDATE votes SET left_at = ? WHERE id = ?",
            [
                (None if key in held else last_seen or now, id)
                for id, key, left_at in votes
                if (key in held) != (left_at is None)
            ],
        )
        self._remove(user)
        query("INSERT INTO mailboxes VALUES (?, ?)", [user, now])

    def close(self, user: str, now: float) -> None:
        """All its mail has left, and nothing else is kept of it."""
        self.note(user, (), now)
        self._remove(user)

    def not_seen_since(self, time: float) -> list[str]:
        sql = "SELECT user_id FROM mailboxes WHERE synced_at < ?"
        return [user for (user,) in self._database.query(sql, [time])]

    def _remove(self, user: str) -> None:
        self._database.query("DELETE FROM mailboxes WHERE user_id = ?", [user])


def _word(text: T) -> T:
    """A full fit holds every row, and a few words make up many of the columns."""
    return intern(text) if text else text  # type: ignore[call-overload]


def _vote(row: Row) -> StoredVote:
    return StoredVote(*row[:2], *map(intern, row[2:7]), *row[7:])


def _conditions(selection: Selection) -> tuple[list[str], list[Any]]:
    sender = "sender = ?"
    if selection.sender and selection.sender.startswith("@"):
        sender = f"substr(sender, length(sender) - {len(selection.sender) - 1}) = ?"
    wanted = {
        "user_id = ?": selection.user,
        sender: selection.sender,
        "source = ?": selection.source,
        "kind = ?": selection.kind,
        "votes.label = ?": selection.label,
        "cast_at >= ?": selection.since,
        "cast_at < ?": selection.until,
        "message_id = (SELECT id FROM messages WHERE message_key = ?)": selection.key,
    }
    given = {condition: value for condition, value in wanted.items() if value is not None}
    return [*given, *["held IS NOT NULL"] * selection.held_back], list(given.values())
