"""The pages of logged mail: searching it, one message, and reviewing where a mark helps most."""

from itertools import islice, zip_longest
from typing import get_args
from urllib.parse import urlencode

from nbfilter.batches import batched
from nbfilter.bayes.fingerprint import fingerprint
from nbfilter.console.desk import PAGE_ROWS, Asked, Desk, Done, Page
from nbfilter.console.people import add_entry
from nbfilter.console.reading import outlook, reading
from nbfilter.decide.lists import patterns_for
from nbfilter.errors import ConfigError, SourceError
from nbfilter.mail.addresses import list_names, matching
from nbfilter.mailboxes.users import widened
from nbfilter.store.log.entry import Entry, Search, shown_subject
from nbfilter.values import ADMINISTRATOR, Excerpt, Label, Selection, Verdict, Vote

VERDICTS = (*get_args(Verdict), "rejected")
_BUTTONS: dict[str, Label | None] = {"spam": "spam", "ham": "ham", "forget": None}

_SEARCH_FIELDS = ("search", "id", "sender", "recipient", "verdict", "since", "until", "final")

QUEUE_LENGTH = 100
# A flood of copies of one spam must not make the page slow.
_MOST_READ = 3000


def search_page(desk: Desk, asked: Asked) -> Page:
    values = {
        "form": asked.form(*_SEARCH_FIELDS),
        "verdicts": VERDICTS,
        "entries": [],
        "log_days": desk.config.log.days,
    }
    if asked.error:
        return Page("messages.html", values)
    wanted = Search(
        asked("id"),
        asked("sender"),
        asked("recipient"),
        asked("verdict"),
        asked.moment("since"),
        asked.moment("until"),
        text=asked("search"),
        only_final=bool(asked("final")),
    )
    wanted = widened(desk.log, wanted, desk.config.rulebook)
    page = wanted._replace(before=asked.number("before"), after=asked.number("after"))
    entries = desk.log.page(page, PAGE_ROWS)
    count, newer = len(entries), 0
    if entries and (count == PAGE_ROWS or page.before or page.after):
        count, newer = desk.log.count(wanted, entries[0].number)
    return Page("messages.html", values | {"entries": entries, "count": count, "newer": newer})


def message_page(desk: Desk, asked: Asked) -> Page:
    copies = desk.log.with_id(asked("id"))
    if not copies:
        values = {"title": "No such message", "error": _gone(desk)}
        return Page("problem.html", values, 404)
    entry, opinions = _chosen(copies, asked), desk.model.opinions
    if entry.excerpt:
        opinion = opinions.on_key(entry.excerpt.key)
    else:
        opinion = opinions.on_logged(entry.sender, entry.header_digest, entry.time)
    addresses = list(map(desk.config.feedback.user, entry.recipients))
    behind = [mailbox for one in addresses for mailbox in desk.config.rulebook.mailboxes(one)]
    owners = dict.fromkeys(addresses + behind)
    names = list_names(entry.excerpt) if entry.excerpt else []
    patterns = [pattern for pattern, _ in patterns_for(entry.sender, *names)]
    concerned = {"", *(pattern for owner in owners for pattern in matching(owner))}
    values = {
        "entry": entry,
        "copies": [copy for copy in copies if copy is not entry],
        "opinion": opinion,
        "is_marked": entry.excerpt and opinions.count(_own_marks(entry.excerpt)),
        "reading": entry.excerpt and reading(desk.model, entry.excerpt),
        "why_no_text": desk.config.log.why_no_text(entry),
        "owners": list(owners),
        "listed": [
            one for one in desk.model.lists.having("pattern", patterns) if one.owner in concerned
        ],
        "form": {name: asked.fields.get(name) for name in ("pattern", "owner")},
    }
    return Page("message.html", values)


def mark(desk: Desk, asked: Asked) -> Done:
    entry = _logged(desk, asked)
    if not (excerpt := entry.dated_excerpt()):
        raise SourceError(f"this message cannot be marked, as {desk.config.log.why_no_text(entry)}")
    notice = cast(desk, excerpt, asked("label"))
    now, is_void = outlook(desk, entry, excerpt, _BUTTONS[asked("label")])
    return Done(_path(entry), f"{notice} {now}", is_void)


def list_sender(desk: Desk, asked: Asked) -> Done:
    entry = _logged(desk, asked)
    if "owner" not in asked.fields:
        raise ConfigError("choose whom the entry is for")
    notice = add_entry(desk, asked)
    meant: Label = "ham" if asked("list") == "allow" else "spam"
    now, is_void = outlook(desk, entry, entry.excerpt, meant)
    return Done(_path(entry), f"{notice} {now}", is_void)


def cast(desk: Desk, excerpt: Excerpt, word: str) -> str:
    """Give or take back the administrator's mark, and say so."""
    if word not in _BUTTONS:
        raise ConfigError("a message is marked as spam or as ham")
    if label := _BUTTONS[word]:
        desk.model.teach([Vote(excerpt, label, "mark", ADMINISTRATOR, "console")], fit=False)
    else:
        desk.model.undo(_own_marks(excerpt), fit=False)
    desk.model.fit_if_quick()
    done = f"Marked as {'spam' if label == 'spam' else 'good'}" if label else "Mark taken back"
    return f"{done}: the message from {excerpt.sender or 'nobody'}."


def _own_marks(excerpt: Excerpt) -> Selection:
    return Selection(ADMINISTRATOR, kind="mark", key=excerpt.key)


def _logged(desk: Desk, asked: Asked) -> Entry:
    if copies := desk.log.with_id(asked("id")):
        return _chosen(copies, asked)
    raise _gone(desk)


def _chosen(copies: list[Entry], asked: Asked) -> Entry:
    return next((copy for copy in copies if copy.number == asked.number("copy")), copies[0])


def _gone(desk: Desk) -> SourceError:
    return SourceError(f"it is not in the log, which holds the last {desk.config.log.days} days")


def _path(entry: Entry) -> str:
    return f"/messages/{entry.id}?copy={entry.number}"


def review_queue(desk: Desk, skipped: int = 0) -> list[tuple[bytes, int]]:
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


def review_page(desk: Desk, asked: Asked) -> Page:
    skipped = asked.number("skipped") % 100_000
    waiting = review_queue(desk, skipped)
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


def review_mark(desk: Desk, asked: Asked) -> Done:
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
    now, is_void = outlook(desk, entry, excerpt, _BUTTONS[asked("label")])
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
