"""The verbs that connect and check this host's mail servers: setup and doctor."""

import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from functools import partial

import click

from nbfilter.cli.invocation import Invocation, like_ctrl_c
from nbfilter.cli.printing import note, say
from nbfilter.cli.serve import daemon_config
from nbfilter.config import SYSTEM_CONFIG
from nbfilter.errors import ConfigError, NbfilterError, SetupError
from nbfilter.setup.changes import FileEdit, Plan
from nbfilter.setup.checks import Diagnosis, examine_timers, failure
from nbfilter.setup.doctor import examine
from nbfilter.setup.follow import follow
from nbfilter.setup.programs import has_units_for
from nbfilter.store.database import redact
from nbfilter.values import printable

_DIFF_COLOURS = {"+": "green", "-": "red"}

_STATE_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command("setup")
@click.option("--dry-run", is_flag=True, help="Only show the changes.")
@click.option("--verbose", "-v", is_flag=True, help="Also show the text of the files that are new.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Beside another filter, start a trial.")
@click.option(
    "--trial/--no-trial",
    default=None,
    help="Start a trial, which only adds X-Nbfilter, or end it.",
)
@click.option("--digest", is_flag=True, help="Mail users each week what went to their Junk.")
@click.option("--undo", is_flag=True, help="Take back what setup did. The model stays.")
@click.option(
    "--remove", is_flag=True, help="Like --undo, and also take out config that you pasted."
)
@click.pass_obj
def setup_command(
    invocation: Invocation,
    dry_run: bool,
    verbose: bool,
    yes: bool,
    trial: bool | None,
    digest: bool,
    undo: bool,
    remove: bool,
) -> None:
    """Connect this host's Postfix and Dovecot. Shows every change and asks first."""
    from nbfilter.setup.connect import Connecting, disconnecting  # `doctor` starts without it.

    if os.geteuid():
        raise SetupError("only root can see and change the mail servers' config; use sudo")
    config, config_file = invocation.config(), invocation.config_file or SYSTEM_CONFIG
    connects = not (undo or remove)

    def ask_for_trial(other: str) -> bool:
        say(f"Another filter runs here: {other}")
        return yes or dry_run or click.confirm("Leave it in charge, for a trial?", default=True)

    def ask_for_digest(domains: str) -> bool:
        offer = f"each week what went to their Junk ({domains})"
        if not (digest or yes or dry_run) and sys.stdin.isatty():
            return click.confirm(f"Mail users {offer}?")
        if not digest:
            say(f"`nbfilter setup --digest` would mail users {offer}.")
        return digest

    if connects:
        learn = partial(_learn, str(config_file))
        connecting = Connecting(config_file, config)
        connecting.offer_digest(ask_for_digest)
        plan = connecting.plan(trial, ask_for_trial, learn)
    else:
        plan = disconnecting(config_file, config, wholly=remove)
    _show_plan(plan, verbose)
    if not any(plan.stages):
        say("Nothing needs to change.")
    elif dry_run:
        say("Nothing was changed.")
    else:
        if not yes:
            click.confirm("Make these changes?", abort=True)
        with like_ctrl_c(signal.SIGTERM, signal.SIGHUP):  # A lost terminal rolls back too.
            plan.carry_out()
        say("Done. `nbfilter setup --undo` takes it back." if connects else "Done.")
        if connects:
            diagnoses = examine(Invocation(str(config_file), None).config())
            _show_diagnoses(
                each for each in diagnoses if each.state != "ok" and each.topic != "last message"
            )
            say("To follow a test message, run `nbfilter doctor --send ADDRESS`.")
    for advice in plan.advice:
        click.echo("\n" + "\n".join(map(printable, f"To do: {advice}".splitlines())))


def _show_plan(plan: Plan, verbose: bool) -> None:
    """Changes to the site's files are shown line by line, and files of our own only by name."""
    for finding in plan.findings:
        say(finding)
    is_short = False
    for stage in filter(None, plan.stages):
        click.secho(f"\n{stage.name}", bold=True)
        for change in stage.changes:
            is_script = change.path.suffix == ".sieve" or (change.after or "").startswith("#!")
            is_ours = is_script or (change.before is None and change.path != plan.config_file)
            _show_change(change, in_full=verbose or not is_ours)
            is_short |= is_ours and not verbose and change.after is not None
        for action in stage.actions:
            say(f"  {action}")
    if any(plan.stages):
        click.echo()
    if is_short:
        say("`nbfilter setup --dry-run --verbose` shows the text of every file.")


def _show_change(change: FileEdit, in_full: bool) -> None:
    verb = "Remove" if change.after is None else "Write" if change.before is None else "Change"
    say(f"  {verb} {change.path}")
    if change.after is not None and in_full:
        for line in list(change.diff())[3:]:
            text = " ..." if line.startswith("@@") else printable(redact(line.expandtabs()))
            click.secho(f"    {text}", fg=_DIFF_COLOURS.get(line[:1]))


def _learn(config_file: str) -> None:
    """Mail is already being filtered, so a failure here is no reason to roll back."""
    from nbfilter.cli.learn import sync_command

    try:
        sync_command.main([], obj=Invocation(config_file, None), standalone_mode=False)
    except (NbfilterError, OSError, click.ClickException) as error:
        note(f"Warning: {error}")
    except (SystemExit, click.Abort):
        pass
    else:
        return
    note("Not all mail was learned. `nbfilter sync`, or its timer, goes on from here.")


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
    sys.exit(1 if _show_diagnoses(_diagnoses(invocation, flags, send, spam)) else 0)


def _show_diagnoses(diagnoses: Iterable[Diagnosis]) -> bool:
    """True if anything failed."""
    failed = False
    for state, topic, text, remedy in diagnoses:
        failed |= state == "FAIL"
        click.echo(
            f"{click.style(f'{state:4}', _STATE_COLOURS[state])}  {topic:12}  {printable(text)}"
        )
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
