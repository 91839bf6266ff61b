"""What users' marks cost and what they do: `python -m benchmarks.feedback INDEX`."""

import os
import random
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

import nbfilter
from benchmarks.mail import INDEX, Mail, load, split
from benchmarks.markdown import figure, print_head, print_row
from nbfilter.feedback.spool import Spool, spool_path
from nbfilter.model import Model
from nbfilter.settings import ModelSettings, Thresholds
from nbfilter.values import ADMINISTRATOR, LABELS, Selection, Vote
from tests.support.mail_server import mail_server, move_all
from tests.support.servers import wait_for

PARTS = ("moves", "sway", "replay")
MOVED = 1000
WRONG_MARKS = 200
USERS = 20
FEW_LESSONS = 100
BOB, ANN = "bob@example.test", "ann@example.test"


@click.command()
@click.argument("index", type=INDEX)
@click.option(
    "--only", type=click.Choice(PARTS), multiple=True, help="moves needs root and Dovecot."
)
def main(index: Path, only: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mails = load(index, folder / "mail")
        older, newer = split(mails)
        nbfilter.init(str(folder / "model.db"))
        with nbfilter.open(str(folder / "model.db")) as model:
            model.teach(Vote(mail.raw, mail.label) for mail in older)
        parts = only or PARTS
        if "moves" in parts:
            moves(folder / "model.db", newer)
        if "sway" in parts:
            sway(folder / "model.db", older, newer)
        if "replay" in parts:
            replay(mails)


def moves(db: Path, mails: Sequence[Mail]) -> None:
    """A move to Junk beside one to Archive, which runs no script, while another user gets mail."""
    with (
        mail_server(db, [BOB, ANN]) as server,
        server.dovecot.imap(BOB) as imap,
        ThreadPoolExecutor() as pool,
    ):
        moved = mails[:MOVED]
        for mail in moved:
            imap.append("INBOX", None, None, mail.raw)
        [keeper] = server.daemon.children("keeper")
        [session] = re.findall(r"mpid=(\d+)", server.dovecot.log())
        spool = Spool(spool_path(str(server.daemon.db.parent)))

        def timed_move(source: str, target: str) -> float:
            started = time.perf_counter()
            move_all(imap, source, target)
            return time.perf_counter() - started

        def mark_all() -> tuple[float, float]:
            seconds, ended = timed_move("Archive", "Junk"), time.perf_counter()
            wait_for(lambda: not spool.waiting())
            return seconds, time.perf_counter() - ended

        plain, memory = timed_move("INBOX", "Archive"), _peak_megabytes(keeper)
        cpu = _cpu_seconds(session)
        marking = pool.submit(mark_all)
        latencies = []
        while not marking.done():
            started = time.perf_counter()
            server.daemon.send(mails[len(latencies) % len(mails)].raw, ANN)
            latencies.append(1000 * (time.perf_counter() - started))
            time.sleep(0.05)
        seconds, lag = marking.result()
        keys = [mark.key for mark in server.marks(BOB)]
        with nbfilter.open(str(db)) as model:
            distinct = {found.key for found in model.assess(mail.raw for mail in moved)}
        arrived = sum(len(server.dovecot.messages(ANN, box)) for box in ("INBOX", "Junk"))

        print_head(f"Moving {len(moved):,} messages to Junk", "Measure", "Result")
        print_row(
            "Added to the command", f"{figure(1000 * (seconds - plain) / len(moved))} ms each"
        )
        cpu = _cpu_seconds(session) - cpu
        print_row("CPU of the command and its hooks", f"{figure(1000 * cpu / len(moved))} ms each")
        print_row("Load average", f"{os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
        print_row("Last mark learned", f"{lag:.1f} s after the command")
        print_row("Lessons", f"{len(keys):,} for {len(distinct):,} distinct messages")
        print_row(
            "Learner's peak memory", f"{memory} MB before, {_peak_megabytes(keeper)} MB after"
        )
        print_row(
            "Mail delivered meanwhile",
            f"{arrived} of {len(latencies)}; median {figure(statistics.median(latencies))} ms, "
            f"slowest {figure(max(latencies))} ms",
        )


def sway(db: Path, older: Sequence[Mail], newer: Sequence[Mail]) -> None:
    """One user marks good mail as spam. Others' verdicts are the shared model's."""
    held_out = [mail.raw for mail in newer if mail.label == "ham"]
    trained = [mail.raw for mail in older if mail.label == "ham"]
    choices = {
        "The newest that it had learned": trained[-WRONG_MARKS:],
        "The first held out": held_out[:WRONG_MARKS],
        "Held out, at random": random.Random(0).sample(held_out, min(WRONG_MARKS, len(held_out))),
    }
    print_head(
        f"One user marks {WRONG_MARKS} good messages as spam",
        "Which",
        f"Of {len(held_out):,} ham, tagged for others before",
        "After",
        "Scores that differ after `undo --user`",
    )
    for number, (name, raws) in enumerate(choices.items()):
        with nbfilter.open(str(shutil.copy(db, db.with_name(f"{number}.db")))) as model:

            def scores() -> list[float]:
                everything = [mail.raw for mail in newer]
                return [r.score for u in (None, BOB) for r in model.classify_many(everything, u)]

            def tagged() -> int:
                return sum(r.verdict == "spam" for r in model.classify_many(held_out, ANN))

            original, before = scores(), tagged()
            for raw in raws:
                model.mark(raw, "spam", BOB)
            after = tagged()
            model.undo(Selection(user=BOB))
            changed = sum(a != b for a, b in zip(original, scores(), strict=True))
            print_row(name, str(before), str(after), f"{changed} of {len(original):,}")


def replay(mails: Sequence[Mail]) -> None:
    """After training on the oldest mail, each message goes to a random user."""
    print_head(
        f"Replay with {USERS} users: ham tagged + spam missed",
        "Trained on",
        "Who corrects errors",
        "Marks",
        "Shared model",
        "As users saw it",
    )
    few = {m for label in LABELS for m in [m for m in mails if m.label == label][:FEW_LESSONS]}
    starts = {
        f"{FEW_LESSONS} of each": (
            [m for m in mails if m in few],
            [m for m in mails if m not in few],
        ),
        "70%": split(mails),
    }
    for start, (older, newer) in starts.items():
        for corrector in ("Nobody", "Each user, their own", "The administrator, all"):
            print_row(start, corrector, *_replayed(older, newer, corrector))


def _replayed(older: Sequence[Mail], newer: Sequence[Mail], corrector: str) -> list[str]:
    chance = random.Random(0)
    shared, seen = {"ham": 0, "spam": 0}, {"ham": 0, "spam": 0}
    marks = 0
    with Model.scratch(ModelSettings(), Thresholds()) as model:
        model.teach(Vote(mail.raw, mail.label) for mail in older)
        for mail in newer:
            user = f"user{chance.randrange(USERS)}@example.test"
            wrong_shared, wrong_seen = (
                (model.classify(mail.raw, who).verdict == "spam") != (mail.label == "spam")
                for who in (None, user)
            )
            shared[mail.label] += wrong_shared
            seen[mail.label] += wrong_seen
            if wrong_seen and corrector != "Nobody":
                marks += 1
                model.mark(mail.raw, mail.label, user if "user" in corrector else ADMINISTRATOR)
    return [str(marks), *(f"{errors['ham']} + {errors['spam']}" for errors in (shared, seen))]


def _cpu_seconds(pid: str) -> float:
    """Of a process and the children that it has waited for."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(pid: int) -> int:
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) // 1024


if __name__ == "__main__":
    main()
