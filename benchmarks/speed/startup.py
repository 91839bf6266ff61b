"""Commands that run once for a message, beside the imports that they cannot do without."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial

from benchmarks.peers.processes import Command
from benchmarks.speed import made_mail, meter
from benchmarks.speed.bench import NBFILTER, Bench, Site
from benchmarks.speed.report import Target, print_cost, print_costs_head

RUNS = 20
CLICK, NUMPY = "import click", "import click, numpy"


def measure(bench: Bench) -> Iterator[Target]:
    print_costs_head("Start-up")
    commands: dict[str, Command] = {
        "`--help`": [NBFILTER, "--help"],
        f"`{CLICK}`": [sys.executable, "-c", CLICK],
    }
    yield from _against_last(commands, b"", 1.5)
    yield from filters({"small mail": bench.site}, bench.newer[0].raw)
    for kind, raw in (("modern mail", bench.modern[0].raw), ("10 MB", made_mail.large())):
        runs = [bench.site.run("filter", input=raw) for _ in range(RUNS)]
        print_cost(f"`filter`, {kind}", meter.total(runs))


def filters(sites: Mapping[str, Site], raw: bytes) -> Iterator[Target]:
    commands = {f"`filter`, {name}": site.command("filter") for name, site in sites.items()}
    return _against_last({**commands, f"`{NUMPY}`": [sys.executable, "-c", NUMPY]}, raw, 2)


def _against_last(commands: Mapping[str, Command], input: bytes, limit: float) -> Iterator[Target]:
    runs = {name: partial(meter.of_command, command) for name, command in commands.items()}
    medians = {}
    for name, cost in meter.in_turns(runs, [input] * RUNS).items():
        print_cost(name, cost)
        medians[name] = cost.latency(50) or 0
    floor_name, floor = medians.popitem()
    for name, median in medians.items():
        yield Target(f"{name}: median time / that of {floor_name}", median / floor, limit)
