"""What each chart of the page shows."""

import time
from collections.abc import Sequence
from math import ceil, floor, log10

import numpy as np

from nbfilter.report.evaluation import Evaluation, rates
from nbfilter.report.history import Run
from nbfilter.report.measures import Rate, sweep
from nbfilter.report.plot import Axis, Plot, error_axis, odds_axis, round_step, steps
from nbfilter.report.wording import day, percent, share
from nbfilter.values import LABELS

_WIDEST = 100
"""In points, so that one extreme score cannot squeeze the rest together."""
_PROBABILITY_BINS = [0, 0.003, 0.03, 0.25, 0.75, 0.97, 0.997, 1]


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
    dated = [(run.timestamp_seconds, rates(run.confusion)[name]) for run in runs]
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
