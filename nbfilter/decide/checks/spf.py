"""SPF (RFC 7208): which server handed a message to the site, in whose name, and whether it may."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

import spf

from nbfilter.decide.checks.resolver import Kind, Lookups, NoAnswer, Question
from nbfilter.mail.addresses import domain_of, is_host, registered_name
from nbfilter.mail.authentication import LMTP, WITH_LOGIN, server_and_protocol
from nbfilter.mail.headers import Fields
from nbfilter.values import Envelope

FIELDS = ("received", "return-path", "x-envelope-from")
MAX_HOPS = 20
# The RFC allows 111 look-ups and any size, but only a hostile record comes near these.
MAX_LOOKUPS = 40
"""For one message."""
MAX_RECORD_BYTES = 16 * 1024
MAX_MACROS = 50
"""Both are for a record with all that it includes."""
MAX_TERM_BYTES = 300

Networks = Sequence[IPv4Network | IPv6Network]

# No domain could name these as its servers. What comes from them was relayed or fetched.
_INSIDE = [
    *map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")),
    *map(ip_network, ("169.254.0.0/16", "127.0.0.1", "::1", "fc00::/7", "fe80::/10")),
]
# Each is read from the line's start, as a client chooses some of what follows its address.
_ADDRESS = r"(?:ipv6:)?(?P<address>[\da-f:.]{3,45}+)"
_EXIM_HELO = r"(?:[^()]*?\bhelo=(?P<helo>[^\s()]++))?"
_FORMS = [
    re.compile(rf"\s*+from\s++{form}")
    for form in (
        rf"(?P<name>\S++)\s++\((?:[^\s()\[\]=]++\s++)?\[{_ADDRESS}\]{_EXIM_HELO}",  # Postfix too
        rf"(?P<name>\[{_ADDRESS}\])(?::\d++)?\s++(?:\({_EXIM_HELO}|by\s)",  # Exim, without a name
        rf"(?P<name>\S++)\s++\({_ADDRESS}\){_EXIM_HELO}",  # Exchange
    )
]
_CONFIRMED_NAME = re.compile(r"\s*+from\s++\S++\s++\(([\w.-]++)\s++\[[^\]]++\]\)")
_NETWORK_TERM = re.compile(r"(?:ip4:[\d.]++|ip6:[\da-f]*+:[\da-f:]++)(?:/[1-9]\d*+)?", re.A)
_MBOX_LINE = re.compile(rb"From ([^\s:]++)")
_SRS = re.compile(r"srs0[=+-][^=]*+=[^=]*+=([^=]++)=(.+)@[^@]++", re.I)


class Client(NamedTuple):
    address: IPv4Address | IPv6Address
    helo: str
    is_relay: bool = False
    """It is in the domain of the server that it called, as within the provider of fetched mail."""


def find_client(fields: Fields, envelope: Envelope, gateways: Networks) -> Client | None:
    """None if the message began inside the site, or its way in cannot be followed.

    Our own server's word is believed, and then the Received line of each gateway that it names.
    """
    hops = _hops(fields)
    if envelope.peer:
        hops = chain([_client(*envelope.peer)], hops)
    is_behind_gateway = False
    for hop in islice(hops, MAX_HOPS):
        if hop and any(hop.address in network for network in gateways):
            is_behind_gateway = True
        elif hop and not hop.is_relay and not _is_inside(hop.address):
            return hop
        elif not (hop and is_behind_gateway):
            break
    return None


def _hops(fields: Fields) -> Iterator[Client | None]:
    for name, value in fields:
        if name != b"received":
            continue
        line = value.decode(errors="replace").lower()
        server, protocol = server_and_protocol(line)
        if LMTP.fullmatch(protocol):
            continue
        found = next(filter(None, (form.match(line[:2000]) for form in _FORMS)), None)
        if not found or WITH_LOGIN.fullmatch(protocol) or protocol.startswith(("pop", "imap")):
            yield None
        else:
            named = _CONFIRMED_NAME.match(line[:2000])
            is_relay = (
                named and "." in server and registered_name(named[1]) == registered_name(server)
            )
            yield _client(found["address"], found["helo"] or found["name"], bool(is_relay))


@lru_cache(maxsize=1024)
def _client(address: str, helo: str, is_relay: bool = False) -> Client | None:
    try:
        parsed = ip_address(address.lower().removeprefix("ipv6:"))
    except ValueError:
        return None
    return Client(getattr(parsed, "ipv4_mapped", None) or parsed, helo, is_relay)


@lru_cache(maxsize=1024)
def _is_inside(address: IPv4Address | IPv6Address) -> bool:
    return any(address in network for network in _INSIDE)


def envelope_sender(raw: bytes, fields: Fields, envelope: Envelope) -> str | None:
    """As the client gave it: empty for a bounce, and None where it is not known."""
    sender = envelope.sender
    if sender is None:
        # Exim and delivery agents write it above our server's line. A sender cannot.
        if above := list(takewhile(lambda field: field[0] != b"received", fields)):
            sender = above[0][1].decode(errors="replace").strip().strip("<>")
        elif line := _MBOX_LINE.match(raw):
            sender = "" if line[1] == b"MAILER-DAEMON" else line[1].decode(errors="replace")
    # A site that forwards mail may rewrite every sender to its own domain before we see it.
    if sender and (original := before_rewriting(sender)):
        own = {registered_name(domain_of(one)) for one in envelope.recipients}
        if registered_name(domain_of(sender)) in own:
            return original
    return sender


def before_rewriting(sender: str) -> str:
    """The address inside one of the Sender Rewriting Scheme, if it is one."""
    rewritten = _SRS.fullmatch(sender[:1000])
    return f"{rewritten[2]}@{rewritten[1]}" if rewritten else ""


class Check:
    """Of one message's client. pyspf cannot wait for DNS, so it is run again as answers come."""

    def __init__(self, lookups: Lookups, client: Client) -> None:
        self.lookups, self.client = lookups, client
        self.asked: set[Question] = set()

    async def result(self, sender: str) -> str:
        """As in Authentication-Results, such as `pass`. Raises NoAnswer."""
        if not is_host(domain := domain_of(sender)):
            return "none"
        # pyspf would take the domain to begin at a quoted @.
        local_part = sender.rpartition("@")[0][:64].replace("@", "") or "postmaster"
        while True:
            try:
                result = str(_Query(self, f"{local_part}@{domain}").check()[0])
            except _Wanted as wanted:
                await self.lookups.get(*wanted.args)
            except Exception:  # pyspf has no one error for records and senders that it cannot read.
                return "permerror"
            else:
                if result == "temperror":
                    raise NoAnswer
                return result


