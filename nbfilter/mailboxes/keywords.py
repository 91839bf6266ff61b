"""What mail programs note on a message: IMAP keywords, and Gmail's labels."""

import os
import re
from collections.abc import Set

from nbfilter.mail.headers import FieldFinder, decode_value
from nbfilter.values import Label

_SPAM = frozenset({"junk", "$junk"})
_HAM = frozenset({"nonjunk", "$nonjunk", "notjunk", "$notjunk"})
_FLAGS = {"S": "\\seen", "R": "\\answered", "T": "\\deleted"}
_FIELDS = FieldFinder(("x-gmail-labels", "x-keywords", "x-mozilla-keys"))
_LABEL = re.compile(r'"([^"]*)"|([^,]+)')


def keyword_label(flags: Set[str]) -> Label | None:
    """Takes lower case. Programs set "not junk" on arrival and leave it, so "junk" is later."""
    return "spam" if flags & _SPAM else "ham" if flags & _HAM else None


def maildir_letters(folder: str) -> dict[str, str]:
    """What the letters in a file's name mean. Dovecot writes keyword 0 as `a`, and so on."""
    try:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(f"{folder}/dovecot-keywords", flags), "rb") as file:
            text = (file.read(1 << 16) or b"").decode("utf-8-sig", "replace").lower()
    except FileNotFoundError:
        return _FLAGS
    return _FLAGS | {chr(97 + int(n)): name for n, name in re.findall(r"(?m)^(\d\d?) (\S+)", text)}


def noted_in_header(raw: bytes) -> tuple[list[str], set[str]]:
    """The Gmail labels and the keywords that an export or an mbox keeps in the header."""
    found = _FIELDS.find(raw)
    if not found:
        return [], set()
    labels = decode_value(found.pop(b"x-gmail-labels", b"")).decode(errors="replace")
    keywords = b" ".join(found.values()).decode(errors="replace").lower().replace(",", " ")
    return [(a or b).strip() for a, b in _LABEL.findall(labels)], set(keywords.split())
