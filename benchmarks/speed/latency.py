"""How long small mail waits while the daemon has other work."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle

from benchmarks.speed import clients, daemon, made_mail, meter
from benchmarks.speed.bench import Bench
from benchmarks.speed.meter import Cost
from benchmarks.speed.report import Target, print_cost, print_costs_head

RATE = 100
CLIENTS = 20
SECONDS = 8
LESSONS = 10_000
SETTLING_SECONDS = 2
"""For the daemon to take up what was trained."""
GOOD_ENOUGH = 0.020
TOO_BUSY = 0.100
"""A baseline as slow as this would make any ratio look good."""


def measure(bench: Bench) -> Iterator[Target]:
    site = bench.new_site(trained=True)
    lessons = made_mail.write_variants(bench.older, LESSONS, site.folder / "lessons")
    print_costs_head(f"Small mail over fresh SMTP connections, {RATE} a second")
    with daemon.running(site) as ours:
        client = clients.smtp_fresh(ours.ports["smtp"])
        probes = [client.encode(mail.raw) for mail in bench.newer]
        large = client.encode(made_mail.large())

        def train() -> None:
            site.run("train", *lessons)
            time.sleep(SETTLING_SECONDS)

        def pass_large_mail() -> None:
            end = time.monotonic() + SECONDS
            # LMTP has a next hop of its own: a busy smtp-sink would hold up the small mail.
            with clients.smtp_kept(ours.ports["lmtp"], b"LHLO").session() as send:
                while time.monotonic() < end:
                    send(large)

        def worst_during(name: str, other_work: Callable[[], None]) -> float:
            cost = meter.of_server([ours.pid], partial(_probe, client, probes, other_work))
            print_cost(name, cost)
            return cost.latency(99) or 0

        client.send_all([mail.raw for mail in bench.older[:RATE]])
        alone = worst_during("Alone", partial(time.sleep, SECONDS))
        if alone > TOO_BUSY:
            print("\nThe machine is too busy to measure latency.")
            return
        for name, work in (("While training", train), ("While 10 MB mail passes", pass_large_mail)):
            worst = worst_during(name, work)
            ratio = f"{name}: 99th percentile / that alone (or under {GOOD_ENOUGH * 1000:.0f} ms)"
            yield Target(ratio, worst / alone, 3, or_met=worst < GOOD_ENOUGH)


def _probe(client: clients.Client, probes: Sequence[bytes], other_work: Callable[[], None]) -> Cost:
    """Latency counts from when a message was due, or a stall would delay only one of them."""
    with ThreadPoolExecutor(1 + CLIENTS) as pool, client.session() as send:

        def latency(probe: bytes, due: float) -> float:
            send(probe)
            return time.perf_counter() - due

        working, start, sent = pool.submit(other_work), time.perf_counter(), []
        for number, probe in enumerate(cycle(probes)):
            due = start + number / RATE
            time.sleep(max(0, due - time.perf_counter()))
            sent.append(pool.submit(latency, probe, due))
            if working.done():
                break
        working.result()
    return Cost(len(sent), 0, time.perf_counter() - start, None, [each.result() for each in sent])
