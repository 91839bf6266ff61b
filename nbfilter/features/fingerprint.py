"""What near copies of a message have in common."""

import re
from hashlib import sha256

from nbfilter.values import Excerpt

# Many people write "Thanks!" or send only a picture; such a text names no one message.
_MIN_DISTINCTIVE_BYTES = 40
_URL = re.compile(rb"://\S*")
_VARYING = b"0123456789 >"


def fingerprint(excerpt: Excerpt) -> int:
    """The same for another sender, recipient, Message-ID, reference number or tracking link."""
    subject = excerpt.fields.get(b"subject", b"").translate(None, _VARYING)
    text = _URL.sub(b"", excerpt.text).translate(None, _VARYING)
    sender = excerpt.sender if len(text) < _MIN_DISTINCTIVE_BYTES else ""
    return digest(subject.lower(), text.lower(), excerpt.links, sender.encode())


def digest(*pieces: bytes) -> int:
    """A signed 64-bit number that nobody can aim at another message's."""
    return int.from_bytes(sha256(b"\0".join(pieces)).digest()[:8], signed=True)
