"""`evaluate`, and what `report` and `train --holdout` share with it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note, note_unread
from nbfilter.config import Config
from nbfilter.mailboxes.files import Reader
from nbfilter.model import Model
from nbfilter.report.evaluation import Evaluation, Labelled, Replay, ScoredSet, by_date
from nbfilter.report.finding import summary
from nbfilter.report.measures import Run, past_runs
from nbfilter.report.settings import ReportSettings
from nbfilter.report.wording import percent, target

UNDER_MINIMUM = 3
"""The exit code. 1 is a failure and 2 a mistake in the command line."""

_FRACTION = click.FloatRange(0, 1)
_OPTIONS = [
    click.argument("folder", required=False),
    click.option(
        "--index",
        metavar="FILE",
        help="In place of FOLDER, a file of lines `ham PATH` and `spam PATH`.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    click.option(
        "--html",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Write the result as a web page.",
    ),
    click.option("--beta", type=float, help="The weight of recall in F-beta. Default: 0.5."),
    click.option(
        "--tag-fpr",
        type=_FRACTION,
        help="The share of good mail that may be tagged. Default: 0.001.",
    ),
    click.option(
        "--reject-fpr",
        type=_FRACTION,
        help="The share of good mail that may be refused. Default: 0.0001.",
    ),
    click.option("--min-precision", type=_FRACTION, help="Exit with 3 if precision is lower."),
    click.option("--min-recall", type=_FRACTION, help="Exit with 3 if recall is lower."),
]


def evaluation_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@evaluation_options
@click.option(
    "--replay",
    type=click.Choice(["all", "errors"]),
    help="Start from an empty model. Score each message, and then learn it: always, or only "
    "after an error.",
)
@click.pass_obj
def evaluate_command(
    invocation: Invocation,
    /,
    folder: str | None,
    index: str | None,
    as_json: bool,
    html: Path | None,
    replay: Replay | None,
    **flags: Any,
) -> None:
    """Measure precision and recall on FOLDER, which holds `ham` and `spam`.

    Mail that the model has learned is left out. The model is never changed.
    """
    config = config_with(invocation, flags)
    mail = labelled_mail(folder, index)
    past: list[Run] = []
    if replay:
        what = "each message" if replay == "all" else "each error"
        method = f"A replay of {index or folder} from an empty model that learned {what} in turn."
        scored = ScoredSet(method, explain=bool(html))
        with Model.scratch(config.model, config.thresholds) as scratch:
            scored.replay(scratch, mail if index else by_date(mail), replay)
    else:
        scored = ScoredSet(f"Held-out mail from {index or folder}.", explain=bool(html))
        with invocation.model() as model:
            scored.hold_out(model, mail)
            past = past_runs(model)
    evaluation = Evaluation(scored, config.thresholds, config.report)
    show(evaluation, as_json)
    if html:
        from nbfilter.report import page

        page.write(html, page.render(evaluation, past))
    enforce_minimums(evaluation)


def print_evaluation(model: Model, settings: ReportSettings, mail: Labelled) -> None:
    """For `train --holdout`."""
    scored = ScoredSet("The newest mail of each class, kept out of training.", explain=False)
    scored.hold_out(model, mail)
    show(Evaluation(scored, model.thresholds, settings), as_json=False)


def config_with(invocation: Invocation, flags: dict[str, Any]) -> Config:
    return invocation.config({f"report.{name}": value for name, value in flags.items()})


def labelled_mail(folder: str | None, index: str | None) -> Labelled:
    reader = Reader()
    if folder and not index:
        return _then_say_what_was_skipped(reader.labelled_folder(folder), reader)
    if index and not folder:
        return _then_say_what_was_skipped(reader.index(index), reader)
    raise click.UsageError("Give either FOLDER or --index FILE.")


def _then_say_what_was_skipped(mail: Labelled, reader: Reader) -> Labelled:
    yield from mail
    note_unread(reader)


def show(evaluation: Evaluation, as_json: bool, **more: Any) -> None:
    click.echo(json.dumps(evaluation.as_json() | more) if as_json else summary(evaluation))


def enforce_minimums(evaluation: Evaluation) -> None:
    for name, value, least in evaluation.shortfalls:
        found = "could not be measured" if value is None else f"is {percent(value)}"
        note(f"{name.capitalize()} {found}; the minimum is {target(least)}.")
    if evaluation.shortfalls:
        raise click.exceptions.Exit(UNDER_MINIMUM)
