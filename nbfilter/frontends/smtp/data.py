"""A message on the wire after DATA, in both directions. Only CRLF.CRLF ever ends one.

RFC 5321 says so in 4.1.1.4, and in 4.5.2 how a dot at the start of a line is doubled.
"""

import re
from collections.abc import Iterator

from nbfilter.mail.line_ends import all_crlf, to_lf

END = b".\r\n"
PIECE_BYTES = 128 * 1024

# Patterns find these faster than `in` does.
_STUFFED = re.compile(rb"\r\n\.")
_FINAL_DOT = re.compile(rb"\r\n\.\r\n")
_LEADING_DOT = re.compile(rb"\n\.")
_LINE_END = re.compile(rb"\r\n|\r(?=\.[\r\n])")


class DataDecoder:
    """Takes the wire in chunks of any size, and holds back at most four bytes."""

    def __init__(self) -> None:
        self.rest: bytes | None = None
        """What followed the final dot, once that has come."""
        # A message starts as any line does. This line end is not given out.
        self._held = b"\r\n"
        self._skip = 2

    def feed(self, chunk: bytes) -> bytes:
        """The next bytes of the message, with dots unstuffed."""
        wire = self._held + chunk
        # Most mail has no dot at the start of a line but the final one: then this is the only pass.
        dot = _STUFFED.search(wire)
        if end := dot and _FINAL_DOT.search(wire, dot.start()):
            stop, self.rest = end.start() + 2, wire[end.end() :]
        else:
            stop = len(wire) - _undecided(wire)
            self._held = wire[stop:]
        text = wire[:stop]
        if dot and dot.end() <= stop:
            text = _STUFFED.sub(b"\r\n", text)
        if text and self._skip:
            text, self._skip = text[self._skip :], 0
        return text


def _undecided(wire: bytes) -> int:
    """How many of the last bytes may turn out to belong to the final dot."""
    return next((size for size in (4, 3, 2, 1) if wire.endswith(b"\r\n.\r"[:size])), 0)


def encode(message: bytes, piece_bytes: int = PIECE_BYTES, start: int = 0) -> Iterator[bytes]:
    """The wire form from the line at `start` on, in pieces, without the final dot."""
    if message and not message.endswith(b"\n"):
        message += b"\r\n"
    starts_line = True
    while start < len(message):
        stop = start + piece_bytes
        # A line end must not straddle two pieces.
        if line_end := _LINE_END.search(message, max(start, stop - 2), stop + 2):
            stop = line_end.end()
        piece = message[start:stop]
        if line_end and piece.endswith(b"\r"):
            piece += b"\n"
        piece = _mend_line_ends(piece)
        if _LEADING_DOT.search(piece):
            piece = piece.replace(b"\n.", b"\n..")
        yield b"." + piece if starts_line and piece.startswith(b".") else piece
        start, starts_line = stop, piece.endswith(b"\n")


def _mend_line_ends(lines: bytes) -> bytes:
    """A bare LF becomes CRLF. So does a bare CR, but only where CR.CR could end the message."""
    if all_crlf(lines):
        return lines
    lines = to_lf(lines).replace(b"\n", b"\r\n")
    # Twice, because matches overlap in CR.CR.CR.
    return lines.replace(b"\r.\r", b"\r\n.\r").replace(b"\r.\r", b"\r\n.\r")
