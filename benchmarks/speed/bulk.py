"""Whole commands on many messages, beside bogofilter, and the library."""

from collections.abc import Iterator, Sequence
from functools import partial

import nbfilter
from benchmarks.mail import Mail
from benchmarks.peers.bogofilter import Bogofilter
from benchmarks.speed import made_mail, meter
from benchmarks.speed.bench import USER, Bench
from benchmarks.speed.meter import Cost
from benchmarks.speed.report import Target, print_cost, print_costs_head

ROUNDS = 2


def measure(bench: Bench) -> Iterator[Target]:
    print_costs_head("In bulk")
    yield from _classify(bench)
    yield _train(bench)
    _library(bench)


def _classify(bench: Bench) -> Iterator[Target]:
    peer = Bogofilter(bench.new_folder())
    peer.train(bench.older)

    def ours(mails: Sequence[Mail]) -> Cost:
        return bench.site.run("classify", "--user", USER, mails[0].path.parent, messages=len(mails))

    def theirs(mails: Sequence[Mail]) -> Cost:
        return meter.of_command(*peer.scoring(mails), len(mails))

    for kind, mails, limit in (("small", bench.small, 2), ("modern", bench.modern, 4)):
        costs = meter.in_turns({"nbfilter": ours, "bogofilter": theirs}, [mails] * ROUNDS)
        yield _compare(f"`classify`, {kind}", costs, limit)


def _train(bench: Bench) -> Target:
    def ours(mails: Sequence[Mail]) -> Cost:
        return bench.new_site().run("train", "--index", bench.index(mails), messages=len(mails))

    def theirs(mails: Sequence[Mail]) -> Cost:
        jobs = Bogofilter(bench.new_folder()).training(mails)
        both_classes = meter.total([meter.of_command(*job) for job in jobs])
        return both_classes._replace(messages=len(mails), latencies=())

    rounds = [bench.small + bench.modern] * ROUNDS
    return _compare("`train`", meter.in_turns({"nbfilter": ours, "bogofilter": theirs}, rounds), 1)


def _compare(work: str, costs: dict[str, Cost], limit: float) -> Target:
    for name, cost in costs.items():
        print_cost(f"{work}: {name}", cost)
    ratio = costs["bogofilter"].cpu_each / costs["nbfilter"].cpu_each
    return Target(f"{work}: rate per CPU second / bogofilter's", ratio, limit, at_least=True)


def _library(bench: Bench) -> None:
    with nbfilter.open(str(bench.site.db)) as model:
        classify = partial(meter.of_calls, model.classify)
        classify([bench.older[0].raw])
        for kind, mails in (("small", bench.newer), ("modern", bench.modern)):
            print_cost(f"`Model.classify`, {kind}", classify([mail.raw for mail in mails]))
        print_cost("`Model.classify`, 10 MB", classify([made_mail.large()] * 20))
