"""The index by which the log is searched.

An ordinary index of ids or addresses changes a page of its own for each new row, which costs more
CPU than all the rest of the log. So the rows are taken in blocks, and each block has its own small
index: new rows touch only the last, a search asks each in turn, and old ones are dropped whole.

All of them are one table of numbers. Each number is a block, the hash of a term, and a row's place
in the block. Hashes can collide, so a search checks what it finds.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from zlib import crc32

from nbfilter.decision.patterns import matching
from nbfilter.messagelog.entry import Entry, Search
from nbfilter.store.database import Database
from nbfilter.values import printable, user_id

_PLACE_BITS, _HASH_BITS = 13, 28
BLOCK_ROWS = 1 << _PLACE_BITS
_PLACE = BLOCK_ROWS - 1
_BLOCK_SHIFT = _PLACE_BITS + _HASH_BITS
_HASH = (1 << _HASH_BITS) - 1


def terms_of(entry: Entry, domain: str) -> set[str]:
    """`domain` is that of users whose names have none."""
    terms = {f"i{_bare(id)}" for id in _ids(entry) if id}
    terms.add(f"v{entry.verdict}")
    if entry.disposition == "rejected":
        terms.add("vrejected")
    terms.update(_address_terms("s", entry.sender))
    if entry.envelope_sender != entry.sender:
        terms.update(_address_terms("s", entry.envelope_sender))
    if entry.reason == "authenticated":
        terms.update(_address_terms("s", entry.user))
    for recipient in entry.recipients:
        terms.update(_recipient_terms(recipient, domain))
    return terms


def terms_sought(search: Search, domain: str) -> list[str]:
    terms = [f"i{_bare(printable(search.id.strip()))}"] if search.id else []
    if search.sender:
        terms += _address_terms("s", printable(search.sender.strip()))[:1] or ["s"]
    if search.recipient:
        terms += _recipient_terms(printable(search.recipient), domain)[:1] or ["r"]
    return terms + [f"v{search.verdict}"] * bool(search.verdict)


def postings(number: int, terms: set[str]) -> set[int]:
    """What the table holds for one row."""
    row = _block_start(number) | number & _PLACE
    return {row | (crc32(term.encode()) & _HASH) << _PLACE_BITS for term in terms}


def candidates(database: Database, terms: Sequence[str], low: int, high: int) -> Iterator[int]:
    """The numbers of the rows that may have all the terms, from `high` down to `low`."""
    hashes = [postings(0, {term}).pop() for term in terms]
    if len(hashes) > 1:
        hashes.sort(key=lambda one: _frequency(database, one, max(high - BLOCK_ROWS, low)))
    rarest, *others = hashes
    sql = "SELECT posting FROM log_terms AS rarest WHERE posting BETWEEN ? AND ?" + (
        " AND EXISTS (SELECT 1 FROM log_terms WHERE posting = rarest.posting + ?)" * len(others)
    )
    steps = [other - rarest for other in others]
    for first in range(high & ~_PLACE, (low & ~_PLACE) - 1, -BLOCK_ROWS):
        start = _block_start(first) | rarest
        span = start + max(low - first, 0), start + min(high - first, _PLACE)
        for (posting,) in database.query(f"{sql} ORDER BY posting DESC", [*span, *steps]):
            yield first | posting & _PLACE


def drop_before(database: Database, number: int) -> None:
    start = _block_start(number)
    database.query("DELETE FROM log_terms WHERE posting < ?", [start])
    database.query(
        f"DELETE FROM log_terms WHERE posting < ? AND (posting & {_PLACE}) < ?",
        [start + (1 << _BLOCK_SHIFT), number & _PLACE],
    )


def _frequency(database: Database, hashed: int, number: int) -> int:
    start = _block_start(number) | hashed
    sql = "SELECT count(*) FROM log_terms WHERE posting BETWEEN ? AND ?"
    return int(database.query(sql, [start, start + _PLACE])[0][0])


def _block_start(number: int) -> int:
    return number >> _PLACE_BITS << _BLOCK_SHIFT


def _ids(entry: Entry) -> tuple[str, ...]:
    return entry.id, entry.queue_id, entry.next_queue_id, entry.message_id


def _bare(id: str) -> str:
    return id.strip("<>").lower()


@lru_cache(maxsize=4096)
def _address_terms(role: str, address: str) -> list[str]:
    # A domain of a hundred labels must not fill the index. Its last ones are those that people ask.
    patterns = matching(_bare(address))
    return [role + pattern for pattern in patterns[:3] + patterns[3:][-4:]]


@lru_cache(maxsize=4096)
def _recipient_terms(address: str, domain: str) -> list[str]:
    return _address_terms("r", user_id(address, domain))
