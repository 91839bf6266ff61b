"""What ten times the lessons cost."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import nbfilter
from benchmarks.speed import made_mail, meter, startup
from benchmarks.speed.bench import Bench, Site
from benchmarks.speed.meter import Cost
from benchmarks.speed.report import Target, print_cost, print_costs_head
from nbfilter.values import Vote

SIZES = (1_000, 10_000, 100_000)
USERS = [f"user{number}@example.org" for number in range(1_000)]
ROUNDS = 5
LIMITS = {"`train`": 1.2, "`retrain`": 1.2, "`Model.classify`": 1.2, "`mark`": 2}
MEMORY_LIMIT = 2


def measure(bench: Bench) -> Iterator[Target]:
    print_costs_head(f"Models of growing size, with a mark from each of {len(USERS):,} users")
    sites = {size: bench.new_site() for size in SIZES}
    costs = {
        "`train`": {size: _fill(bench, site, size) for size, site in sites.items()},
        "`retrain`": {
            size: site.run("retrain", messages=size + len(USERS)) for size, site in sites.items()
        },
        "`Model.classify`": _classify(bench, sites),
        "`mark`": _mark(bench, sites),
    }
    for work, by_size in costs.items():
        for size, cost in by_size.items():
            print_cost(f"{work}, {size:,} lessons", cost)
        for small, large in pairwise(SIZES):
            before, after, step = by_size[small], by_size[large], f"{large:,} lessons / {small:,}"
            yield Target(
                f"{work}: CPU each, {step}", after.cpu_each / before.cpu_each, LIMITS[work]
            )
            if "train" in work and before.peak_bytes and after.peak_bytes:
                growth = after.peak_bytes / before.peak_bytes
                yield Target(f"{work}: peak memory, {step}", growth, MEMORY_LIMIT)
    named = {f"{size:,} lessons": site for size, site in sites.items()}
    yield from startup.filters(named, bench.newer[0].raw)


def _fill(bench: Bench, site: Site, size: int) -> Cost:
    """Gives the cost of training; the users' marks come on top."""
    cost = bench.train_on_variants(site, size)
    marks = zip(made_mail.variants(bench.older, len(USERS), "marks"), USERS, strict=True)
    with nbfilter.open(str(site.db)) as model:
        model.teach(Vote(raw, label, "mark", user) for (label, raw), user in marks)
    return cost


def _classify(bench: Bench, sites: dict[int, Site]) -> dict[int, Cost]:
    raws = [mail.raw for mail in bench.newer]
    with ExitStack() as stack:
        runs = {}
        for size, site in sites.items():
            model = stack.enter_context(nbfilter.open(str(site.db)))
            classify = partial(model.classify, user=USERS[0])
            classify(raws[0])
            runs[size] = partial(meter.of_calls, classify)
        return meter.in_turns(runs, [raws[first::ROUNDS] for first in range(ROUNDS)])


def _mark(bench: Bench, sites: dict[int, Site]) -> dict[int, Cost]:
    def mark(site: Site, number: int) -> Cost:
        mail = bench.newer[number]
        return site.run("mark", mail.label, "--user", USERS[number], mail.path)

    return meter.in_turns(
        {size: partial(mark, site) for size, site in sites.items()}, range(ROUNDS)
    )
