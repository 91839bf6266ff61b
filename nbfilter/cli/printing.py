"""Wording that several verbs share, and their progress bar."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import click

from nbfilter.mailboxes.files import Reader
from nbfilter.values import Clue, Outcome, Status, Step, printable

T = TypeVar("T")


def when(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else "never"


def say(text: str) -> None:
    click.echo(printable(text))


def say_rows(rows: Mapping[str, object]) -> None:
    for name, value in rows.items():
        say(f"{name:<12} {value}")


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def step_lines(steps: Iterable[Step]) -> Iterator[str]:
    yield f"{'points':>8}  {'step':<16}  why"
    for step in steps:
        yield f"{step.points:+8.2f}  {step.name:<16}  {printable(step.text)}"


def clue_lines(clues: list[Clue], top: int, total: Clue) -> Iterator[str]:
    shown, rest = clues[:top], clues[top:]
    if rest:
        shown.append(Clue("(others)", f"{len(rest)} more", sum(clue.points for clue in rest)))
    yield f"{'points':>8}  {'field':<16}  text"
    for clue in [*shown, total]:
        yield f"{clue.points:+8.2f}  {clue.field:<16}  {printable(clue.text[:60])}"


def note_unread(reader: Reader) -> None:
    if reader.skipped:
        note(f"Skipped {reader.skipped} that {'is' if reader.skipped == 1 else 'are'} not mail.")
    if count := reader.left_out.total():
        what = "1 folder because of its name" if count == 1 else f"{count} folders by their names"
        note(f"Left out {what}: {_few(reader.left_out)}. Name a folder directly to include it.")
    if count := reader.filed_otherwise.total():
        note(f"Left out {count} by label or keyword: {_few(reader.filed_otherwise)}.")


def note_findings(status: Status) -> None:
    """After learning: what the administrator should know of the mail that the model has."""
    if status.leftovers:
        note(f"Ignored, as a filter or gateway may have added it: {'; '.join(status.leftovers)}.")
    if status.telltales:
        from nbfilter.bayes.leftovers import HEADLINE, describe_telltales

        note(f"Warning: do not rely on this model, as {HEADLINE}.")
        note(f"{describe_telltales(status.telltales)}.")
    if status.not_ready_reason:
        note(f"Note: {status.not_ready_reason}.")


def _few(names: Counter[str]) -> str:
    shown = [f"{name} ({count})" if count > 1 else name for name, count in names.most_common(5)]
    return ", ".join(shown) + (" and others" if len(names) > len(shown) else "")


def tally(outcomes: Counter[Outcome]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) or "no messages"


@contextmanager
def progress(
    items: Iterable[T], unit: str, total: int | None = None, detail: Callable[[], str] = str
) -> Iterator[Iterable[T]]:
    """For the verbs that read much mail and then fit the model.

    Counts the items as they are taken, if standard error is a terminal.
    """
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
