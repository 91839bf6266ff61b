"""Does a message get the same score through every interface?

python -m benchmarks.agreement MODEL SRC
"""

import re
import smtplib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
from click.testing import CliRunner

import nbfilter
from harness import milter, spamd
from harness.daemon import Daemon
from harness.servers import free_port
from harness.sink import Sink
from nbfilter.cli.main import main as nbfilter_command
from nbfilter.mail.stamp import Stamp
from nbfilter.mailboxes.files import Reader

Interface = Callable[[bytes], bytes]
"""From a message to bytes that hold our headers for it."""


def outcome(stamped: bytes) -> str:
    """All that our headers say, but for the id."""
    found = re.search(rb"(?s)X-Spam-Status: ([^\r\n]*).*?X-Nbfilter: ([^\r\n]*); id=", stamped)
    return b"; ".join(found.groups()).decode() if found else "no verdict"


def _delivered(interface: Interface) -> Interface:
    """One that has no envelope finds the same sender where a delivery agent writes it."""
    return lambda raw: interface(b"Return-Path: <%b>\n%b" % (milter.SENDER.encode(), raw))


@contextmanager
def interfaces(db: Path) -> Iterator[dict[str, Interface]]:
    """One daemon serves all four protocols."""
    ports = {protocol: free_port() for protocol in ("smtp", "lmtp", "milter", "spamd")}
    with ExitStack() as stack:
        sinks = {name: stack.enter_context(Sink(lmtp=name == "lmtp")) for name in ("smtp", "lmtp")}
        config = ""
        for protocol, port in ports.items():
            config += f'[[listener]]\nprotocol = "{protocol}"\nlisten = "127.0.0.1:{port}"\n'
            config += f'next_hop = "{sinks[protocol].address}"\n' if protocol in sinks else ""
        daemon = stack.enter_context(Daemon(db, config=config))
        model = stack.enter_context(nbfilter.open(db))
        mail_server = stack.enter_context(milter.MilterClient(ports["milter"])).negotiate()

        def relay(protocol: str, connect: type[smtplib.SMTP]) -> Interface:
            client = stack.enter_context(connect("127.0.0.1", ports[protocol], "client.test"))

            def send(raw: bytes) -> bytes:
                client.sendmail(
                    milter.SENDER, ["nobody@example.test"], re.sub(rb"\r?\n", b"\r\n", raw)
                )
                return sinks[protocol].messages.pop().data

            return send

        def ask_milter(raw: bytes) -> bytes:
            fields = milter.apply(milter.split(raw)[0], mail_server.send(raw))
            return b"".join(b"%b:%b\n" % field for field in fields)

        def run_filter(raw: bytes) -> bytes:
            arguments = ["--config", str(daemon.config_file), "filter"]
            return CliRunner().invoke(nbfilter_command, arguments, raw).stdout_bytes

        def call_library(raw: bytes) -> bytes:
            return Stamp.of(model.decide(raw, model.decider().envelope(raw)), "").on(raw)

        yield {
            "library": _delivered(call_library),
            "filter": _delivered(run_filter),
            "smtp": relay("smtp", smtplib.SMTP),
            "lmtp": relay("lmtp", smtplib.LMTP),
            "milter": ask_milter,
            "spamd": _delivered(
                lambda raw: spamd.ask(ports["spamd"], spamd.request("PROCESS", raw))
            ),
        }


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("src", type=click.Path(exists=True))
def main(model: Path, src: str) -> None:
    """Score each message of SRC with the trained MODEL in every way. Fails if any two differ."""
    count = differing = 0
    with interfaces(model.absolute()) as ways:
        for source, raw in Reader().messages(src):
            outcomes = {name: outcome(way(raw)) for name, way in ways.items()}
            if "unscored" in outcomes["library"]:
                raise click.ClickException("the model scores nothing: train it first")
            count += 1
            if len(set(outcomes.values())) > 1:
                differing += 1
                click.echo("\n  ".join([source, *(f"{k:8}{v}" for k, v in outcomes.items())]))
    click.echo(f"{count - differing} of {count} messages agree through {', '.join(ways)}")
    if differing or not count:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
