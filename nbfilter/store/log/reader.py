"""Reading the log."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import msgspec

from nbfilter.store.database import in_pieces, places
from nbfilter.store.log.entry import Entry, Search
from nbfilter.store.log.search import Condition, bare_id, condition, id_sought, index
from nbfilter.store.log.storage import LogDatabase, open_log
from nbfilter.values import Excerpt, Step

HOUR, DAY = 3600, 86_400
WAIT = 30.0

_ROWS_AT_ONCE = 100
_BLOCK_ROWS = 10_000
_MOST_COPIES = 100
_NUMBERS_AT_ONCE = 500
# A step may have a name that only an earlier release gave.
_STEPS = msgspec.json.Decoder(list[tuple[Any, str, float]])
_ENTRIES = "SELECT log.*, excerpt, joined_subject FROM log LEFT JOIN log_texts USING (number)"


class Brief(NamedTuple):
    """As much of an entry as counting needs."""

    header_digest: int
    time: float
    id: str
    verdict: str
    score: float
    action: str
    disposition: str
    other_verdict: str | None
    recipients: str
    """One on each line."""


class KeptReport(NamedTuple):
    made_at: int
    state: str
    headline: str


_BRIEFS = (
    f"SELECT {', '.join(Brief._fields)} FROM log"
    " WHERE disposition <> 'deferred' AND action <> 'leave'"
)


class MessageLog:
    """For one thread at a time. A log that has not been made yet reads as an empty one."""

    def __init__(self, database: LogDatabase | None, domain: str) -> None:
        self.database = database
        self.domain = domain

    @classmethod
    def open(cls, model: str, domain: str = "", create: bool = False, wait: float = WAIT) -> Self:
        """`model` is the model's location, and `domain` that of users whose names have none."""

        def upgrade(database: LogDatabase) -> None:
            cls(database, domain)._index_old_rows()

        return cls(open_log(model, wait, create, upgrade), domain)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self.database:
            self.database.close()

    @property
    def exists(self) -> bool:
        return self.database is not None

    def search(self, search: Search, limit: int | None = None) -> Iterator[Entry]:
        """Newest first."""
        return self.with_numbers(islice(self.numbers(self._condition(search)), limit))

    def page(self, search: Search, rows: int) -> list[Entry]:
        """Newest first: the rows that come next to `before` or `after`."""
        where, values = self._condition(search)
        order = "ASC" if search.after else "DESC"
        sql = f"SELECT number FROM log_search WHERE {where} ORDER BY number {order} LIMIT ?"
        numbers = [number for (number,) in self._query(sql, [*values, rows])]
        return list(self.with_numbers(sorted(numbers, reverse=True)))

    def count(self, search: Search, up_to: int = 0) -> tuple[int, int]:
        """How many match, and how many of those are newer than the row with that number."""
        where, values = self._condition(search)
        sql = (
            f"SELECT count(*), count(CASE WHEN number > ? THEN 1 END) FROM log_search WHERE {where}"
        )
        [(every, newer)] = self._query(sql, [up_to, *values]) or [(0, 0)]
        return every, newer

    def verdicts(self, search: Search) -> dict[str, int]:
        """How many match, by verdict. Refused spam counts as `rejected`."""
        where, values = self._condition(search)
        name = "CASE WHEN disposition = 'rejected' THEN disposition ELSE verdict END"
        sql = f"SELECT {name}, count(*) FROM log_search WHERE {where} GROUP BY 1"
        return dict(self._query(sql, values))

    def numbers(self, wanted: Condition) -> Iterator[int]:
        """Newest first."""
        (where, values), last = wanted, 2**62
        sql = f"SELECT number FROM log_search WHERE {where} AND number < ? ORDER BY 1 DESC LIMIT ?"
        while rows := self._query(sql, [*values, last, _NUMBERS_AT_ONCE]):
            yield from (number for (number,) in rows)
            if len(rows) < _NUMBERS_AT_ONCE:
                return
            [last] = rows[-1]

    def recipients(self) -> list[str]:
        sql = "SELECT DISTINCT recipient FROM log_recipients ORDER BY 1"
        return [name for (name,) in self._query(sql)]

    def with_id(self, id: str) -> list[Entry]:
        """Senders choose their Message-IDs, so such a match counts only where there is no other."""
        if not (sought := id_sought(id)):
            return []
        sql = f"{_ENTRIES} WHERE id = ? ORDER BY number DESC"
        if own := self._query(sql, [sought]):
            return list(map(_entry, own))
        found = self.search(Search(id))
        newest = list(islice(found, _MOST_COPIES))
        others = (one for one in chain(newest, found) if bare_id(one.message_id) != sought)
        return list(islice(others, _MOST_COPIES)) or newest

    def with_numbers(self, numbers: Iterable[int]) -> Iterator[Entry]:
        for piece, some in in_pieces(numbers, _ROWS_AT_ONCE):
            rows = self._query(f"{_ENTRIES} WHERE number IN ({some})", piece)
            found = {row[0]: row for row in rows}
            yield from (_entry(found[number]) for number in piece if number in found)

    def doubtful(self) -> Iterator[tuple[int, bytes]]:
        """The number and key of mail whose text is kept, the nearest to its threshold first."""
        sql = (
            "SELECT number, message_key FROM log_texts WHERE certainty IS NOT NULL"
            " ORDER BY certainty, number DESC LIMIT 500 OFFSET ?"
        )
        done = 0
        while rows := self._query(sql, [done]):
            yield from rows
            done += len(rows)

    def oldest_time(self) -> float | None:
        return self._one("SELECT min(time) FROM log") or None

    def briefs(self, since: float) -> Iterator[Brief]:
        """Incoming mail, without the attempts that were deferred."""
        low = self._one("SELECT min(number + 0) FROM log WHERE time >= ?", since)
        high = self._one("SELECT max(number) FROM log") if low else -1
        for first in range(low, high + 1, _BLOCK_ROWS):
            span = [first, first + _BLOCK_ROWS, since]
            sql = f"{_BRIEFS} AND number >= ? AND number < ? AND time + 0 >= ?"
            yield from map(Brief._make, self._query(sql, span))

    def briefs_of(self, header_digests: Iterable[int]) -> Iterator[Brief]:
        for piece, some in in_pieces(header_digests):
            sql = f"{_BRIEFS} AND header_digest IN ({some})"
            yield from map(Brief._make, self._query(sql, piece))

    def counts(self, names: Sequence[str], since: float) -> list[tuple[str, int, int]]:
        """The name, the start of the hour, and the number of messages."""
        sql = f"SELECT * FROM log_counts WHERE name IN ({places(names)}) AND hour >= ?"
        rows = self._query(sql, [*names, int(since // HOUR)]) if names else []
        return [(name, hour * HOUR, count) for name, hour, count in rows]

    def reports(self) -> list[KeptReport]:
        """Newest first."""
        sql = "SELECT made_at, state, headline FROM log_reports ORDER BY made_at DESC"
        return list(map(KeptReport._make, self._query(sql)))

    def report_page(self, made_at: int) -> str | None:
        rows = self._query("SELECT page FROM log_reports WHERE made_at = ?", [made_at])
        return rows[0][0] if rows else None

    def note(self, name: str) -> str:
        rows = self._query("SELECT note FROM log_notes WHERE name = ?", [name])
        return rows[0][0] if rows else ""

    def _condition(self, search: Search) -> Condition:
        return condition(search, self.database, self.domain) if self.database else ("", [])

    def _index_old_rows(self) -> None:
        assert self.database
        last = self._one("SELECT max(number) FROM log_search")
        sql = f"{_ENTRIES} WHERE number > ? ORDER BY number LIMIT ?"
        while rows := self._query(sql, [last, _BLOCK_ROWS]):
            index(self.database, map(_entry, rows), self.domain)
            last = rows[-1][0]

    def _one(self, sql: str, *values: float) -> int:
        rows = self._query(sql, values)
        return (rows[0][0] or 0) if rows else 0

    def _query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self.database.query(sql, values) if self.database else []


def _entry(row: tuple[Any, ...]) -> Entry:
    number, _, *plain, recipients, steps, packed, joined_subject = row
    steps = tuple(map(Step._make, _STEPS.decode(steps)))
    entry = Entry(*plain, recipients.split("\n") if recipients else [], steps)  # type: ignore[call-arg]
    entry.number, entry.excerpt = number, _excerpt(packed) if packed else None
    entry.joined_subject = joined_subject or ""
    return entry


def _excerpt(packed: bytes) -> Excerpt | None:
    """None if it is damaged. Release 2.0 wrote one more field, the last words of a long text."""
    try:
        fields = msgspec.msgpack.decode(packed, type=list)
        return msgspec.convert(fields[: len(Excerpt._fields)], Excerpt)
    except ValueError:
        return None
