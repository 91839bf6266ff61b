"""Whether the From address is real, by SPF, DKIM and DMARC (RFC 7489).

Theory of operation

One pass for the From domain verifies the sender. SPF comes first, as it costs least, and signatures
are verified only until one has passed. Mail from a list is an exception, as the list's own
signature matters too.

The sender has failed only if every check that could have passed has said no. If one of them had no
answer from DNS, or there is no client to check, the sender is unknown. Checks for other domains
cannot cause that, or a forger would name a domain of his own whose name server is slow.

The result is words, like those that `mail/authentication.py` makes of other servers' results.
"""

import re
from typing import NamedTuple

from nbfilter.decide.checks.client import Client, before_rewriting
from nbfilter.decide.checks.resolver import Lookups, NoAnswer
from nbfilter.decide.checks.signatures import Signature, Verifier, signatures
from nbfilter.decide.checks.spf import check_spf
from nbfilter.mail.addresses import ascii_domain, domain_of, is_host, registered_name
from nbfilter.mail.authentication import LENIENT, NO_ANSWER, NO_CLIENT, vouched_by
from nbfilter.mail.headers import Fields
from nbfilter.values import Excerpt

MAX_VERIFIED = 4
"""Signatures."""

_DMARC = re.compile(r"v\s*=\s*dmarc1\s*(?:;|$)", re.I)


class Policy(NamedTuple):
    """A DMARC record."""

    is_lenient: bool
    """It asks that nothing be done about mail that fails."""
    strict: set[str]
    """The methods that must pass for the very domain."""


class SenderCheck:
    def __init__(self, raw: bytes, fields: Fields, excerpt: Excerpt, lookups: Lookups) -> None:
        self._lookups = lookups
        self._verifier = Verifier(raw, lookups)
        self._domain = domain_of(excerpt.sender)
        self._owner = registered_name(self._domain)
        self._is_from_list = b"list-id" in excerpt.fields
        wanted = [one for one in signatures(fields) if self._is_from_list or self._is_kin(one[0])]
        self._signatures = sorted(wanted, key=lambda one: not self._is_kin(one[0]))[:MAX_VERIFIED]
        domains = dict.fromkeys([self._domain, self._owner])
        self._policy_names = [f"_dmarc.{name}" for name in domains if is_host(name)]
        self._words: list[str] = []
        self._is_verified = self._lacks_answer = False

    async def words(self, client: Client | None, sender: str | None) -> tuple[str, ...]:
        for name in (*self._policy_names, *(one.key_name for one in self._signatures)):
            self._lookups.start(name, "TXT")
        if client and sender is not None:
            await self._spf(client, sender)
        for signature in self._signatures:
            if not self._is_verified or not self._is_kin(signature.domain):
                await self._dkim(signature)
        if self._is_verified:
            return tuple(dict.fromkeys(self._words))
        if not client or sender is None:
            doubt = NO_CLIENT
        elif "dkim_policy_aligned" in self._words:
            doubt = "dkim_policy_aligned"
        else:
            await self._dmarc()
            if not self._lacks_answer:
                return tuple(dict.fromkeys(self._words))
            doubt = NO_ANSWER
        return doubt, *dict.fromkeys(word for word in self._words if ":" in word)

    async def _spf(self, client: Client, sender: str) -> None:
        # Our site may have rewritten it to another of its domains. Or a forwarder has, whom the
        # first domain rightly does not name. So only a pass says anything.
        original = before_rewriting(sender)
        is_authors = original and self._is_kin(domain_of(original))
        if is_guess := is_authors and not self._is_kin(domain_of(sender)):
            sender = original
        domain = domain_of(sender) if sender else ascii_domain(client.helo.lower())
        if not is_host(domain):
            self._words.append("spf_none")
            return
        # pyspf would take the domain to begin at a quoted @.
        local_part = sender.rpartition("@")[0][:64].replace("@", "") or "postmaster"
        sender = f"{local_part}@{domain}"
        try:
            result = await check_spf(self._lookups, str(client.address), sender, client.helo[:255])
            if result == "pass" or not is_guess:
                await self._note("spf", result, domain)
        except NoAnswer:
            self._lacks_answer |= self._is_kin(domain)

    async def _dkim(self, signature: Signature) -> None:
        try:
            await self._note("dkim", await self._verifier.verify(signature), signature.domain)
        except NoAnswer:
            self._lacks_answer |= self._is_kin(signature.domain)

    async def _note(self, method: str, result: str, domain: str) -> None:
        is_aligned = await self._is_aligned(method, domain)
        self._words.append(f"{method}_{result}" + "_aligned" * is_aligned)
        if result == "pass":
            self._is_verified |= is_aligned
            self._words += vouched_by(method, registered_name(domain))

    async def _dmarc(self) -> None:
        """For mail that no check has verified."""
        if "dkim_fail_aligned" not in self._words:
            self._words.append("dkim_none")
        try:
            policy = await self._policy()
        except NoAnswer:
            self._lacks_answer = True
        else:
            self._words.append("dmarc_fail_aligned" if policy else "dmarc_none_aligned")
            self._words += [LENIENT] if policy and policy.is_lenient else []

    def _is_kin(self, domain: str) -> bool:
        return registered_name(domain) == self._owner

    async def _is_aligned(self, method: str, domain: str) -> bool:
        if domain == self._domain or not self._is_kin(domain):
            return domain == self._domain
        if policy := await self._policy():
            return method not in policy.strict
        # Without a policy, neighbours under one domain may be strangers.
        return self._domain.endswith(f".{domain}")

    async def _policy(self) -> Policy | None:
        for is_inherited, name in enumerate(self._policy_names):
            if found := [
                text for text in await self._lookups.get(name, "TXT") if _DMARC.match(text)
            ]:
                return _parse_policy(found[0], bool(is_inherited)) if len(found) == 1 else None
        return None


def _parse_policy(record: str, is_inherited: bool) -> Policy:
    pairs = (tag.partition("=") for tag in record.lower().split(";"))
    tags = {name.strip(): value.strip() for name, _, value in pairs}
    asked = (is_inherited and tags.get("sp")) or tags.get("p")
    is_test = tags.get("pct") == "0" or tags.get("t") == "y"
    strict = {method for method in ("spf", "dkim") if tags.get(f"a{method}") == "s"}
    return Policy(is_test or asked not in ("quarantine", "reject"), strict)
