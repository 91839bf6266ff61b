"""Marks, which fix the verdict of a message and its near copies.

A mark holds for its sender, so to rescue an invoice does not vouch for a forgery of it. A spam
mark also holds for other senders, as spammers change theirs.
"""

from collections.abc import Sequence
from operator import attrgetter

from nbfilter.decide.index import Tables
from nbfilter.decide.message import Message
from nbfilter.store.tables import MARKS, Mark
from nbfilter.values import ADMINISTRATOR, Label


def on_copies(tables: Tables, names: Sequence[str], message: Message) -> list[Mark]:
    """By the user of these names or the administrator."""
    marks = tables.get(MARKS, message.fingerprint) if MARKS in tables.in_use else []
    return [mark for mark in marks if mark.owner in (*names, ADMINISTRATOR)]


def latest_for_sender(marks: Sequence[Mark], message: Message) -> Label | None:
    def holds(mark: Mark) -> bool:
        way = mark.identity, mark.network
        return message.came_by(*way) or (mark.label == "ham" and message.gains_from(*way))

    own = [mark for mark in marks if mark.sender == message.sender and holds(mark)]
    return max(own, key=attrgetter("turn")).label if own else None


def is_spam_from_another(marks: Sequence[Mark], message: Message) -> bool:
    senders = {mark.sender for mark in marks if mark.label == "spam"}
    # What was marked may have been a forgery of this very message.
    return bool(senders) and not (message.identity == "verified" and message.sender in senders)
