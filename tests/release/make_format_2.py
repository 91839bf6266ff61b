"""Writes `backup-2.db.xz`. Run it with release 2.0.0, and no other.

python -m tests.release.make_format_2
"""

import lzma
import tempfile
from pathlib import Path

from harness.cli import run
from tests.release.make_format_1 import ANN, BOB, HERE, first_mail, held_out

PARTNER = "partner@example.net"


def main(folder):
    ham, spam = held_out("ham"), held_out("spam")
    first_mail(folder / "vmail")
    for command in (
        ["init"],
        ["train", *(f"--ham={path}" for path in ham[20:50])],
        ["train", *(f"--spam={path}" for path in spam[10:])],
        ["sync", folder / "vmail"],
        ["mark", "spam", "--user", BOB, ham[12]],
        ["mark", "ham", "--user", ANN, spam[9]],
        ["allow", PARTNER, "--user", BOB],
        ["backup", folder / "backup.db"],
    ):
        result = run("--db", folder / "model.db", *command)
        assert result.exit_code == 0, result.output
    (HERE / "backup-2.db.xz").write_bytes(lzma.compress((folder / "backup.db").read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
