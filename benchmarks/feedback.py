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
from harness.mail_server import mail_server, move_all
from harness.servers import wait_for
from nbfilter.feedback.spool import Spool, spool_path
from nbfilter.values import Vote

PARTS = ("moves", "wrong-marks")
MOVED = 1000
WRONG_MARKS = 200
GANG, MARKS_EACH = 100, 10
PROBES = 800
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
        if "wrong-marks" in parts:
            wrong_marks(folder / "model.db", newer)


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
        print_row("Votes", f"{len(keys):,} for {len(distinct):,} distinct messages")
        print_row(
            "Learner's peak memory", f"{memory} MB before, {_peak_megabytes(keeper)} MB after"
        )
        print_row(
            "Mail delivered meanwhile",
            f"{arrived} of {len(latencies)}; median {figure(statistics.median(latencies))} ms, "
            f"slowest {figure(max(latencies))} ms",
        )


def wrong_marks(db: Path, newer: Sequence[Mail]) -> None:
    """Users mark held-out ham as spam, and other held-out ham is judged for someone else."""
    chance = random.Random(0)
    ham = [mail.raw for mail in newer if mail.label == "ham"]
    chance.shuffle(ham)
    cut = min(PROBES, len(ham) * 2 // 3)
    probes, rest = ham[:cut], ham[cut:]
    marked, others = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    gang = [(f"user{n}", raw) for n in range(GANG) for raw in chance.sample(marked, MARKS_EACH)]
    stories = {
        f"{GANG} users mark {MARKS_EACH} each": ([], gang),
        "The same, after others have read and kept such mail": (others, gang),
        f"3 users mark {MARKS_EACH} each, with no such mail kept": ([], gang[: 3 * MARKS_EACH]),
        f"One user marks {WRONG_MARKS}": ([], [(BOB, raw) for raw in marked[:WRONG_MARKS]]),
    }
    print_head(
        f"Wrong marks: of {len(probes)} other ham, tagged (and refused)",
        *("Who", "Before", "After", "After `retrain`"),
    )
    for number, (name, (kept, marks)) in enumerate(stories.items()):
        with nbfilter.open(str(shutil.copy(db, db.with_name(f"{number}.db")))) as model:

            def errors() -> str:
                results = list(model.classify_many(probes, ANN))
                tagged = sum(result.verdict == "spam" for result in results)
                return f"{tagged} ({sum(result.rejectable for result in results)})"

            model.teach(Vote(raw, "ham", "observed", "reader", "sync", "read") for raw in kept)
            before = errors()
            for user, raw in marks:
                model.mark(raw, "spam", user)
            after = errors()
            model.retrain()
            print_row(name, before, after, errors())


def _cpu_seconds(pid: str) -> float:
    """Of a process and the children that it has waited for."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(pid: int) -> int:
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) // 1024


if __name__ == "__main__":
    main()
