"""Going through the mail on which the administrator's word helps most."""

from itertools import islice, zip_longest
from urllib.parse import urlencode

from nbfilter.batches import batched
from nbfilter.bayes.fingerprint import fingerprint
from nbfilter.console.desk import Asked, Desk, Done, Page
from nbfilter.console.messages import LABELS, cast
from nbfilter.console.outlook import outlook
from nbfilter.console.reading import reading
from nbfilter.errors import SourceError
from nbfilter.messagelog.entry import Entry, shown_subject
from nbfilter.values import Excerpt

QUEUE_LENGTH = 100
# A flood of copies of one spam must not make the page slow.
_MOST_READ = 3000


def queue(desk: Desk, skipped: int = 0) -> list[tuple[bytes, int]]:
    """Disputed and doubtful mail in turn: the key, and for the latter its number in the log.

    Of near copies it has one, and none once the administrator has marked one.
    """
    most, opinions = skipped + QUEUE_LENGTH, desk.model.opinions
    doubtful: dict[bytes, int] = {}
    known = opinions.marked_fingerprints()
    disputed = opinions.disputed(most, known)
    for piece in batched(islice(desk.log.doubtful(), _MOST_READ), QUEUE_LENGTH):
        numbers = {key: number for number, key in piece}
        for entry in desk.log.with_numbers(numbers[key] for key in opinions.undecided(numbers)):
            if entry.excerpt and (copy := fingerprint(entry.excerpt)) not in known:
                known.add(copy)
                doubtful[entry.excerpt.key] = entry.number
        if len(doubtful) >= most:
            break
    pairs = zip_longest(((key, 0) for key in disputed), doubtful.items())
    return list(islice((item for pair in pairs for item in pair if item), skipped, most))


def show(desk: Desk, asked: Asked) -> Page:
    skipped = asked.number("skipped") % 100_000
    waiting = queue(desk, skipped)
    # After an undo, that message comes first.
    key, number = _named(asked) or (waiting[0] if waiting else (b"", 0))
    entry, excerpt = _found(desk, key, number)
    user = next(iter(entry.recipients), None) if entry else None
    values = {
        "waiting": len(waiting),
        "most_waiting": QUEUE_LENGTH,
        "skipped": skipped,
        "last": asked.reviewed and _found(desk, *asked.reviewed[-1])[1],
        "key": key,
        "number": number,
        "entry": entry,
        "excerpt": excerpt,
        "subject": entry.subject if entry else excerpt and shown_subject(excerpt),
        "now": excerpt and desk.model.classify(excerpt, user),
        "opinion": desk.model.opinions.on_key(key),
        "reading": excerpt and reading(desk.model, excerpt),
        "settings": desk.config.log,
    }
    return Page("review.html", values)


def answer(desk: Desk, asked: Asked) -> Done:
    """What to undo is not taken from the form, which may be older than the latest mark."""
    query: dict[str, object] = {"skipped": asked.number("skipped")}
    is_undo, reviewed = asked("label") == "forget", asked.reviewed
    if is_undo and not reviewed:
        return Done(f"/review?{urlencode(query)}", "There is nothing to undo.", True)
    named = reviewed[-1] if is_undo else _named(asked) or (b"", 0)
    entry, excerpt = _found(desk, *named)
    notice = excerpt and cast(desk, excerpt, asked("label"))
    reviewed[:] = [one for one in reviewed if one[0] != named[0]]
    if not excerpt:
        raise SourceError("that message is no longer kept")
    if is_undo:
        query |= {"key": named[0].hex(), "number": named[1]}
    else:
        reviewed.append(named)
    now, is_void = outlook(desk, entry, excerpt, LABELS[asked("label")])
    return Done(f"/review?{urlencode(query)}", f"{notice} {now}", is_void)


def _named(asked: Asked) -> tuple[bytes, int] | None:
    try:
        return (bytes.fromhex(asked("key")), asked.number("number")) if asked("key") else None
    except ValueError:
        return None


def _found(desk: Desk, key: bytes, number: int) -> tuple[Entry | None, Excerpt | None]:
    entry = next(desk.log.with_numbers([number]), None)
    if entry and entry.excerpt and entry.excerpt.key == key:
        return entry, entry.dated_excerpt()
    opinion = desk.model.opinions.on_key(key)
    return None, opinion.excerpt if opinion else None
