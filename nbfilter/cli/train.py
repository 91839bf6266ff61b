"""The verb that learns in bulk."""

from collections.abc import Iterable, Iterator

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note, note_findings, note_unread, progress, say, tally
from nbfilter.mailboxes.files import Message, Reader
from nbfilter.model import Model
from nbfilter.values import Label, Mail, Vote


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
    with progress(labelled, "messages") as messages:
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
    note_findings(status)
