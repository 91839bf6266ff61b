"""The verbs that learn in bulk: train from files, and sync from users' mailboxes."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar, get_args

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note, note_unread, say, tally
from nbfilter.errors import SourceError
from nbfilter.mailboxes.files import Message, Reader
from nbfilter.mailboxes.sources import PASSWORD_VARIABLE, Mailboxes
from nbfilter.mailboxes.sync import Sync
from nbfilter.model import Model
from nbfilter.values import LABELS, Kind, Label, Mail, Status, Vote, printable, user_id

T = TypeVar("T")


@click.command("train")
@click.option("--ham", metavar="SRC", multiple=True, help="Good mail. May be repeated.")
@click.option("--spam", metavar="SRC", multiple=True, help="Spam. May be repeated.")
@click.option("--index", metavar="FILE", help="A file of lines `ham PATH` and `spam PATH`.")
@click.option(
    "--holdout",
    metavar="FRACTION",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Keep this share of each class, the newest, out of training and evaluate on it.",
)
@click.pass_obj
def train_command(
    invocation: Invocation,
    ham: tuple[str, ...],
    spam: tuple[str, ...],
    index: str | None,
    holdout: float | None,
) -> None:
    """Learn from mailboxes in bulk. Repeating it changes nothing.

    SRC is a message file, an mbox, a Maildir, a folder, a zip or tar file, or - for standard input.
    """
    if not (ham or spam or index):
        raise click.UsageError("Name some mail with --ham, --spam or --index.")
    reader = Reader()
    given: dict[Label, tuple[str, ...]] = {"ham": ham, "spam": spam}

    def labelled() -> Iterator[tuple[Label, Message]]:
        for label, sources in given.items():
            for source in sources:
                yield from ((label, message) for message in reader.messages(source, label))
        if index:
            yield from reader.index(index)

    with invocation.model() as model:
        if holdout is None:
            _train(model, ((label, message.raw) for label, message in labelled()), reader)
            return
        from nbfilter.cli.report import print_evaluation
        from nbfilter.report.evaluation import Holdout

        with Holdout(labelled(), holdout) as split:
            _train(model, ((label, older.raw) for label, older in split.older()), reader)
            print_evaluation(model, invocation.config().report, split.newest())


def _train(model: Model, labelled: Iterable[tuple[Label, Mail]], reader: Reader) -> None:
    with _progress(labelled, "messages") as messages:
        outcomes = model.teach(Vote(raw, label, source="train") for label, raw in messages)
    note_unread(reader)
    status = model.status()
    say(f"{tally(outcomes)}.")
    if outcomes["skipped"]:
        note(
            "Skipped are those given as both ham and spam, or older than all mail in a full model."
        )
    ham, spam = status.lessons.values()
    say(f"{model.location} now knows {ham} ham and {spam} spam.")
    _note_findings(status)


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
        with _progress(mailboxes, "mailboxes", total, lambda: f", {sync.read:,} new") as each:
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
    _note_findings(status)


def _note_findings(status: Status) -> None:
    """After learning: what the administrator should know of the mail that the model has."""
    if status.leftovers:
        note(f"Ignored, as a filter or gateway may have added it: {'; '.join(status.leftovers)}.")
    if status.telltales:
        from nbfilter.bayes.leftovers import HEADLINE, describe_telltales

        note(f"Warning: do not rely on this model, as {HEADLINE}.")
        note(f"{describe_telltales(status.telltales)}.")
    if status.not_ready_reason:
        note(f"Note: {status.not_ready_reason}.")


@contextmanager
def _progress(
    items: Iterable[T], unit: str, total: int | None = None, detail: Callable[[], str] = str
) -> Iterator[Iterable[T]]:
    """Counts the items as they are taken, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield items
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, ProgressColumn, Task, TimeElapsedColumn
    from rich.text import Text

    class Count(ProgressColumn):
        def render(self, task: Task) -> Text:
            return Text(f"{task.completed:,}{f' of {total:,}' if total else ''} {unit}{detail()}")

    columns = ("{task.description}", BarColumn(), Count(), TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Reading", total=total and total + 1)  # Fitting is the last step.

        def counted() -> Iterator[T]:
            for item in items:
                yield item
                bar.advance(task)
            bar.update(task, description="Fitting")

        yield counted()
