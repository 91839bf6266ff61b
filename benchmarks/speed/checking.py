"""The milter with our checks of senders, beside rspamd with its stock rules and Bayes.

The mail is signed as one firm's, and comes from a mailing service whose own domain passes SPF. So
both filters must evaluate SPF and verify the signature. Both ask the same nsd.
"""

# mypy: allow-untyped-calls

from collections.abc import Iterator
from contextlib import ExitStack

import click

from benchmarks.checks import OWN, ZONE, from_the_firm
from benchmarks.peers import rspamd
from benchmarks.speed import clients, daemon
from benchmarks.speed.bench import USER, Bench
from benchmarks.speed.report import Target
from benchmarks.speed.serving import WARM_UP, Service, compare
from harness import milter
from harness.dns import NameServer, signed, txt

COUNT = 400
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
        peer = stack.enter_context(rspamd.running(bench.new_folder(), bench.folder, dns))
        peer.train(bench.older)

        def ask_peer(raw: bytes) -> None:
            if missing := _PASSES - peer.symbols(raw, _ENVELOPE).keys():
                raise click.ClickException(f"rspamd gave no {missing}, so its figures are void")

        client = clients.milter_fresh(ours.ports["milter"], (HOST, OWN), b"sender=verified")
        services = {
            OURS: Service([ours.pid], client, ours),
            RSPAMD: Service(peer.pids, clients.connecting_each_time(ask_peer)),
        }
        for kind, mails in (("small", bench.newer), ("modern", bench.modern)):
            some = mails[:: max(len(mails) // COUNT, 1)]
            raws = [signed(from_the_firm(mail.raw), "firm.example") for mail in some]
            for service in services.values():
                service.serve(raws[:WARM_UP])
            cpu = compare(f"Checking {kind} mail", services, raws[WARM_UP:])
            name = f"{OURS}, {kind}: CPU / that of rspamd {rspamd.version()} with its stock rules"
            yield Target(name, cpu[OURS] / cpu[RSPAMD], LIMIT)