class _Wanted(Exception):
    """An answer that has not come yet."""


class _Query(spf.query):  # type: ignore[misc]
    def __init__(self, check: Check, sender: str) -> None:
        super().__init__(str(check.client.address), sender, check.client.helo[:255])
        self._lookups, self._asked = check.lookups, check.asked
        self._read = ""

    def dns(self, name: str, qtype: Kind, ignore_void: bool = False) -> Sequence[Any]:
        """Names without records have no limit of their own: honest MX hosts may all lack IPv6."""
        name = name.removesuffix(".")
        self._asked.add((name, qtype))
        if len(self._asked) > MAX_LOOKUPS:
            raise spf.PermError("too many look-ups")
        if not (answer := self._lookups.start(name, qtype)).done():
            raise _Wanted(name, qtype)
        if (records := answer.result()) is None:
            raise spf.TempError("no answer")
        if qtype == "TXT":
            return [[text.encode("latin-1")] for text in records]
        if qtype == "MX":
            return [(0, host) for host in records if host != "."]
        return records[:100]

    def dns_spf(self, domain: str) -> str | None:
        if not (record := super().dns_spf(domain)):
            return None
        self._read += record
        terms = record.split(" ")
        is_long = len(self._read) > MAX_RECORD_BYTES or max(map(len, terms)) > MAX_TERM_BYTES
        if is_long or self._read.count("%") > MAX_MACROS:
            raise spf.PermError("too long")
        # Most terms are other networks than the client's, and pyspf would parse each anew.
        client = int(self.ipaddr)
        return " ".join([one for one in terms if not (span := _span(one)) or client in span])

    def cidrmatch(self, addresses: Sequence[str], bits: int) -> bool:
        return any(self.ipaddr in _network(f"{address}/{bits}") for address in addresses)

    def get_explanation(self, spec: str) -> None:
        """It is a text for refusals, and would cost a look-up."""


@lru_cache(maxsize=4096)
def _span(term: str) -> range | None:
    """The addresses of an `ip4` or `ip6` term, if it is well formed."""
    with suppress(ValueError):
        if _NETWORK_TERM.fullmatch(term):
            network = _network(term[4:])
            return range(int(network[0]), int(network[-1]) + 1)
    return None


@lru_cache(maxsize=4096)
def _network(text: str) -> IPv4Network | IPv6Network:
    return ip_network(text, strict=False)
