"""What the way in which a user keeps a message says about it."""

from typing import Literal, NamedTuple

from nbfilter.mail.headers import first_value
from nbfilter.sources.accounts import Item
from nbfilter.values import Label

Tagger = Literal["nbfilter", "other"] | None
"""The filter that delivered a message as spam, if any did."""


def tagger_of(raw: bytes) -> Tagger:
    if ours := first_value(raw, "x-nbfilter"):
        return "nbfilter" if "verdict=spam" in ours else None
    values = (first_value(raw, name) for name in ("x-spam-flag", "x-spam-status", "x-spam"))
    return "other" if any(value.lower().startswith("yes") for value in values) else None


class Filing(NamedTuple):
    """One message, over all its copies."""

    in_junk: bool
    keyword: Label | None
    read: bool
    kept: bool
    """Answered or archived."""

    @classmethod
    def of(cls, copies: list[Item]) -> "Filing":
        junk = [item for item in copies if item.role == "junk"]
        copies = junk or copies
        return cls(
            bool(junk),
            next(filter(None, (item.keyword for item in copies)), None),
            any("\\seen" in item.flags for item in copies),
            any("\\answered" in item.flags or item.role == "archive" for item in copies),
        )


class Opinion(NamedTuple):
    label: Label
    deliberate: bool
    """A correction, as against mail that was merely left where it was."""


def opinion(
    now: Filing, before: Filing | None, taught: Opinion | None, tagger: Tagger, was_filed: bool
) -> Opinion | None:
    """What the change from `before` teaches beyond what was `taught` then.

    `was_filed` says that the message is believed to have been delivered to Junk.
    """
    if now.keyword and now.keyword != (before and before.keyword):
        act = Opinion(now.keyword, True)
    elif before and now.in_junk != before.in_junk:
        act = Opinion("spam" if now.in_junk else "ham", True)
    else:
        return None if taught else _at_rest(now, tagger, was_filed)
    return None if act == taught else act


def _at_rest(filing: Filing, tagger: Tagger, was_filed: bool) -> Opinion | None:
    if filing.in_junk:
        if not tagger:
            return Opinion("spam", True)
        return Opinion("spam", False) if filing.read or tagger == "other" else None
    if tagger:
        # Where nothing files spam, users open it in their inbox without meaning anything.
        return Opinion("ham", True) if filing.kept or (filing.read and was_filed) else None
    return Opinion("ham", False) if filing.read or filing.kept else None
