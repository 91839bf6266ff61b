"""Whether DNS works, and what the daemon's checks of senders have found."""

import asyncio
from collections.abc import Iterator, Mapping

from nbfilter.config import Config
from nbfilter.decide.checks.dnslists import fault_of
from nbfilter.decide.checks.resolver import Lookups, NoAnswer, Resolver
from nbfilter.decide.checks.settings import DnsList
from nbfilter.setup.diagnosis import Diagnosis

_ENOUGH_MESSAGES = 50


def examine_dns(config: Config) -> list[Diagnosis]:
    if config.dns != "off":
        return asyncio.run(_ask(config))
    found = [Diagnosis("ok", "dns", "it is off, so nbfilter checks no senders itself")]
    if config.dnslist:
        remedy = 'set dns = "system", or remove the [[dnslist]] tables'
        found.append(Diagnosis("warn", "dns list", "no list is asked while DNS is off", remedy))
    return found


async def _ask(config: Config) -> list[Diagnosis]:
    lookups = Lookups(Resolver(config.dns))
    lists = [_dnslist(one, lookups) for one in config.dnslist]
    return list(await asyncio.gather(_name_server(config.dns, lookups), *lists))


async def _name_server(dns: str, lookups: Lookups) -> Diagnosis:
    name = "the system's name server" if dns == "system" else dns
    try:
        await lookups.get("_dmarc.example.com", "TXT")  # That it does not exist is an answer too.
    except NoAnswer:
        text = f"{name} gives no answer in time, so senders stay unknown and mail is slower"
        remedy = 'mend it, or set dns to one that works, such as "127.0.0.1:53", or to "off"'
        return Diagnosis("warn", "dns", text, remedy)
    return Diagnosis("ok", "dns", f"{name} answers")


async def _dnslist(dnslist: DnsList, lookups: Lookups) -> Diagnosis:
    if fault := await fault_of(dnslist, lookups):
        remedy = "check the zone and the list's terms; most refuse public name servers"
        return Diagnosis("warn", "dns list", f"{dnslist.zone} is not believed: {fault}", remedy)
    return Diagnosis("ok", "dns list", f"{dnslist.zone} passes its tests")


def examine_findings(found: Mapping[str, int]) -> Iterator[Diagnosis]:
    """`found` is the daemon's count since it started."""
    if not (total := sum(found.values())):
        return
    text = (
        f"of {total:,} messages, {found['verified']:,} were verified, {found['failed']:,} failed, "
        f"and {found['no_answer']:,} had no answer from DNS"
    )
    remedy = ""
    if total >= _ENOUGH_MESSAGES and 2 * found["no_answer"] > total:
        remedy = "check that the daemon can reach its name server"
    elif total >= _ENOUGH_MESSAGES and 4 * found["verified"] < total:
        remedy = "if another server hands you your mail, name it in gateways, see docs/checks.md"
    yield Diagnosis("warn" if remedy else "ok", "checks", text, remedy)
