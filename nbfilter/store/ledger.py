"""The lessons: who taught what, and exactly what each added to the model."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from sys import intern
from typing import Any, Literal, TypeVar

import msgspec

from nbfilter.batches import batched
from nbfilter.errors import DamagedModelError
from nbfilter.store.database import Database
from nbfilter.values import Excerpt, Kind, Label, Selection, user_id

# Each pool ages by itself, so that a flood of one sort of lesson never pushes out another.
# Lessons that count in full are pooled by label, and users' bounded ones by kind.
Pool = Literal["ham", "spam", "mark", "observed"]

T = TypeVar("T")

_ROWS_AT_ONCE = 500
_DECODER = msgspec.msgpack.Decoder(Excerpt)


class Lesson(msgspec.Struct, gc=False):
    """A row of `lessons`, in the order of its columns."""

    id: int
    """Rises with time, and is never used again."""
    key: bytes
    user: str
    label: Label
    kind: Kind
    source: str
    pool: Pool
    sender: str
    learned_at: float
    dated: float
    """Its age: the Date of a message used for training, otherwise when it was learned."""
    fingerprint: int
    counted: int = 0
    """1 if the message is in the counts of features."""
    step: int = 0
    """What it added to the weight of each of its features."""
    unseen: float | None = None
    """The margin that it gave to calibration, if any."""

    @property
    def in_full(self) -> bool:
        return self.pool == self.label


def stored_user(address: str) -> str:
    """The user's name in text that either store can hold, whatever bytes it came from."""
    return intern(user_id(address).encode(errors="replace").decode().replace("\0", "?"))


