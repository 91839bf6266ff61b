"""An evaluation as one HTML page that loads nothing and runs nothing, with its charts."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil, floor, log10
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike, NDArray

from nbfilter.mail.spacing import unstacked
from nbfilter.ownership import owner_of
from nbfilter.report import wording
from nbfilter.report.evaluation import Evaluation
from nbfilter.report.finding import finding
from nbfilter.report.measures import Rate, Run, day, sweep
from nbfilter.report.wording import percent, share
from nbfilter.values import LABELS, printable

Floats = NDArray[np.float64]

_WIDEST = 100
"""In points, so that one extreme score cannot squeeze the rest together."""
_PROBABILITY_BINS = [0, 0.003, 0.03, 0.25, 0.75, 0.97, 0.997, 1]


def render(
    evaluation: Evaluation, past: Sequence[Run], discreet: bool = False, whole: bool = True
) -> str:
    """`discreet` quotes nothing of any mail. Unless `whole`, it is a part of a console page."""
    return (
        environment("nbfilter.report")
        .get_template("page.html" if whole else "report.html")
        .render(
            evaluation=evaluation,
            finding=finding(evaluation, discreet),
            runs=[*past, evaluation.as_run()],
            discreet=discreet,
            in_console=not whole,
            charts={one.__name__: one for one in (distribution, curves, calibration, trend)},
        )
    )


def environment(*packages: str, finalize: Callable[..., Any] | None = None) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in packages]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=finalize,
    )
    templates.filters |= {"printable": readable, "prose": _prose, "number": "{:,}".format}
    templates.globals["wording"] = wording
    return templates


def write(path: Path, page: str, anew: bool = False) -> None:
    """The page quotes people's mail, so a new file is not for all to read."""
    with owner_of(path).acting():
        if anew:
            path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
        private = partial(os.open, mode=0o640)
        with open(path, "x" if anew else "w", encoding="utf-8", opener=private) as out:
            out.write(page)


def readable(text: str) -> str:
    return printable(unstacked(text))


def _prose(text: str) -> Markup:
    """Our own sentences, with `commands` set as code."""
    parts = text.split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )


class Axis(NamedTuple):
    title: str
    start: float
    end: float
    ticks: dict[float, str]
    warp: Callable[[Floats], Floats] = np.asarray

    def place(self, values: ArrayLike) -> Floats:
        """From 0 to 100. A value that is off the scale sits at its end."""
        start, end = self.warp(np.array([self.start, self.end], float))
        low, high = sorted([self.start, self.end])
        clipped = np.clip(np.asarray(values, float), low, high)
        places: Floats = 100 * (self.warp(clipped) - start) / (end - start)
        return places


