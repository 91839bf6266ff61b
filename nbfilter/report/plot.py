"""The geometry of a chart, in percent of its area, so that text keeps its size on any screen."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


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
    """Styles are class names of the page's style sheet."""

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
