"""What large lists and many correspondents cost: python -m benchmarks.senders INDEX"""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import click

import nbfilter
from benchmarks import mail
from benchmarks.markdown import print_head, print_row
from harness.daemon import Daemon, verdict
from harness.mail import ham
from harness.sink import Sink
from nbfilter.batches import batched
from nbfilter.decide.correspondents import read_letter
from nbfilter.decide.index import Index
from nbfilter.decide.lists import parse_entry
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.values import Envelope, Vote

USERS = [f"user{number}@example.com" for number in range(200)]
ENTRIES, CORRESPONDENTS, TO_A_LETTER = 100_000, 1_000_000, 10


def _letter(number: int, people: list[str]) -> bytes:
    user = USERS[number % len(USERS)]
    return f"From: {user}\nTo: {', '.join(people)}\nMessage-ID: <{number}@x>\n\n".encode()


def fill(model: nbfilter.Model, senders: list[str], entries: int, correspondents: int) -> None:
    """A tenth of the real senders are listed for somebody, and half are correspondents."""
    patterns = senders[::10] + [f"@d{n}.example" for n in range(entries - len(senders[::10]))]
    model.lists.add(
        parse_entry("allow", pattern, USERS[1 + n % 199])
        for n, pattern in enumerate(patterns)
        if pattern.isascii() and '"' not in pattern
    )
    made = (f"p{n}@example.net" for n in range(correspondents))
    letters = [_letter(0, [sender]) for sender in senders[::2]]
    letters += [_letter(*each) for each in enumerate(batched(made, TO_A_LETTER))]
    for batch in batched(letters, 20_000):
        model.correspondents.remember(filter(None, map(read_letter, batch)))


def _cpu(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


@click.command()
@click.argument("index", type=mail.INDEX)
def main(index: Path) -> None:
    with TemporaryDirectory() as work:
        training, later = mail.split(mail.load(index, Path(work, "mail")))
        raws = [one.raw for one in later[:1000]]
        nbfilter.init(path := Path(work, "model.db"))
        with nbfilter.open(path) as model:
            model.teach(Vote(one.raw, one.label) for one in training[::4])
            senders = sorted({read_excerpt(raw).sender for raw in raws} - {""})
            fill(model, senders, ENTRIES, CORRESPONDENTS)
            print_head("100,000 list entries and a million correspondents", "What", "Cost")
            print_row("The model's file", f"{model.status().size_bytes / 1e6:.0f} MB")
            print_row("Reading the tables", f"{_cpu(model.tables.index):.1f} s")
            print_row("Their memory", f"{len(model.tables.index().block) / 1e6:.0f} MB")
            decider, envelope = model.decider(), Envelope([USERS[0]])
            costs: dict[Index, list[float]] = {Index.empty(): [], model.tables.index(): []}
            for _ in range(7):
                for decider.tables, taken in costs.items():
                    taken.append(
                        _cpu(lambda: [decider.decide(decider.read(raw), envelope) for raw in raws])
                    )
            without, full = (min(taken) / len(raws) * 1000 for taken in costs.values())
            print_row("A message, without and with them", f"{without:.3f} ms, {full:.3f} ms")
            with Sink() as sink, Daemon(path, next_hop=sink.address) as daemon:
                delays = []
                for number in range(1000, 1020):
                    model.lists.add([parse_entry("block", f"sender{number}@example.org")])
                    start = time.monotonic()
                    while verdict(daemon, sink, ham(number)) != "spam":
                        time.sleep(0.01)
                    delays.append(time.monotonic() - start)
            figures = f"{statistics.median(delays):.2f} s, {max(delays):.2f} s"
            print_row("Until a new entry is in force: median, longest", figures)


if __name__ == "__main__":
    main()
