"""The verb that learns from users' mailboxes."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import get_args

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note, note_findings, progress
from nbfilter.config import Config
from nbfilter.errors import ConfigError, SourceError
from nbfilter.mailboxes.folders import Account
from nbfilter.mailboxes.sync import Sync
from nbfilter.model import Model
from nbfilter.values import LABELS, Kind, printable, user_id

Opening = AbstractContextManager[Account] | SourceError

PASSWORD_VARIABLE = "NBFILTER_SYNC_PASSWORD"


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
    accounts = [account for source in sources for account in accounts_in(source, config)]
    if user is not None and (len(accounts) > 1 or not user_id(user)):
        raise click.UsageError("--user takes an address, and fits a single mailbox only.")

    with invocation.model() as model:
        sync = Sync(model, training, again)
        with progress(accounts, "mailboxes", len(accounts), lambda: f", {sync.read:,} new") as each:
            opened = each_opened(each, sync.failures.append)
            sync.run((config.feedback.user(user or one.login), one) for one in opened)
        if expects_mail and not (sync.found_mail or sync.failures):
            raise SourceError("the sources hold no mail outside Trash and Drafts; check them")
        for error in sync.failures:
            note(f"Error: {error}")
        if sync.accounts:
            _summarise(sync, model)
    if sync.failures:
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


def accounts_in(source: str, config: Config) -> Iterator[Opening]:
    """A failure is yielded, so that one mailbox does not keep the others from being read."""
    try:
        if source.startswith("dovecot:"):
            from nbfilter.mailboxes.doveadm import find_accounts

            doveadm, found = find_accounts(source, config.feedback.dovecot_config)
            click.get_current_context().call_on_close(doveadm.close)
            yield from map(_as_opening, found)
        elif "://" in source:
            from nbfilter.mailboxes.imap import connect

            yield connect(source, _password(config.sync.password_file), config.sync.ca_file)
        else:
            from nbfilter.mailboxes.maildirs import find_maildirs

            yield from map(_as_opening, find_maildirs(source))
    except (ConfigError, SourceError) as error:
        yield SourceError(error)


def each_opened(
    openings: Iterable[Opening], fail: Callable[[SourceError], None]
) -> Iterator[Account]:
    for opening in openings:
        try:
            if isinstance(opening, SourceError):
                raise opening
            with opening as account:
                yield account
        except SourceError as error:
            fail(error)


def _as_opening(found: Account | SourceError) -> Opening:
    return found if isinstance(found, SourceError) else nullcontext(found)


def _password(file: str) -> str:
    try:
        text = Path(file).read_text("utf-8-sig") if file else os.environ.get(PASSWORD_VARIABLE, "")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise SourceError(f"cannot read the password file {file}: {cause}") from None
    if not (password := text.partition("\n")[0]):
        raise SourceError(f"no IMAP password: put it in --password-file or {PASSWORD_VARIABLE}")
    return password
