"""The verb that learns from users' mailboxes."""

from typing import get_args

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note, note_findings, progress
from nbfilter.errors import SourceError
from nbfilter.mailboxes.sources import PASSWORD_VARIABLE, Mailboxes
from nbfilter.mailboxes.sync import Sync
from nbfilter.model import Model
from nbfilter.values import LABELS, Kind, printable, user_id


@click.command("sync")
@click.argument("sources", nargs=-1, metavar="[dovecot:|FOLDER|URL]...")
@click.option(
    "--user", metavar="ADDR", help="The mailbox's owner, if its path or login is not their address."
)
@click.option(
    "--password-file",
    metavar="FILE",
    help=f"Holds the IMAP password. Default: ${PASSWORD_VARIABLE}.",
)
@click.option("--ca-file", metavar="FILE", help="Verify the IMAP server with this CA certificate.")
@click.option(
    "--training/--no-training",
    help="Read all the mail, and trust its votes above those of other users.",
)
@click.option(
    "--again", is_flag=True, help="Read all the mail, and learn again what `undo` took back."
)
@click.pass_obj
def sync_command(
    invocation: Invocation,
    sources: tuple[str, ...],
    user: str | None,
    password_file: str | None,
    ca_file: str | None,
    training: bool,
    again: bool,
) -> None:
    """Learn from all of Dovecot's users, a tree of Maildirs, or imaps://LOGIN@HOST[:PORT].

    Junk is spam. Read, answered and archived mail is ham. Trash teaches nothing. No mailbox is
    changed.
    """
    config = invocation.config({"sync.password_file": password_file, "sync.ca_file": ca_file})
    # The timer takes its sources from the config, and must not fail on a new server.
    expects_mail = bool(sources)
    if not (sources := sources or config.sync.sources):
        raise click.UsageError("Name `dovecot:`, Maildirs or an IMAP URL, or set [sync] sources.")
    mailboxes = Mailboxes(sources, config.sync, config.feedback.dovecot_config)
    with mailboxes, invocation.model() as model:
        if user is not None and (len(mailboxes) + len(mailboxes.failures) > 1 or not user_id(user)):
            raise click.UsageError("--user takes an address, and fits a single mailbox only.")
        sync, total = Sync(model, training, again), len(mailboxes)
        with progress(mailboxes, "mailboxes", total, lambda: f", {sync.read:,} new") as each:
            sync.run((config.feedback.user(user or one.login), one) for one in each)
        failures = mailboxes.failures + sync.failures
        if expects_mail and not (sync.found_mail or failures):
            raise SourceError("the sources hold no mail outside Trash and Drafts; check them")
        for error in failures:
            note(f"Error: {error}")
        if sync.accounts:
            _summarise(sync, model)
    if failures:
        raise SystemExit(1)


def _summarise(sync: Sync, model: Model) -> None:
    mailboxes = f"{sync.accounts} mailbox{'' if sync.accounts == 1 else 'es'}"
    click.echo(f"Read {mailboxes} for {printable(model.location)}.")
    for kind in get_args(Kind):
        ham, spam = (sync.votes[label, kind] for label in LABELS)
        if ham or spam:
            click.echo(f"{kind}: {ham} ham, {spam} spam")
    if not sync.votes:
        click.echo("Nothing new.")
    if sync.unreadable:
        note(f"Skipped because they could not be read as mail: {sync.unreadable}.")
    status = model.status()
    if sync.votes:
        ham, spam = status.lessons.values()
        withheld = f", and leaves out {status.withheld} in doubt" if status.withheld else ""
        click.echo(f"The model now knows {ham} ham and {spam} spam{withheld}.")
    elif sync.has_voted and not status.votes:
        note("To learn mail whose votes were undone, use --again.")
    note_findings(status)
