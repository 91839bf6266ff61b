"""Text without its padding."""

import re

MAX_WORDS = 800

_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


def squeeze(text: bytes) -> bytes:
    """The first words, in valid UTF-8, with one space between them and nothing invisible."""
    words = text.split(None, MAX_WORDS)
    line = b" ".join(words[:MAX_WORDS])
    if line.isascii():
        return line
    visible = _INVISIBLE.sub("", line.decode(errors="replace")).split()
    if len(visible) < MAX_WORDS < len(words):  # Some of the words were only padding.
        rest = _INVISIBLE.sub("", words[-1].decode(errors="replace"))
        visible += rest.split(None, MAX_WORDS)
    return " ".join(visible[:MAX_WORDS]).encode()
