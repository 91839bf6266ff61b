"""What people did with earlier mail: their marks on near copies, and each sender's history.

A sender who is not verified is an address together with where it came from.

A mark holds for its sender, so to rescue an invoice does not vouch for a forgery of it. A spam mark
also holds for other senders, as spammers change theirs.

A history counts how much of a sender's mail was kept, rescued and junked. Each user has one, and so
has the site. Only that of a verified sender who speaks for one author settles a verdict. Any other
gives points, which a firm model outweighs.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from nbfilter.decide.index import Tables
from nbfilter.decide.message import Incoming
from nbfilter.mail.origin import ANYWHERE
from nbfilter.store.ledger import stored_user
from nbfilter.store.tables import HISTORY, MARKS, SITE, Mark, Past
from nbfilter.values import ADMINISTRATOR, Label, user_id

RESCUED_POINTS = -20.0
WRITTEN_TO_POINTS = -8.0
KEPT_POINTS = -4.0
KEPT_HERE_POINTS = -2.0
JUNKED_POINTS = 8.0
DOUBTED_POINTS = 4.0
# Against other people's votes, or for other people, one move to Junk may be a slip.
MORE_THAN_A_SLIP = 2


class Evidence(NamedTuple):
    text: str
    points: float = 0.0
    label: Label | None = None
    """The verdict, if it settles one."""


class Tally(NamedTuple):
    kept: int = 0
    rescued: int = 0
    junked: int = 0

    @property
    def good(self) -> int:
        return self.kept + self.rescued

    def counts(self) -> list[str]:
        counts = zip(self._fields, self, strict=True)
        return [f"{name} {count} from this sender" for name, count in counts if count]


def marks_on_copies(tables: Tables, names: Sequence[str], message: Incoming) -> list[Mark]:
    """By the user of these names or the administrator."""
    marks = tables.get(MARKS, message.fingerprint) if MARKS in tables.in_use else []
    return [mark for mark in marks if mark.owner in (*names, ADMINISTRATOR)]


def marked_for_sender(marks: Sequence[Mark], message: Incoming) -> Label | None:
    own = [
        mark
        for mark in marks
        if mark.sender == message.sender
        and (_is_same(mark, message) or (mark.label == "ham" and _may_help(mark, message)))
    ]
    return max(own, key=attrgetter("turn")).label if own else None


def is_spam_from_another(marks: Sequence[Mark], message: Incoming) -> bool:
    senders = {mark.sender for mark in marks if mark.label == "spam"}
    # What was marked may have been a forgery of this very message.
    return bool(senders) and not (message.identity == "verified" and message.sender in senders)


def weigh(
    tables: Tables, names: Sequence[str], message: Incoming, wrote_at: int
) -> Evidence | None:
    """`wrote_at` is when the user of these names last wrote to the sender's address, or 0."""
    is_verified = message.identity == "verified"
    # Spam often claims to be from its recipient, who has kept notes to themselves.
    if not (is_verified or message.network) and user_id(message.sender) in names:
        return None
    own_past, site_past = past(tables, names, message.sender), _past(tables, SITE, message.sender)
    if not (own_past or site_past or wrote_at):
        return None
    own, site = _tally(own_past, message), _tally(site_past, message)
    if not (is_verified or own.good or site.good) and any(map(_is_good, own_past + site_past)):
        wrote_at = 0  # Their real mail comes from elsewhere.
    settles = is_verified and not message.has_many_authors
    if not (any(own) or wrote_at):
        return _for_the_site(site, settles)

    text = "the recipient " + ", ".join(["wrote to this sender"] * bool(wrote_at) + own.counts())
    if not own.junked:
        if own.rescued or wrote_at:
            points = RESCUED_POINTS if own.rescued else WRITTEN_TO_POINTS
            return Evidence(text, points, "ham" if settles else None)
        return _rescued_here(settles) if site.rescued > site.junked else Evidence(text, KEPT_POINTS)
    if own.good or message.has_many_authors or wrote_at > junked_at(own_past, message):
        return Evidence(f"{text}, so the content decides")
    if site.good:
        points = DOUBTED_POINTS if own.junked >= MORE_THAN_A_SLIP else 0.0
        return Evidence(f"{text}, whose mail others here keep", points)
    junked = [row for row in own_past if row.junked]
    if settles and any(row.identity == "verified" for row in junked):
        return Evidence(text, JUNKED_POINTS, "spam")
    # Where nothing shows where mail came from, what was junked may have been a forgery.
    is_placed = message.network and any(row.network == message.network for row in junked)
    return Evidence(text, JUNKED_POINTS if is_placed else DOUBTED_POINTS)


def past(tables: Tables, names: Sequence[str], address: str) -> list[Past]:
    """Of all mail with this From address, wherever it came from."""
    return [row for name in names if name for row in _past(tables, stored_user(name), address)]


def junked_at(rows: Sequence[Past], message: Incoming | None = None) -> int:
    """When mail was last junked that may have been from the real owner of the address."""
    if message and message.identity == "verified":
        rows = [row for row in rows if _is_same(row, message) or _may_harm(row, message)]
    return max((row.junked_at for row in rows if row.identity != "failed"), default=0)


def _for_the_site(site: Tally, settles: bool) -> Evidence | None:
    if site.rescued > site.junked:
        return _rescued_here(settles)
    if site.good > 2 * site.junked:
        points = KEPT_HERE_POINTS
    elif site.junked >= MORE_THAN_A_SLIP and not site.good:
        points = DOUBTED_POINTS
    else:
        return None
    return Evidence("people here " + ", ".join(site.counts()), points)


def _rescued_here(settles: bool) -> Evidence:
    text = "the administrator rescued mail from this sender"
    return Evidence(text, RESCUED_POINTS, "ham" if settles else None)


def _past(tables: Tables, owner: str, name: str) -> list[Past]:
    return tables.get(HISTORY, name, owner) if name else []


def _is_good(row: Past) -> bool:
    return row.identity != "failed" and row.kept + row.rescued > row.junked


def _tally(rows: Sequence[Past], message: Incoming) -> Tally:
    kept = rescued = junked = 0
    for row in rows:
        is_same = _is_same(row, message)
        is_favour = row.kept + row.rescued > row.junked
        if is_same or (_may_help(row, message) if is_favour else _may_harm(row, message)):
            kept, rescued = kept + row.kept, rescued + row.rescued
            junked += row.junked * (is_same or not is_favour)
    return Tally(kept, rescued, junked)


# Whether earlier mail with the same From address was this sender's:


def _is_same(earlier: Mark | Past, message: Incoming) -> bool:
    is_near = earlier.identity == "verified" or earlier.network in (message.network, ANYWHERE)
    return earlier.identity == message.identity and is_near


def _may_help(earlier: Mark | Past, message: Incoming) -> bool:
    """One of the two was not checked, and what is in its favour counts."""
    if message.identity == "verified":
        return earlier.identity == "unknown"
    return message.is_unchecked and earlier.network in (message.network, ANYWHERE)


def _may_harm(earlier: Past, message: Incoming) -> bool:
    """It was not verified, as before we checked, but nothing shows that it came from elsewhere."""
    is_near = earlier.network in (message.network, ANYWHERE, "")
    return message.identity == "verified" and earlier.identity == "unknown" and is_near
