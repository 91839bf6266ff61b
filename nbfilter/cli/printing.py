"""Wording that several verbs share."""

import time
from collections import Counter

import click

from nbfilter.sources.files import Reader
from nbfilter.values import Outcome, printable


def when(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else "never"


def say(text: str) -> None:
    click.echo(printable(text))


def note(text: str) -> None:
    click.echo(printable(text), err=True)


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
