"""Senders' records: how many of an address's messages people kept, rescued and junked.

There is one for each user and one for the site. Verified, failed and unknown mail from one address
have separate records, and a domain has none: anyone can have an address at gmail.com.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nbfilter.decision.facts import RECORD, Facts, key
from nbfilter.decision.message import Message
from nbfilter.mail.authentication import Identity
from nbfilter.values import Label, user_id

SITE = ""

# A From address that is not verified may be forged, so these tip only a doubtful message.
CORRESPONDENT_POINTS = -8.0
GOOD_FOR_USER_POINTS = -4.0
GOOD_FOR_SITE_POINTS = -2.0
BAD_FOR_SITE_POINTS = 4.0
# One user's slip must not cost a sender points with everyone.
JUNKED_FOR_SITE = 2

# A record's value is a sum of these. The ledger holds too few messages for a count to overflow.
_BITS = 21
KEPT, RESCUED, JUNKED = 1, 1 << _BITS, 1 << 2 * _BITS


class Record(NamedTuple):
    kept: int = 0
    rescued: int = 0
    junked: int = 0

    @property
    def good(self) -> int:
        return self.kept + self.rescued

    @property
    def is_good(self) -> bool:
        return self.good > 2 * self.junked

    def counts(self) -> list[str]:
        counts = zip(self._fields, self, strict=True)
        return [f"{name} {count} from this sender" for name, count in counts if count]


class Standing(NamedTuple):
    """What a sender's past is worth to one user: a verdict, or else points."""

    text: str
    label: Label | None = None
    points: float = 0.0


NONE = Record()


def standing(facts: Facts, names: Sequence[str], message: Message, wrote: bool) -> Standing | None:
    """`wrote` says that the user of these names has written to the sender."""
    sender, identity = message.sender, message.identity
    if not sender or not (RECORD in facts.kinds or wrote):
        return None
    verified = identity == "verified"
    # Spam often claims to be from its recipient, who has kept notes to themselves.
    if not verified and user_id(sender) in names:
        return None
    own = _record(facts, names, message) if any(names) else NONE
    if wrote and RECORD in facts.kinds and "verified" not in message.filed_under:
        # If their real mail is verified, this is hardly theirs.
        wrote = not facts.get(record_key(SITE, sender, "verified"))
    if own is NONE and not wrote:
        return _standing_with_site(_record(facts, [SITE], message))
    text = "the recipient " + ", ".join(["wrote to this sender"] * wrote + own.counts())
    # Where the sender is unknown, what was junked may have been forged and what was kept real.
    if own.junked > own.good + wrote and (verified or not (own.good or wrote)):
        return Standing(text, "spam")
    if own.rescued > own.junked or (wrote and verified and not own.junked):
        return Standing(text, "ham")
    if wrote and not own.junked:
        return Standing(text, points=CORRESPONDENT_POINTS)
    return Standing(text, points=GOOD_FOR_USER_POINTS if own.is_good else 0.0)


def _standing_with_site(record: Record) -> Standing | None:
    if record.rescued > record.junked:
        return Standing("the administrator rescued mail from this sender", "ham")
    if record.is_good:
        points = GOOD_FOR_SITE_POINTS
    elif record.junked >= JUNKED_FOR_SITE and not record.good:
        points = BAD_FOR_SITE_POINTS
    else:
        return None
    return Standing("people here " + ", ".join(record.counts()), points=points)


def record_key(owner: str, sender: str, identity: Identity) -> int:
    return key(RECORD, f"{owner}\0{sender}\0{identity}")


def _record(facts: Facts, owners: Sequence[str], message: Message) -> Record:
    if RECORD not in facts.kinds:
        return NONE
    value = 0
    for owner in owners:
        for identity in message.filed_under:
            value += facts.get(record_key(owner, message.sender, identity))
        if message.gains_from:
            other = facts.get(record_key(owner, message.sender, message.gains_from))
            value += other % JUNKED if _unpacked(other).is_good else 0
    return _unpacked(value)


def _unpacked(value: int) -> Record:
    return Record(value % RESCUED, value % JUNKED // RESCUED, value // JUNKED) if value else NONE
