"""The settings of the decision: whom the site believes, its DNS lists, rules and policies."""

import re
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, ip_address, ip_network
from typing import Annotated, Literal, NamedTuple

import msgspec

from nbfilter.decide.aliases import Aliases, shared
from nbfilter.mail.addresses import covering, parse_recipient
from nbfilter.mail.headers import FieldFinder, decode_value
from nbfilter.mail.stamp import check_subject_tag
from nbfilter.settings import Section, Thresholds
from nbfilter.values import Step

MAX_POINTS = 1000
# The site's own are on top, so a sender cannot push them out with more of the same name.
_MAX_FIELDS_OF_A_NAME = 20
_DNS_NAME = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*", re.A)

LookupOutcome = Literal["answered", "cached", "failed"]
"""Of a look-up, for the metrics."""


class SiteSettings(Section, frozen=True):
    authserv_ids: tuple[str, ...] | None = None
    """Whose Authentication-Results to believe. Where it is not given, the model remembers it."""
    dmarc_fail_points: Annotated[float, msgspec.Meta(ge=0, le=MAX_POINTS)] = 4.0
    sender_records: bool = True
    aliases_from: str = ""
    """The folder of Postfix's main.cf, whose tables of aliases are then asked."""
    alias_files: tuple[str, ...] = ()
    recipient_delimiter: str = "+"
    """As in Postfix: any one of these characters. `+` is always one."""
    gateways: tuple[str, ...] = ()
    """The networks of servers that take mail for the site, and hand it on to ours."""
    server_names: tuple[str, ...] = ()
    """As in our servers' Received lines. Only a login at one of these is a user's."""

    def __post_init__(self) -> None:
        for network in self.gateways:
            try:
                ip_network(network)
            except ValueError as error:
                raise ValueError(f"in gateways, {error}") from None
        if self.aliases_from and not self.aliases_from.startswith("/"):
            raise ValueError("aliases_from must be a whole path, such as /etc/postfix")
        for file in self.alias_files:
            if not file.startswith("/"):
                raise ValueError(
                    f"{file!r} in alias_files is not a whole path, such as /etc/aliases"
                )
        for id in self.authserv_ids or ():
            if not re.fullmatch(r'[^\s";=()*,]{1,253}', id):
                raise ValueError(
                    f"{id!r} is no authserv-id: write the name that stands first in your server's "
                    "Authentication-Results headers, such as mx.example.com"
                )


class DnsList(Section, frozen=True):
    zone: str
    checks: Literal["client", "domains"]
    points: Annotated[float, msgspec.Meta(gt=0, le=MAX_POINTS)]
    codes: tuple[str, ...] = ()
    """The answers that count, each an address or `FIRST-LAST`. By default all."""
    bits: Annotated[int, msgspec.Meta(ge=0, le=255)] = 0
    """For a list that joins several in the last byte of its answer: those that count."""
    test_entry: str = ""
    """One that is always listed, where the list lacks that of RFC 5782."""

    def __post_init__(self) -> None:
        if not _DNS_NAME.fullmatch(self.zone) or len(self.zone) > 180:
            raise ValueError(f"{self.zone!r} is not the zone of a DNS list, such as bl.example.org")
        if self.test_entry and not _DNS_NAME.fullmatch(self.test_entry):
            raise ValueError(f"the test_entry of {self.zone} is not a name")
        for code in self.codes:
            _range(code)

    @property
    def test_entries(self) -> tuple[str, str]:
        """One that must be listed, and one that must not (RFC 5782, section 5)."""
        if self.checks == "client":
            return self.test_entry or "2.0.0.127", "1.0.0.127"
        return self.test_entry or "test", "invalid"

    def counts(self, code: IPv4Address) -> bool:
        is_chosen = any(first <= code <= last for first, last in map(_range, self.codes))
        return (is_chosen or not self.codes) and bool(int(code) & self.bits or not self.bits)


def _range(code: str) -> tuple[IPv4Address, IPv4Address]:
    with suppress(ValueError):
        first, _, last = code.partition("-")
        ends = IPv4Address(first), IPv4Address(last or first)
        if ends[0].is_loopback and ends[0] <= ends[1]:
            return ends
    raise ValueError(f"{code!r} is no code: write it like 127.0.0.2 or 127.0.0.4-127.0.0.7")


def name_server(dns: str) -> tuple[str, int] | None:
    """The one that the setting names, if any. Raises ValueError for a bad setting."""
    if dns in ("system", "off"):
        return None
    host, _, port = dns.rpartition(":")
    host = "127.0.0.1" if host == "localhost" else host
    with suppress(ValueError):
        address = ip_address(host.strip("[]"))
        if (address.version == 6) == host.startswith("[") and 0 < int(port) < 65536:
            return str(address), int(port)
    raise ValueError(
        'dns must be "system", "off", or a name server\'s IP address and port, '
        'such as "127.0.0.1:53" or "[::1]:53"'
    )


