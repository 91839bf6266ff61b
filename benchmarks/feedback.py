"""What users' marks cost: `python -m benchmarks.feedback INDEX`."""

import os
import re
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
from nbfilter.mailboxes.spool import Spool, spool_path
from nbfilter.values import Vote

MOVED = 1000
BOB, ANN = "bob@example.test", "ann@example.test"


@click.command()
@click.argument("index", type=INDEX)
def main(index: Path) -> None:
    """It needs root and Dovecot."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mails = load(index, folder / "mail")
        older, newer = split(mails)
        nbfilter.init(str(folder / "model.db"))
        with nbfilter.open(str(folder / "model.db")) as model:
            model.teach(Vote(mail.raw, mail.label) for mail in older)
        moves(folder / "model.db", newer)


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
            "The keeper's peak memory", f"{memory} MB before, {_peak_megabytes(keeper)} MB after"
        )
        print_row(
            "Mail delivered meanwhile",
            f"{arrived} of {len(latencies)}; median {figure(statistics.median(latencies))} ms, "
            f"slowest {figure(max(latencies))} ms",
        )


def _cpu_seconds(pid: str) -> float:
    """Of a process and the children that it has waited for."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(pid: int) -> int:
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) // 1024


if __name__ == "__main__":
    main()
