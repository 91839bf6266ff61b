"""The `setup` verb."""

import os
import signal
import sys
from functools import partial

import click

from nbfilter.cli.doctor import show
from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note, say
from nbfilter.config import SYSTEM_CONFIG
from nbfilter.errors import NbfilterError, SetupError
from nbfilter.setup.changes import FileEdit, Plan
from nbfilter.setup.connect import Connecting, disconnecting
from nbfilter.setup.doctor import examine
from nbfilter.store.location import redact
from nbfilter.values import printable

_COLOURS = {"+": "green", "-": "red"}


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
    _show(plan, verbose)
    if not any(plan.stages):
        say("Nothing needs to change.")
    elif dry_run:
        say("Nothing was changed.")
    else:
        if not yes:
            click.confirm("Make these changes?", abort=True)
        _carry_out(plan)
        say("Done. `nbfilter setup --undo` takes it back." if connects else "Done.")
        if connects:
            diagnoses = examine(Invocation(str(config_file), None).config())
            show(each for each in diagnoses if each.state != "ok" and each.topic != "last message")
            say("To follow a test message, run `nbfilter doctor --send ADDRESS`.")
    for advice in plan.advice:
        click.echo("\n" + "\n".join(map(printable, f"To do: {advice}".splitlines())))


def _show(plan: Plan, verbose: bool) -> None:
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
            click.secho(f"    {text}", fg=_COLOURS.get(line[:1]))


def _carry_out(plan: Plan) -> None:
    """A lost terminal, or `kill`, rolls back as Ctrl-C does."""
    numbers = (signal.SIGTERM, signal.SIGHUP)
    usual = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        plan.carry_out()
    finally:
        for number, handler in zip(numbers, usual, strict=True):
            signal.signal(number, handler)


def _learn(config_file: str) -> None:
    """Mail is already being filtered, so a failure here is no reason to roll back."""
    from nbfilter.cli.sync import sync_command

    try:
        sync_command.main([], obj=Invocation(config_file, None), standalone_mode=False)
    except (NbfilterError, OSError, click.ClickException) as error:
        note(f"Warning: {error}")
    except (SystemExit, click.Abort):
        pass
    else:
        return
    note("Not all mail was learned. `nbfilter sync`, or its timer, goes on from here.")
