"""The ways to train and test a filter. The same seed gives every filter the same mail."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from random import Random

from benchmarks.accuracy.filters import Filter, Judgement
from benchmarks.mail import Mail, split
from nbfilter.values import LABELS, Label

WRONG_SHARE = 0.03
LOPSIDED = 20
OTHER: dict[Label, Label] = {"ham": "spam", "spam": "ham"}

Judged = Iterable[tuple[Mail, Judgement]]
Regime = Callable[[Filter, Sequence[Mail], Random], Judged]


def held_out(
    filter: Filter, mails: Sequence[Mail], random: Random, most: Mapping[Label, int] | None = None
) -> Judged:
    """Train on the older mail, or on a random choice of at `most` so many of a class."""
    older, newer = split(mails)
    left_out: set[Mail] = set()
    for label, count in (most or {}).items():
        of_class = [mail for mail in older if mail.label == label]
        random.shuffle(of_class)
        left_out.update(of_class[count:])
    filter.train([mail for mail in older if mail not in left_out])
    return zip(newer, filter.judge(newer), strict=True)


def lopsided(filter: Filter, mails: Sequence[Mail], random: Random, many: Label) -> Judged:
    count = sum(mail.label == many for mail in split(mails)[0])
    return held_out(filter, mails, random, {OTHER[many]: count // LOPSIDED})


def replay(
    filter: Filter,
    mails: Sequence[Mail],
    random: Random,
    errors_only: bool = False,
    wrong_share: float = 0,
) -> Iterator[tuple[Mail, Judgement]]:
    """Judge each message, then learn it. Wrong labels are taught, but never counted as true."""
    wrong = set(random.sample(mails, round(len(mails) * wrong_share)))
    for mail in mails:
        [judgement] = filter.judge([mail])
        yield mail, judgement
        if not (errors_only and judgement.verdict == mail.label):
            filter.train([mail._replace(label=OTHER[mail.label]) if mail in wrong else mail])


REGIMES: dict[str, Regime] = {
    "held-out": held_out,
    "replay": replay,
    "replay-errors": partial(replay, errors_only=True),
    "replay-noisy": partial(replay, wrong_share=WRONG_SHARE),
    **{f"from-{n}": partial(held_out, most=dict.fromkeys(LABELS, n)) for n in (25, 100, 400)},
    **{f"mostly-{label}": partial(lopsided, many=label) for label in LABELS},
}
