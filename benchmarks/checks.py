"""The CPU that checking senders adds: python -m benchmarks.checks INDEX..."""

import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import uvloop

import nbfilter
from benchmarks import mail
from benchmarks.markdown import figure, print_head, print_row
from harness.dns import NameServer, domain, signed, txt
from nbfilter.decide.checks.checker import Checker
from nbfilter.mail.headers import header_start
from nbfilter.protocols.backend import Backend, Observer
from nbfilter.protocols.settings import Limits
from nbfilter.values import Envelope, Vote

COUNT, ROUNDS = 500, 3
OWN, OTHER = "192.0.2.1", "192.0.2.50"
# As at a large provider: two levels of includes, and the client in the last of 40 networks.
_NETWORKS = [" ".join(f"ip4:198.{n}.{m}.0/24" for m in range(20)) for n in (18, 19)]
ZONE = [
    domain("firm.example"),
    txt("firm.example", "v=spf1 include:spf.host.example -all"),
    txt("spf.host.example", "v=spf1 include:a.host.example include:b.host.example ~all"),
    txt("a.host.example", f"v=spf1 {_NETWORKS[0]} ~all"),
    txt("b.host.example", f"v=spf1 {_NETWORKS[1]} ip4:{OWN} ~all"),
]
# Whether it is signed, the client, whether answers are cached, and what must be found.
CASES = {
    "SPF passes": (True, OWN, True, "verified"),
    "Forwarded, so the signature is verified": (True, OTHER, True, "verified"),
    "Forged": (False, OTHER, True, "failed"),
    "Forwarded, and none of 6 answers is cached": (True, OTHER, False, "verified"),
}


def from_the_firm(raw: bytes) -> bytes:
    """Without lines that no signer accepts."""
    head, _, body = raw[header_start(raw) :].replace(b"\r\n", b"\n").partition(b"\n\n")
    fields = re.findall(rb"(?im)^(?!from:|dkim-|list-id)[!-9;-~]+:.*\n(?:[ \t].*\n)*", head + b"\n")
    raw = b"From: ann@firm.example\n" + b"".join(fields) + b"\n" + body + b"\n"
    return raw.replace(b"\n", b"\r\n")


async def _cost(backend: Backend, raws: list[bytes], client: str, right: str, checker) -> float:
    """Milliseconds for a message, in the best of some rounds."""
    envelope, costs = Envelope(["bob@example.com"], "ann@firm.example", peer=(client, "a.test")), []
    for _ in range(ROUNDS):
        start = time.process_time()
        for raw in raws:
            backend.checker = checker()
            if (await backend.judge(raw, envelope)).message.identity != right:
                raise click.ClickException(f"a message is not {right}, so the figures are void")
        costs.append((time.process_time() - start) * 1000 / len(raws))
    return min(costs)


async def _column(mails: list[mail.Mail], dns: str) -> list[float]:
    plain = [from_the_firm(one.raw) for one in mails[-COUNT:]]
    signed_mail = [signed(raw, "firm.example") for raw in plain]
    with nbfilter.Model.scratch() as model:
        model.teach(Vote(one.raw, one.label) for one in mails[:-COUNT][:COUNT])
        backend, warm = Backend(model.decider(), Limits(), Observer()), Checker(dns)
        backend.decider.secret = b"x" * 32
        without = await _cost(backend, signed_mail, OWN, "unknown", lambda: None)
        costs = [without]
        for is_signed, client, is_cached, right in CASES.values():
            checker = (lambda: warm) if is_cached else (lambda: Checker(dns))
            raws = signed_mail if is_signed else plain
            costs.append(await _cost(backend, raws, client, right, checker) - without)
    return costs


@click.command()
@click.argument("indexes", metavar="INDEX...", nargs=-1, required=True, type=mail.INDEX)
def main(indexes: tuple[Path, ...]) -> None:
    """Sign each index's newest messages as one sender's, and judge them against nsd."""
    with TemporaryDirectory() as folder, NameServer(*ZONE) as server:
        columns = [
            uvloop.run(_column(mail.load(index, Path(folder, str(number))), server.address))
            for number, index in enumerate(indexes)
        ]
    print_head("CPU for a message, in ms", "", *map(mail.name_of, indexes))
    print_row("Judging with DNS off", *(figure(column[0]) for column in columns))
    for number, name in enumerate(CASES, 1):
        print_row(name, *(f"+{figure(column[number])}" for column in columns))


if __name__ == "__main__":
    main()
