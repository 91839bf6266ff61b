"""What the way in which a user keeps a message says about it."""

from typing import Literal, NamedTuple

from nbfilter.mail.headers import first_value
from nbfilter.mail.unwrapping import bears_spam_verdict
from nbfilter.mailboxes.accounts import Item
from nbfilter.mailboxes.keywords import keyword_label
from nbfilter.values import Basis, Label

# How long users have to rescue what nbfilter tagged, before their silence counts as a vote.
JUNK_WAIT = 3 * 86_400

Tagger = Literal["nbfilter", "other", "unfiled", "ordered"] | None
"""The filter that delivered a message as spam, if any did.

`unfiled` is spam by a verdict of ours that no rule acts on, as in a trial. `ordered` is spam that
we tagged on somebody's word, whatever it says.
"""
OURS: tuple[Tagger, ...] = ("nbfilter", "ordered")

_ORDERS = ("reason=blocked", "reason=marked", "reason=record", "reason=gtube")


def tagger_of(raw: bytes) -> Tagger:
    ours = first_value(raw, "x-nbfilter")
    if (not ours or "mode=trial" in ours) and bears_spam_verdict(raw):
        return "other"
    if "verdict=spam" not in ours:
        return None
    if "mode=" in ours:
        return "unfiled"
    return "ordered" if any(order in ours for order in _ORDERS) else "nbfilter"


class Filing(NamedTuple):
    """One message, over all its copies."""

    in_junk: bool
    keyword: Label | None
    read: bool
    kept: bool
    """Answered or archived."""
    has_waited: bool = False
    """It is in Junk, and arrived more than JUNK_WAIT ago."""
    in_inbox: bool = False
    answered: bool = False

    @classmethod
    def of(cls, copies: list[Item], now: float) -> "Filing":
        junk = [item for item in copies if item.role == "junk"]
        copies = junk or copies
        return cls(
            bool(junk),
            keyword_label(frozenset().union(*(item.flags for item in copies))),
            any("\\seen" in item.flags for item in copies),
            any("\\answered" in item.flags or item.role == "archive" for item in copies),
            any(item.arrived < now - JUNK_WAIT for item in junk),
            any(item.role == "inbox" for item in copies),
            any("\\answered" in item.flags for item in copies),
        )


class Opinion(NamedTuple):
    label: Label
    deliberate: bool
    """A correction, as against mail that was merely left where it was."""
    merely_read: bool = False

    @property
    def basis(self) -> Basis:
        return "deliberate" if self.deliberate else "read" if self.merely_read else "kept"


def opinion(
    now: Filing, before: Filing | None, taught: Opinion | None, tagger: Tagger, was_filed: bool
) -> Opinion | None:
    """What the change from `before` teaches beyond what was `taught` then.

    `was_filed` says that the message is believed to have been delivered to Junk.
    """
    if tagger == "unfiled":
        # To its user it is mail like any other, but people open spam too.
        view = opinion(now, before, taught, None, False)
        return None if view and view.merely_read else view
    if tagger == "ordered":
        # Or a newsletter that one user has blocked would be learned as spam for everyone.
        view = opinion(now, before, taught, "nbfilter", was_filed)
        return None if view == Opinion("spam", False) else view
    is_flagged, was_flagged = now.keyword == "spam", bool(before and before.keyword == "spam")
    if before and now.in_junk != before.in_junk:
        act = Opinion("spam" if now.in_junk else "ham", True)
    elif now.in_junk and taught and taught.label == "ham":
        act = Opinion("spam", True)  # An earlier release let "not junk" outweigh the folder.
    elif is_flagged and not was_flagged and not now.in_junk:
        # Mail programs also set it on what a filter has tagged.
        act = Opinion("spam", not tagger or taught is not None)
    elif was_flagged and now.keyword == "ham" and not now.in_junk:
        # They set "not junk" on arrival, so it is an act only where it replaces "junk".
        act = Opinion("ham", True)
    elif not taught:
        return _at_rest(now, before, tagger, was_filed)
    else:
        return Opinion("ham", False) if taught.merely_read and now.kept else None
    return None if act == taught else act


def _at_rest(
    filing: Filing, before: Filing | None, tagger: Tagger, was_filed: bool
) -> Opinion | None:
    if filing.in_junk:
        if not tagger:
            return Opinion("spam", True)
        has_stood = filing.read or filing.has_waited or tagger == "other"
        return Opinion("spam", False) if has_stood else None
    if tagger == "other":
        # A sender can write that tag, so only a move out of Junk that we see is a rescue.
        return Opinion("ham", False) if filing.kept else None
    if tagger:
        # A rescue is something that the user did. Their own rule may file tagged mail in any
        # folder. And where nothing files spam, they open it in their inbox and mean nothing.
        was_archived = filing.kept and before is not None and not before.kept
        was_taken_out = filing.in_inbox and filing.read and was_filed
        return Opinion("ham", True) if filing.answered or was_archived or was_taken_out else None
    return Opinion("ham", False, not filing.kept) if filing.read or filing.kept else None
