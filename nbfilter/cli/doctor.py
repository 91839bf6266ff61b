"""The `doctor` verb."""

import sys
from collections.abc import Iterator

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.serve import daemon_config
from nbfilter.errors import ConfigError
from nbfilter.setup.checks import examine
from nbfilter.setup.diagnosis import Diagnosis, failure
from nbfilter.values import printable

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command("doctor")
@click.option("--listen", metavar="ADDR", help="As given to `serve`, if it was.")
@click.option("--next-hop", metavar="ADDR", help="Likewise.")
@click.option("--protocol", metavar="NAME", help="Likewise.")
@click.pass_obj
def doctor_command(invocation: Invocation, /, **flags: object) -> None:
    """Check the config, the model, the daemon and the next hop. Exits 1 if anything fails."""
    failed = False
    for state, topic, text, remedy in _diagnoses(invocation, flags):
        failed |= state == "FAIL"
        click.echo(f"{click.style(f'{state:4}', _COLOURS[state])}  {topic:12}  {printable(text)}")
        if remedy:
            click.echo(f"{'':20}Remedy: {printable(remedy)}")
    sys.exit(1 if failed else 0)


def _diagnoses(invocation: Invocation, flags: dict[str, object]) -> Iterator[Diagnosis]:
    try:
        config = daemon_config(invocation, flags)
    except ConfigError as error:
        yield failure("config", error)
        return
    yield Diagnosis("ok", "config", str(invocation.config_file or "no file; using the defaults"))
    yield from examine(config)
