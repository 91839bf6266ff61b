"""Reading on in a page that is cut off, as inline pictures or comments may have filled its room."""

import re

MAX_BYTES = 4 * 1024 * 1024
_MORE_BYTES = 64 * 1024
_MAX_SKIPS = 500

_COMMENT, _PICTURE = b"<!--", b";base64,"
_OPENER = re.compile(_COMMENT + b"|" + _PICTURE)
_PAYLOAD = re.compile(rb"[A-Za-z0-9+/=%\s]*+(?=[\"')>])|")


def shortened(page: bytes, cut: int) -> bytes:
    """All up to `cut`, and some more without comments and pictures.

    The page is not parsed here, so what looks like a comment may be none. That is why nothing
    before the cut is dropped.
    """
    position = cut
    for opener in (_COMMENT, _PICTURE):
        if (start := page.rfind(opener, 0, cut + len(opener) - 1)) >= 0:
            cut = max(cut, start + len(opener))
            position = max(position, cut, _end(page, opener, start + len(opener)))
    pieces, room = [page[:cut]], _MORE_BYTES
    for _ in range(_MAX_SKIPS):
        if not (found := _OPENER.search(page, position, position + room)):
            break
        pieces.append(page[position : found.end()])
        room -= found.end() - position
        position = _end(page, found[0], found.end())
    return b"".join([*pieces, page[position : position + room]])


def _end(page: bytes, opener: bytes, start: int) -> int:
    """Where the content that begins at `start` ends."""
    if opener == _COMMENT:
        end = page.find(b"-->", start - 2)
        return len(page) if end < 0 else max(end, start)
    payload = _PAYLOAD.match(page, start)
    return payload.end() if payload else start
