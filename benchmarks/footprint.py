"""python -m benchmarks.footprint MODEL: what workers and costly mail cost in memory and CPU."""

import smtplib
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click

import nbfilter
from benchmarks.markdown import figure, print_head, print_row
from benchmarks.speed.meter import Cost, of_server
from harness.daemon import Daemon, memory
from harness.load import message
from harness.next_hop import NextHop, digest

MB = 1_000_000
HEAD = b"From: alice@example.org\r\nSubject: costly\r\n"
MIXED = b"Content-Type: multipart/mixed; boundary=b%d\r\n\r\n"
PART = b"--b0\r\nContent-Type: text/plain\r\n\r\nword\r\n"


def _repeated(start: bytes, unit: bytes) -> Callable[[int], bytes]:
    return lambda size: HEAD + start + unit * (size // len(unit)) + b"\r\n"


def _nested(depth: int) -> bytes:
    return HEAD + b"".join(MIXED % n + b"--b%d\r\n" % n for n in range(depth)) + b"\r\nword\r\n"


# Each makes a message of about the given size.
SHAPES: dict[str, Callable[[int], bytes]] = {
    "attachment": _repeated(b"Content-Type: image/png\r\n\r\n", b"QUJD" * 19 + b"\r\n"),
    "text": _repeated(b"\r\n", b"some words in a line of ordinary length, and so on\r\n"),
    "`<` in HTML": _repeated(b"Content-Type: text/html\r\n\r\n", b"<"),
    "nested parts": lambda size: _nested(size // 62),
    "parts": _repeated(MIXED % 0, PART),
    "header lines": _repeated(b"", b"X-Header: value\r\n"),
    "encoded-word openers": _repeated(b"To: ", b"=?a?q?"),
    "blank lines": _repeated(b"\r\n", b"\r\n"),
    "lines of one dot": _repeated(b"\r\n", b".\r\n"),
}


def costly() -> Iterator[tuple[str, bytes]]:
    yield "5 MB of `<` in HTML", SHAPES["`<` in HTML"](5 * MB)
    yield "5,000 nested parts", _nested(5000)
    yield "300,000 parts", SHAPES["parts"](300_000 * len(PART))
    yield "200,000 header lines", SHAPES["header lines"](200_000 * 17)
    yield "400 KB of encoded-word openers", SHAPES["encoded-word openers"](400_000)
    yield "10 MB of blank lines", SHAPES["blank lines"](10 * MB)


def deliver(daemon: Daemon, next_hop: NextHop, raw: bytes) -> Cost:
    """A fresh worker's CPU, and how far its memory rose."""

    def send() -> Cost:
        with daemon.connect() as client:
            client.sendmail("alice@example.org", ["0@example.com"], raw)
        return Cost(1, 0, 0)

    with daemon.start().connect() as client:
        _warm_up(client)
    [worker] = daemon.children("worker")
    before = memory(worker, "VmRSS")
    cost = of_server([worker], send)
    daemon.stop()
    arrival = next_hop.arrivals()[-1]
    if arrival.digest != digest(raw) or arrival.verdict == "unscored":
        raise click.ClickException(f"a message arrived altered or unscored:\n{daemon.log()}")
    return cost._replace(peak_bytes=max(0, (cost.peak_bytes or 0) - before))


def _warm_up(client: smtplib.SMTP) -> None:
    for number in range(1, 21):
        client.sendmail("alice@example.org", ["0@example.com"], message(number))


def show_processes(daemon: Daemon) -> None:
    for _ in range(200):
        with daemon.connect() as client:
            _warm_up(client)
    print_head("Memory after 4,000 messages (MB)", "Process", "Resident", "Its own", "PSS")
    roles = {"supervisor": [daemon.process.pid]}
    roles |= {role: daemon.children(role) for role in ("keeper", "monitor", "worker")}
    for role, pids in roles.items():
        for pid in pids:
            columns = [["Rss"], ["Private_Clean", "Private_Dirty"], ["Pss"]]
            print_row(role, *[figure(memory(pid, *fields) / MB) for fields in columns])


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False))
def main(model: str) -> None:
    """MODEL is a trained model, which is copied and left as it is."""
    with TemporaryDirectory() as folder, NextHop(Path(folder, "journal")) as next_hop:
        with nbfilter.open(model) as original:
            original.backup(copy := Path(folder, "model.db"))
        for workers in (1, 4):
            with Daemon(copy, next_hop=next_hop.address, workers=workers) as daemon:
                show_processes(daemon)
        with Daemon(copy, next_hop=next_hop.address) as daemon:
            daemon.stop()
            print_head("Costly mail", "Message", "CPU ms")
            for name, raw in costly():
                print_row(name, figure(deliver(daemon, next_hop, raw).cpu * 1000))
            sizes = (5, 15, 50)
            columns = [f"{unit} at {size} MB" for unit in ("CPU ms", "MB") for size in sizes]
            print_head("Growth with size", "Filled with", *columns)
            for name, make in SHAPES.items():
                costs = [deliver(daemon, next_hop, make(size * MB)) for size in sizes]
                cells = [c.cpu * 1000 for c in costs] + [(c.peak_bytes or 0) / MB for c in costs]
                print_row(name, *map(figure, cells))


if __name__ == "__main__":
    main()
