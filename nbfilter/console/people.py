"""The pages on senders and users: the lists, who taught what, and one user."""

import sys
import time
from collections import Counter
from itertools import islice
from typing import Any, get_args
from urllib.parse import urlencode

from nbfilter.console.desk import PAGE_ROWS, Asked, Desk, Done, Page
from nbfilter.decide.lists import SAID, ListEntry, parse_entry
from nbfilter.errors import ConfigError
from nbfilter.learn.audit import describe_set_aside
from nbfilter.mail.addresses import as_copied, as_pattern, readable_address
from nbfilter.mailboxes.settings import unaddressed
from nbfilter.report.profile import in_words, profile
from nbfilter.store.log.reader import DAY
from nbfilter.values import ADMINISTRATOR, LABELS, SOURCES, Kind, Selection

_FILTERS = ("user", "sender", "source", "kind", "label", "state", "since", "until")
# No address, and no login of a system: both have no spaces.
_THE_ADMINISTRATOR = "the administrator"


def lists_page(desk: Desk, asked: Asked) -> Page:
    start, days = asked.number("start"), desk.config.log.days
    text = as_copied(asked("search"))
    end = start + PAGE_ROWS + 1
    # A search reads them all, as it also matches a domain in punycode as people write it.
    newest = desk.model.lists.newest(sys.maxsize if text else end)
    entries = [one for one in newest if _holds(one, text)][start:end]
    hits: Counter[str] = Counter()
    last: dict[str, int] = {}
    for name, hour, count in desk.log.counts(list(map(str, entries)), time.time() - days * DAY):
        hits[name] += count
        last[name] = max(hour, last.get(name, 0))
    values = {
        "search": asked("search"),
        "form": asked.form("pattern", "owner"),
        "rows": [(one, hits[str(one)], last.get(str(one))) for one in entries[:PAGE_ROWS]],
        "next_start": start + PAGE_ROWS if len(entries) > PAGE_ROWS else 0,
        "log_days": days,
        "believes_nobody": desk.config.dns == "off" and not desk.model.authserv_ids(),
    }
    return Page("lists.html", values)


def add_to_list(desk: Desk, asked: Asked) -> Done:
    return Done("/lists", add_entry(desk, asked))


def remove_from_list(desk: Desk, asked: Asked) -> Done:
    entry = _entry(asked, asked("pattern"), asked("owner"))
    [change] = desk.model.lists.remove([entry])
    return Done(f"/lists?{urlencode({'search': asked('search')})}", f"{SAID[change]}: {entry}.")


def add_entry(desk: Desk, asked: Asked) -> str:
    typed = asked("pattern")
    is_list_id = typed.startswith("<") and "@" not in typed
    entry = _entry(
        asked,
        typed if is_list_id else as_pattern(typed),
        desk.config.feedback.owner(asked("owner")),
    )
    [change] = desk.model.lists.add([entry])
    why = unaddressed(entry.owner)
    return f"{SAID[change]}: {entry}." + (f" But {why}." if why else "")


def _holds(entry: ListEntry, text: str) -> bool:
    return any(
        text in name or text in readable_address(name) for name in (entry.pattern, entry.owner)
    )


def _entry(asked: Asked, pattern: str, owner: str) -> ListEntry:
    if asked("list") not in ("allow", "block"):
        raise ConfigError("press Allow or Block")
    return parse_entry("allow" if asked("list") == "allow" else "block", pattern, owner)


def learning_page(desk: Desk, asked: Asked) -> Page:
    model = desk.model
    set_aside = model.status().held_back
    names = {one.user for one in set_aside}
    voters = [(voter, voter.user in names) for voter in model.opinions.voters()]
    voters.sort(key=lambda pair: (not pair[1], -pair[0].messages))
    selection = None if asked.error else _selection(desk, asked)
    values = {
        "voters": voters[:PAGE_ROWS],
        "more_voters": max(len(voters) - PAGE_ROWS, 0),
        "not_ready_reason": model.scorer().not_ready_reason,
        "set_aside": describe_set_aside(set_aside) if set_aside else None,
        "labels": LABELS,
        "sources": SOURCES,
        "kinds": get_args(Kind),
    }
    return Page("learning.html", values | _votes(desk, asked, selection))


def undo_page(desk: Desk, asked: Asked) -> Page:
    # What is cast while the preview is being read must not be undone unseen.
    now = time.time()
    selection = _to_undo(desk, asked, now)
    values = {"previewed_at": repr(now)}
    return Page("undo.html", values | _votes(desk, asked, selection))


def undo(desk: Desk, asked: Asked) -> Done:
    try:
        selection = _to_undo(desk, asked, float(asked("previewed_at")))
    except ValueError:
        raise ConfigError("look at the preview first") from None
    count = desk.model.undo(selection, fit=False)
    later = "" if desk.model.fit_if_quick() else " The shared model follows at its next fit."
    return Done("/learning", f"Votes taken back: {count:,}.{later}")


def _votes(desk: Desk, asked: Asked, selection: Selection | None) -> dict[str, Any]:
    start = asked.number("start")
    votes = desk.model.history(selection, start + PAGE_ROWS) if selection else ()
    return {
        "form": asked.form(*_FILTERS),
        "administrator": _THE_ADMINISTRATOR,
        "votes": list(islice(votes, start, None)),
        "start": start,
        "rows": PAGE_ROWS,
        "count": desk.model.opinions.count(selection) if selection else 0,
    }


def _selection(desk: Desk, asked: Asked) -> Selection:
    if not all(asked(name).isprintable() for name in _FILTERS):
        raise ConfigError("a search cannot hold control characters")
    user = desk.config.feedback.user(as_copied(asked("user"))) or None
    if asked("user") and not user:
        raise ConfigError("name a user, such as bob@example.com")
    return Selection(
        ADMINISTRATOR if asked("user") == _THE_ADMINISTRATOR else user,
        as_pattern(asked("sender")) if asked("sender") else None,
        asked("source") or None,
        asked("kind") or None,  # type: ignore[arg-type]
        asked.moment("since"),
        asked.moment("until"),
        label=asked("label") or None,  # type: ignore[arg-type]
        held_back=bool(asked("state")),
    )


def _to_undo(desk: Desk, asked: Asked, previewed_at: float) -> Selection:
    selection = _selection(desk, asked)
    if selection == Selection():
        raise ConfigError("say which votes to take back, as by their user, sender or time")
    until = previewed_at if selection.until is None else min(selection.until, previewed_at)
    return selection._replace(until=until)


def user_page(desk: Desk, asked: Asked) -> Page:
    values = {"typed": asked("user"), "found": None, "log_days": desk.config.log.days}
    if asked.error or not asked("user"):
        return Page("user.html", values)
    user = desk.config.feedback.user(as_copied(asked("user")))
    if not user or user.startswith("@") or not user.isprintable():
        raise ConfigError("name one user, such as bob@example.com")
    found = profile(desk.model, desk.log, desk.config.rulebook, user)
    return Page("user.html", values | {"found": found, "policy": in_words(found.policy)})
