"""From a message's bytes to its Excerpt.

An excerpt is the same however the message was stored, encoded or delivered. So it takes only the
fields named here: none that a mailbox or another filter adds.
"""

import re
from collections.abc import Collection, Sequence

from nbfilter.mail import mime, origin
from nbfilter.mail.addresses import authors, domain_of, plain_author
from nbfilter.mail.authentication import ODD_AUTHOR, SEVERAL_AUTHORS, read_checks, read_sealed
from nbfilter.mail.body import GTUBE, Body, Opener, open_attachment
from nbfilter.mail.headers import (
    FieldFinder,
    decode_value,
    header_start,
    parse_date,
)
from nbfilter.mail.key import message_key
from nbfilter.mail.spacing import first_words
from nbfilter.mail.stamp import SUBJECT_TAG
from nbfilter.values import Checks, Excerpt, Mail

MAX_TEXT_BYTES = 6 * 1024
# Where room is short, long links and the like must not take it all.
MAX_WORD_BYTES = 100
MAX_HIDDEN_BYTES = 256
MAX_LINKS = 20
MAX_FIELD_BYTES = 400
# Shorter, so that a subject is cut at the same place with a tag before it and without.
MAX_SUBJECT_BYTES = 300

FIELDS = (
    "from", "subject", "to", "cc", "reply-to", "date", "message-id", "in-reply-to", "list-id",
    "precedence", "auto-submitted", "organization", "x-mailer", "user-agent", "x-priority",
    "importance", "list-post",
)  # fmt: skip

_CHECK_FIELDS = ("authentication-results", "x-nbfilter")
_FINDER = FieldFinder((*FIELDS, *origin.FIELDS, *mime.CONTENT_FIELDS, *_CHECK_FIELDS))
_KEPT_FIELDS = frozenset(name.encode() for name in FIELDS)
_SUBJECT_TAGS = re.compile(rf"(?:{SUBJECT_TAG} ?)+".encode(), re.I)
_MBOX_QUOTING = re.compile(rb">(?<!>>)>*(?=[Ff]rom\b)")


def read_excerpt(
    mail: Mail,
    identify: bool = True,
    authserv_ids: Collection[str] | None = None,
    trace: Sequence[tuple[bytes, bytes]] = (),
    opener: Opener | None = open_attachment,
) -> Excerpt:
    """Never raises.

    Scoring can do with less. Without `identify` the key and the date are empty, and with
    `authserv_ids` the checks of other servers may be left out. `trace` is from `trace_fields`.
    An event loop must not wait, so it gives another `opener`, or none.
    """
    if isinstance(mail, Excerpt):
        return mail
    every, body_start = _FINDER.read(mail, header_start(mail), len(mail))
    values: dict[bytes, list[bytes]] = {}
    for name, value in (*trace, *every):
        values.setdefault(name, []).append(value)
    found = {name: each[0] for name, each in values.items()}
    sender, domain, checks = _authorship(values, authserv_ids)
    if b"x-nbfilter" in found:
        checks += read_sealed(found[b"x-nbfilter"])
    message = mime.whole(mail, found, body_start)
    body = Body(message, opener)
    fields = _decode_fields(found)
    text = _tidy(first_words(" ".join(body.visible)))
    links = b" ".join(list(dict.fromkeys(body.hosts))[:MAX_LINKS]).lower()
    words, fields[origin.NETWORK] = origin.read_origin(
        values, fields.get(b"from", b""), domain.encode(), links.split(), body.anchors
    )
    return Excerpt(
        fields,
        text[:MAX_TEXT_BYTES],
        first_words(" ".join(body.hidden))[:MAX_HIDDEN_BYTES] if body.hidden else b"",
        links,
        b" ".join(dict.fromkeys(body.kinds))[:MAX_FIELD_BYTES],
        body.has_gtube or GTUBE in fields.get(b"subject", b""),
        message_key(message) if identify else b"",
        sender,
        parse_date(fields.get(b"date", b"")) if identify else None,
        checks,
        words,
    )


def _tidy(text: bytes) -> bytes:
    if b">" in text:
        text = _MBOX_QUOTING.sub(b"", text)
    if len(text) > MAX_TEXT_BYTES:
        text = b" ".join(word[:MAX_WORD_BYTES] if word.isascii() else word for word in text.split())
    return text


def _authorship(
    values: dict[bytes, list[bytes]], authserv_ids: Collection[str] | None
) -> tuple[str, str, Checks]:
    """The From address, its domain, and what is known of it."""
    checks: Checks = ()
    sender = plain_author(fields := values.get(b"from", []))
    if not sender and (named := [address for field in fields for address in authors(field)]):
        sender = named[0]
        checks = (SEVERAL_AUTHORS if len(set(named)) > 1 else ODD_AUTHOR,)
    domain = domain_of(sender)
    if results := values.get(b"authentication-results"):
        checks += read_checks(results, domain, authserv_ids)
    return sender, domain, checks


def _decode_fields(found: dict[bytes, bytes]) -> dict[bytes, bytes]:
    fields = {
        name: decode_value(value)[:MAX_FIELD_BYTES]
        for name, value in found.items()
        if name in _KEPT_FIELDS
    }
    subject = fields.pop(b"subject", b"")
    if tags := _SUBJECT_TAGS.match(subject):
        subject = subject[tags.end() :]
    if subject:
        fields[b"subject"] = subject[:MAX_SUBJECT_BYTES]
    return fields
