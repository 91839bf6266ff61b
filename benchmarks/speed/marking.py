"""What one mark costs the daemon, from the spool until a worker's verdict follows it."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

import click

from benchmarks.peers.processes import PATIENCE
from benchmarks.speed import daemon, made_mail, meter
from benchmarks.speed.bench import USER, Bench
from benchmarks.speed.meter import Cost
from benchmarks.speed.report import Target, print_cost, print_costs_head
from harness import spamd
from nbfilter.mailboxes.spool import Spool, spool_path
from nbfilter.values import Vote

MARKS = 20
POLL_SECONDS = 0.05


def measure(bench: Bench) -> Iterator[Target]:
    site = bench.site.copy(bench.new_folder())
    ham = [mail for mail in bench.newer if mail.label == "ham"]
    costs = []
    with daemon.running(site) as ours:
        spool = Spool(spool_path(str(site.folder)))

        def mark(raw: bytes) -> Cost:
            request, start = spamd.request("CHECK", raw, f"User: {USER}"), time.perf_counter()
            spool.drop(Vote(raw, "spam", "mark", "", "spamd"))
            while b"Spam: True" not in spamd.ask(ours.ports["spamd"], request):
                if time.perf_counter() > start + PATIENCE:
                    raise click.ClickException("a mark did not reach the workers")
                time.sleep(POLL_SECONDS)
            wall = time.perf_counter() - start
            return Cost(1, 0, wall, None, [wall])

        for _, raw in made_mail.variants(ham, MARKS, "marking"):
            costs.append(meter.of_server([ours.pid], partial(mark, raw)))
    print_costs_head("Marks")
    print_cost("A mark, and the checks that wait for it", meter.total(costs))
    yield Target("One mark: median seconds", statistics.median(one.wall for one in costs), 1)
