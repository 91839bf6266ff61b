"""The verbs that score: classify, filter and explain."""

import json
import os
import sys
from collections import deque
from collections.abc import Iterator

import click

from nbfilter.cli.invocation import Invocation, id_option, json_option, require_one
from nbfilter.cli.printing import clue_lines, note, note_unread, step_lines
from nbfilter.config import Config
from nbfilter.decide.decide import Decider
from nbfilter.decide.index import Index
from nbfilter.errors import NbfilterError
from nbfilter.mail.stamp import Stamp
from nbfilter.mailboxes.files import Reader
from nbfilter.values import Clue, Result, printable

user_option = click.option("--user", metavar="ADDR", help="Judge it as mail to this user.")


@click.command("classify")
@json_option
@user_option
@click.argument("sources", metavar="SRC...", nargs=-1, required=True)
@click.pass_obj
def classify_command(
    invocation: Invocation, as_json: bool, user: str | None, sources: tuple[str, ...]
) -> None:
    """Print a verdict for each message.

    SRC is a message file, an mbox, a Maildir, a folder, a zip or tar file, or - for standard input.
    """
    reader = Reader()
    names: deque[str] = deque()

    def raws() -> Iterator[bytes]:
        for source in sources:
            for message in reader.messages(source):
                names.append(message.source)
                yield message.raw

    with invocation.model() as model:
        if reason := model.scorer().not_ready_reason:
            note(f"Note: {reason}.")
        line = _json_line if as_json else _text_line
        sys.stdout.writelines(line(names.popleft(), r) for r in model.classify_many(raws(), user))
        sys.stdout.flush()
    note_unread(reader)


@click.command("filter")
@user_option
@click.option("--trial", is_flag=True, help="Add X-Nbfilter; change nothing else.")
@click.pass_obj
def filter_command(invocation: Invocation, user: str | None, trial: bool) -> None:
    """Copy one message from standard input to standard output, with verdict headers.

    If it cannot be scored it still passes, as `unscored`, and the cause goes to standard error.
    """
    raw = sys.stdin.buffer.read()
    config, decision = Config(), None
    try:
        config = invocation.config()
        trial |= config.serve.trial
        with invocation.model() as model:
            decision = model.decide(raw, model.decider().envelope(raw, user)._replace(trial=trial))
    except NbfilterError as error:
        note(f"Not scored: {error}")
    except Exception as error:  # A delivery agent would bounce the message. The text may quote it.
        note(f"Not scored: {type(error).__name__} in nbfilter; please report this")
    if decision is None:
        blind = Decider(None, Index.empty(), config.thresholds, config.rulebook)
        decision = blind.decide(None, blind.envelope(raw, user)._replace(trial=trial))
    sys.stdout.buffer.write(Stamp.of(decision, os.urandom(6).hex()).on(raw))
    sys.stdout.buffer.flush()


@click.command("explain")
@json_option
@user_option
@click.option("--top", default=20, type=click.IntRange(1), help="Rows in the table (default 20).")
@id_option
@click.argument("source", metavar="SRC", required=False)
@click.pass_obj
def explain_command(
    invocation: Invocation,
    as_json: bool,
    user: str | None,
    top: int,
    id: str | None,
    source: str | None,
) -> None:
    """Show the steps of a decision, and the words and header fields behind its score."""
    require_one(id, source)
    if id:
        from nbfilter.cli.log import explain_logged

        explain_logged(invocation, id, user, as_json, top)
        return
    reader = Reader()
    with invocation.model() as model:
        if reason := model.scorer().not_ready_reason:
            note(f"Note: {reason}.")
        for name, raw in reader.messages(source or ""):
            result, clues = model.explain(raw, user)
            steps = model.decide(raw, model.decider().envelope(raw, user)).steps
            if as_json:
                listed = {
                    "steps": [step._asdict() for step in steps],
                    "clues": [clue._asdict() for clue in clues],
                }
                click.echo(json.dumps(_described(name, result) | listed))
                continue
            total = Clue("(score)", result.verdict, result.score)
            lines = [*step_lines(steps), "", *clue_lines(clues, top, total)]
            click.echo(_text_line(name, result) + "\n".join(lines))
    note_unread(reader)


def _described(source: str, result: Result) -> dict[str, object]:
    return {
        "source": source,
        "verdict": result.verdict,
        "probability": result.probability,
        "score": result.score,
        "reason": result.reason,
    }


def _json_line(source: str, result: Result) -> str:
    return json.dumps(_described(source, result)) + "\n"


def _text_line(source: str, result: Result) -> str:
    return f"{result.verdict:<8} {result.score:6.1f} {result.probability:.4f} {printable(source)}\n"
