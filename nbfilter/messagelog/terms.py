"""The index by which the log is searched.

A row has about a dozen terms: its ids, its verdict, and its addresses with their domains. To put
each into a database's own index would cost more CPU than all the rest of the log.

So a posting is one number, made of the hash of a term and the number of a row, and the postings of
each write are stored as one loose piece. Every few thousand rows the loose pieces are dealt into
buckets by their hashes. A search reads the loose pieces and one bucket's. Hashes can collide, so it
checks what it finds.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from nbfilter.decision.patterns import matching
from nbfilter.messagelog.entry import Entry, Search
from nbfilter.store.database import Database
from nbfilter.values import printable, user_id

Postings = NDArray[np.uint64]

LOOSE_ROWS = 8192
_NUMBER_BITS, _BUCKET_BITS = 36, 6
_NUMBER = (1 << _NUMBER_BITS) - 1
_BUCKET_SHIFT = 64 - _BUCKET_BITS
_LOOSE = 1 << _BUCKET_BITS
# Our id as people paste it, from a refusal or from our header. Either may have been folded.
_QUOTED_ID = re.compile(r"(?:\(id\s*|\sid=|^id[ =])([0-9a-f]{12})\b")


def bare_id(id: str) -> str:
    """Without a Message-ID's brackets, and the comment that some servers add to it."""
    return id.partition(">")[0].rpartition("<")[2].lower()


def id_sought(text: str) -> str:
    quoted = _QUOTED_ID.search(text)
    return quoted[1] if quoted else bare_id(printable(text.strip()))


def terms_of(entry: Entry, domain: str) -> list[str]:
    """`domain` is that of users whose names have none."""
    ids = entry.id, entry.queue_id, entry.next_queue_id, entry.message_id
    terms = ["i" + bare_id(id) for id in ids if id]
    terms.append("v" + entry.verdict)
    if entry.disposition == "rejected":
        terms.append("vrejected")
    terms += _address_terms("s", entry.sender)
    if entry.envelope_sender != entry.sender:
        terms += _address_terms("s", entry.envelope_sender)
    if entry.reason == "authenticated":
        for name in {entry.user, user_id(entry.user, domain)}:
            terms += _address_terms("s", name)
    for recipient in entry.recipients:
        terms += _recipient_terms(recipient, domain)
    return terms


def terms_sought(search: Search, domain: str) -> list[str]:
    terms = ["i" + id_sought(search.id)] if search.id else []
    if search.sender:
        terms += _address_terms("s", printable(search.sender.strip()))[:1] or ["s"]
    if search.recipient:
        terms += _recipient_terms(printable(search.recipient), domain)[:1] or ["r"]
    return terms + [f"v{printable(search.verdict or '')}"] * bool(search.verdict)


def postings(numbers: Iterable[int], terms: Sequence[list[str]]) -> Postings:
    """For rows with these numbers, and these terms each."""
    hashes = np.fromiter(map(crc32, map(str.encode, chain.from_iterable(terms))), np.uint64)
    rows = np.fromiter(numbers, np.uint64).repeat(list(map(len, terms)))
    return hashes << np.uint64(_NUMBER_BITS) | rows


def add(database: Database, new: Postings) -> None:
    _store(database, _LOOSE, new)
    [(first, last)] = database.query(
        "SELECT (SELECT min(last_row) FROM log_terms WHERE bucket = ?),"
        " (SELECT max(last_row) FROM log_terms WHERE bucket = ?)",
        [_LOOSE, _LOOSE],
    )
    if len(new) and last - min(first, int(new[0]) & _NUMBER) >= LOOSE_ROWS:
        loose = np.sort(_read(database, "bucket = ?", [_LOOSE]))
        database.query("DELETE FROM log_terms WHERE bucket = ?", [_LOOSE])
        starts = (loose >> _BUCKET_SHIFT).searchsorted(np.arange(1, _LOOSE, dtype=np.uint64))
        for bucket, piece in enumerate(np.split(loose, starts)):
            _store(database, bucket, piece)


def candidates(database: Database, terms: Sequence[str], low: int, high: int) -> Iterator[int]:
    """The numbers of the rows that may have all the terms, from `high` down to `low`."""
    has_all = np.ones(max(high + 1 - low, 0), bool)
    for start in postings([0], [list(terms)]).tolist():
        where = "bucket IN (?, ?) AND last_row >= ? AND first_row <= ?"
        found = _read(database, where, [start >> _BUCKET_SHIFT, _LOOSE, low, high])
        has_this = np.zeros_like(has_all)
        has_this[found[(found >= start + low) & (found <= start + high)] - (start + low)] = True
        if not (has_all := has_all & has_this).any():
            break
    return map(int, np.flatnonzero(has_all)[::-1] + low)


def drop(database: Database, going: Postings) -> None:
    for bucket in {_LOOSE, *(going >> _BUCKET_SHIFT).tolist()}:
        _filter(database, bucket, _NUMBER, lambda piece: ~np.isin(piece, going))


def drop_before(database: Database, number: int) -> None:
    for bucket in range(_LOOSE + 1):
        database.query("DELETE FROM log_terms WHERE bucket = ? AND last_row < ?", [bucket, number])
        _filter(database, bucket, number, lambda piece: piece & _NUMBER >= number)


def _filter(
    database: Database, bucket: int, before: int, stays: Callable[[Postings], NDArray[np.bool]]
) -> None:
    """Rewrite the pieces that begin before that row."""
    where, values = "FROM log_terms WHERE bucket = ? AND first_row < ?", [bucket, before]
    if rows := database.query(f"SELECT postings {where}", values):
        database.query(f"DELETE {where}", values)
        for (stored,) in rows:
            piece = np.frombuffer(stored, "<u8")
            _store(database, bucket, piece[stays(piece)])


def _store(database: Database, bucket: int, piece: Postings) -> None:
    if len(piece):
        numbers = piece & _NUMBER
        row = bucket, int(numbers.min()), int(numbers.max()), piece.astype("<u8").tobytes()
        database.query("INSERT INTO log_terms VALUES (?, ?, ?, ?)", row)


def _read(database: Database, where: str, values: Sequence[int]) -> Postings:
    rows = database.query(f"SELECT postings FROM log_terms WHERE {where}", values)
    return np.frombuffer(b"".join([piece for (piece,) in rows]), "<u8")


@lru_cache(maxsize=4096)
def _address_terms(role: str, address: str) -> list[str]:
    # A domain of a hundred labels must not fill the index. Its last ones are those that people ask.
    patterns = matching(address.strip("<>").lower())
    return [role + pattern for pattern in patterns[:3] + patterns[3:][-4:]]


@lru_cache(maxsize=4096)
def _recipient_terms(address: str, domain: str) -> list[str]:
    return _address_terms("r", user_id(address, domain))
