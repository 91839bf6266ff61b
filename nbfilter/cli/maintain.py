"""The verbs for the model as a whole: init, status, retrain, backup and restore."""

import json
import signal
from contextlib import closing

import click

from nbfilter.bayes.leftovers import HEADLINE, describe_telltales
from nbfilter.cli.invocation import Invocation, like_ctrl_c, one_user
from nbfilter.cli.printing import note, say, say_rows, when
from nbfilter.errors import StoreError
from nbfilter.learn.audit import describe_damage, describe_set_aside
from nbfilter.model import Model
from nbfilter.store.backups import back_up
from nbfilter.store.database import redact
from nbfilter.store.opening import connect_to_backup, stored_format
from nbfilter.store.schema import VERSION


@click.command("init")
@click.pass_obj
def init_command(invocation: Invocation) -> None:
    """Create or migrate the model. Safe to repeat."""
    config = invocation.config()
    before = stored_format(config.db)
    Model.init(config.db, config.model)
    if 0 < before < VERSION:
        say(f"Migrated the model from format {before} to {VERSION}.")

    try:  # That migrates it, for which the daemon's rows would otherwise wait.
        config.open_log().close()
    except StoreError as error:
        note(f"Warning: {error}.")
    say(f"The model is at {redact(config.db)}.")


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--user", metavar="ADDR", callback=one_user, help="Show this user's mail, and what would help."
)
@click.pass_obj
def status_command(invocation: Invocation, as_json: bool, user: str | None) -> None:
    """Show where the model is, what it has learned, and what it still lacks."""
    if user:
        from nbfilter.cli.users import show_user

        return show_user(invocation, user, as_json)
    with invocation.model() as model:
        status, points = model.status(), model.thresholds
    if as_json:
        fields = status._asdict() | {"set_aside": status.set_aside}
        fields["held_back"] = [one._asdict() for one in status.held_back]
        fields["lacking"] = fields.pop("not_ready_reason")
        click.echo(json.dumps(fields))
        return
    held = status.held_back
    rows = {
        "Model": f"{status.location} ({status.size_bytes / 1e6:.1f} MB)",
        "Ready": f"no: {status.not_ready_reason}" if status.not_ready_reason else "yes",
        "Learned": f"{status.lessons['ham']} ham, {status.lessons['spam']} spam",
        "Not learned": f"{status.withheld} messages, as it is in doubt whether they are spam",
        "Votes": status.votes,
        "Marks": status.marks,
        "Users": status.users,
        "Set aside": "; ".join(describe_set_aside(held)) if held else "nobody's votes",
        "Fitted": when(status.fitted_at) + "; newer votes wait" * bool(status.behind_since),
        "Last vote": when(status.last_lesson),
        "Last mark": when(status.last_mark),
        "Thresholds": f"unsure {points.unsure}, tag {points.tag}, reject {points.reject}",
    }
    if status.leftovers:
        rows["Ignored"] = "; ".join(status.leftovers)
    if status.telltales:
        rows["Warning"] = f"{HEADLINE}: {describe_telltales(status.telltales)}"
    say_rows(rows)


@click.command("retrain")
@click.option("--force", is_flag=True, help="Also drop the messages whose excerpts are damaged.")
@click.pass_obj
def retrain_command(invocation: Invocation, force: bool) -> None:
    """Rebuild the model from its votes, while mail flows."""
    with invocation.model() as model:
        damaged = model.retrain(drop_damaged=force)
        say(f"Rebuilt {model.location} from {sum(model.status().lessons.values())} messages.")
    if force:
        for entry in damaged:
            say(f"Dropped the damaged {entry.label} from {entry.sender} (key {entry.key.hex()}).")
    elif damaged:
        note(f"Note: {describe_damage(damaged, model.location)}.")


@click.command("backup")
@click.argument("file")
@click.pass_obj
@like_ctrl_c(signal.SIGTERM)  # So that it removes its partial copy.
def backup_command(invocation: Invocation, file: str) -> None:
    """Copy the whole model to an SQLite FILE, and check the copy. Safe while the daemon runs."""
    if file == "-":
        raise click.UsageError("A backup cannot go to standard output; name a file.")
    location = invocation.config().db
    if 0 < stored_format(location) < VERSION:  # As it is, for the earlier release to restore.
        with closing(connect_to_backup(location)) as old:
            back_up(old, file, verify=lambda _: None)
    else:
        with invocation.model() as model:
            model.backup(file)
    say(f"Copied {redact(location)} to {file}.")


@click.command("restore")
@click.argument("file")
@click.pass_obj
def restore_command(invocation: Invocation, file: str) -> None:
    """Check the backup FILE, then replace the model with it. Safe while the daemon runs."""
    from nbfilter.mailboxes.users import brought_back

    config = invocation.config()
    Model.restore(config.db, file)
    say(f"Restored {redact(config.db)} from {redact(file)}.")
    with invocation.model() as model:
        model.tidy()  # The backup brought the settings of its own day, in place of the config's.
        model.fit()
        try:
            with config.open_log() as log:
                for user in brought_back(model, log):
                    note(f"Warning: {user} was erased, and is back; run `nbfilter erase {user}`.")
        except StoreError as error:
            note(f"Warning: it is not known whether an erased user is back: {error}.")