def pack(sample: Excerpt) -> bytes:
    # A small window is as good for a few kilobytes, and much quicker to set up.
    compressor = zlib.compressobj(level=1, wbits=13, memLevel=6)
    return compressor.compress(msgspec.msgpack.encode(sample)) + compressor.flush()


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def with_keys(self, keys: Sequence[bytes]) -> Iterator[Lesson]:
        for piece, places in _pieces(keys):
            yield from self._lessons(f"message_key IN ({places})", piece)

    def selected(self, selection: Selection, newest_first: bool = False) -> Iterator[Lesson]:
        """Streamed in the order learned."""
        conditions, values = _conditions(selection)
        order, beyond, last = ("DESC", "<", 2**62) if newest_first else ("ASC", ">", 0)
        where = " AND ".join([*conditions, f"id {beyond} ?"])
        while found := self._lessons(
            f"{where} ORDER BY id {order} LIMIT {_ROWS_AT_ONCE}", [*values, last]
        ):
            yield from found
            last = found[-1].id

    def oldest(self, pool: Pool, count: int) -> list[Lesson]:
        return self._lessons("pool = ? ORDER BY dated, message_key LIMIT ?", [pool, count])

    def swaying(self, user: str) -> list[Lesson]:
        """Those of a user's bounded lessons that weigh on the shared model."""
        bounded = "user_id = ? AND pool IN ('mark', 'observed')"
        return self._lessons(f"{bounded} AND (counted = 1 OR step <> 0)", [user])

    def beyond_newest(self, user: str, pool: Pool, kept: int) -> list[Lesson]:
        mine = "user_id = ? AND pool = ?"
        limit = f"SELECT id FROM lessons WHERE {mine} ORDER BY id DESC LIMIT 1 OFFSET ?"
        return self._lessons(f"{mine} AND id <= ({limit})", [user, pool, user, pool, kept])

    def with_samples(self, lessons: Iterable[Lesson]) -> Iterator[tuple[Lesson, Excerpt]]:
        """Leaves out a lesson that another process has forgotten since it was read."""
        for piece, places in _pieces(lessons):
            rows = self._database.query(
                "SELECT id, sample FROM lessons LEFT JOIN samples USING (id)"
                f" WHERE id IN ({places})",
                [lesson.id for lesson in piece],
            )
            packed: dict[int, bytes | None] = dict(rows)
            for lesson in (lesson for lesson in piece if lesson.id in packed):
                try:
                    yield lesson, _DECODER.decode(zlib.decompress(packed[lesson.id] or b""))
                except (zlib.error, msgspec.DecodeError):
                    raise DamagedModelError(
                        f"a sample in {self._database.location} is damaged; "
                        "use `nbfilter restore` with a backup"
                    ) from None

    def new_ids(self, count: int) -> range:
        self._database.query("UPDATE head SET last_lesson = last_lesson + ?", [count])
        [(last,)] = self._database.query("SELECT last_lesson FROM head")
        return range(last - count + 1, last + 1)

    def insert(self, lessons: Sequence[Lesson], packed_sample: Callable[[Lesson], bytes]) -> None:
        places = ", ".join("?" * len(Lesson.__struct_fields__))
        self._database.execute_many(
            f"INSERT INTO lessons VALUES ({places})", map(msgspec.structs.astuple, lessons)
        )
        self._database.execute_many(
            "INSERT INTO samples VALUES (?, ?)",
            ((lesson.id, packed_sample(lesson)) for lesson in lessons),
        )
        self._resize_pools(lessons, +1)

    def update(self, lessons: Iterable[Lesson]) -> None:
        self._database.execute_many(
            "UPDATE lessons SET fingerprint = ?, counted = ?, step = ?, unseen = ? WHERE id = ?",
            ((one.fingerprint, one.counted, one.step, one.unseen, one.id) for one in lessons),
        )

    def delete(self, lessons: Sequence[Lesson]) -> None:
        for table in ("lessons", "samples"):
            ids = ((lesson.id,) for lesson in lessons)
            self._database.execute_many(f"DELETE FROM {table} WHERE id = ?", ids)
        self._resize_pools(lessons, -1)

    def sizes(self) -> dict[Pool, int]:
        return dict(self._database.query("SELECT pool, size FROM pools"))

    def fitted_sizes(self) -> dict[Pool, int]:
        """The sizes when all lessons were last fitted together."""
        return dict(self._database.query("SELECT pool, fitted FROM pools"))

    def note_fitted(self) -> None:
        self._database.query("UPDATE pools SET fitted = size")

    def summary(self) -> list[tuple[Label, Kind, int, float]]:
        """How many lessons of each label and kind there are, and when the last was learned."""
        return self._database.query(
            "SELECT label, kind, count(*), max(learned_at) FROM lessons GROUP BY label, kind"
        )

    def count_users(self) -> int:
        sql = "SELECT count(DISTINCT user_id) FROM lessons WHERE user_id <> ''"
        return int(self._database.query(sql)[0][0])

    def _lessons(self, where: str, values: Sequence[Any]) -> list[Lesson]:
        rows = self._database.query(f"SELECT * FROM lessons WHERE {where}", values)
        # A retrain holds every lesson, and a few words make up five of the columns.
        return [Lesson(*row[:2], *map(intern, row[2:7]), *row[7:]) for row in rows]

    def _resize_pools(self, lessons: Iterable[Lesson], sign: int) -> None:
        counts = Counter(lesson.pool for lesson in lessons)
        self._database.execute_many(
            "UPDATE pools SET size = size + ? WHERE pool = ?",
            [(sign * count, pool) for pool, count in counts.items()],
        )


def _pieces(items: Iterable[T]) -> Iterator[tuple[list[T], str]]:
    for piece in batched(items, _ROWS_AT_ONCE):
        yield piece, ", ".join("?" * len(piece))


def _conditions(selection: Selection) -> tuple[list[str], list[Any]]:
    sender = "sender = ?"
    if selection.sender and selection.sender.startswith("@"):
        sender = f"substr(sender, length(sender) - {len(selection.sender) - 1}) = ?"
    wanted = {
        "user_id = ?": selection.user,
        sender: selection.sender,
        "source = ?": selection.source,
        "kind = ?": selection.kind,
        "learned_at >= ?": selection.since,
        "learned_at < ?": selection.until,
    }
    given = {condition: value for condition, value in wanted.items() if value is not None}
    return list(given), list(given.values())
