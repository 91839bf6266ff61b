"""Who taught what, and taking votes back."""

import time
from itertools import islice
from typing import Any, get_args

from nbfilter.console.desk import PAGE_ROWS, Asked, Desk, Done, Page
from nbfilter.console.messages import moment
from nbfilter.errors import ConfigError
from nbfilter.learn.audit import describe_set_aside
from nbfilter.mail.addresses import as_copied, as_pattern
from nbfilter.values import ADMINISTRATOR, LABELS, SOURCES, Kind, Selection

_FILTERS = ("user", "sender", "source", "kind", "label", "state", "since", "until")
# No address, and no login of a system: both have no spaces.
_THE_ADMINISTRATOR = "the administrator"


def show(desk: Desk, asked: Asked) -> Page:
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


def preview(desk: Desk, asked: Asked) -> Page:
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
        "form": {name: asked(name) for name in _FILTERS},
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
        moment(asked("since")),
        moment(asked("until")),
        label=asked("label") or None,  # type: ignore[arg-type]
        held_back=bool(asked("state")),
    )


def _to_undo(desk: Desk, asked: Asked, previewed_at: float) -> Selection:
    selection = _selection(desk, asked)
    if selection == Selection():
        raise ConfigError("say which votes to take back, as by their user, sender or time")
    until = previewed_at if selection.until is None else min(selection.until, previewed_at)
    return selection._replace(until=until)
