"""`sync`, and `config dovecot`: the ways to learn from users' mailboxes."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note
from nbfilter.errors import SourceError
from nbfilter.feedback import dovecot
from nbfilter.feedback.settings import SyncSettings
from nbfilter.feedback.spool import spool_path
from nbfilter.values import LABELS, Kind, printable, user_id

if TYPE_CHECKING:
    from nbfilter.feedback.sync import Sync
    from nbfilter.model import Model
    from nbfilter.sources.accounts import Account

PASSWORD_VARIABLE = "NBFILTER_SYNC_PASSWORD"


@click.command("sync")
@click.argument("sources", nargs=-1, metavar="[FOLDER|URL]...")
@click.option("--user", metavar="ADDR", help="Whose mailbox it is, if its path or login misleads.")
@click.option("--password-file", metavar="FILE", help=f"Default: ${PASSWORD_VARIABLE}.")
@click.option("--ca-file", metavar="FILE", help="The authority of the IMAP server's certificate.")
@click.option(
    "--training/--no-training",
    help="Read all the mail, and count its votes as the administrator's, as `train` does.",
)
@click.option("--again", is_flag=True, help="Read all the mail, and cast undone votes again.")
@click.option("--erase", metavar="ADDR", help="Only erase what is noted of this user's mailbox.")
@click.pass_obj
def sync_command(
    invocation: Invocation,
    sources: tuple[str, ...],
    user: str | None,
    password_file: str | None,
    ca_file: str | None,
    training: bool,
    again: bool,
    erase: str | None,
) -> None:
    """Learn from a tree of Maildirs, or from imaps://LOGIN@HOST[:PORT]. No mailbox is changed.

    Junk is spam. Read, answered and archived mail is ham. Trash teaches nothing.
    """
    from nbfilter.feedback import notes
    from nbfilter.feedback.sync import Sync

    config = invocation.config({"sync.password_file": password_file, "sync.ca_file": ca_file})
    if erase is not None:
        with invocation.model() as model:
            notes.erase(model, config.feedback.user(erase))
        return
    if not (sources := sources or config.sync.sources):
        raise click.UsageError("Name a tree of Maildirs or an IMAP URL, or set sources in [sync].")
    accounts = [account for source in sources for account in _accounts(source, config.sync)]
    if user is not None and (len(accounts) > 1 or not user_id(user)):
        raise click.UsageError("--user takes an address, and fits a single mailbox only.")

    def mailboxes() -> Iterator[tuple[str, "Account"]]:
        for opening in accounts:
            try:
                if isinstance(opening, SourceError):
                    raise opening
                with opening as account:
                    yield config.feedback.user(user or account.login), account
            except SourceError as error:
                sync.failures.append(error)

    with invocation.model() as model:
        sync = Sync(model, training, again)
        sync.run(mailboxes())
        for error in sync.failures:
            note(f"Error: {error}")
        if sync.accounts:
            _summarise(sync, model)
    if sync.failures:
        raise SystemExit(1)


def _summarise(sync: "Sync", model: "Model") -> None:
    mailboxes = f"{sync.accounts} mailbox{'' if sync.accounts == 1 else 'es'}"
    click.echo(f"Read {mailboxes} for {printable(model.location)}.")
    for kind in get_args(Kind):
        ham, spam = (sync.votes[label, kind] for label in LABELS)
        if ham or spam:
            click.echo(f"{kind}: {ham} ham, {spam} spam")
    if not sync.votes:
        click.echo("Nothing new.")
    if sync.unreadable:
        note(f"Files skipped as not mail: {sync.unreadable}. If they are encrypted, use IMAP.")
    status = model.status()
    if sync.votes:
        ham, spam = status.lessons.values()
        withheld = f", and leaves out {status.withheld} in doubt" if status.withheld else ""
        click.echo(f"The model now knows {ham} ham and {spam} spam{withheld}.")
    elif not status.votes:
        note("To learn mail whose votes were undone, use --again.")
    if status.lacking:
        note(f"Note: {status.lacking}.")


def _accounts(
    source: str, settings: SyncSettings
) -> Iterator["AbstractContextManager[Account] | SourceError"]:
    """A failure is yielded, so that one mailbox does not keep the others from being read."""
    try:
        if "://" in source:
            from nbfilter.sources.imap import connect

            yield connect(source, _password(settings.password_file), settings.ca_file)
        else:
            from nbfilter.sources.maildirs import find_maildirs

            for found in find_maildirs(source):
                yield found if isinstance(found, SourceError) else nullcontext(found)
    except SourceError as error:
        yield error


def _password(file: str) -> str:
    try:
        text = Path(file).read_text("utf-8-sig") if file else os.environ.get(PASSWORD_VARIABLE, "")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise SourceError(f"cannot read the password file {file}: {cause}") from None
    if not (password := text.partition("\n")[0]):
        raise SourceError(f"no IMAP password: put it in --password-file or {PASSWORD_VARIABLE}")
    return password


@click.command("dovecot")
@click.option("--version", type=click.Choice(dovecot.VERSIONS), help="Default: print both.")
@click.option("--junk", default="Junk", show_default=True, help="The full name of users' Junk.")
@click.option("--install", is_flag=True, help="Also write the scripts and prepare the spool.")
@click.option("--group", default="vmail", show_default=True, help="The group of Dovecot's mail.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=dovecot.FOLDER,
    show_default=True,
    help="Where the scripts go.",
)
@click.pass_obj
def dovecot_command(
    invocation: Invocation, version: str | None, junk: str, install: bool, group: str, folder: Path
) -> None:
    """Print Dovecot's settings for filing spam and for learning from users' moves."""
    if install:
        if not version:
            raise click.UsageError("--install needs --version, which `dovecot --version` shows.")
        config = invocation.config()
        spool = spool_path(config.state_dir)
        dovecot.share_spool(spool, group)
        dovecot.install_scripts(folder, spool, junk, config.feedback.domain)
        click.echo(f"Wrote the scripts to {folder}; {group} may add marks to {spool}.", err=True)
    versions = [version] if version else dovecot.VERSIONS
    click.echo("\n".join(dovecot.snippet(each, folder, junk) for each in versions), nl=False)
