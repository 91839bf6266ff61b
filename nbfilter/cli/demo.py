"""The `demo` verb: the whole job on the bundled sample, in a temporary folder."""

import asyncio
import os
import re
import shlex
import signal
import smtplib
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, cast

import click
from aiosmtpd.smtp import SMTP, Envelope

import nbfilter
from nbfilter.cli.invocation import like_ctrl_c
from nbfilter.cli.serve import missing_extra
from nbfilter.errors import NbfilterError
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mail.headers import first_value
from nbfilter.mailboxes.files import Reader
from nbfilter.model import Model
from nbfilter.report.measures import Confusion
from nbfilter.values import LABELS, Label, Verdict, Vote, printable

_PATIENCE_SECONDS = 60
_SHOWN_OF_EACH_LABEL = 5

_CONFIG = """\
db = "model.db"
dns = "off"

[serve]
listen = "127.0.0.1:0"
next_hop = "127.0.0.1:{port}"
workers = 1

[log]
keep_text = "all"

[console]
listen = "127.0.0.1:0"

[setup]
leave_alone = ["postfix", "dovecot"]
"""


class Arrival(NamedTuple):
    """What the next hop reads in a message's headers."""

    verdict: Verdict
    score: float
    reason: str
    subject: str

    @classmethod
    def of(cls, raw: bytes) -> "Arrival":
        ours = first_value(raw, "x-nbfilter") + " " + first_value(raw, "x-spam-status")
        fields = dict(re.findall(r"(\w+)=([^; ]+)", ours))
        verdict = cast(Verdict, fields["verdict"])
        return cls(verdict, float(fields["score"]), fields["reason"], first_value(raw, "subject"))

    def __str__(self) -> str:
        return f"{self.verdict:8}{self.score:6.1f}  {printable(self.subject)[:52]}"


@click.command("demo")
@click.option("--keep", is_flag=True, help="Keep serving afterwards, with the console.")
@like_ctrl_c(signal.SIGTERM)  # So that the daemon and the folder go too.
def demo_command(keep: bool) -> None:
    """Train on the bundled sample, relay mail through the real proxy, and mark a message.

    It reads no config and leaves nothing behind.
    """
    arrivals: SimpleQueue[bytes] = SimpleQueue()
    with (
        tempfile.TemporaryDirectory(prefix="nbfilter-demo-") as name,
        _next_hop(arrivals.put) as hop,
    ):
        folder = Path(name)
        nbfilter.init(str(folder / "model.db"))
        with nbfilter.open(str(folder / "model.db")) as model:
            _train(model)
            with _daemon(folder, hop) as port:
                click.echo(f"\n2. The proxy is on 127.0.0.1:{port}, its next hop on port {hop}.")
                with smtplib.SMTP("127.0.0.1", port, "localhost", _PATIENCE_SECONDS) as client:
                    _relay_and_mark(model, client, arrivals)
                if keep:
                    _keep_serving(folder, port, arrivals)


def _sample(part: str) -> list[tuple[Label, bytes]]:
    package = Path(nbfilter.__file__).parent
    in_wheel = package / "corpus" / part
    folder = in_wheel if in_wheel.is_dir() else package.parent / "corpus" / part
    return [(label, message.raw) for label, message in Reader().labelled_folder(str(folder))]


def _train(model: Model) -> None:
    model.teach(Vote(raw, label, source="train") for label, raw in _sample("train"))
    lessons = model.status().lessons
    click.echo(f"1. Trained on {lessons['ham']} ham and {lessons['spam']} spam messages.")


@contextmanager
def _daemon(folder: Path, next_hop_port: int) -> Iterator[int]:
    """Run `nbfilter serve`, and give its port."""
    config = folder / "nbfilter.toml"
    config.write_text(_CONFIG.format(port=next_hop_port))
    with _running(folder, "serve", r"(?s)on 127.0.0.1:(\d+).*ready with") as port:
        # So that `doctor` and the console's overview find it.
        config.write_text(config.read_text().replace("127.0.0.1:0", f"127.0.0.1:{port}", 1))
        yield int(port)


def _start(folder: Path, verb: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "nbfilter", "--config", str(folder / "nbfilter.toml"), verb]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NBFILTER_")}
    with (folder / f"{verb}.log").open("wb") as output:
        return subprocess.Popen(command, stdout=output, stderr=output, env=environment)


