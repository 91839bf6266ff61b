"""The allow and block lists."""

import time
from collections import Counter
from urllib.parse import urlencode

from nbfilter.console.desk import PAGE_ROWS, Asked, Desk, Done, Page
from nbfilter.decide.lists import SAID, Entry, parse_entry
from nbfilter.errors import ConfigError
from nbfilter.mail.addresses import as_copied, as_pattern, readable_address
from nbfilter.mailboxes.settings import unaddressed
from nbfilter.messagelog.log import DAY


def show(desk: Desk, asked: Asked) -> Page:
    start, days = asked.number("start"), desk.config.log.days
    text = as_copied(asked("search"))
    found = [one for one in desk.model.lists.entries() if _holds(one, text)]
    entries = sorted(found, key=lambda one: -one.added_at)[start : start + PAGE_ROWS + 1]
    hits: Counter[str] = Counter()
    last: dict[str, int] = {}
    for name, hour, count in desk.log.counts(list(map(str, entries)), time.time() - days * DAY):
        hits[name] += count
        last[name] = max(hour, last.get(name, 0))
    values = {
        "search": asked("search"),
        "form": {name: asked(name) for name in ("pattern", "owner")},
        "rows": [(one, hits[str(one)], last.get(str(one))) for one in entries[:PAGE_ROWS]],
        "next_start": start + PAGE_ROWS if len(entries) > PAGE_ROWS else 0,
        "log_days": days,
        "believes_nobody": desk.config.dns == "off" and not desk.model.authserv_ids(),
    }
    return Page("lists.html", values)


def add(desk: Desk, asked: Asked) -> Done:
    return Done("/lists", add_entry(desk, asked))


def remove(desk: Desk, asked: Asked) -> Done:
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


def _holds(entry: Entry, text: str) -> bool:
    return any(
        text in name or text in readable_address(name) for name in (entry.pattern, entry.owner)
    )


def _entry(asked: Asked, pattern: str, owner: str) -> Entry:
    if asked("list") not in ("allow", "block"):
        raise ConfigError("press Allow or Block")
    return parse_entry("allow" if asked("list") == "allow" else "block", pattern, owner)
