"""Reading the log."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec

from nbfilter.batches import batched
from nbfilter.messagelog import terms
from nbfilter.messagelog.entry import Entry, Search
from nbfilter.messagelog.storage import LogDatabase, open_log
from nbfilter.values import Excerpt, Step

if TYPE_CHECKING:
    from nbfilter.messagelog.writer import LogWriter

HOUR, DAY = 3600, 86_400
WAIT = 30.0

_ROWS_AT_ONCE = 100
_BLOCK_ROWS = 10_000
_MOST_COPIES = 100
# By so many rows, one that a worker or relay held back can be away from the others of its time.
_OUT_OF_ORDER = 5000
_STEPS = msgspec.json.Decoder(tuple[Step, ...])
_EXCERPT = msgspec.msgpack.Decoder(Excerpt)
_ENTRIES = "SELECT log.*, excerpt FROM log LEFT JOIN log_texts USING (number)"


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
        self._database = database
        self._domain = domain

    @classmethod
    def open(cls, model: str, domain: str = "", create: bool = False, wait: float = WAIT) -> Self:
        """`model` is the model's location, and `domain` that of users whose names have none."""
        return cls(open_log(model, wait, create), domain)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._database:
            self._database.close()

    @property
    def exists(self) -> bool:
        return self._database is not None

    @property
    def writer(self) -> "LogWriter":
        from nbfilter.messagelog.writer import LogWriter

        assert self._database
        return LogWriter(self._database, self._domain)

    def search(self, search: Search, limit: int | None = None) -> Iterator[Entry]:
        """Newest first."""
        return islice(self._found(search), limit)

    def with_id(self, id: str) -> list[Entry]:
        """Senders choose their Message-IDs, so such a match counts only where there is no other."""
        if not (sought := terms.id_sought(id)):
            return []
        found = self.search(Search(id))
        newest = list(islice(found, _MOST_COPIES))
        others = (one for one in chain(newest, found) if terms.bare_id(one.message_id) != sought)
        return list(islice(others, _MOST_COPIES)) or newest

    def with_numbers(self, numbers: Iterable[int]) -> Iterator[Entry]:
        for piece in batched(numbers, _ROWS_AT_ONCE):
            rows = self._query(f"{_ENTRIES} WHERE number IN ({_places(piece)})", piece)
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
        low, high = self._span(Search(since=since))
        for first in range(low, high + 1, _BLOCK_ROWS):
            span = [first, first + _BLOCK_ROWS, since]
            sql = f"{_BRIEFS} AND number >= ? AND number < ? AND time + 0 >= ?"
            yield from map(Brief._make, self._query(sql, span))

    def briefs_of(self, header_digests: Iterable[int]) -> Iterator[Brief]:
        for piece in batched(header_digests, 500):
            sql = f"{_BRIEFS} AND header_digest IN ({_places(piece)})"
            yield from map(Brief._make, self._query(sql, piece))

    def counts(self, names: Sequence[str], since: float) -> list[tuple[str, int, int]]:
        """The name, the start of the hour, and the number of messages."""
        sql = f"SELECT * FROM log_counts WHERE name IN ({_places(names)}) AND hour >= ?"
        rows = self._query(sql, [*names, int(since // HOUR)]) if names else []
        return [(name, hour * HOUR, count) for name, hour, count in rows]

    def reports(self) -> list[KeptReport]:
        """Newest first."""
        sql = "SELECT made_at, state, headline FROM log_reports ORDER BY made_at DESC"
        return list(map(KeptReport._make, self._query(sql)))

    def report_page(self, made_at: int) -> str | None:
        rows = self._query("SELECT page FROM log_reports WHERE made_at = ?", [made_at])
        return rows[0][0] if rows else None

    def _found(self, search: Search) -> Iterator[Entry]:
        if not self._database:
            return
        low, high = self._span(search)
        since, until = search.since or 0, 2**62 if search.until is None else search.until
        numbers: Iterable[int]
        if sought := terms.terms_sought(search, self._domain):
            numbers = terms.candidates(self._database, sought, low, high)
        else:
            numbers = range(high, low - 1, -1)
        for piece in batched(numbers, 5 * _ROWS_AT_ONCE):
            sql = f"SELECT number, time FROM log WHERE number IN ({_places(piece)})"
            timely = (number for number, time in self._query(sql, piece) if since <= time < until)
            for entry in self.with_numbers(sorted(timely, reverse=True)):
                if set(sought).issubset(terms.terms_of(entry, self._domain)):
                    yield entry

    def _span(self, search: Search) -> tuple[int, int]:
        """The numbers between which it lies."""
        low, high = (self._one(f"SELECT {end}(number) FROM log") for end in ("min", "max"))
        first = last = 0
        if search.since is not None:
            sql = "SELECT number FROM log WHERE time >= ? ORDER BY time LIMIT 1"
            if not (first := self._one(sql, search.since)):
                return 1, 0
        if search.until is not None:
            sql = "SELECT number FROM log WHERE time < ? ORDER BY time DESC LIMIT 1"
            if not (last := self._one(sql, search.until)):
                return 1, 0
            high = min(high, last + _OUT_OF_ORDER)
        return max(low, first - _OUT_OF_ORDER), min(high, (search.before or high + 1) - 1)

    def _one(self, sql: str, *values: float) -> int:
        rows = self._query(sql, values)
        return (rows[0][0] or 0) if rows else 0

    def _query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self._database.query(sql, values) if self._database else []


def _entry(row: tuple[Any, ...]) -> Entry:
    number, _, *plain, recipients, steps, packed = row
    entry = Entry(*plain, recipients.split("\n") if recipients else [], _STEPS.decode(steps))  # type: ignore[call-arg]
    entry.number, entry.excerpt = number, _EXCERPT.decode(packed) if packed else None
    return entry


def _places(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
