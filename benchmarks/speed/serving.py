"""The daemon through each protocol, beside rspamd and, if it is installed, spampd."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import click

from benchmarks.mail import Mail
from benchmarks.peers import rspamd, spampd
from benchmarks.peers.processes import free_port
from benchmarks.speed import clients, daemon, made_mail, meter
from benchmarks.speed.bench import Bench
from benchmarks.speed.meter import Cost
from benchmarks.speed.report import Target, print_cost, print_costs_head

ROUNDS = 3
WARM_UP = 200
"""Messages that are not timed, for what a server loads or compiles on first use."""
LARGE_MESSAGES = 12

KEPT, FRESH = "SMTP, kept connection", "SMTP, fresh connections"
RSPAMD, SPAMPD = "rspamd and Redis, Bayes alone", "spampd"
LMTP = "LMTP, kept connection"
LIMITS = {
    "small": {KEPT: 0.5, LMTP: 0.5, "Milter": 0.4, "spamd": 0.4},
    "modern": {KEPT: 0.6, LMTP: 0.6, "Milter": 0.5, "spamd": 0.5},
}
"""Of rspamd's CPU."""


class Service(NamedTuple):
    pids: Sequence[int]
    client: clients.Client
    ours: daemon.Daemon | None = None
    stride: int = 1
    """A slow one gets only every so-manyth message."""

    def serve(self, raws: Sequence[bytes]) -> Cost:
        send = partial(self.client.send_all, raws[:: self.stride])
        return meter.of_server(
            self.pids, partial(self.ours.with_its_log, send) if self.ours else send
        )


def measure(bench: Bench) -> Iterator[Target]:
    with ExitStack() as stack:
        services, peer = _start(bench, stack), f"rspamd {rspamd.version()}"
        for service in services.values():
            service.serve([mail.raw for mail in spread(bench.older, WARM_UP)])
        for kind, mails in (("small", bench.newer), ("modern", bench.modern)):
            cpu = compare(f"Serving {kind} mail", services, [mail.raw for mail in mails])
            for name, limit in LIMITS[kind].items():
                yield Target(f"{name}, {kind}: CPU / {peer}'s", cpu[name] / cpu[RSPAMD], limit)
        services.pop(SPAMPD, None)  # It scores nothing so large.
        compare("Serving 10 MB messages", services, [made_mail.large()] * LARGE_MESSAGES)


def _start(bench: Bench, stack: ExitStack) -> dict[str, Service]:
    our_clients: dict[str, Callable[[dict[str, int]], clients.Client]] = {
        KEPT: lambda ports: clients.smtp_kept(ports["smtp"]),
        FRESH: lambda ports: clients.smtp_fresh(ports["smtp"]),
        LMTP: lambda ports: clients.smtp_kept(ports["lmtp"], b"LHLO"),
        "Milter": lambda ports: clients.milter_fresh(ports["milter"]),
        "spamd": lambda ports: clients.spamd_check(ports["spamd"]),
    }
    services = {}
    # A daemon for each, or its caches would know the mail from the protocol before.
    for name, client in our_clients.items():
        ours = stack.enter_context(daemon.running(bench.site.copy(bench.new_folder())))
        services[name] = Service([ours.pid], client(ours.ports), ours)
    bayes = trained_rspamd(bench, stack)
    services[RSPAMD] = Service(bayes.pids, clients.connecting_each_time(bayes.check))
    if spampd.is_installed():
        port = free_port()
        pid = stack.enter_context(spampd.running(port, ours.next_hop))
        services[SPAMPD] = Service([pid], clients.smtp_kept(port), stride=15)
    return services


def trained_rspamd(bench: Bench, stack: ExitStack, dns: str = "") -> rspamd.Rspamd:
    peer = stack.enter_context(rspamd.running(bench.new_folder(), bench.folder, dns))
    peer.train(bench.older)
    if not any(peer.check(mail.raw) for mail in spread(bench.older, WARM_UP)):
        raise click.ClickException("rspamd scores nothing: it needs 200 lessons of each class")
    return peer


def spread(mails: Sequence[Mail], count: int) -> Sequence[Mail]:
    return mails[:: max(len(mails) // count, 1)][:count]


def compare(title: str, services: Mapping[str, Service], raws: list[bytes]) -> dict[str, float]:
    """Print the costs, and give the CPU per message."""
    print_costs_head(title)
    costs = meter.in_turns(
        {name: service.serve for name, service in services.items()},
        [raws[first::ROUNDS] for first in range(ROUNDS)],
    )
    for name, cost in costs.items():
        print_cost(name, cost)
    return {name: cost.cpu_each for name, cost in costs.items()}
