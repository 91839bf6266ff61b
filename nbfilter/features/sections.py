"""The texts of an excerpt that features are drawn from, each under its own name."""

import re
from itertools import repeat

from nbfilter.values import Excerpt

# These come first: with the start of the body they also give 4-grams.
LEADING_FIELDS = (b"from", b"to", b"message-id", b"x-mailer", b"subject")
_OTHER_FIELDS = (
    b"reply-to", b"cc", b"in-reply-to", b"list-id", b"precedence", b"auto-submitted",
    b"organization", b"user-agent", b"x-priority", b"importance",
)  # fmt: skip
NAMES = (
    *(name.decode() for name in LEADING_FIELDS),
    "body",
    *(name.decode() for name in _OTHER_FIELDS),
    "link",
    "part",
    "hidden",
    "checks",
)
BODY = NAMES.index("body")

_ABSENT = repeat(b"")
_AUTHENTICATION = re.compile(rb"(?:spf|dkim|dmarc)=[a-z]+")
_DOMAIN = re.compile(rb"@(?:[\w-]+\.)*([\w-]+\.[\w-]+)")


def sections(excerpt: Excerpt) -> list[bytes]:
    """In the order of NAMES; empty where the message has no such text."""
    field = excerpt.fields.get
    return [
        *map(field, LEADING_FIELDS, _ABSENT),
        excerpt.text,
        *map(field, _OTHER_FIELDS, _ABSENT),
        excerpt.links,
        excerpt.parts,
        excerpt.hidden_text,
        _checks(excerpt.fields),
    ]


def _checks(fields: dict[bytes, bytes]) -> bytes:
    """Signs of forgery, as words."""
    found = []
    if results := fields.get(b"authentication-results"):
        found = [r.replace(b"=", b"_") for r in _AUTHENTICATION.findall(results.lower())]
    if (reply_to := fields.get(b"reply-to")) and b"list-id" not in fields:
        sender = _DOMAIN.findall(fields.get(b"from", b"").lower())
        if _DOMAIN.findall(reply_to.lower())[-1:] != sender[-1:]:
            found.append(b"replies_go_to_another_domain")
    return b" ".join(found)
