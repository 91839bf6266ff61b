"""Going through the mail on which the administrator's word helps most."""

from itertools import islice, zip_longest
from urllib.parse import urlencode

from nbfilter.batches import batched
from nbfilter.console.desk import Asked, Desk, Done, Page
from nbfilter.console.messages import cast
from nbfilter.console.reading import reading
from nbfilter.errors import SourceError
from nbfilter.messagelog.entry import Entry
from nbfilter.values import Excerpt

QUEUE_LENGTH = 100


def queue(desk: Desk, skipped: int = 0) -> list[tuple[bytes, int]]:
    """Disputed and doubtful mail in turn: the key, and for the latter its number in the log."""
    most, opinions = skipped + QUEUE_LENGTH, desk.model.opinions
    doubtful: dict[bytes, int] = {}
    for piece in batched(desk.log.doubtful(), 200):
        numbers = {key: number for number, key in piece}
        doubtful |= {key: numbers[key] for key in opinions.undecided(numbers)}
        if len(doubtful) >= most:
            break
    pairs = zip_longest(((key, 0) for key in opinions.disputed(most)), doubtful.items())
    return list(islice((item for pair in pairs for item in pair if item), skipped, most))


def show(desk: Desk, asked: Asked) -> Page:
    skipped = asked.number("skipped") % 100_000
    waiting = queue(desk, skipped)
    # After an undo, that message comes first.
    key, number = _named(asked, "key", "number") or (waiting[0] if waiting else (b"", 0))
    entry, excerpt = _found(desk, key, number)
    values = {
        "waiting": len(waiting),
        "most_waiting": QUEUE_LENGTH,
        "skipped": skipped,
        "last": _named(asked, "last_key", "last_number"),
        "key": key,
        "number": number,
        "entry": entry,
        "excerpt": excerpt,
        "opinion": desk.model.opinions.on_key(key),
        "reading": excerpt and reading(desk.model, excerpt),
        "settings": desk.config.log,
    }
    return Page("review.html", values)


def answer(desk: Desk, asked: Asked) -> Done:
    key, number = _named(asked, "key", "number") or (b"", 0)
    if not (excerpt := _found(desk, key, number)[1]):
        raise SourceError("that message is no longer kept")
    notice = cast(desk, excerpt, asked("label"))
    # Mail is in the queue only while the administrator has no mark on it, so to forget is to undo.
    prefix = "" if asked("label") == "forget" else "last_"
    query = {f"{prefix}key": key.hex(), f"{prefix}number": number}
    return Done(f"/review?{urlencode(query | {'skipped': asked.number('skipped')})}", notice)


def _named(asked: Asked, key: str, number: str) -> tuple[bytes, int] | None:
    try:
        return (bytes.fromhex(asked(key)), asked.number(number)) if asked(key) else None
    except ValueError:
        return None


def _found(desk: Desk, key: bytes, number: int) -> tuple[Entry | None, Excerpt | None]:
    entry = next(desk.log.with_numbers([number]), None)
    if entry and entry.excerpt and entry.excerpt.key == key:
        return entry, entry.dated_excerpt()
    opinion = desk.model.opinions.on_key(key)
    return None, opinion.excerpt if opinion else None
