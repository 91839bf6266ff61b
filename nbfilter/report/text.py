"""An evaluation as plain text, for a terminal or the body of a mail."""

import textwrap
from collections.abc import Iterator, Sequence

from nbfilter.report import wording
from nbfilter.report.evaluation import Evaluation
from nbfilter.report.finding import finding
from nbfilter.report.live import Live
from nbfilter.values import printable

WIDTH = 88


def summary(evaluation: Evaluation, discreet: bool = False) -> str:
    """`discreet` leaves out the names of files, and words that most of a class has in common."""
    return "\n\n".join("\n".join(section) for section in _sections(evaluation, discreet))


def _sections(evaluation: Evaluation, discreet: bool) -> Iterator[list[str]]:
    found = finding(evaluation, discreet)
    yield [_wrap(f"{found.headline}. {found.evidence}"), *map(_item, found.actions)]
    if evaluation.live:
        yield list(_live(evaluation.live))
    yield [_wrap(wording.sample(evaluation))]
    if evaluation.measured:
        yield from _measures(evaluation, discreet)
    if compared := wording.comparison(evaluation):
        yield ["Since the last report:", *map(_item, compared)]


def _live(live: Live) -> Iterator[str]:
    traffic = ", ".join(f"{number:,} {verdict}" for verdict, number in live.traffic.items())
    yield f"Live mail in {wording.period(live)}:"
    yield _item(f"Verdicts: {traffic}.")
    yield _item(wording.LOWER_BOUND)
    if live.survey:
        yield _item(wording.unjudged(live.survey))
        if live.survey.trial:
            yield _item(wording.trial(live.survey.trial))
    for heading, briefs in (cases := wording.cases(live)).items():
        yield _item(f"{heading}: {', '.join(brief.id for brief in briefs)}.")
    if cases:
        yield _item("`nbfilter explain --id ID` says why.")


def _measures(evaluation: Evaluation, discreet: bool) -> Iterator[list[str]]:
    matrix = wording.matrix(evaluation)
    ham, spam = ([f"{number:,}" for number in row] for row in zip(*matrix.values(), strict=True))
    yield _table([["Verdict", *matrix], ["True ham", *ham], ["True spam", *spam]])
    yield _table(
        [["", "Model", "Messages", "95% interval", "Textbook"]]
        + [[row.name, *row.model, row.baseline.value] for row in wording.rows(evaluation).values()]
    )
    yield ["Thresholds:"] + [
        _item(
            f"{advice.name.capitalize()}, now {advice.current.threshold:.1f}, for at most "
            f"{wording.target(advice.target)} of good mail. {wording.counsel(advice)}"
        )
        for advice in (evaluation.tag, evaluation.reject)
    ]
    worst = [
        f"  {label:4} judged {m.result.verdict:6} {m.result.score:6.1f}  "
        f"{printable(m.name(discreet))}"
        for label, mistakes in evaluation.scored.mistakes.items()
        for m in mistakes[:3]
    ]
    if worst:
        yield ["Worst mistakes:", *worst]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "   ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    ]


def _wrap(text: str, lead: str = "") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _item(text: str) -> str:
    return _wrap(text, "  - ")
