"""What the message log costs, and how quick the console is when the log is full."""

import asyncio
import random
import socket
import statistics
import threading
import time
from email.utils import formatdate
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from msgspec.structs import replace

import nbfilter
from benchmarks.mail import INDEX, split
from benchmarks.markdown import figure, print_head, print_row
from benchmarks.speed.meter import Cost, of_server
from harness.console import Console, wait_for_the_first_check
from harness.daemon import Daemon
from harness.logged import entry
from harness.sink import Sink
from nbfilter.batches import batched
from nbfilter.bayes.fingerprint import header_digest
from nbfilter.config import Config
from nbfilter.daemon.health import SharedCounters
from nbfilter.daemon.observer import WorkerObserver
from nbfilter.decide.lists import parse_entry
from nbfilter.mailboxes.files import Reader
from nbfilter.protocols.backend import Backend, Observer
from nbfilter.protocols.settings import Limits
from nbfilter.store.log.entry import Search
from nbfilter.store.log.reader import DAY, MessageLog
from nbfilter.store.log.writer import LogWriter
from nbfilter.values import Envelope, Vote

USERS, SENDERS, DOMAINS, ROWS_TO_A_MARK, LIST_ENTRIES = 200, 50_000, 5000, 200, 10_000
MESSAGES, LOADS = 3000, 7


def fill(db, training, held_out, rows):
    nbfilter.init(db)
    with nbfilter.open(db) as model:
        model.teach(Vote(raw, label, source="train") for label, raw in training)
        model.lists.add(parse_entry("allow", f"@listed{n}.example") for n in range(LIST_ENTRIES))
    fill_log(db, held_out, rows)


def fill_log(db, held_out, rows):
    """A site's last 29 days, in which the held-out mail comes again and again under new names."""
    choose, now, marks = random.Random(1), time.time(), []
    with nbfilter.open(db) as model, MessageLog.open(str(db), create=True) as log:
        judged = [(label, entry(model, raw, keep="all")) for label, raw in held_out]

        def made(n, label, original):
            when, sender = now - 29 * DAY * (1 - n / rows), choose.randrange(SENDERS)
            sender = f"s{sender}@d{sender % DOMAINS}.example"
            names = {b"message-id": b"<%d@x>" % n, b"date": formatdate(when).encode()}
            excerpt = original.excerpt._replace(
                fields=original.excerpt.fields | names, key=choose.randbytes(16), sender=sender
            )
            user = f"user{choose.randrange(USERS)}@example.com"
            if n % ROWS_TO_A_MARK == 0:
                marks.append(Vote(excerpt, label, "mark", user, "imapsieve", cast_at=when + 60))
            is_kept = original.verdict == "spam" and when > now - 14 * DAY
            return replace(
                original, time=when, id=f"{choose.getrandbits(48):012x}", queue_id=f"Q{n}",
                message_id=f"<{n}@x>", sender=sender, envelope_sender=sender, recipients=[user],
                header_digest=header_digest(excerpt), excerpt=excerpt if is_kept else None,
            )  # fmt: skip

        for batch in batched(enumerate(islice(cycle(judged), rows)), 20_000):
            LogWriter(log).add([made(n, *pair) for n, pair in batch])
        model.teach(marks)


def newest_id(db, verdict):
    with MessageLog.open(str(db)) as log:
        return next(log.search(Search(verdict=verdict))).id


def page_paths(db):
    """By a name that is the same for every log."""
    past = time.strftime("%Y-%m-%d", time.localtime(time.time() - 20 * DAY))
    searches = [
        "id=Q5", "id=nothing", "sender=s7@d7.example", "sender=@d7.example&verdict=unsure",
        "recipient=user7@example.com", "recipient=@example.com&verdict=unscored",
        "recipient=user7@example.com&sender=@d7.example", f"until={past}",
        "search=nothing", "search=d77", "search=free",
    ]  # fmt: skip
    paths = ["/?days=1", "/?days=7", "/?days=30", "/messages"]
    paths += [f"/messages?{search}" for search in searches]
    paths += ["/users?user=user7@example.com", "/review", "/lists", "/lists?search=77"]
    paths += ["/learning", "/learning/undo?source=imapsieve", "/try", "/reports"]
    messages = {f"/messages/{one.upper()}": newest_id(db, one) for one in ("spam", "ham")}
    return {path: path for path in paths} | {k: f"/messages/{id}" for k, id in messages.items()}


