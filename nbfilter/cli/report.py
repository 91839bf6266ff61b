"""The verbs that measure: evaluate, its scheduled form report, and `train --holdout`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from nbfilter.cli.invocation import Invocation, together
from nbfilter.cli.printing import note, note_unread, when
from nbfilter.config import Config
from nbfilter.errors import ConfigError, StoreError
from nbfilter.mailboxes.files import Reader
from nbfilter.model import Model
from nbfilter.protocols.settings import parse_address
from nbfilter.report.evaluation import (
    Evaluation,
    Labelled,
    Replay,
    ScoredSet,
    by_date,
    ledger_holdout,
)
from nbfilter.report.finding import finding, summary
from nbfilter.report.live import Live, live_figures
from nbfilter.report.measures import Run, past_runs
from nbfilter.report.settings import ReportSettings
from nbfilter.report.wording import percent, target
from nbfilter.store.log.reader import DAY, MessageLog
from nbfilter.store.log.writer import LogWriter

if TYPE_CHECKING:
    from nbfilter.dialing import MailServer

UNDER_MINIMUM = 3
"""The exit code. 1 is a failure and 2 a mistake in the command line."""

_FRACTION = click.FloatRange(0, 1)
_evaluation_options = together(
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
)

_MAILED = "report:mailed"


@click.command()
@_evaluation_options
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
    config = _config_with(invocation, flags)
    mail = _labelled_mail(folder, index)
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
    _show(evaluation, as_json)
    if html:
        from nbfilter.report import page

        page.write(html, page.render(evaluation, past))
    _enforce_minimums(evaluation)


def print_evaluation(model: Model, settings: ReportSettings, mail: Labelled) -> None:
    """For `train --holdout`."""
    scored = ScoredSet("The newest mail of each class, kept out of training.", explain=False)
    scored.hold_out(model, mail)
    _show(Evaluation(scored, model.thresholds, settings), as_json=False)


def _config_with(invocation: Invocation, flags: dict[str, Any]) -> Config:
    return invocation.config({f"report.{name}": value for name, value in flags.items()})


def _labelled_mail(folder: str | None, index: str | None) -> Labelled:
    reader = Reader()
    if folder and not index:
        return _then_say_what_was_skipped(reader.labelled_folder(folder), reader)
    if index and not folder:
        return _then_say_what_was_skipped(reader.index(index), reader)
    raise click.UsageError("Give either FOLDER or --index FILE.")


def _then_say_what_was_skipped(mail: Labelled, reader: Reader) -> Labelled:
    yield from mail
    note_unread(reader)


def _show(evaluation: Evaluation, as_json: bool, **more: Any) -> None:
    click.echo(json.dumps(evaluation.as_json() | more) if as_json else summary(evaluation))


def _enforce_minimums(evaluation: Evaluation) -> None:
    for name, value, least in evaluation.shortfalls:
        found = "could not be measured" if value is None else f"is {percent(value)}"
        note(f"{name.capitalize()} {found}; the minimum is {target(least)}.")
    if evaluation.shortfalls:
        raise click.exceptions.Exit(UNDER_MINIMUM)


@click.command()
@_evaluation_options
@click.option("--days", type=int, help="The period of the live figures. Default: 7.")
@click.option("--mail-to", metavar="ADDR", multiple=True, help="Mail the report. May be repeated.")
@click.option("--mail", is_flag=True, help="Mail it even if one was mailed within its period.")
@click.option("--next-hop", metavar="ADDR", help="The SMTP server to use. Default: the proxy's.")
@click.pass_obj
def report_command(
    invocation: Invocation,
    /,
    folder: str | None,
    index: str | None,
    as_json: bool,
    html: Path | None,
    mail_to: tuple[str, ...],
    mail: bool,
    **flags: Any,
) -> None:
    """Evaluate, store the figures, compare them with the last run, and write or mail a page.

    FOLDER holds held-out `ham` and `spam`. Without it, the newest learned mail is the
    sample. The page goes to report.html in the state folder unless --html names a file.
    """
    # These are slow to import, and `evaluate` does without them.
    from nbfilter.dialing import compose, send_mail
    from nbfilter.report import page

    config = _config_with(invocation, flags | {"mail_to": mail_to or None})
    settings = config.report
    server = mail_server(config) if settings.mail_to else None
    with invocation.model() as model:
        model.fit()  # Only then is it known which marks are held back.
        scored = _scored_set(model, folder or (None if index else settings.folder), index)
        evaluation = Evaluation(scored, config.thresholds, settings)
        evaluation.live = _live(model, evaluation, config)
        past = past_runs(model)
        evaluation.previous = past[-1] if past else None
        model.records.add_report(evaluation.time, msgspec.json.encode(evaluation.as_run()))
        mailed = float(model.records.note(_MAILED) or 0)
    live, previous = evaluation.live.as_json(), msgspec.to_builtins(evaluation.previous)
    _show(evaluation, as_json, live=live, previous=previous)
    path = html or Path(config.state_dir, "report.html")
    page.write(path, page.render(evaluation, past), anew=not html)
    note(f"Wrote {path}")
    _keep_for_the_console(
        evaluation, page.render(evaluation, past, discreet=True, whole=False), config
    )
    if server and not (mail or mail_to) and evaluation.time < mailed + (settings.days - 0.25) * DAY:
        note(f"Did not mail it, as one was mailed at {when(mailed)}; --mail sends it all the same.")
    elif server:
        sender, to = settings.mail_from or settings.mail_to[0], settings.mail_to
        subject = f"nbfilter report: {finding(evaluation).headline}"
        text, attached = summary(evaluation, True), page.render(evaluation, past, discreet=True)
        message = compose(sender, to, subject, text, attached)
        send_mail(message, sender, to, server)
        with invocation.model() as model:
            model.records.set_notes({_MAILED: repr(evaluation.time).encode()})
        note(f"Mailed it to {', '.join(to)}")
    _enforce_minimums(evaluation)


def _scored_set(model: Model, folder: str | None, index: str | None) -> ScoredSet:
    if not (folder or index):
        return ledger_holdout(model)
    scored = ScoredSet(f"Held-out mail from {index or folder}.", explain=True)
    scored.hold_out(model, _labelled_mail(folder, index))
    return scored


def _live(model: Model, evaluation: Evaluation, config: Config) -> Live:
    days, domain = config.report.days, config.feedback.domain
    try:
        with config.open_log() as log:
            evaluation.scored.find_mistakes_in(log)
            return live_figures(model, log, days, evaluation.time)
    except StoreError as error:
        note(f"Warning: the report does without the log: {error}.")
        return live_figures(model, MessageLog(None, domain), days, evaluation.time)


def _keep_for_the_console(evaluation: Evaluation, part: str, config: Config) -> None:
    found = finding(evaluation)
    users = evaluation.live.set_aside if evaluation.live else ()
    try:
        with config.open_log(create=True) as log:
            LogWriter(log).add_report(evaluation.time, found.state, found.headline, users, part)
    except StoreError as error:
        note(f"Warning: the console will show only this report's figures: {error}.")


def mail_server(config: Config) -> "MailServer":
    from nbfilter.dialing import MailServer

    if config.report.next_hop:
        try:
            return MailServer(parse_address(config.report.next_hop))
        except ValueError as error:
            raise ConfigError(f"bad next_hop for the report: {error}") from None
    for listener in config.listeners:
        if listener.relays:
            return MailServer(
                parse_address(listener.next_hop),
                listener.next_hop_is_lmtp,
                listener.next_hop_tls,
                listener.next_hop_ca,
            )
    raise ConfigError(
        "no listener has a next hop to send mail through: "
        'set next_hop in [report], such as "127.0.0.1:25"'
    )
