"""What ties a message in the log to later votes on it, at a small part of the cost of its key.

A sender can copy it from another message. So it serves to count and to show, and never to learn.
"""

from zlib import crc32

from nbfilter.values import Excerpt

_UP_TO_THE_HOUR = len(b"Sat, 02 Jan 2027 17")


def header_digest(excerpt: Excerpt) -> int:
    """Mail of one hour gets neighbouring numbers, so an index of them grows in few places."""
    fields = excerpt.fields
    date = fields.get(b"date", b"")
    name = fields.get(b"message-id") or fields.get(b"subject", b"")
    hour = crc32(date[:_UP_TO_THE_HOUR]) >> 12
    return hour << 43 | crc32(name) >> 21 << 32 | crc32(fields.get(b"from", b"") + date + name)
