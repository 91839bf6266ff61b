"""What the daemon and its users did in a period."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

from nbfilter.model import Model
from nbfilter.values import LABELS, Label, Selection, Verdict


class Live(NamedTuple):
    days: int
    traffic: Mapping[Verdict, int]
    corrections: Mapping[Label, int]
    """Distinct messages, by the label that they were marked with: a lower bound on errors."""
    set_aside: Sequence[str] = ()
    """Users whose votes for spam teach the model nothing."""


def live_figures(model: Model, days: int, now: float) -> Live:
    since = now - days * 86_400
    traffic = model.records.traffic(since, now)
    marked = {(mark.label, mark.key) for mark in model.history(Selection(kind="mark", since=since))}
    corrections = Counter(label for label, _ in marked)
    return Live(
        days,
        {verdict: traffic.get(verdict, 0) for verdict in get_args(Verdict)},
        {label: corrections[label] for label in LABELS},
        model.status().set_aside,
    )
