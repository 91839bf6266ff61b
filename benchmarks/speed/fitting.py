"""What a fit costs: in the daemon, in `mark`, and with every pool full."""

import time
from collections.abc import Iterator
from itertools import cycle

import click

import nbfilter
from benchmarks.peers.processes import PATIENCE
from benchmarks.speed import daemon, made_mail, meter
from benchmarks.speed.bench import Bench, Site
from benchmarks.speed.meter import Cost
from benchmarks.speed.report import Target, print_cost, print_costs_head
from nbfilter.batches import batched
from nbfilter.mailboxes.spool import Spool, spool_path
from nbfilter.values import Vote

LESSONS, FULL_POOL = 10_000, 100_000
USERS = [f"user{number}@example.org" for number in range(200)]
STREAM_SECONDS, MARKS_A_SECOND = 120, 2


def measure(bench: Bench) -> Iterator[Target]:
    print_costs_head(f"Fitting {LESSONS:,} lessons")
    site = _site(bench, LESSONS // 4)
    print_cost("`retrain`", site.run("retrain"))
    print_cost("`mark`", marking := site.run("mark", "spam", bench.modern[0].path))
    yield Target("`mark`: seconds", marking.wall, 2)
    marks = (Vote(mail.raw, "spam", "mark", "", "spamd") for mail in bench.modern[1:])
    spool = Spool(spool_path(str(site.folder)))

    def until_fitted() -> Cost:
        start, before = time.perf_counter(), model.head().snapshot_id
        spool.drop(next(marks))
        while model.head().snapshot_id == before:
            if time.perf_counter() > start + PATIENCE:
                raise click.ClickException("the daemon did not fit the model")
            time.sleep(0.05)
        return Cost(1, 0, time.perf_counter() - start)

    def stream() -> Cost:
        """From the end of one fit to the end of another, so that each rest counts."""
        start, fits = time.perf_counter(), {model.head().snapshot_id}
        while (new := model.head().snapshot_id) in fits or time.perf_counter() < end:
            fits.add(new)
            spool.drop(next(marks))
            time.sleep(1 / MARKS_A_SECOND)
        return Cost(len(fits), 0, time.perf_counter() - start)

    with daemon.running(site) as ours, nbfilter.open(site.db) as model:
        time.sleep(max(model.head().resting_until - time.time(), 0))
        yield Target("From a mark to the daemon's new snapshot: seconds", until_fitted().wall, 10)
        end = time.perf_counter() + STREAM_SECONDS
        cost = meter.of_server([_fitter(ours.pid)], stream)
        print_cost("The daemon's fits, under a stream of marks", cost)
        yield Target("Under a stream of marks: share of a core", cost.cpu / cost.wall, 0.2)


def measure_full(bench: Bench) -> Iterator[Target]:
    print_costs_head(f"Fitting four pools of {FULL_POOL:,}")
    site = _site(bench, FULL_POOL)
    cost = site.run("train", "--spam", bench.modern[0].path)
    print_cost("`train` of one message", cost)
    yield Target("A fit of full pools: CPU seconds", cost.cpu, 120)
    yield Target("A fit of full pools: peak MB", (cost.peak_bytes or 0) / 1e6, 1000)


def _site(bench: Bench, pool: int) -> Site:
    """With so many messages in each pool, so that every guard is at work."""

    def votes() -> Iterator[Vote]:
        for label in ("ham", "spam"):
            mails = [mail for mail in bench.small if mail.label == label]
            yield from (Vote(raw, label) for _, raw in made_mail.variants(mails, pool, label))
        for kind in ("mark", "observed"):
            mails = made_mail.variants(bench.small, pool, kind)
            for (label, raw), user in zip(mails, cycle(USERS)):
                basis = "read" if (kind, label) == ("observed", "ham") else None
                yield Vote(raw, label, kind, user, "sync", basis)

    site = bench.new_site()
    with nbfilter.open(site.db) as model:
        for batch in batched(votes(), LESSONS):
            model.teach(batch, fit=False)
    return site


def _fitter(supervisor: int) -> int:
    with open(f"/proc/{supervisor}/task/{supervisor}/children") as children:
        for pid in map(int, children.read().split()):
            with open(f"/proc/{pid}/comm") as name:
                if "fitter" in name.read():
                    return pid
    raise click.ClickException("the daemon has no fitter")
