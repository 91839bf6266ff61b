"""Numbers by which a message, or a near copy of it, is known again."""

import re
from hashlib import sha256
from zlib import crc32

from nbfilter.values import Excerpt

# Many people write "Thanks!" or send only a picture; such a text names no one message.
_MIN_DISTINCTIVE_BYTES = 40
_URL = re.compile(rb"://\S*")
_VARYING = b"0123456789 >"

_UP_TO_THE_HOUR = len(b"Sat, 02 Jan 2027 17")


def fingerprint(excerpt: Excerpt) -> int:
    """The same for another sender, recipient, Message-ID, reference number or tracking link."""
    subject = excerpt.fields.get(b"subject", b"").translate(None, _VARYING)
    text = _URL.sub(b"", excerpt.text).translate(None, _VARYING)
    sender = excerpt.sender if len(text) < _MIN_DISTINCTIVE_BYTES else ""
    return digest(_lower(subject), _lower(text), excerpt.links, sender.encode())


def _lower(text: bytes) -> bytes:
    return text.lower() if text.isascii() else text.decode(errors="ignore").lower().encode()


def digest(*pieces: bytes) -> int:
    """A signed 64-bit number that nobody can aim at another message's."""
    return int.from_bytes(sha256(b"\0".join(pieces)).digest()[:8], signed=True)


def header_digest(excerpt: Excerpt) -> int:
    """Ties a message in the log to later votes on it, at a small part of the cost of its key.

    A sender can copy it from another message. So it serves to count and to show, and never to
    learn. Mail of one hour gets neighbouring numbers, so an index of them grows in few places.
    """
    fields = excerpt.fields
    date = fields.get(b"date", b"")
    name = fields.get(b"message-id") or fields.get(b"subject", b"")
    hour = crc32(date[:_UP_TO_THE_HOUR]) >> 12
    return hour << 43 | crc32(name) >> 21 << 32 | crc32(fields.get(b"from", b"") + date + name)
