"""The verdict that another filter left in a message's header. A sender can write one too."""

import re

from nbfilter.values import Label

# SpamAssassin and amavis; rspamd, with and without its extended headers; bogofilter.
_VERDICT = re.compile(
    rb"\n[Xx]-(?i:(?:spam(?:-flag|-status)?|bogosity|spamd-result: ?\w+):\s*"
    rb"(?:(yes|true|spam)|no|false|ham|unsure)\b)"
)
# What a listener of ours has written before, as when mail passes two of them.
_OURS = re.compile(rb"\nX-Spam-Level:[ *]*\r?\nX-Nbfilter:")


def other_verdict(header: bytes) -> Label | None:
    found = _VERDICT.findall(header := b"\n" + header)
    if not found or _OURS.search(header):
        return None
    return "spam" if any(found) else "ham"
