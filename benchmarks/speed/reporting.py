"""`report` on a large ledger."""

from collections.abc import Iterator

from benchmarks.speed.bench import Bench
from benchmarks.speed.report import Target, print_cost, print_costs_head

TIMES_THE_USUAL_SIZE = 50


def measure(bench: Bench) -> Iterator[Target]:
    lessons = TIMES_THE_USUAL_SIZE * bench.size
    cost, name = bench.site_of(lessons).run("report"), f"`report` at {lessons:,} lessons"
    print_costs_head("Reporting")
    print_cost(name, cost)
    yield Target(f"{name}: CPU seconds", cost.cpu, 15)
    yield Target(f"{name}: peak MB", (cost.peak_bytes or 0) / 1e6, 200)
