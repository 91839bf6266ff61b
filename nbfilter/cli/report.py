"""`report`: the scheduled evaluation."""

from pathlib import Path
from typing import Any

import click
import msgspec

from nbfilter.cli.evaluate import (
    config_with,
    enforce_minimums,
    evaluation_options,
    labelled_mail,
    show,
)
from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note, when
from nbfilter.config import Config
from nbfilter.dialing import MailServer, compose, send_mail
from nbfilter.errors import ConfigError, StoreError
from nbfilter.messagelog.log import DAY, MessageLog
from nbfilter.model import Model
from nbfilter.protocols.settings import parse_address
from nbfilter.report import page
from nbfilter.report.evaluation import Evaluation, ScoredSet, ledger_holdout
from nbfilter.report.finding import finding, summary
from nbfilter.report.live import Live, live_figures
from nbfilter.report.measures import Run, past_runs

_MAILED = "report:mailed"


@click.command()
@evaluation_options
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
    config = config_with(invocation, flags | {"mail_to": mail_to or None})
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
    show(evaluation, as_json, live=live, previous=previous)
    note(f"Wrote {_write(page.render(evaluation, past), html, config)}")
    _keep_for_the_console(evaluation, past, config)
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
    enforce_minimums(evaluation)


def _scored_set(model: Model, folder: str | None, index: str | None) -> ScoredSet:
    if not (folder or index):
        return ledger_holdout(model)
    scored = ScoredSet(f"Held-out mail from {index or folder}.", explain=True)
    scored.hold_out(model, labelled_mail(folder, index))
    return scored


def _live(model: Model, evaluation: Evaluation, config: Config) -> Live:
    days, domain = config.report.days, config.feedback.domain
    try:
        with MessageLog.open(config.db, domain) as log:
            evaluation.scored.find_mistakes_in(log)
            return live_figures(model, log, days, evaluation.time)
    except StoreError as error:
        note(f"Warning: the report does without the log: {error}.")
        return live_figures(model, MessageLog(None, domain), days, evaluation.time)


def _keep_for_the_console(evaluation: Evaluation, past: list[Run], config: Config) -> None:
    found, part = finding(evaluation), page.render(evaluation, past, discreet=True, whole=False)
    users = evaluation.live.set_aside if evaluation.live else ()
    try:
        with MessageLog.open(config.db, create=True) as log:
            log.writer.add_report(evaluation.time, found.state, found.headline, users, part)
    except StoreError as error:
        note(f"Warning: the console will show only this report's figures: {error}.")


def _write(rendered: str, given: Path | None, config: Config) -> Path:
    path = given or Path(config.state_dir, "report.html")
    page.write(path, rendered, anew=not given)
    return path


def mail_server(config: Config) -> MailServer:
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
