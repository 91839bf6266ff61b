"""Rows of costs as they are measured, and at the end each ratio beside its target."""

from typing import NamedTuple

from benchmarks.markdown import figure, print_head, print_row
from benchmarks.speed.meter import Cost


class Target(NamedTuple):
    name: str
    value: float
    limit: float
    at_least: bool = False
    or_met: bool = False
    """Whether it is met in another way, which `name` tells."""

    @property
    def met(self) -> bool:
        within = self.value >= self.limit if self.at_least else self.value <= self.limit
        return within or self.or_met


def print_costs_head(title: str) -> None:
    columns = ("CPU ms each", "A second", "Median ms", "99th ms", "Peak MB")
    print_head(title, "Work", "Count", *columns)


def print_cost(work: str, cost: Cost) -> None:
    seconds = (cost.cpu_each, cost.latency(50), cost.latency(99))
    cpu, median, worst = (figure(each and each * 1000) for each in seconds)
    rate, peak = cost.messages / cost.wall, cost.peak_bytes and cost.peak_bytes / 1e6
    print_row(work, f"{cost.messages:,}", cpu, figure(rate), median, worst, figure(peak))


def print_targets(targets: list[Target]) -> None:
    print_head("Targets", "Figure", "Measured", "Target", "Met")
    for target in targets:
        limit = f"at {'least' if target.at_least else 'most'} {target.limit:.3g}"
        print_row(target.name, figure(target.value), limit, "yes" if target.met else "**no**")
