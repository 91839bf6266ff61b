"""The mail that tells a user what went to their Junk.

Their own Junk folder says that best. Where no mailbox can be read, the log stands in for it.
"""

import re
import time
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple, Self, get_args

import msgspec

from nbfilter.mail.addresses import authors
from nbfilter.mail.headers import first_value, shown_value
from nbfilter.mail.spacing import unstacked
from nbfilter.mail.stamp import SUBJECT_TAG
from nbfilter.mailboxes.folders import Account, Role
from nbfilter.mailboxes.notes import short_hash
from nbfilter.mailboxes.sync import ORDERED, tagger_of
from nbfilter.report.wording import count
from nbfilter.store.log.entry import Entry, shortened
from nbfilter.store.log.reader import DAY, HOUR
from nbfilter.values import printable

MOST_LISTED = 20
FIRST_DAYS = 7
_DAYS = {"daily": 1, "weekly": 7}
# The timer does not run to the second, and mail can turn up after the time that it bears.
_EARLY, _LATE = 3 * HOUR, HOUR
_ALL_BUT_JUNK = {None, *get_args(Role)} - {"junk"}
_POINTS = re.compile(r"score=(-?\d+\.?\d*) required=(-?\d+\.?\d*)")
_ID = re.compile(r"\bid=(\w+)")
# Mail programs make a link of whatever looks like a domain or has a scheme.
_DOT = re.compile(r"(?<=[^\W_])[.。](?=[^\W\d_]|\d+\.\d)")
_COLON = re.compile(r"(?<=[^\W\d]):(?=\S)")
_PLAIN_ADDRESS = re.compile(r"(?!.*www\.)[\w.+=-]+@[\w.-]+")
_NO_MARKUP = str.maketrans("<>\\`", "()/'")


class Junked(NamedTuple):
    is_ordered: bool
    """By a block or a mark, which leaves little doubt."""
    margin: float
    """Its points above the threshold."""
    time: float
    id: str
    sender: str
    subject: str


class Sent(msgspec.Struct):
    """What is remembered of a user's last digest."""

    time: float = 0.0
    ids: list[str] = []
    """Of the mail that the next one will see again."""

    @classmethod
    def load(cls, note: str) -> Self:
        return msgspec.json.decode(note, type=cls) if note else cls()

    def is_due(self, period: str, now: float) -> bool:
        return period in _DAYS and now >= self.time + _DAYS[period] * DAY - _EARLY

    def since(self, now: float) -> float:
        return self.time - _LATE if self.time else now - FIRST_DAYS * DAY

    def news(self, found: Iterable[Junked]) -> list[Junked]:
        """The most doubtful first."""
        return sorted({one.id: one for one in found if one.id not in self.ids}.values())

    def followed_by(self, found: Iterable[Junked], now: float) -> str:
        ids = sorted({one.id for one in found if one.time >= now - _LATE})
        return msgspec.json.encode(Sent(now, ids)).decode()


def in_junk(account: Account, since: float) -> Iterator[Junked]:
    unread = [
        item
        for item in account.items(_ALL_BUT_JUNK)
        if item.arrived >= since and item.flags.isdisjoint(("\\seen", "\\deleted"))
    ]
    for item, header in account.glance(unread):
        ours, tagger = first_value(header, "x-nbfilter"), tagger_of(header)
        if not header or (ours and tagger in (None, "unfiled")):  # The user put it there.
            continue
        points, id = _POINTS.search(first_value(header, "x-spam-status")), _ID.search(ours)
        yield Junked(
            tagger == "ordered",
            float(points[1]) - float(points[2]) if points else 0.0,
            item.arrived,
            id[1] if id else f"{short_hash(header):x}",
            "".join(authors(first_value(header, "from").encode())[:1]),
            re.sub(rf"(?i)^(?:{SUBJECT_TAG} ?)+", "", shown_value(header, "subject")),
        )


def in_log(entries: Iterable[Entry], voted_on: Container[int]) -> Iterator[Junked]:
    """`voted_on` has the header digests of the mail that the user has seen."""
    for one in entries:
        if one.is_filed and one.header_digest not in voted_on:
            is_ordered = one.reason in ORDERED
            subject = "(subject not kept)" if one.subject is None else one.subject
            yield Junked(
                is_ordered, one.score - one.required, one.time, one.id, one.sender, subject
            )


def written(junked: list[Junked]) -> tuple[str, str]:
    """Its subject and its text."""
    news = count(len(junked), "new message")
    lines = [
        f"The spam filter put {news} in your Junk folder.",
        "The most doubtful come first.",
        "",
    ]
    for one in junked[:MOST_LISTED]:
        sender = one.sender if _PLAIN_ADDRESS.fullmatch(one.sender) else _harmless(one.sender)
        lines += [
            f"{time.strftime('%d %b %H:%M', time.localtime(one.time))}  "
            f"from {shortened(sender, 55) or 'nobody'}",
            f"    {_harmless(shortened(one.subject, 64)) or '(no subject)'}",
        ]
    if rest := junked[MOST_LISTED:]:
        lines += ["", f"The other {len(rest):,} are more surely spam."]
    lines += [
        "",
        "To rescue a message, open your Junk folder and move it to your inbox.",
        "The filter learns from that. If all of these are spam, do nothing.",
    ]
    return f"{news} in your Junk folder", "\n".join(lines) + "\n"


def _harmless(text: str) -> str:
    return printable(unstacked(_COLON.sub("[:]", _DOT.sub("[.]", text.translate(_NO_MARKUP)))))
