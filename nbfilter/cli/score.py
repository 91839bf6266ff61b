"""The verbs that score: classify, filter and explain."""

import json
import os
import sys
from collections import deque
from collections.abc import Iterator

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note, note_unread
from nbfilter.errors import NbfilterError
from nbfilter.mail.stamp import stamp, verdict_headers
from nbfilter.settings import Thresholds
from nbfilter.sources.files import Reader
from nbfilter.values import UNSCORED, Clue, Result, printable

user_option = click.option("--user", metavar="ADDR", help="Apply this user's own marks too.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


@click.command("classify")
@json_option
@user_option
@click.argument("sources", metavar="SRC...", nargs=-1, required=True)
@click.pass_obj
def classify_command(
    invocation: Invocation, as_json: bool, user: str | None, sources: tuple[str, ...]
) -> None:
    """Print a verdict for each message.

    SRC is a message file, an mbox, a Maildir, a folder, or - for standard input.
    """
    reader = Reader()
    names: deque[str] = deque()

    def raws() -> Iterator[bytes]:
        for source in sources:
            for message in reader.messages(source):
                names.append(message.source)
                yield message.raw

    user = invocation.config().feedback.user(user)
    with invocation.model() as model:
        if lacking := model.scorer().lacking:
            note(f"Note: {lacking}.")
        line = _json_line if as_json else _text_line
        sys.stdout.writelines(line(names.popleft(), r) for r in model.classify_many(raws(), user))
        sys.stdout.flush()
    note_unread(reader)


@click.command("filter")
@user_option
@click.pass_obj
def filter_command(invocation: Invocation, user: str | None) -> None:
    """Copy one message from standard input to standard output, with verdict headers.

    If it cannot be scored it still passes, as `unscored`, and the cause goes to standard error.
    """
    raw = sys.stdin.buffer.read()
    result, threshold, subject_tag = UNSCORED, Thresholds().tag, ""
    try:
        config = invocation.config()
        threshold = config.thresholds.tag
        with invocation.model() as model:
            result = model.classify(raw, config.feedback.user(user))
        subject_tag = config.serve.subject_tag if result.verdict == "spam" else ""
    except NbfilterError as error:
        note(f"Not scored: {error}")
    except Exception as error:  # A delivery agent would bounce the message. The text may quote it.
        note(f"Not scored: {type(error).__name__} in nbfilter; please report this")
    headers = verdict_headers(result, threshold, os.urandom(6).hex())
    sys.stdout.buffer.write(stamp(raw, headers, subject_tag))
    sys.stdout.buffer.flush()


@click.command("explain")
@json_option
@user_option
@click.option("--top", default=20, type=click.IntRange(1), help="Rows in the table (default 20).")
@click.argument("source", metavar="SRC")
@click.pass_obj
def explain_command(
    invocation: Invocation, as_json: bool, user: str | None, top: int, source: str
) -> None:
    """Show the words and header fields that decided a score. Their points add up to it."""
    reader = Reader()
    user = invocation.config().feedback.user(user)
    with invocation.model() as model:
        if lacking := model.scorer().lacking:
            note(f"Note: {lacking}.")
        for name, raw in reader.messages(source):
            result, clues = model.explain(raw, user)
            if as_json:
                listed = [clue._asdict() for clue in clues]
                click.echo(json.dumps(_described(name, result) | {"clues": listed}))
                continue
            click.echo(f"{_text_line(name, result)}\n{'points':>8}  {'field':<16}  text")
            if rest := clues[top:]:
                clues[top:] = [Clue("(others)", f"{len(rest)} more", sum(c.points for c in rest))]
            for clue in [*clues, Clue("(score)", result.verdict, result.score)]:
                click.echo(f"{clue.points:+8.2f}  {clue.field:<16}  {printable(clue.text[:60])}")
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
