"""Marks, which fix the verdict of a message and its near copies.

A mark is filed for its sender, as that sender was verified or not. So to rescue an invoice does
not vouch for a forgery of it. A spam mark is also filed for any sender, as spammers change theirs.
Every mark is filed under its fingerprint alone too, so that other mail costs one look-up.

A rescue also teaches the shared model, which would then vouch for the forgery in the mark's place.
So what its lesson adds is filed too, to be left out for a near copy from any other sender.
But a text that was rescued from several senders belongs to none, such as a voicemail notice.
"""

from collections.abc import Iterator, Sequence

from nbfilter.decision.facts import MARK, RESCUE, Facts, key
from nbfilter.decision.message import Message
from nbfilter.mail.authentication import Identity
from nbfilter.values import ADMINISTRATOR, LABELS, Label

# A rescue's value is 1, and the size of its step in units of this.
_STEP = 1 << 21
# Each sender has a number up to this. Their sum and the sum of their squares tell if all are equal.
_SENDERS = 1 << 20
_ANY = "any"


def filed(
    user: str, label: Label, turn: int, fingerprint: int, sender: str, identity: Identity
) -> Iterator[tuple[int, int]]:
    """The keys of one mark, each with a value that is higher for a later mark."""
    value = 2 * turn + LABELS.index(label)
    yield _key("", fingerprint, identity=_ANY), value
    yield _key(user, fingerprint, sender, identity), value
    if label == "spam":
        yield _key(user, fingerprint), value


def filed_rescue(
    step: int, fingerprint: int, sender: str, identity: Identity
) -> Iterator[tuple[int, int]]:
    """The keys of one rescued lesson, each with what it adds there. Ham's steps are negative."""
    yield _key("", fingerprint, kind=RESCUE), 1 - step * _STEP
    yield _key("", fingerprint, sender, identity, RESCUE), 1
    number = key(0, sender) % _SENDERS + 1
    yield _key("sum", fingerprint, kind=RESCUE), number
    yield _key("squares", fingerprint, kind=RESCUE), number**2


def has_marked_copy(facts: Facts, message: Message) -> bool:
    """Whether anyone has marked a near copy. If not, the functions below find nothing."""
    return MARK in facts.kinds and facts.get(_key("", message.fingerprint, identity=_ANY)) > 0


def rescues_from_others(facts: Facts, message: Message) -> tuple[int, int] | None:
    """How many near copies were rescued, and their steps, if all were from one other sender."""
    if not (value := facts.get(_key("", message.fingerprint, kind=RESCUE))):
        return None
    for identity in filter(None, (*message.filed_under, message.gains_from)):
        if facts.get(_key("", message.fingerprint, message.sender, identity, RESCUE)):
            return None
    count = value % _STEP
    total, squares = (
        facts.get(_key(name, message.fingerprint, kind=RESCUE)) for name in ("sum", "squares")
    )
    return (count, -(value // _STEP)) if total**2 == count * squares else None


def from_this_sender(facts: Facts, names: Sequence[str], message: Message) -> Label | None:
    """The latest mark by the user of these names or the administrator."""
    copy = names, message.fingerprint, message.sender
    latest = max(_latest(facts, *copy, identity) for identity in message.filed_under)
    if message.gains_from:
        rescued = _latest(facts, *copy, message.gains_from)
        latest = max(latest, rescued if LABELS[rescued % 2] == "ham" else 0)
    return LABELS[latest % 2] if latest else None


def spam_from_another(facts: Facts, names: Sequence[str], message: Message) -> bool:
    if not _latest(facts, names, message.fingerprint):
        return False
    # What was marked may have been a forgery of this very message.
    forgery = names, message.fingerprint, message.sender, "failed"
    return message.identity != "verified" or not _latest(facts, *forgery)


def _latest(
    facts: Facts, names: Sequence[str], fingerprint: int, sender: str = "", identity: str = ""
) -> int:
    users = {*names, ADMINISTRATOR}
    return max(facts.get(_key(user, fingerprint, sender, identity)) for user in users)


def _key(
    user: str, fingerprint: int, sender: str = "", identity: str = "", kind: int = MARK
) -> int:
    return key(kind, f"{user}\0{fingerprint}\0{sender}\0{identity}")
