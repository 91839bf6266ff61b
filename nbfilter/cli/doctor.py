"""The `doctor` verb."""

import os
import re
import sys
from collections.abc import Iterable, Iterator

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.serve import daemon_config
from nbfilter.errors import ConfigError
from nbfilter.setup.checks import Diagnosis, examine_timers, failure
from nbfilter.setup.doctor import examine
from nbfilter.setup.follow import follow
from nbfilter.setup.programs import has_units_for
from nbfilter.values import printable

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command("doctor")
@click.option("--listen", metavar="ADDR", help="The same as for `serve`, if you gave it there.")
@click.option("--next-hop", metavar="ADDR", help="The same as for `serve`.")
@click.option("--protocol", metavar="NAME", help="The same as for `serve`.")
@click.option("--send", metavar="ADDR", help="Also follow a test message to this address.")
@click.option("--spam", is_flag=True, help="Make that message the standard test spam.")
@click.pass_obj
def doctor_command(
    invocation: Invocation, /, send: str | None, spam: bool, **flags: object
) -> None:
    """Check the config, the model, the daemon and the mail servers. Exits 1 if anything fails."""
    if send is not None and not re.fullmatch(r"[!#-;=?-~]+", send):
        raise click.UsageError("--send takes a plain address, such as bob@example.com.")
    if spam and not send:
        raise click.UsageError("--spam needs --send.")
    sys.exit(1 if show(_diagnoses(invocation, flags, send, spam)) else 0)


def show(diagnoses: Iterable[Diagnosis]) -> bool:
    """True if anything failed."""
    failed = False
    for state, topic, text, remedy in diagnoses:
        failed |= state == "FAIL"
        click.echo(f"{click.style(f'{state:4}', _COLOURS[state])}  {topic:12}  {printable(text)}")
        if remedy:
            click.echo(f"{'':20}Remedy: {printable(remedy)}")
    return failed


def _diagnoses(
    invocation: Invocation, flags: dict[str, object], send: str | None, spam: bool
) -> Iterator[Diagnosis]:
    try:
        config = daemon_config(invocation, flags)
    except ConfigError as error:
        yield failure("config", error)
        return
    yield Diagnosis("ok", "config", str(invocation.config_file or "no file; using the defaults"))
    for diagnosis in examine(config):
        if not (send and diagnosis.topic == "last message"):
            yield diagnosis
    if os.geteuid() == 0 and invocation.config_file and has_units_for(invocation.config_file):
        yield from examine_timers()
    if send:
        yield from follow(config, send, spam)
