"""Wording that several verbs share."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import click

from nbfilter.mailboxes.files import Reader
from nbfilter.values import Clue, Outcome, Step, printable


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


def _few(names: Counter[str]) -> str:
    shown = [f"{name} ({count})" if count > 1 else name for name, count in names.most_common(5)]
    return ", ".join(shown) + (" and others" if len(names) > len(shown) else "")


def tally(outcomes: Counter[Outcome]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) or "no messages"
