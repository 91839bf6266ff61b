"""Labelled mail, in a form that every filter can take."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from nbfilter.errors import SourceError
from nbfilter.mailboxes.files import Reader
from nbfilter.values import Label

TRAINING_SHARE = 0.7
INDEX = click.Path(exists=True, dir_okay=False, path_type=Path)


class Mail(NamedTuple):
    label: Label
    raw: bytes
    path: Path


def save(labelled: Iterable[tuple[Label, bytes]], folder: Path) -> list[Mail]:
    """A file for each message, so that all filters read the same bytes whatever the source."""
    folder.mkdir()
    mails = [Mail(label, raw, folder / f"{n:06}.eml") for n, (label, raw) in enumerate(labelled)]
    for mail in mails:
        mail.path.write_bytes(mail.raw)
    return mails


def load(index: Path, folder: Path) -> list[Mail]:
    try:
        return save(((label, found.raw) for label, found in Reader().index(str(index))), folder)
    except SourceError as error:
        raise click.ClickException(str(error)) from None


def split(mails: Sequence[Mail]) -> tuple[Sequence[Mail], Sequence[Mail]]:
    """The older mail to train on, and the newer to hold out."""
    cut = int(len(mails) * TRAINING_SHARE)
    return mails[:cut], mails[cut:]


def name_of(index: Path) -> str:
    return index.absolute().parent.name if index.name == "index" else index.name
