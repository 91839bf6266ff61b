"""Ordering and splitting mail by date. Its excerpts wait in a temporary file, not in memory."""

import pickle
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from nbfilter.batches import SpillFile
from nbfilter.mail.unwrapping import read_original
from nbfilter.mailboxes.files import Message
from nbfilter.values import LABELS, Label, Mail


class Specimen(NamedTuple):
    """A message that may be reduced to its excerpt."""

    source: str
    raw: Mail


Labelled = Iterable[tuple[Label, Message | Specimen]]


class _Entry(NamedTuple):
    date: float
    place: int
    label: Label


class Holdout:
    """Reads its mail once. Undated mail is the oldest; on equal dates the order given decides."""

    def __init__(self, mail: Labelled, fraction: float) -> None:
        self._file = SpillFile()
        try:
            entries = [self._put(label, Specimen(*message)) for label, message in mail]
        except BaseException:
            self._file.close()
            raise
        self._newest: list[_Entry] = []
        for label in LABELS:
            of_class = sorted(entry for entry in entries if entry.label == label)
            self._newest += of_class[len(of_class) - round(fraction * len(of_class)) :]
        self._newest.sort()
        held_out = set(self._newest)
        self._older = [entry for entry in entries if entry not in held_out]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def last_date(self) -> float | None:
        """Of the ham, as spam often lies about its date."""
        dates = (entry.date for entry in self._newest if entry.label == "ham")
        return max(dates, default=0) or None

    def older(self) -> Iterator[tuple[Label, Specimen]]:
        """What is left to train on, in the order given."""
        return map(self._get, self._older)

    def newest(self) -> Iterator[tuple[Label, Specimen]]:
        """The newest `fraction` of each class, by date."""
        return map(self._get, self._newest)

    def _put(self, label: Label, specimen: Specimen) -> _Entry:
        excerpt = read_original(specimen.raw)
        place = self._file.put(pickle.dumps(specimen._replace(raw=excerpt)))
        return _Entry(excerpt.date or 0, place, label)

    def _get(self, entry: _Entry) -> tuple[Label, Specimen]:
        return entry.label, pickle.loads(self._file.get(entry.place))


def by_date(mail: Labelled) -> Labelled:
    with Holdout(mail, 1) as everything:
        yield from everything.newest()
