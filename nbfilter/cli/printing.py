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
    for folder in reader.left_out:
        note(f"Left out {folder} because of its name; name it directly to include it.")


def tally(outcomes: Counter[Outcome]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) or "no messages"
