"""The pages of logged mail: searching the log, and one message from it."""

from datetime import datetime
from typing import get_args

from nbfilter.console import lists
from nbfilter.console.desk import PAGE_ROWS, Asked, Desk, Done, Page
from nbfilter.console.outlook import outlook
from nbfilter.console.reading import reading
from nbfilter.decide.patterns import matching
from nbfilter.errors import ConfigError, SourceError
from nbfilter.mail.mailing_lists import as_address, list_names
from nbfilter.messagelog.aliased import widened
from nbfilter.messagelog.entry import Entry, Search
from nbfilter.values import ADMINISTRATOR, Excerpt, Label, Selection, Verdict, Vote

VERDICTS = (*get_args(Verdict), "rejected")
LABELS: dict[str, Label | None] = {"spam": "spam", "ham": "ham", "forget": None}

_FILTERS = ("search", "id", "sender", "recipient", "verdict", "since", "until", "final")


def search(desk: Desk, asked: Asked) -> Page:
    values = {
        "form": {name: asked(name) for name in _FILTERS},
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
        moment(asked("since")),
        moment(asked("until")),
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


def show(desk: Desk, asked: Asked) -> Page:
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
    owners, patterns = dict.fromkeys(addresses + behind), matching(entry.sender)
    for name in list_names(entry.excerpt) if entry.excerpt else ():
        patterns += [name, *matching(as_address(name))]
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
            one
            for one in desk.model.lists.entries()
            if one.pattern in patterns and one.owner in concerned
        ],
        "form": {name: asked.fields.get(name) for name in ("pattern", "owner")},
    }
    return Page("message.html", values)


def mark(desk: Desk, asked: Asked) -> Done:
    entry = _logged(desk, asked)
    if not (excerpt := entry.dated_excerpt()):
        raise SourceError(f"this message cannot be marked, as {desk.config.log.why_no_text(entry)}")
    notice = cast(desk, excerpt, asked("label"))
    now, is_void = outlook(desk, entry, excerpt, LABELS[asked("label")])
    return Done(_path(entry), f"{notice} {now}", is_void)


def list_sender(desk: Desk, asked: Asked) -> Done:
    entry = _logged(desk, asked)
    if "owner" not in asked.fields:
        raise ConfigError("choose whom the entry is for")
    notice = lists.add_entry(desk, asked)
    meant: Label = "ham" if asked("list") == "allow" else "spam"
    now, is_void = outlook(desk, entry, entry.excerpt, meant)
    return Done(_path(entry), f"{notice} {now}", is_void)


def cast(desk: Desk, excerpt: Excerpt, word: str) -> str:
    """Give or take back the administrator's mark, and say so."""
    if word not in LABELS:
        raise ConfigError("a message is marked as spam or as ham")
    if label := LABELS[word]:
        desk.model.teach([Vote(excerpt, label, "mark", ADMINISTRATOR, "console")], fit=False)
    else:
        desk.model.undo(_own_marks(excerpt), fit=False)
    desk.model.fit_if_quick()
    done = f"Marked as {'spam' if label == 'spam' else 'good'}" if label else "Mark taken back"
    return f"{done}: the message from {excerpt.sender or 'nobody'}."


def moment(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp() if text else None
    except (ValueError, OverflowError):
        raise ConfigError(f"{text!r} is no time; write 2027-01-31, or 2027-01-31 14:00") from None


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
