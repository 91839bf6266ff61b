"""Whether the From address is real, by SPF, DKIM and DMARC (RFC 7489).

Theory of operation

One pass for the From domain verifies the sender. SPF comes first, as it costs least, and signatures
are verified only until one has passed. Mail from a list is an exception, as the list's own passes
matter too.

The sender has failed only if every check that could have passed has said no. If one of them had no
answer from DNS, or there is no client to check, the sender is unknown. Checks for other domains
cannot cause that, and come last, or a forger would name a domain whose name server is slow.

The results have the names that `mail/authentication.py` gives to those of other servers.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from ipaddress import ip_network
from typing import NamedTuple

from nbfilter.decide.checks import dnslists, spf
from nbfilter.decide.checks.resolver import Lookups, NoAnswer, Resolver
from nbfilter.decide.checks.signatures import Signature, Verifier, signatures
from nbfilter.decide.settings import DnsList, LookupOutcome
from nbfilter.mail.addresses import domain_of, is_host, registered_name
from nbfilter.mail.authentication import (
    LENIENT,
    NO_ANSWER,
    NO_CLIENT,
    NOT_NAMED,
    own_results,
    vouched_by,
)
from nbfilter.mail.headers import FieldFinder, Fields
from nbfilter.values import Envelope, Excerpt, Step

MAX_VERIFIED = 4
"""Signatures."""

_FINDER = FieldFinder((*spf.FIELDS, "dkim-signature"))
_DMARC = re.compile(r"v\s*=\s*dmarc1\s*(?:;|$)", re.I)
_WEAKLY_SIGNED = "dkim_policy_aligned"


class Checker:
    def __init__(
        self,
        dns: str,
        gateways: Sequence[str] = (),
        lists: Sequence[DnsList] = (),
        count: Callable[[LookupOutcome], object] = lambda _: None,
    ) -> None:
        self._resolver = Resolver(dns, count)
        self._gateways = [ip_network(gateway) for gateway in gateways]
        self._lists = lists

    async def check(
        self, raw: bytes, excerpt: Excerpt, envelope: Envelope
    ) -> tuple[tuple[str, ...], list[Step]]:
        """The results for its sender, and its listings in DNS lists."""
        fields, lookups = _FINDER.find_all(raw), Lookups(self._resolver)
        trace = [field for field in fields if field[0] != b"dkim-signature"]
        client = spf.find_client(trace, envelope, self._gateways)
        sender = spf.envelope_sender(raw, trace, envelope)
        asked = dnslists.start(self._lists, lookups, client, sender, excerpt) if self._lists else []
        check = _SenderCheck(raw, fields, excerpt, lookups)
        if client and sender is not None:
            results = await check.with_client(spf.Check(lookups, client), sender)
        else:
            results = await check.without_client()
        if NO_CLIENT in results:  # If we saw it come in, as before another filter, that stays.
            results = own_results(excerpt.checks) or results
        return results, await dnslists.listings(asked, lookups)


class _Dmarc(NamedTuple):
    is_lenient: bool
    """It asks that nothing be done about mail that fails."""
    strict: set[str]
    """The methods that must pass for the very domain."""


class _SenderCheck:
    """Of one message."""

    def __init__(self, raw: bytes, fields: Fields, excerpt: Excerpt, lookups: Lookups) -> None:
        self._raw, self._fields, self._lookups = raw, fields, lookups
        self._author, self._domain = excerpt.sender, domain_of(excerpt.sender)
        self._owner = registered_name(self._domain)
        self._is_from_list = b"list-id" in excerpt.fields
        self._results: list[str] = []
        self._is_verified = self._lacks_answer = False

    async def without_client(self) -> tuple[str, ...]:
        await self._dkim()
        return self._concluded(NO_CLIENT)

    async def with_client(self, check: spf.Check, sender: str) -> tuple[str, ...]:
        # A bounce has no sender, so the client's greeting speaks for it (RFC 7208, section 2.4).
        address = sender or f"postmaster@{check.client.helo}"
        domain = domain_of(address)
        if is_own := self._is_kin(domain):
            if not self._lookups.start(domain, "TXT").done():
                self._ask_ahead()
            await self._spf(check, address)
        # Few greetings have an SPF record, so a bounce may also pass by its From domain's. And a
        # sender that was rewritten, as by our own site, may pass by that of the first sender.
        stand_in = spf.before_rewriting(sender) if sender else self._author
        if stand_in and not self._is_verified and self._is_kin(domain_of(stand_in)):
            await self._spf(check, stand_in, only_a_pass=True)
        await self._dkim()
        if not self._is_verified:
            await self._dmarc(check)
        if not is_own and (self._is_from_list or not self._is_verified):
            await self._spf(check, address)
        if _WEAKLY_SIGNED in self._results:
            return self._concluded(_WEAKLY_SIGNED)
        return self._concluded(NO_ANSWER if self._lacks_answer else "")

    def _concluded(self, doubt: str) -> tuple[str, ...]:
        """With a doubt, nothing counts against the sender. Only other domains' passes stay."""
        if doubt and not self._is_verified:
            return doubt, *dict.fromkeys(one for one in self._results if ":" in one)
        return tuple(dict.fromkeys(self._results))

    def _ask_ahead(self) -> None:
        """So that the look-ups run side by side."""
        for name in self._domains:
            self._lookups.start(f"_dmarc.{name}", "TXT")
        for signature in self._signatures:
            self._lookups.start(signature.key_name, "TXT")

    async def _spf(self, check: spf.Check, address: str, only_a_pass: bool = False) -> None:
        domain = domain_of(address)
        try:
            if (result := await check.result(address)) == "pass" or not only_a_pass:
                await self._note("spf", result, domain)
        except NoAnswer:
            self._lacks_answer |= self._is_kin(domain)

    async def _dkim(self) -> None:
        if self._is_verified and not self._is_from_list:
            return
        self._ask_ahead()
        verifier = Verifier(self._raw, self._lookups)
        for signature in self._signatures:
            is_kin = self._is_kin(signature.domain)
            try:
                if not (is_kin and self._is_verified):
                    await self._note("dkim", await verifier.verify(signature), signature.domain)
            except NoAnswer:
                self._lacks_answer |= is_kin

    async def _note(self, method: str, result: str, domain: str) -> None:
        is_aligned = await self._is_aligned(method, domain)
        self._results.append(f"{method}_{result}" + "_aligned" * is_aligned)
        if result == "pass":
            self._is_verified |= is_aligned
            self._results += vouched_by(method, registered_name(domain))

    async def _dmarc(self, check: spf.Check) -> None:
        """What its domain says of mail that no check has verified."""
        if "dkim_fail_aligned" not in self._results:
            self._results.append("dkim_none")
        try:
            policy = await self._policy()
        except NoAnswer:
            self._lacks_answer = True
            return
        if policy:
            self._results += ["dmarc_fail_aligned", *[LENIENT] * policy.is_lenient]
            return
        self._results.append("dmarc_none_aligned")
        # The forger chooses the envelope, so the From domain is asked about the client too. It
        # cannot know a forwarder, so its "no" is only a doubt.
        with suppress(NoAnswer):
            for name in self._domains if "spf_fail_aligned" not in self._results else ():
                if (result := await check.result(f"postmaster@{name}")) != "none":
                    self._results += [NOT_NAMED] * (result in ("fail", "softfail"))
                    break

    @cached_property
    def _domains(self) -> list[str]:
        """The From domain, and the registered one, whose word holds where the first has none."""
        return [name for name in dict.fromkeys([self._domain, self._owner]) if is_host(name)]

    @cached_property
    def _signatures(self) -> list[Signature]:
        found = sorted(signatures(self._fields), key=lambda one: not self._is_kin(one.domain))
        return [one for one in found[:MAX_VERIFIED] if self._is_from_list or self._is_kin(one[0])]

    def _is_kin(self, domain: str) -> bool:
        return domain == self._domain or registered_name(domain) == self._owner

    async def _is_aligned(self, method: str, domain: str) -> bool:
        if domain == self._domain or not self._is_kin(domain):
            return domain == self._domain
        if policy := await self._policy():
            return method not in policy.strict
        # Without a policy, neighbours under one domain may be strangers.
        return self._domain.endswith(f".{domain}")

    async def _policy(self) -> _Dmarc | None:
        for name in self._domains:
            texts = await self._lookups.get(f"_dmarc.{name}", "TXT")
            if found := list(filter(_DMARC.match, texts)):
                return _parse_policy(found[0], name != self._domain) if len(found) == 1 else None
        return None


def _parse_policy(record: str, is_inherited: bool) -> _Dmarc:
    pairs = (tag.partition("=") for tag in record.lower().split(";"))
    tags = {name.strip(): value.strip() for name, _, value in pairs}
    asked = (is_inherited and tags.get("sp")) or tags.get("p")
    is_test = tags.get("pct") == "0" or tags.get("t") == "y"
    strict = {method for method in ("spf", "dkim") if tags.get(f"a{method}") == "s"}
    return _Dmarc(is_test or asked not in ("quarantine", "reject"), strict)
