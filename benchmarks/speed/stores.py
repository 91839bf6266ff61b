"""PostgreSQL beside SQLite."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import nbfilter
from benchmarks.speed import clients, daemon, meter
from benchmarks.speed.bench import Bench, Site
from benchmarks.speed.meter import Cost
from benchmarks.speed.report import Target, print_cost, print_costs_head
from benchmarks.speed.serving import Service
from harness.postgres import Postgres

ROUNDS = 12
MARKS = 300


def measure(bench: Bench) -> Iterator[Target]:
    print_costs_head("Stores")
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        sites = {
            "SQLite": Site(bench.new_folder()),
            "PostgreSQL": Site(bench.new_folder(), postgres.new_database()),
        }
        relays = {}
        for name, site in sites.items():
            index = bench.index(bench.older)
            cost = site.run("train", "--index", index, messages=len(bench.older))
            print_cost(f"`train`, {name}", cost)
            running = stack.enter_context(daemon.running(site))
            pids = [running.pid] + [postgres.pid] * (name == "PostgreSQL")
            relays[name] = Service(pids, clients.smtp_kept(running.ports["smtp"]), running).serve
        raws = [mail.raw for mail in bench.newer]
        costs = meter.in_turns(relays, [raws[first % 4 :: 4] for first in range(ROUNDS)])
        for name, site in sites.items():
            print_cost(f"SMTP, {name}", costs[name])
            print_cost(f"A user's mark by the library, {name}", _marks(site, raws[:MARKS]))
    ratio = costs["PostgreSQL"].cpu_each / costs["SQLite"].cpu_each
    yield Target("SMTP: CPU with PostgreSQL, its server included / with SQLite", ratio, 1.1)


def _marks(site: Site, raws: Sequence[bytes]) -> Cost:
    with nbfilter.open(site.db) as model:
        return meter.of_calls(partial(model.mark, label="spam", user="bob@example.com"), raws)
