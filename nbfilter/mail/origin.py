"""Who sent a message, as words such as `envelope:example.org` and `network:8.8`.

Nothing here is verified: the model learns what each word is worth. Steps within one organisation
or a private network give no words, so it does not matter how far into the site a message has come.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from nbfilter.mail.addresses import MAX_HOST, registered_domain
from nbfilter.mail.authentication import WITH_LOGIN, server_and_protocol
from nbfilter.mail.headers import Fields
from nbfilter.values import Excerpt, printable

FIELDS = ("return-path", "sender", "list-unsubscribe", "dkim-signature", "received")

NETWORK = b"received"
"""The field of an excerpt that tells where the site got it from: the client's domain or else its
network, LOGGED_IN, or nothing. The site's own server wrote that line, so no sender can choose it.
"""
BOUNCERS = ("mailer-daemon@", "postmaster@")
LOGGED_IN = b"login"
ANYWHERE = "*"
"""The network of mail of which an earlier release did not note where it came from."""

MAX_HOPS = 4
MAX_RECEIVED_FIELDS = 30
MAX_SIGNERS = 4
MAX_SHOWN_LINKS = 20
_MAX_VALUE_BYTES = 1000

_HOST = rb"[\w.-]{1,%d}+" % MAX_HOST
_ADDRESS_OR_URL = re.compile(rb"(?:@|://)(%b)" % _HOST)
_SIGNER = re.compile(rb";\s*+[dD]\s*+=\s*+(%b)" % _HOST)
_FROM_AND_BY = re.compile(rb"\s*+from\s++(\S++(?>\s++(?!by\s)\S++)*+)\s++by\s++(?=\S)([\w.-]*+)")
_SIGN_OF_A_LOGIN = re.compile(rb"smtps?a")
_PICKED_UP = re.compile(rb"with(?<=\swith)\s++(?:utf8)?(?:lmtp|imap|pop)")
# Postfix and Sendmail write `(name [address])`, Exim `name ([address] helo=...)`, and Exchange and
# qmail `name (address)`. The address that counts is the last: a greeting can pose as one before it.
_CLIENT = re.compile(
    rb".*[\[(](?<!helo[= ].)(?<!helo \[.)(?:ipv6:)?([\d.]{7,15}|[\da-f]*+:[\da-f:]++)[\])]"
)
_PRIVATE = re.compile(
    rb"(?:0|10|127|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7])"
    rb"|192\.168)\."
)
# The ranges for protocols and for documentation (RFC 2928, 3849, 5737) teach the model nothing.
_RESERVED = re.compile(rb"network:(?:(?:192\.0\.2|198\.51\.100|203\.0\.113)$|2001:0(?:[01]|db8))")
_SHOWN_HOST = re.compile(rb"(?:^|@|://)((?:[a-z\d-]{1,63}+\.){1,8}[a-z]{2,24}+)(?:$|[/:>)\"'])")
_FIRST_HOP = re.compile(rb"\bhost:\S*+(?: network:\S++){1,3}")
_NAME_WORD = re.compile(rb"[a-z]{3,}")


def trace_fields(
    sender: str | None, client: str = "", address: str = "", server: str = ""
) -> Fields:
    """The fields that the mail server will add, for a listener that is shown mail without them."""
    fields = [] if sender is None else [(b"return-path", f"<{sender}>".encode(errors="replace"))]
    if address:
        received = f"from - ({client} [{address}]) by {server}"
        fields.append((b"received", received.encode(errors="replace")))
    return fields


def read_origin(
    values: Mapping[bytes, Sequence[bytes]],
    author: bytes,
    domain: bytes,
    hosts: Sequence[bytes],
    anchors: Sequence[tuple[str, str]],
) -> tuple[bytes, bytes]:
    """The words, and the network. Takes the header, the decoded From and its domain, and links."""
    own = registered_domain(domain)
    words = [b"from:" + own, *_display_name(author.lower(), own)] if own else []
    if paths := values.get(b"return-path"):
        found = _ADDRESS_OR_URL.findall(paths[0], 0, _MAX_VALUE_BYTES)
        words.append(b"envelope:" + (_domain(found[-1]) if found else b""))
    for name in (b"sender", b"list-unsubscribe"):
        if name in values:
            for host in _ADDRESS_OR_URL.findall(values[name][0], 0, _MAX_VALUE_BYTES)[:2]:
                words.append(b"%b:%b" % (name, _domain(host)))
    for signature in values.get(b"dkim-signature", ())[:MAX_SIGNERS]:
        if signer := _SIGNER.search(b";" + signature[:_MAX_VALUE_BYTES]):
            words.append(b"signer:" + _domain(signer[1]))
    hops, network = _route(values.get(b"received", ())[:MAX_RECEIVED_FIELDS])
    words += hops
    for host in hosts:
        words.append(b"link:" + _domain(host))
    for text, target in anchors[:MAX_SHOWN_LINKS]:
        if _shows_another(text.strip().lower().encode(), target.encode()):
            words.append(b"link_shows_another_domain")
            break
    return b" ".join(dict.fromkeys(words)), network


def is_bounce(excerpt: Excerpt) -> bool:
    """By its own claim."""
    return (
        excerpt.sender.startswith(BOUNCERS)
        or b"delivery-status" in excerpt.parts
        or (b"envelope:" in excerpt.origin and b"envelope:" in excerpt.origin.split())
    )


def network_of(excerpt: Excerpt) -> str:
    """Also for an excerpt that an earlier release has stored."""
    network = excerpt.fields.get(NETWORK)
    if network is None and (first := _FIRST_HOP.search(excerpt.origin)):
        network = _network(first[0].split())
    return ANYWHERE if network is None else printable(network.decode(errors="replace"))


def _network(client: Sequence[bytes]) -> bytes:
    return (client[-1] if client[0] == b"host:unknown" else client[0]).partition(b":")[2]


def without_links(origin: bytes, hosts: Iterable[bytes]) -> bytes:
    """The origin that a message would have without its links to these hosts."""
    ends = {b"link:" + host.split(b".", n)[-1] for host in hosts for n in range(host.count(b"."))}
    return b" ".join(word for word in origin.split() if word not in ends)


def _domain(host: bytes) -> bytes:
    """All numeric addresses count as one domain."""
    return b"numeric" if host[-1:].isdigit() else registered_domain(host.lower())


def _shows_another(text: bytes, host: bytes) -> bool:
    shown = b"." in text and _SHOWN_HOST.search(text[:_MAX_VALUE_BYTES])
    return bool(shown and registered_domain(shown[1]) != registered_domain(host))


def _display_name(author: bytes, domain: bytes) -> Iterator[bytes]:
    name, _, address = author.rpartition(b"<")
    if _shows_another(name.strip(b'" '), domain):
        yield b"name_shows_another_domain"
    if (words := _NAME_WORD.findall(name)) and not any(word in address for word in words):
        yield b"name_unlike_address"


def _route(received: Sequence[bytes]) -> tuple[list[bytes], bytes]:
    """The last hosts that passed it from one organisation to another, and the NETWORK."""
    words: list[bytes] = []
    network, left = None, MAX_HOPS
    for value in received:
        line = value[:_MAX_VALUE_BYTES].lower()
        if network is None and _SIGN_OF_A_LOGIN.search(line):
            _, protocol = server_and_protocol(line.decode(errors="replace"))
            network = LOGGED_IN if WITH_LOGIN.fullmatch(protocol) else None
        if client := _hop(line):
            network = _network(client) if network is None else network
            if not _RESERVED.match(client[-1]):
                words += client
                if not (left := left - 1):
                    break
    return words, network or b""


def _hop(received: bytes) -> tuple[bytes, ...]:
    hop = _FROM_AND_BY.match(received)
    client = _client(*hop.groups()) if hop else ()
    return client if client and not _PICKED_UP.search(received) else ()


# A site's own relays, and those of the large providers, are named in most of its mail.
@lru_cache(maxsize=1024)
def _client(clause: bytes, server: bytes) -> tuple[bytes, ...]:
    """The words for the host in a `from` clause, unless it is private or of the server's domain."""
    clause = b" ".join(clause.split())
    if not (found := _CLIENT.match(clause)) or _PRIVATE.match(found[1]):
        return ()
    before = clause[: found.start(1) - 1].removesuffix(b"[ipv6").rstrip(b" (")
    name = before.rpartition(b" ")[2].rpartition(b"(")[2].rpartition(b"@")[2][-MAX_HOST:]
    domain = registered_domain(name) if b"." in name and name[-1:] != b")" else b"unknown"
    if domain == registered_domain(server[-MAX_HOST:]) or not (networks := _networks(found[1])):
        return ()
    return b"host:" + domain, *[b"network:" + network for network in networks]


def _networks(address: bytes) -> tuple[bytes, ...]:
    """From the widest to the narrowest. None for what is no public address."""
    if b":" not in address:
        parts = address.split(b".")
        if len(parts) != 4:
            return ()
        return parts[0], b".".join(parts[:2]), b".".join(parts[:3])
    from socket import AF_INET6, inet_pton  # Slow to import, but ten times as fast as `ipaddress`.

    try:
        in_full = inet_pton(AF_INET6, address.decode()).hex(":", 2)
    except OSError:
        return ()
    return (in_full[:9].encode(), in_full[:14].encode()) if in_full[0] in "23" else ()