@contextmanager
def _running(folder: Path, verb: str, when_ready: str) -> Iterator[str]:
    """Run a verb that goes on, and give what the pattern finds in its output."""
    log = folder / f"{verb}.log"
    with _start(folder, verb) as run:
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not (ready := re.search(when_ready, log.read_text())):
                if run.poll() is not None or time.monotonic() > deadline:
                    raise NbfilterError(f"`{verb}` did not start: {log.read_text()[-500:]}")
                time.sleep(0.05)
            yield ready[1]
        finally:
            run.terminate()


def _relay_and_mark(model: Model, client: smtplib.SMTP, arrivals: SimpleQueue[bytes]) -> None:
    def relay(raw: bytes) -> Arrival:
        sender = read_excerpt(raw).sender
        client.sendmail(
            sender if sender.isascii() else "", "bob@example.com", re.sub(rb"\r?\n", b"\r\n", raw)
        )
        return Arrival.of(arrivals.get())

    relayed = [(label, raw, relay(raw)) for label, raw in _sample("holdout")]
    click.echo(f"\n3. Relayed {len(relayed)} messages that the model has not seen, such as:\n")
    click.echo("   label  verdict  score  subject")
    for label in LABELS:
        for arrival in [each for true, _, each in relayed if true == label][:_SHOWN_OF_EACH_LABEL]:
            click.echo(f"   {label:7}{arrival}")

    counts = Confusion.of((label, arrival.verdict) for label, _, arrival in relayed)
    precision, recall = (
        "undefined" if rate.value is None else f"{rate.value:.1%}"
        for rate in (counts.precision, counts.recall)
    )
    click.echo(
        f"\n   Tagged {counts.tp} of {counts.tp + counts.fn} spam and {counts.fp} of "
        f"{counts.fp + counts.tn} ham: precision {precision}, recall {recall}.\n"
        "   The sample is small and synthetic; measure your own mail with `nbfilter evaluate`."
    )

    spam = [(raw, arrival) for label, raw, arrival in relayed if label == "spam"]
    raw, before = min(spam, key=lambda pair: pair[1].score)
    model.mark(raw, "spam")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (after := relay(raw)).reason != "marked":
        if time.monotonic() > deadline:
            raise NbfilterError("the daemon did not follow the mark; please report this")
        time.sleep(0.1)
    click.echo("\n4. Marked the spam that scored lowest, and relayed it again:\n")
    click.echo(f"   before {before}\n   after  {after}")


def _keep_serving(folder: Path, port: int, arrivals: SimpleQueue[bytes]) -> None:
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if missing := missing_extra():
            console = f"There is no console, as {missing}."
        else:
            link = stack.enter_context(_running(folder, "console", r"(http://\S+)\n"))
            _start(folder, "report").wait()
            console = f"The console shows this mail. Its link works once:\n   {link}"
        click.echo(
            f"\nStill serving. Send mail to 127.0.0.1:{port}, or try other verbs, such as\n"
            f"   nbfilter --config {shlex.quote(str(folder / 'nbfilter.toml'))} status\n"
            f"{console}\n"
            "Ctrl-C stops the demo and removes its folder.\n"
        )
        while True:
            click.echo(f"   got    {Arrival.of(arrivals.get())}")


class _Handler:
    def __init__(self, receive: Callable[[bytes], object]) -> None:
        self._receive = receive

    async def handle_DATA(self, server: SMTP, session: object, envelope: Envelope) -> str:
        self._receive(envelope.original_content or b"")
        return "250 2.0.0 Ok"


class _Server(SMTP):
    line_length_limit = 2**25


@contextmanager
def _next_hop(receive: Callable[[bytes], object]) -> Iterator[int]:
    """Hand each message to a function, in a thread, on the free loopback port that this gives."""
    stop = threading.Event()

    async def serve() -> None:
        def session() -> SMTP:
            return _Server(_Handler(receive), hostname="localhost", enable_SMTPUTF8=True)

        server = await asyncio.get_running_loop().create_server(session, sock=sock)
        await asyncio.to_thread(stop.wait)
        server.close()

    with socket.create_server(("127.0.0.1", 0)) as sock:
        port = sock.getsockname()[1]
        thread = threading.Thread(target=lambda: asyncio.run(serve()))
        thread.start()
        try:
            yield port
        finally:
            stop.set()
            thread.join()
