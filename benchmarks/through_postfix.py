"""Real mail through the real Postfix, the proxy and a sink: does it arrive once, and unchanged?

    python -m benchmarks.through_postfix INDEX [FOLDER]...

Postfix changes mail too, so the proxy stands between two taps, and what passed them is compared:

    client -> Postfix -> tap -> nbfilter -> tap -> Postfix -> sink

It needs root, to start a private Postfix.
"""

import json
import re
import smtplib
import socket
import socketserver
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import click

import nbfilter
from benchmarks import mail
from benchmarks.markdown import print_head, print_row
from harness.daemon import Daemon
from harness.postfix import Postfix
from harness.servers import free_port
from harness.sink import Sink
from nbfilter.mailboxes.files import Reader
from nbfilter.protocols.settings import Listener, Position
from nbfilter.setup import snippets
from nbfilter.values import Vote

CLIENTS = 8
POSITIONS: tuple[Position, ...] = ("before-queue", "after-queue")

# Written apart from the proxy's own code, so that they can disagree with it.
SENDER = "alice@example.org"
_TRANSACTION = re.compile(rb"(?is)RCPT TO:<m(\d+)@.*?\r\nDATA(\r\n.*?\r\n)\.\r\n")
_OUR_FIELD = re.compile(
    rb"(?im)^X-(?:Spam-(?:Flag|Status|Level)|Nbfilter)[ \t]*:.*\n(?:[ \t].*\n)*"
)
_VERDICT = re.compile(rb"X-Nbfilter: verdict=(\w+)")


@contextmanager
def tap(to_port: int) -> Iterator[tuple[int, list[bytearray]]]:
    """Passes bytes on. Gives its port, and what the client of each connection sent."""
    streams: list[bytearray] = []

    def copy(source: socket.socket, target: socket.socket, kept: bytearray) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while chunk := source.recv(65536):
                kept += chunk
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            streams.append(stream := bytearray())
            with socket.create_connection(("127.0.0.1", to_port)) as server:
                back = threading.Thread(target=copy, args=(server, self.request, bytearray()))
                back.start()
                copy(self.request, server, stream)
                back.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield listener.server_address[1], streams
        listener.shutdown()


def messages_in(streams: Iterable[bytearray]) -> dict[int, bytes]:
    return {
        int(found[1]): found[2].replace(b"\r\n.", b"\r\n")[2:]
        for stream in streams
        for found in _TRANSACTION.finditer(bytes(stream))
    }


def without_verdict(raw: bytes) -> bytes:
    header, blank, body = (b"\r\n" + raw).partition(b"\r\n\r\n")
    return _OUR_FIELD.sub(b"", header + blank[:2]) + blank[2:] + body


def as_sent(raw: bytes) -> bytes:
    """Without an mbox separator."""
    return re.sub(rb"\AFrom [^:\n].*\n", b"", raw)


def classify(daemon: Daemon, raws: Sequence[bytes]) -> list[str]:
    """What the `classify` verb says of each, told the envelope sender that Postfix was."""
    raws = [b"Return-Path: <%b>\n%b" % (SENDER.encode(), raw) for raw in raws]
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            str(each.path) for each in mail.save((("ham", r) for r in raws), Path(folder, "m"))
        ]
        lines = daemon.run("classify", "--json", *paths).stdout.splitlines()
    verdicts = {entry["source"]: entry["verdict"] for entry in map(json.loads, lines)}
    return [verdicts.get(path, "skipped") for path in paths]


def send(postfix: Postfix, number: int, raw: bytes) -> bool:
    try:
        postfix.send(as_sent(raw), [f"m{number}@example.test"], sender=SENDER)
    except smtplib.SMTPResponseException as error:
        click.echo(f"message {number}: {error}", err=True)
        return False
    return True


def run(position: Position, db: Path, raws: Sequence[bytes]) -> dict[str, set[int]]:
    """For each check, the messages that pass it."""
    reinjection = free_port()
    with (
        Sink() as sink,
        tap(reinjection) as (out_port, left),
        Daemon(db, next_hop=f"127.0.0.1:{out_port}", position=position) as daemon,
        tap(daemon.port) as (in_port, entered),
    ):
        seen_by_postfix = Listener(
            listen=f"127.0.0.1:{in_port}", next_hop=f"127.0.0.1:{reinjection}", position=position
        )
        # Old mail has passed many hops, and must not be taken for a loop.
        config = "hopcount_limit = 1000\n" + snippets.postfix(seen_by_postfix)
        with Postfix(config, relay=sink.port) as postfix, ThreadPoolExecutor(CLIENTS) as clients:
            sent = sum(clients.map(partial(send, postfix), range(len(raws)), raws))
            queued = sent * (2 if position == "after-queue" else 1)
            while len(removed := postfix.wait_for_log(": removed", 0)) < queued:
                postfix.wait_for_log(": removed", min(len(removed) + 200, queued))
        before, after = messages_in(entered), messages_in(left)
        as_received = dict(zip(before, classify(daemon, list(before.values())), strict=True))
        as_filed = classify(daemon, raws)
    arrivals = Counter(int(each.recipients[0].partition(b"@")[0][2:]) for each in sink.messages)
    verdicts = {n: found[1].decode() for n, raw in after.items() if (found := _VERDICT.search(raw))}
    return {
        "Sent": set(range(len(raws))),
        "Arrived once": {n for n, count in arrivals.items() if count == 1},
        "Unchanged by the proxy": {
            n for n, raw in after.items() if without_verdict(raw) == without_verdict(before[n])
        },
        "Verdict as `classify` on the proxy's input": {
            n for n, verdict in verdicts.items() if verdict == as_received[n]
        },
        "Verdict as `classify` on the file": {
            n for n, verdict in verdicts.items() if verdict == as_filed[n]
        },
    }


@click.command(help=__doc__)
@click.argument("index", type=mail.INDEX)
@click.argument("folders", nargs=-1, type=click.Path(exists=True))
def main(index: Path, folders: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as name:
        training, held_out = mail.split(mail.load(index, Path(name, "mail")))
        db = Path(name, "model.db")
        nbfilter.init(str(db))
        with nbfilter.open(str(db)) as model:
            model.teach(Vote(each.raw, each.label) for each in training)
        raws = [each.raw for each in held_out]
        raws += [found.raw for folder in folders for found in Reader().messages(folder)]
        results = [run(position, db, raws) for position in POSITIONS]
    print_head("Through Postfix", "Messages", *POSITIONS)
    for check in results[0]:
        print_row(check, *(f"{len(result[check]):,}" for result in results))
    passed = set.intersection(*(numbers for result in results for numbers in result.values()))
    if failed := [f"{n}: {raw[:80]!r}" for n, raw in enumerate(raws) if n not in passed]:
        raise click.ClickException("\n".join(["these messages failed a check:", *failed]))


if __name__ == "__main__":
    main()
