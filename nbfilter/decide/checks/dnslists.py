"""DNS lists of addresses and domains (RFC 5782). A list is believed while it passes its tests."""

import re
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address
from typing import NamedTuple

from nbfilter.decide.checks.resolver import Lookups, NoAnswer
from nbfilter.decide.checks.spf import Client
from nbfilter.decide.settings import DnsList
from nbfilter.mail.addresses import domain_of, is_host, registered_name
from nbfilter.values import Excerpt, Step

MAX_DOMAINS = 20

# How lists say "you are blocked" or "this is a public resolver", and what lapsed domains answer.
_ERROR = re.compile(r"(?!127\.).*|127\.255\..*|127\.0\.0\.1|127\.0\.[01]\.255")


class Asked(NamedTuple):
    list: DnsList
    entries: dict[str, str]
    """Each with what it is, for `explain`."""


def start(
    lists: Sequence[DnsList],
    lookups: Lookups,
    client: Client | None,
    sender: str | None,
    excerpt: Excerpt,
) -> list[Asked]:
    hosts = [(domain_of(one or ""), "the sender's domain") for one in (excerpt.sender, sender)]
    hosts += [(host.decode(errors="replace"), "a link's domain") for host in excerpt.links.split()]
    entries: dict[str, dict[str, str]] = {"client": {}, "domains": {}}
    for host, what in hosts:
        if is_host(domain := registered_name(host)) and len(entries["domains"]) < MAX_DOMAINS:
            entries["domains"].setdefault(domain, what)
    if client:
        entry = client.address.reverse_pointer.rsplit(".", 2)[0]
        entries["client"][entry] = f"the client {client.address}"
    asked = [Asked(one, entries[one.checks]) for one in lists if entries[one.checks]]
    for one, its_entries in asked:
        for entry in (*one.test_entries, *its_entries):
            lookups.start(f"{entry}.{one.zone}", "A")
    return asked


async def listings(asked: Sequence[Asked], lookups: Lookups) -> list[Step]:
    """Each list counts once."""
    steps = []
    for one, entries in asked:
        if await fault_of(one, lookups):
            continue
        for entry, what in entries.items():
            with suppress(NoAnswer):
                if _is_listing(one, await lookups.get(f"{entry}.{one.zone}", "A")):
                    steps.append(Step("dnslist", f"{what} is listed in {one.zone}", one.points))
                    break
    return steps


async def fault_of(dnslist: DnsList, lookups: Lookups) -> str:
    """Why the list is not believed, or nothing."""
    try:
        always, never = [
            await lookups.get(f"{entry}.{dnslist.zone}", "A") for entry in dnslist.test_entries
        ]
    except NoAnswer:
        return "it does not answer"
    if error := next(filter(_ERROR.fullmatch, always + never), None):
        return f"it answers with the error {error}"
    if never:
        return "it lists what no list may, so it may list everything"
    return "" if always else f"it lacks its test entry, {dnslist.test_entries[0]}"


def _is_listing(dnslist: DnsList, codes: Sequence[str]) -> bool:
    if any(map(_ERROR.fullmatch, codes)):
        return False
    return any(dnslist.counts(IPv4Address(code)) for code in codes)
