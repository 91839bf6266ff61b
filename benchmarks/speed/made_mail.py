"""Mail that no corpus has: a huge message, and as many distinct lessons as are wanted."""

import base64
import re
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from random import Random

from benchmarks.mail import Mail
from nbfilter.values import Label

LARGE_BYTES = 10_000_000

_SUBJECT = re.compile(rb"^Subject:", re.MULTILINE | re.IGNORECASE)
_LARGE = b"""From: Ann <ann@example.org>
To: bob@example.org
Subject: The scans
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary=part

--part
Content-Type: text/plain

Here are the scans that you asked for on Monday. Tell me if any page is too faint to read.
--part
Content-Type: application/pdf; name=scans.pdf
Content-Transfer-Encoding: base64

%b--part--
"""


def large() -> bytes:
    return _LARGE % base64.encodebytes(Random(0).randbytes(LARGE_BYTES * 57 // 77))


def variants(mails: Sequence[Mail], count: int, series: str) -> Iterator[tuple[Label, bytes]]:
    """Copies with new words in subject and body, so that each is a lesson of its own."""
    random = Random(series)
    for mail in islice(cycle(random.sample(mails, len(mails))), count):
        words = random.randbytes(16).hex(" ", 4).encode()
        head, _, body = mail.raw.partition(b"\n\n")
        head = _SUBJECT.sub(b"Subject: " + words, head, count=1)
        yield mail.label, b"%b\n\n%b\n%b" % (head, words, body)


def write_variants(mails: Sequence[Mail], count: int, folder: Path) -> list[str | Path]:
    """Write an mbox for each class. Gives the arguments that make `train` read them."""
    folder.mkdir()
    with (folder / "ham").open("wb") as ham, (folder / "spam").open("wb") as spam:
        for label, raw in variants(mails, count, folder.name):
            quoted = raw.replace(b"\nFrom ", b"\n>From ")
            mbox = ham if label == "ham" else spam
            mbox.write(b"From - Thu Jan  1 00:00:00 1970\n%b\n\n" % quoted)
    return ["--ham", folder / "ham", "--spam", folder / "spam"]
