"""What a sender's past is worth: how much of their mail people kept, rescued and junked.

Each user has a history of each sender, and so has the site. Only that of a verified sender who
speaks for one author settles a verdict. Any other gives points, which a firm model outweighs.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nbfilter.decide.index import Tables
from nbfilter.decide.message import Message
from nbfilter.mail.mailing_lists import as_list_id
from nbfilter.store.ledger import stored_user
from nbfilter.store.tables import HISTORY, SITE, Past
from nbfilter.values import Label, user_id

RESCUED_POINTS = -20.0
WRITTEN_TO_POINTS = -8.0
KEPT_POINTS = -4.0
KEPT_HERE_POINTS = -2.0
JUNKED_POINTS = 8.0
DOUBTED_POINTS = 4.0
# Against other people's word, or for other people, one move to Junk may be a slip.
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


def weigh(tables: Tables, names: Sequence[str], message: Message, wrote_at: int) -> Evidence | None:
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
    # Where nothing shows where mail came from, what was junked may have been a forgery.
    points = JUNKED_POINTS if message.network else DOUBTED_POINTS
    return Evidence(text, points, "spam" if settles else None)


def past(tables: Tables, names: Sequence[str], address: str) -> list[Past]:
    """Of all mail with this From address, wherever it came from."""
    return [row for name in names if name for row in _past(tables, stored_user(name), address)]


def junked_at(rows: Sequence[Past], message: Message | None = None) -> int:
    """When mail was last junked that may have been from the real owner of the address."""
    real = ("verified",) if message and message.identity == "verified" else ("verified", "unknown")
    return max((row.junked_at for row in rows if row.identity in real), default=0)


def is_known_list(tables: Tables, address: str) -> bool:
    """Whether people here keep mail from a mailing list with this address."""
    return bool(_past(tables, SITE, as_list_id(address)))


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


def _tally(rows: Sequence[Past], message: Message) -> Tally:
    kept = rescued = junked = 0
    for row in rows:
        is_same = message.came_by(row.identity, row.network)
        is_favour = row.kept + row.rescued > row.junked
        if is_same or (is_favour and message.gains_from(row.identity, row.network)):
            kept, rescued = kept + row.kept, rescued + row.rescued
            junked += row.junked * is_same
    return Tally(kept, rescued, junked)