class Rule(Section, frozen=True):
    header: str
    contains: str
    points: float

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}", self.header, re.A):
            raise ValueError(f"{self.header!r} is not a header's name, such as X-Spamd-Result")
        if not self.contains.strip():
            raise ValueError(f"the rule for {self.header} needs a text in contains")
        if not 0 < self.points <= MAX_POINTS:
            raise ValueError(
                f"the rule for {self.header} needs points above 0 and at most {MAX_POINTS}: "
                "senders can write headers, so a rule can only add"
            )

    @property
    def step(self) -> Step:
        return Step("rule", f"{self.header} contains {self.contains}", self.points)


class Rules:
    """They add points when a header contains a text."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [
            (
                rule.header.lower().encode(),
                " ".join(rule.contains.split()).casefold(),
                rule.step,
            )
            for rule in rules
        ]
        self._finder = FieldFinder({rule.header.lower() for rule in rules}) if rules else None

    def steps(self, raw: bytes) -> list[Step]:
        """Each rule counts once, however many fields match."""
        if not self._finder:
            return []
        fields: dict[bytes, list[str]] = {}
        for name, value in self._finder.find_all(raw):
            if len(texts := fields.setdefault(name, [])) < _MAX_FIELDS_OF_A_NAME:
                texts.append(decode_value(value).decode(errors="replace").casefold())
        return [
            step
            for name, wanted, step in self._rules
            if any(wanted in text for text in fields.get(name, ()))
        ]


Digest = Literal["never", "daily", "weekly"]


class Policy(Section, frozen=True):
    recipient: str
    unsure: float | None = None
    tag: float | None = None
    reject: float | None = None
    subject_tag: str | None = None
    keep_in_inbox: bool | None = None
    digest: Digest | None = None

    def __post_init__(self) -> None:
        parse_recipient(self.recipient)
        if self.subject_tag:
            check_subject_tag(self.subject_tag, f"in the policy for {self.recipient}, subject_tag")


class Treatment(NamedTuple):
    """What holds for one recipient, once all policies that match are applied."""

    thresholds: Thresholds
    subject_tag: str = ""
    keep_in_inbox: bool = False
    policy: str = ""
    """The most specific one's recipient."""
    digest: Digest = "never"


class Rulebook(NamedTuple):
    """What the config says about decisions, beside the site's thresholds."""

    site: SiteSettings = SiteSettings()
    rules: tuple[Rule, ...] = ()
    policies: tuple[Policy, ...] = ()
    subject_tag: str = ""
    domain: str = ""
    """Of users whose names have none."""
    filter_authenticated: bool = False
    """For mail that comes by no listener."""

    @property
    def aliases(self) -> Aliases:
        site = self.site
        return shared(site.aliases_from, site.alias_files, site.recipient_delimiter, self.domain)

    def mailboxes(self, user: str) -> list[str]:
        return self.aliases.look_up([user])[user]


class Policies:
    def __init__(self, thresholds: Thresholds, rulebook: Rulebook) -> None:
        """Raises ValueError, with a message that names the policy."""
        self.site = Treatment(thresholds, rulebook.subject_tag)
        self._by_pattern: dict[str, Treatment] = {}
        patterns = [(parse_recipient(policy.recipient), policy) for policy in rulebook.policies]
        # The wider ones go first, as each policy builds on the next wider.
        for pattern, policy in sorted(patterns, key=lambda pair: len(pair[0])):
            if pattern in self._by_pattern:
                raise ValueError(f"there are two policies for {pattern}: join them into one")
            self._by_pattern[pattern] = _applied(policy, pattern, self.of(pattern))

    @property
    def lowest_reject(self) -> float:
        return min(one.thresholds.reject for one in (self.site, *self._by_pattern.values()))

    def of(self, user: str, mailbox: str = "") -> Treatment:
        if self._by_pattern:
            for pattern in covering(user, mailbox or user):
                if treatment := self._by_pattern.get(pattern):
                    return treatment
        return self.site


def _applied(policy: Policy, pattern: str, wider: Treatment) -> Treatment:
    tag = wider.thresholds.tag if policy.tag is None else policy.tag
    try:
        # A threshold that the policy does not name gives way to its `tag`.
        thresholds = Thresholds(
            min(wider.thresholds.unsure, tag) if policy.unsure is None else policy.unsure,
            tag,
            max(wider.thresholds.reject, tag) if policy.reject is None else policy.reject,
        )
    except ValueError as error:
        raise ValueError(f"in the policy for {policy.recipient}, {error}") from None
    return Treatment(
        thresholds,
        wider.subject_tag if policy.subject_tag is None else policy.subject_tag,
        wider.keep_in_inbox if policy.keep_in_inbox is None else policy.keep_in_inbox,
        pattern,
        policy.digest or wider.digest,
    )
