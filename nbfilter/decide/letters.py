"""Reading the mail that users send, and finding which of it a message answers."""

import re
import time
from collections.abc import Sequence

import msgspec

from nbfilter.decide.message import Message
from nbfilter.mail.addresses import addresses, ascii_domain
from nbfilter.mail.headers import FieldFinder
from nbfilter.store.ledger import stored_user

# A letter to more people than this is a mailing.
MAX_RECIPIENTS = 100
# An answer names the letter last. The first of a thread is always kept too (RFC 5537, 3.4.4).
_MAX_REFERENCES = 3
_MAX_QUOTED = 5

_MESSAGE_ID = re.compile(r"<([^<>\s]{1,300})>")
_NO_LETTER = {
    b"auto-submitted": re.compile(rb"(?!\s*no\b)", re.I),  # RFC 3834
    b"precedence": re.compile(rb"\s*(?:bulk|junk|list|auto_reply)", re.I),
    b"content-type": re.compile(rb"\s*multipart/report", re.I),
    b"return-path": re.compile(rb"\s*<>"),
    b"x-auto-response-suppress": re.compile(rb"\s*+(?!none\b)\w", re.I),  # Exchange
    **dict.fromkeys((b"list-id", b"x-autoreply", b"x-autorespond"), re.compile(b"")),
    # Somebody else wrote it, and the user has redirected it.
    **dict.fromkeys((b"resent-from", b"resent-to", b"delivered-to"), re.compile(b"")),
}
_NAMING = b"to", b"cc", b"bcc"
_FIELDS = FieldFinder(["from", "message-id", *map(bytes.decode, (*_NAMING, *_NO_LETTER))])
# These are sought in the body too, where a bounce quotes the header of the letter.
_VALUE = rb"):([^\n]*+(?:\n[ \t][^\n]*+)*+)"
_REFERENCES = re.compile(rb"\n[Rr](?i:eferences" + _VALUE)
_QUOTED_ID = re.compile(rb"\n[Mm](?i:essage-id" + _VALUE)
_QUOTED_RECIPIENTS = re.compile(
    rb"\n(?i:(?:final|original)-recipient|x-failed-recipients|to" + _VALUE
)
_GLANCE_BYTES = 32 * 1024


class Letter(msgspec.Struct, array_like=True, tag="letter"):
    """A message that a user has written and sent."""

    user: str
    address: str
    """Of a user whose name has no domain. Otherwise empty."""
    people: list[str]
    message_id: str
    sent_at: int


def read_letter(
    raw: bytes, user: str = "", recipients: Sequence[str] = (), sent_at: float | None = None
) -> Letter | None:
    """`raw` needs no body. Anyone can write any From, so it is believed only without a `user`."""
    fields = _FIELDS.find(raw)
    if any(name in fields and sign.match(fields[name]) for name, sign in _NO_LETTER.items()):
        return None
    author = person("".join(addresses(fields.get(b"from", b""))[:1]))
    writer = person(user) or author
    address = author if "@" not in writer and author.startswith(f"{writer}@") else ""
    named = [one for name in _NAMING for one in addresses(fields.get(name, b""))]
    everyone = {one.lower() for one in (*recipients, *named) if "@" in one}
    people = set(map(person, everyone))
    is_redirected = author not in (writer, address) and writer in map(person, named)
    # Spam often claims to be from its recipient, so nobody is their own correspondent.
    people -= {writer, author}
    if not writer or not people or is_redirected or len(everyone) > MAX_RECIPIENTS:
        return None
    message_id = "".join(_message_ids(fields.get(b"message-id", b""))[:1])
    now = time.time()
    return Letter(writer, address, sorted(people), message_id, int(min(sent_at or now, now)))


def cited_ids(message: Message) -> set[str]:
    ids = _message_ids(message.excerpt.fields.get(b"in-reply-to", b""))[:2]
    if field := _REFERENCES.search(_top(message)):
        thread = _message_ids(field[1])
        ids += thread[:1] + thread[-_MAX_REFERENCES:]
    if message.is_bounce:
        ids += _message_ids(b" ".join(_QUOTED_ID.findall(_top(message))))[:_MAX_QUOTED]
    return set(ids)


def bounced_addresses(message: Message) -> list[str]:
    """Those to which a bounce says that the letter went."""
    quoted = b",".join(_QUOTED_RECIPIENTS.findall(_top(message))[:_MAX_QUOTED])
    return list(dict.fromkeys(addresses(quoted)))[:_MAX_QUOTED]


def named_recipients(message: Message) -> list[str]:
    return addresses(b",".join(message.excerpt.fields.get(name, b"") for name in _NAMING))


def person(address: str) -> str:
    local_part, at, domain = stored_user(address).rpartition("@")
    return local_part + at + ascii_domain(domain) if at else domain


def _top(message: Message) -> bytes:
    return b"\n" + message.start[:_GLANCE_BYTES]


def _message_ids(value: bytes) -> list[str]:
    return _MESSAGE_ID.findall(value.decode(errors="replace"))
