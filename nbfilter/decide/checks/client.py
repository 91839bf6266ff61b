"""Which server handed a message to the site, and in whose name."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from itertools import chain, islice, takewhile
from typing import NamedTuple

from nbfilter.mail.addresses import domain_of, registered_name
from nbfilter.mail.authentication import LMTP, WITH_LOGIN, server_and_protocol
from nbfilter.mail.headers import Fields
from nbfilter.values import Envelope

FIELDS = ("received", "return-path", "x-envelope-from")
MAX_HOPS = 20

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
_MBOX_LINE = re.compile(rb"From ([^\s:]++)")
_SRS = re.compile(r"srs0[=+-][^=]*+=[^=]*+=([^=]++)=(.+)@[^@]++", re.I)


class Client(NamedTuple):
    address: IPv4Address | IPv6Address
    helo: str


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
        elif hop and not _is_inside(hop.address):
            return hop
        elif not (hop and is_behind_gateway):
            break
    return None


def _hops(fields: Fields) -> Iterator[Client | None]:
    for name, value in fields:
        if name != b"received":
            continue
        line = value.decode(errors="replace").lower()
        protocol = server_and_protocol(line)[1]
        if LMTP.fullmatch(protocol):
            continue
        found = next(filter(None, (form.match(line[:2000]) for form in _FORMS)), None)
        if not found or WITH_LOGIN.fullmatch(protocol) or protocol.startswith(("pop", "imap")):
            yield None
        else:
            yield _client(found["address"], found["helo"] or found["name"])


@lru_cache(maxsize=1024)
def _client(address: str, helo: str) -> Client | None:
    try:
        parsed = ip_address(address.lower().removeprefix("ipv6:"))
    except ValueError:
        return None
    return Client(getattr(parsed, "ipv4_mapped", None) or parsed, helo)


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