def round_step(least: float) -> float:
    """The smallest of 1, 2, 5, 10 and so on, at any magnitude, that is at least `least`."""
    power = 10.0 ** floor(log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def steps(start: float, end: float, most: int) -> list[float]:
    """Round values between the two, in about `most` steps."""
    step = round_step((end - start) / most)
    return [step * n for n in range(ceil(start / step - 1e-9), floor(end / step + 1e-9) + 1)]


def error_axis(title: str, trials: int, as_success: bool = False) -> Axis:
    """A log scale of error rates on which one error in `trials` is visible, with room for none."""
    decades = max(1, ceil(log10(max(trials, 1)) - 0.3))
    none = 10 ** -(decades + 0.7)
    rates = [10.0**-decade for decade in range(decades + 1)] + [0]
    if as_success:
        return Axis(title, 1, none, {rate: f"{100 - 100 * rate:g}" for rate in rates}, np.log10)
    return Axis(title, none, 1, {rate: f"{100 * rate:g}" for rate in rates}, np.log10)


def odds_axis(title: str) -> Axis:
    """Probabilities on a scale that stretches both ends."""
    ticks = {0.001: "≤0.1", 0.01: "1", 0.1: "10", 0.5: "50", 0.9: "90", 0.99: "99", 0.999: "≥99.9"}
    return Axis(title, 0.001, 0.999, ticks, lambda p: np.log(p / (1 - p)))


@dataclass
class Plot:
    """In percent of its area, so that text keeps its size on any screen.

    Styles are class names of the page's style sheet.
    """

    x: Axis
    y: Axis
    legend: dict[str, str] = field(default_factory=dict)
    paths: list[tuple[str, str]] = field(default_factory=list)
    dots: list[tuple[str, float, float, str]] = field(default_factory=list)
    rules: list[tuple[float, str]] = field(default_factory=list)

    def line(self, style: str, xs: ArrayLike, ys: ArrayLike) -> None:
        self.paths.append((style, "M" + " ".join(dict.fromkeys(self._points(xs, ys)))))

    def bar(self, style: str, left: float, right: float, end: float, base: float = 0) -> None:
        corners = self._points([left, left, right, right], [base, end, end, base])
        self.paths.append((style, f"M{' '.join(corners)}Z"))

    def dot(self, style: str, x: float, y: float, tooltip: str) -> None:
        self.dots.append((style, float(self.x.place(x)), 100 - float(self.y.place(y)), tooltip))

    def rule(self, x: float, label: str) -> None:
        self.rules.append((float(self.x.place(x)), label))

    def _points(self, xs: ArrayLike, ys: ArrayLike) -> Iterable[str]:
        return map("{:.1f},{:.1f}".format, self.x.place(xs), 100 - self.y.place(ys))


def distribution(evaluation: Evaluation) -> Plot:
    """Ham above the middle line and spam below, on a log scale that shows a single message."""
    points, thresholds = evaluation.scored.scores.points, evaluation.thresholds
    rules = {"unsure": thresholds.unsure, "tag": thresholds.tag, "reject": thresholds.reject}
    rules = {name: score for name, score in rules.items() if abs(score) < _WIDEST}
    ends = np.quantile(points["ham"] + points["spam"], [0.005, 0.995])
    low, high = map(float, ends.clip(-_WIDEST, _WIDEST))
    low, high = min(low - 2, *rules.values(), -2), max(high + 2, *rules.values(), 2)
    width = round_step((high - low) / (110 if evaluation.confusion.ham > 500 else 70))
    edges = width * np.arange(floor(low / width), ceil(high / width) + 2)
    low, high = edges[0], edges[-1]
    counts = [np.histogram(np.clip(points[label], low, high), edges)[0] for label in LABELS]
    peak = max(10, round_step(float(np.max(counts))))
    decades = [0, *(10**n for n in range(floor(log10(peak)) + 1))]
    ticks = {side * number: f"{number:,}" for number in decades for side in (1.0, -1.0)}
    plot = Plot(
        Axis("Score, in points", low, high, {x: f"{x:g}" for x in steps(low, high, 9)}),
        Axis("Messages", -peak, peak, ticks, np.arcsinh),
        legend={"ham": "Good mail", "spam": "Spam"},
    )
    for label, heights, side in zip(LABELS, counts, (1, -1), strict=True):
        for index in np.flatnonzero(heights):
            plot.bar(label, edges[index], edges[index] + 0.85 * width, side * int(heights[index]))
    for name, score in rules.items():
        plot.rule(score, name)
    return plot


def curves(evaluation: Evaluation) -> tuple[Plot, Plot]:
    """ROC and precision-recall. Both are drawn as error rates, on log scales."""
    confusion, scored = evaluation.confusion, evaluation.scored
    ham, spam = confusion.ham, confusion.spam
    legend = {"model": "Model", "baseline": "Textbook", "now": "Tag threshold"}
    caught = error_axis("Spam caught (recall), %", spam, as_success=True)
    roc = Plot(error_axis("Good mail tagged, %", ham), caught, legend)
    precision_recall = Plot(caught, error_axis("Precision, %", spam, as_success=True), legend)
    for style, scores in (("baseline", scored.baseline), ("model", scored.scores)):
        _, fp, tp = sweep(scores.points["ham"], scores.points["spam"])
        roc.line(style, np.append(0, fp / ham), np.append(1, 1 - tp / spam))
        precision_recall.line(style, 1 - tp / spam, fp / (tp + fp))
    now = f"{share(confusion.recall)} spam, {share(confusion.false_positive_rate)} ham"
    roc.dot("now", confusion.fp / ham, confusion.fn / spam, now)
    if tagged := confusion.tp + confusion.fp:
        precision_recall.dot("now", confusion.fn / spam, confusion.fp / tagged, now)
    return roc, precision_recall


def calibration(evaluation: Evaluation) -> Plot:
    probabilities = evaluation.scored.scores.probabilities
    everything = np.asarray(probabilities["ham"] + probabilities["spam"])
    totals = np.histogram(everything, _PROBABILITY_BINS)[0]
    sums = np.histogram(everything, _PROBABILITY_BINS, weights=everything)[0]
    spam = np.histogram(probabilities["spam"], _PROBABILITY_BINS)[0]
    plot = Plot(
        odds_axis("Stated probability, %"),
        odds_axis("Really spam, %"),
        legend={"now": "Group of messages", "baseline": "Ideal"},
    )
    plot.line("baseline", [0, 1], [0, 1])
    for index in np.flatnonzero(totals):
        stated, rate = sums[index] / totals[index], Rate(int(spam[index]), int(totals[index]))
        _estimate(plot, stated, rate, f"Stated {percent(stated)}")
    return plot


def trend(runs: Sequence[Run], name: str, title: str) -> Plot | None:
    """One rate of each run. None until two runs have measured it."""
    dated = [(run.timestamp_seconds, run.confusion.rates[name]) for run in runs]
    measured = [(when, rate) for when, rate in dated if rate.trials]
    if len(measured) < 2:
        return None
    last = len(measured) - 1
    bounds = [bound for _, rate in measured for bound in rate.interval]
    step = round_step((max(bounds) - min(bounds)) / 4)
    low, high = step * floor(min(bounds) / step), min(1, step * ceil(max(bounds) / step))
    dates: dict[float, str] = {
        index: time.strftime("%-d %b", time.localtime(measured[index][0]))
        for index in range(last, -1, -ceil(len(measured) / 5))
    }
    plot = Plot(
        Axis("Run", -0.5, last + 0.5, dates),
        Axis(title, low, high, {y: f"{100 * y:g}" for y in steps(low, high, 6)}),
    )
    plot.line("model", range(last + 1), [rate.hits / rate.trials for _, rate in measured])
    for index, (when, rate) in enumerate(measured):
        _estimate(plot, index, rate, day(when))
    return plot


def _estimate(plot: Plot, x: float, rate: Rate, name: str) -> None:
    plot.line("interval", [x, x], rate.interval)
    plot.dot("now", x, rate.hits / rate.trials, f"{name}: {share(rate)}")
