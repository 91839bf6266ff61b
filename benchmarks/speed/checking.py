"""The milter with our checks of senders, beside rspamd with its stock rules and Bayes.

The mail is signed as one firm's, and comes from a mailing service whose own domain passes SPF. So
both filters must evaluate SPF and verify the signature. Both ask the same nsd.
"""

# mypy: allow-untyped-calls

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import click

from benchmarks.checks import OWN, ZONE, from_the_firm
from benchmarks.mail import Mail
from benchmarks.peers import rspamd
from benchmarks.speed import clients, daemon
from benchmarks.speed.bench import USER, Bench
from benchmarks.speed.report import Target
from benchmarks.speed.serving import WARM_UP, Service, compare, spread, trained_rspamd
from harness import milter
from harness.dns import NameServer, signed, txt

COUNT = 600
LIMIT = 0.5
"""Of rspamd's CPU."""

OURS, RSPAMD = "Milter with our checks", "rspamd and Redis, stock rules and Bayes"
HOST = "out.host.example"
_ENVELOPE = {"IP": OWN, "Hostname": HOST, "Helo": HOST, "From": milter.SENDER, "Rcpt": USER}
_SERVICE = txt(milter.SENDER.partition("@")[2], "v=spf1 include:spf.host.example -all")
_PASSES = {"R_SPF_ALLOW", "R_DKIM_ALLOW", "DMARC_POLICY_ALLOW"}


def measure(bench: Bench) -> Iterator[Target]:
    with ExitStack() as stack:
        dns = stack.enter_context(NameServer(*ZONE, _SERVICE, f"{HOST}. A {OWN}")).address
        ours = stack.enter_context(daemon.running(bench.site.copy(bench.new_folder()), dns))
        peer = trained_rspamd(bench, stack, dns)
        passed = []

        def ask_peer(raw: bytes) -> None:
            passed.append(peer.symbols(raw, _ENVELOPE).keys() >= _PASSES)

        client = clients.milter_fresh(ours.ports["milter"], (HOST, OWN), b"sender=verified")
        services = {
            OURS: Service([ours.pid], client, ours),
            RSPAMD: Service(peer.pids, clients.connecting_each_time(ask_peer)),
        }
        warm_up = _signed(spread(bench.older, WARM_UP))
        for service in services.values():
            service.serve(warm_up)
        for kind, mails in (("small", bench.newer), ("modern", bench.modern)):
            cpu = compare(f"Checking {kind} mail", services, _signed(spread(mails, COUNT)))
            # It and the signer disagree on the canonical form of a rare 8-bit body.
            if sum(passed) < 0.99 * len(passed):
                raise click.ClickException("rspamd verified too little, so the figures are void")
            name = f"{OURS}, {kind}: CPU / that of rspamd {rspamd.version()} with its stock rules"
            yield Target(name, cpu[OURS] / cpu[RSPAMD], LIMIT)


def _signed(mails: Sequence[Mail]) -> list[bytes]:
    return [signed(from_the_firm(mail.raw), "firm.example") for mail in mails]