def time_pages(db, folder):
    print_head("Pages", "Page", "CPU ms, median", "Wall ms, median", "Wall ms, slowest")
    with Console(db, folder) as console, console.logged_in(console.link) as client:
        wait_for_the_first_check(client)

        def load():
            start = time.perf_counter()
            client.get(path).raise_for_status()
            return Cost(1, 0, time.perf_counter() - start)

        for path in page_paths(db).values():
            costs = [of_server([console.process.pid], load) for _ in range(LOADS)]
            cpu, wall = ([1000 * getattr(one, name) for one in costs] for name in ("cpu", "wall"))
            middles = map(statistics.median, (cpu, wall))
            print_row(f"`{path}`", *map(figure, (*middles, max(wall))))


async def workers_share(db, raws):
    """The CPU seconds of what a worker does for the log, each time just after it has judged."""
    sending, receiving = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    details = {"queue_id": "4XyZ1k2m3N", "client": "192.0.2.1", "reply": "250 Ok: queued as 4XyZ"}
    envelope, seconds = Envelope(["bob@example.com"], "a@example.org"), 0

    def discard():
        while receiving.recv(2**20):
            pass

    (reader := threading.Thread(target=discard)).start()
    with sending, receiving, nbfilter.open(db) as model:
        backend = Backend(model.decider(), Limits(), Observer())
        feed = WorkerObserver(SharedCounters().row(0), Config(), sending)
        for raw in raws:
            judgement = await backend.judge(raw, envelope)
            start = time.thread_time()
            feed.hold_for_log(judgement, "delivered", details)
            seconds += time.thread_time() - start
        feed.flush()
        sending.send(b"")
        reader.join()
    return seconds


def time_logging(db, raws):
    """The worker's share is too small to tell from two runs of the daemon, so it is timed alone."""
    with Sink() as sink, Daemon(db, next_hop=sink.address) as daemon, daemon.connect() as client:

        def send(some):
            wanted, start = daemon.metric("log_rows_total") + len(some), time.perf_counter()
            for n, raw in enumerate(some):
                client.sendmail(f"s{n}@example.org", f"user{n % USERS}@example.com", raw)
            wall = time.perf_counter() - start
            while daemon.metric("log_rows_total") + daemon.metric("log_dropped_total") < wanted:
                time.sleep(0.2)
            return Cost(len(some), 0, wall)

        send(raws[:50])
        recorder = of_server(daemon.children("recorder"), lambda: send(raws))
        dropped, end = daemon.metric("log_dropped_total"), time.time() + 3 + random.random() * 2
        while time.time() < end:
            client.sendmail("a@example.org", "bob@example.com", raws[0])
        client.quit()
        daemon.kill()
    with MessageLog.open(str(db)) as log:
        lost = end - next(log.search(Search())).time
        last = list(log.search(Search(sender="@example.org", recipient="@example.com"), 10**4))
    sent = [one for one in last if one.recipients != ["bob@example.com"]][: len(raws)]
    worker = asyncio.run(workers_share(db, raws)) / len(raws)
    print_head("The log", "Figure", "Value")
    print_row("Messages a second", figure(len(raws) / recorder.wall))
    print_row(
        "Share whose text is kept", f"{sum(bool(one.excerpt) for one in sent) / len(sent):.0%}"
    )
    print_row("CPU ms a message in the worker", figure(1000 * worker))
    print_row("CPU ms a message in the recorder", figure(1000 * recorder.cpu_each))
    print_row("Rows dropped", f"{dropped:.0f}")
    print_row("Seconds of the log that a kill lost", figure(lost))


@click.command()
@click.argument("index", type=INDEX)
@click.option("--rows", default=1_000_000, help="In the log before anything is timed.")
@click.option(
    "--keep", type=click.Path(path_type=Path), help="A folder to fill once and use again."
)
@click.option("--only", type=click.Choice(["pages", "log"]))
def main(index, rows, keep, only):
    """Train on the first 70% of INDEX, fill the log with the rest, and time both."""
    training, held_out = split([(label, one.raw) for label, one in Reader().index(str(index))])
    with TemporaryDirectory() as scratch:
        db = (folder := keep or Path(scratch)).absolute() / "model.db"
        if not db.exists():
            fill(db, training, held_out, rows)
        print(f"The log takes {Path(f'{db}-messages').stat().st_size / 1e6:,.0f} MB.")
        if only != "log":
            time_pages(db, folder.absolute())
        if only != "pages":
            raws = [b"\r\n".join(raw.splitlines()) + b"\r\n" for _, raw in held_out]
            time_logging(db, list(islice(cycle(raws), MESSAGES)))


if __name__ == "__main__":
    main()
