"""The daemon through each protocol, beside rspamd and spampd."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import click

from benchmarks.peers import rspamd, spampd
from benchmarks.peers.processes import free_port
from benchmarks.speed import clients, daemon, made_mail, meter
from benchmarks.speed.bench import Bench
from benchmarks.speed.meter import Cost
from benchmarks.speed.report import Target, print_cost, print_costs_head

ROUNDS = 4
WARM_UP = 40
LARGE_MESSAGES = 12

KEPT, FRESH = "SMTP, kept connection", "SMTP, fresh connections"
RSPAMD, SPAMPD = "rspamd and Redis, Bayes alone", "spampd"


class Service(NamedTuple):
    pids: Sequence[int]
    client: clients.Client
    stride: int = 1
    """A slow one gets only every so-manyth message."""

    def serve(self, raws: Sequence[bytes]) -> Cost:
        return meter.of_server(self.pids, partial(self.client.send_all, raws[:: self.stride]))


def measure(bench: Bench) -> Iterator[Target]:
    with ExitStack() as stack:
        services = _start(bench, stack)
        for service in services.values():
            service.serve([mail.raw for mail in bench.older[:WARM_UP]])
        for kind, mails in (("small", bench.newer), ("modern", bench.modern)):
            cpu = _compare(f"Serving {kind} mail", services, [mail.raw for mail in mails])
            for name in (KEPT, FRESH, "Milter", "spamd"):
                yield Target(f"{name}, {kind}: CPU / rspamd's", cpu[name] / cpu[RSPAMD], 1 / 3)
            for name in (KEPT, FRESH):
                yield Target(f"{name}, {kind}: CPU / spampd's", cpu[name] / cpu[SPAMPD], 1 / 50)
        del services[SPAMPD]  # It scores nothing so large.
        _compare("Serving 10 MB messages", services, [made_mail.large()] * LARGE_MESSAGES)


def _start(bench: Bench, stack: ExitStack) -> dict[str, Service]:
    ours = stack.enter_context(daemon.running(bench.site))
    bayes = stack.enter_context(rspamd.running(bench.new_folder(), bench.folder))
    bayes.train(bench.older)
    if not any(bayes.check(mail.raw) for mail in bench.older[:WARM_UP]):
        raise click.ClickException("rspamd scores nothing: it needs 200 lessons of each class")
    spampd_port = free_port()
    spampd_pid = stack.enter_context(spampd.running(spampd_port, ours.next_hop))
    return {
        KEPT: Service([ours.pid], clients.smtp_kept(ours.ports["smtp"])),
        FRESH: Service([ours.pid], clients.smtp_fresh(ours.ports["smtp"])),
        "LMTP": Service([ours.pid], clients.smtp_kept(ours.ports["lmtp"], b"LHLO")),
        "Milter": Service([ours.pid], clients.milter_fresh(ours.ports["milter"])),
        "spamd": Service([ours.pid], clients.spamd_check(ours.ports["spamd"])),
        RSPAMD: Service(bayes.pids, clients.connecting_each_time(bayes.check)),
        SPAMPD: Service([spampd_pid], clients.smtp_kept(spampd_port), stride=15),
    }


def _compare(title: str, services: Mapping[str, Service], raws: list[bytes]) -> dict[str, float]:
    """Print the costs, and give the CPU per message."""
    print_costs_head(title)
    costs = meter.in_turns(
        {name: service.serve for name, service in services.items()},
        [raws[first::ROUNDS] for first in range(ROUNDS)],
    )
    for name, cost in costs.items():
        print_cost(name, cost)
    return {name: cost.cpu_each for name, cost in costs.items()}
