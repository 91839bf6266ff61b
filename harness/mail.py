"""Generated mail that is easy to tell apart: from number 1000 up, sure ham and rejectable spam."""

import random
import textwrap

from nbfilter.mail import excerpt

GTUBE = excerpt.GTUBE.decode()

_COMMON = "the and you for with this that have will from your about today please our can"
_HAM = (
    "meeting agenda minutes budget review draft lunch project deadline patch commit release "
    "garden weekend dinner train ticket schedule report figures chapter library server backup "
    "notes thanks tomorrow tuesday kitchen holiday colleague seminar proposal branch testing"
)
_SPAM = (
    "winner prize casino bonus pills cheap discount million lottery urgent claim bitcoin "
    "guaranteed loan viagra luxury replica jackpot inheritance exclusive offer click free "
    "investment profit miracle weight singles congratulations unclaimed wire act risk cash"
)


def message(body="Hello.", subject="Hello", sender="alice@example.org", **headers):
    """Further headers are given as `Message_ID="<1@example.org>"`; None leaves one out."""
    fields = {"From": sender, "To": "bob@example.com", "Subject": subject}
    fields |= {name.replace("_", "-"): value for name, value in headers.items()}
    head = "".join(f"{name}: {value}\n" for name, value in fields.items() if value is not None)
    return f"{head}\n{body}\n".encode()


def ham(number, **headers):
    return _generated("ham", _HAM, "example.org", number, headers)


def spam(number, **headers):
    return _generated("spam", _SPAM, "example.net", number, headers)


def _generated(label, vocabulary, domain, number, headers):
    choose = random.Random(f"{label}{number}").choices
    # Half of what is learned is less clear-cut, so that the rest stands out as sure.
    unclear = f"{_HAM} {_SPAM}".split() * 3 if number < 1000 and number % 2 else []
    words = choose(vocabulary.split() * 2 + _COMMON.split() + unclear, k=64)
    defaults = {
        "subject": " ".join(words[:4]),
        "sender": f"sender{number}@{'example.com' if unclear else domain}",
        "Message_ID": f"<{number}@mail.example>",
    }
    return message(textwrap.fill(" ".join(words[4:])), **defaults | headers)


def checked(raw, result, server="mx.test"):
    """Below a header in which `server` gives this DMARC result for the From domain."""
    domain = excerpt.read_excerpt(raw).sender.rpartition("@")[2]
    return f"Authentication-Results: {server}; dmarc={result} header.from={domain}\n".encode() + raw


def logged_in(raw):
    return b"Received: from pc (pc [192.0.2.1])\n\tby mx.test (Postfix) with ESMTPSA id 1\n" + raw
