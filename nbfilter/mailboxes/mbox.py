"""Splitting an mbox: mboxo, mboxrd, mboxcl and mboxcl2 alike."""

import re
from collections.abc import Iterator

# A separator is dated or bare and has a header below it, so an unquoted "From here on" is text.
_SEPARATOR = re.compile(rb"\nFrom (?:\S* *|(?=.*\d:\d\d)(?=.*\d{4}).*)\n(?=[!-9;-~]+[ \t]*:)")
_LONGEST_SEPARATOR = 2048
_LONGEST_CLAIM = 64 << 20
_CONTENT_LENGTH = re.compile(rb"\nContent-Length: *(\d{1,9}) *\n", re.IGNORECASE)
_QUOTED = re.compile(rb"\n>(>*From )")
# Thunderbird keeps deleted mail until it compacts; Dovecot and UW-IMAP keep state in a dummy.
_HIDDEN = re.compile(rb"\n(?:X-Mozilla-Status: [0-9a-f]{3}[89a-f]\n|X-IMAP: \d)")


def split(chunks: Iterator[bytes], most: int) -> Iterator[bytes | None]:
    """Each message of an mbox with LF line ends, or None for one that mail programs hide.

    A message is cut after `most` bytes.
    """
    buffer = bytearray()

    def more() -> bool:
        chunk = next(chunks, None)
        buffer.extend(chunk or b"")
        return chunk is not None

    def boundary() -> int:
        start = 0
        while not (found := _SEPARATOR.search(buffer, start)):
            del buffer[most + _LONGEST_SEPARATOR : -_LONGEST_SEPARATOR]
            start = max(0, len(buffer) - _LONGEST_SEPARATOR)
            if not more():
                return len(buffer)
        return found.start() + 1

    def take() -> bytes | None:
        end = boundary()
        blank = buffer.find(b"\n\n", 0, end)
        body = end if blank < 0 else blank + 2
        if length := _CONTENT_LENGTH.search(buffer, 0, body):
            # Senders can write this header too, so it counts only if it ends at a boundary.
            claimed = body + int(length[1])
            if end < claimed < _LONGEST_CLAIM:
                while len(buffer) < claimed + _LONGEST_SEPARATOR and more():
                    pass
                for at in (claimed - 1, claimed):
                    if at == len(buffer) - 1 or _SEPARATOR.match(buffer, at):
                        end = at + 1
        hidden = bool(_HIDDEN.search(buffer, 0, body))
        start = buffer.find(b"\n") + 1
        stop = min(end - buffer.endswith(b"\n\n", 0, end), start + most)
        raw = bytes(memoryview(buffer)[start:stop])
        del buffer[:end]
        return None if hidden else _QUOTED.sub(rb"\n\1", raw)

    while buffer or more():
        yield take()
