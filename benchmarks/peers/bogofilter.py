"""bogofilter in bulk mode: it reads the names of files from standard input."""

import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.mail import Mail
from benchmarks.peers.processes import Command, program
from nbfilter.values import LABELS

CUTOFFS = (0.45, 0.99)
"""Its defaults for ham and for spam."""

Job = tuple[Command, bytes]
"""A command and its standard input."""


class Bogofilter:
    def __init__(self, folder: Path) -> None:
        self._command: Command = [program("bogofilter"), "-C", "-d", folder, "-b"]
        self._trained = False

    def training(self, mails: Sequence[Mail]) -> Iterator[Job]:
        for label, flag in zip(LABELS, ("-n", "-s"), strict=True):
            if chosen := [mail for mail in mails if mail.label == label]:
                yield self._job(flag, chosen)

    def scoring(self, mails: Sequence[Mail]) -> Job:
        return self._job("-TT", mails)

    def train(self, mails: Sequence[Mail]) -> None:
        for job in self.training(mails):
            _run(job)
            self._trained = True

    def probabilities(self, mails: Sequence[Mail]) -> Sequence[float | None]:
        if not self._trained:
            return [None] * len(mails)
        return [float(line.split()[-1]) for line in _run(self.scoring(mails)).splitlines()]

    def _job(self, flag: str, mails: Sequence[Mail]) -> Job:
        # With -e the exit status tells of failure, and not of the last verdict.
        return [*self._command, "-e", flag], b"".join(bytes(mail.path) + b"\n" for mail in mails)


def _run(job: Job) -> bytes:
    command, names = job
    return subprocess.run(command, input=names, stdout=subprocess.PIPE, check=True).stdout
