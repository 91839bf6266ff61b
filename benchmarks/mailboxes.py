"""Learning from mailboxes as they are: `python -m benchmarks.mailboxes INDEX`."""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path

import click

from benchmarks.mail import INDEX, Mail, load, split
from benchmarks.markdown import figure, print_head, print_row
from benchmarks.speed import meter
from harness.dovecot import Dovecot
from harness.spamassassin import ALL_RULES, through_spamassassin
from nbfilter.model import Model
from nbfilter.values import Vote

PARTS = ("leftovers", "sync")
TRAINING_SPAM, TRAINING_HAM = 300, 700
SPAMASSASSIN = {
    "Wrapper (the default)": "report_safe 1",
    "Wrapper and `*****SPAM*****`": "report_safe 1\nrewrite_header Subject *****SPAM*****",
    "Text wrapper and `SPAM(7.2):`": "report_safe 2\nrewrite_header Subject SPAM(_SCORE_):",
    "Header fields only": "report_safe 0",
    "`SPAM:`": "report_safe 0\nrewrite_header Subject SPAM:",
    "`***** SPAM 7.2 *****`": "report_safe 0\nrewrite_header Subject ***** SPAM _SCORE_ *****",
    "`[Junk ++++]`": "report_safe 0\nrewrite_header Subject [Junk _STARS(+)_]",
}
MESSAGES_EACH = 200
# Of each 20 messages of a user: the folder and the flags.
FILED = [("", "S")] * 11 + [("", "")] * 2 + [(".Archive", "S")] * 2 + [(".Junk", "")] * 5


@click.command()
@click.argument("index", type=INDEX)
@click.option("--only", type=click.Choice(PARTS), multiple=True)
@click.option("--users", default=500, show_default=True, help="For sync.")
@click.option("--all-rules", is_flag=True, help="Let SpamAssassin score with all its local rules.")
def main(index: Path, only: tuple[str, ...], users: int, all_rules: bool) -> None:
    """Needs root, SpamAssassin, Dovecot and GNU time."""
    with tempfile.TemporaryDirectory() as name:
        mails = load(index, Path(name, "mail"))
        if "leftovers" in (only or PARTS):
            leftovers(mails, {"rules": ALL_RULES} if all_rules else {})
        if "sync" in (only or PARTS):
            sync(mails, users, Path(name))


def leftovers(mails: Sequence[Mail], rules: dict[str, str]) -> None:
    older, newer = split(mails)
    ham = _spread([mail.raw for mail in older if mail.label == "ham"], TRAINING_HAM)
    spam = _spread([mail.raw for mail in older if mail.label == "spam"], TRAINING_SPAM)
    new = {label: [mail.raw for mail in newer if mail.label == label] for label in ("spam", "ham")}
    columns = (f"Of {len(new['spam'])} spam, caught", f"Of {len(new['ham']):,} ham, tagged")
    print_head("Spam as another filter leaves it", "SpamAssassin adds", *columns)
    for name, settings in {"Nothing: the originals": None, **SPAMASSASSIN}.items():
        stored = through_spamassassin(spam, settings, **rules) if settings else spam
        with Model.scratch() as model:
            model.teach([*(Vote(raw, "ham") for raw in ham), *(Vote(r, "spam") for r in stored)])
            results = (model.classify_many(raws) for raws in new.values())
            print_row(name, *(str(sum(r.verdict == "spam" for r in each)) for each in results))


def _spread(raws: list[bytes], count: int) -> list[bytes]:
    return [raws[n * len(raws) // count] for n in range(count)]


def sync(mails: Sequence[Mail], users: int, folder: Path) -> None:
    logins = [f"user{n}@example.test" for n in range(users)]
    total = users * MESSAGES_EACH
    with Dovecot(logins) as dovecot:
        _write_site(mails, map(dovecot.maildir, logins))
        print_head(
            f"`sync` of {users} users with {MESSAGES_EACH} messages each",
            *("Source", "Run", "CPU, s", "Dovecot's CPU, s", "Both, ms a message", "Memory, MB"),
        )
        sources = {"Files": dovecot.folder / "home", "`dovecot:`": f"dovecot:{dovecot.socket}"}
        for name, source in sources.items():
            Model.init(db := folder / f"{len(name)}.db")
            command = [sys.executable, "-m", "nbfilter", "--db", db, "sync", source]
            for run in ("First", "Second"):
                own, theirs = _beside(dovecot, lambda c=command: meter.of_command(c))
                each = (own.cpu + theirs) / total * 1000
                print_row(name, run, *map(figure, (own.cpu, theirs, each, own.peak_bytes / 1e6)))


def _beside(dovecot: Dovecot, work: Callable[[], meter.Cost]) -> tuple[meter.Cost, float]:
    costs = []

    def settled() -> meter.Cost:
        costs.append(work())
        time.sleep(1)  # Until Dovecot has reaped the process that served it.
        return costs[0]

    server = meter.of_server([dovecot.pid], settled)
    return costs[0], max(server.cpu, 0)


def _write_site(mails: Sequence[Mail], maildirs) -> None:
    """No two messages are the same, so that each is a lesson of its own."""
    streams = {
        label: cycle([mail.raw for mail in mails if mail.label == label])
        for label in ("ham", "spam")
    }
    old = time.time() - 30 * 86_400
    for user, maildir in enumerate(maildirs):
        for n, (name, flags) in zip(range(MESSAGES_EACH), cycle(FILED)):
            raw = next(streams["spam" if name == ".Junk" else "ham"])
            raw = re.sub(rb"(?im)^message-id:", b"X-Old-Id:", raw, count=1)
            path = maildir / name / f"cur/{user}.{n}.example:2,{flags}"
            for part in ("cur", "new", "tmp") if n < len(FILED) else ():
                (maildir / name / part).mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"Message-ID: <%d.%d@example.net>\n%s" % (user, n, raw))
            os.utime(path, (old, old))
        for path in (maildir.parent, *maildir.parent.rglob("*")):
            shutil.chown(path, 65534, 65534)


if __name__ == "__main__":
    main()
