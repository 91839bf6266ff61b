"""A message's standing, as two words: one for its sender's domain, and one for its links."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from nbfilter.bayes.domains import DomainSet, PublicList
from nbfilter.mail.addresses import domain_of, is_free_mail, registered_domain
from nbfilter.mail.authentication import identity, site_checks
from nbfilter.values import Excerpt

_KNOWN_BUT = {
    "verified": "and verified",
    "unverified": "but not verified",
    "failed": "but failed the checks",
    # The first has a signature of its domain, which anyone can fake.
    "signed": "but was not checked",
    "unsigned": "but was not checked",
}
_OTHER_SENDERS = {
    "free": "anyone can have an address at the sender's domain",
    "unknown": "the sender's domain is not well known",
    "unusual": "the sender's domain is not well known, and ends unusually",
}
_LINKS = {
    "none": "it has no links",
    "known": "all its links go to well-known domains",
    "mixed": "some of its links go to well-known domains",
    "own": "its links go only to the sender's own little-known domain",
    "unknown": "none of its links goes to a well-known domain",
    "open": "its links go only to sites where anyone can publish",
}

# Besides those of countries. The second line's are not for sale (RFC 2606, 6762).
_USUAL = (
    b"com", b"org", b"net", b"edu", b"gov",
    b"example", b"test", b"invalid", b"local",
)  # fmt: skip
# Pages name these for their markup and fonts. Nobody is led there.
_NO_LINKS = (
    b"www.w3.org", b"schema.org", b"schemas.microsoft.com", b"schemas.openxmlformats.org",
    b"fonts.googleapis.com", b"fonts.gstatic.com",
)  # fmt: skip


class Standing(NamedTuple):
    sender: str
    links: str
    is_kept: bool = False
    """People here keep mail from the sender's domain, so it counts as known."""
    has_failed: bool = False

    @property
    def of_sender(self) -> str:
        if self.sender in _KNOWN_BUT:
            known = "known here" if self.is_kept else "well known"
            return f"the sender's domain is {known}, {_KNOWN_BUT[self.sender]}"
        return _OTHER_SENDERS[self.sender]

    @property
    def of_links(self) -> str:
        return _LINKS[self.links]


class Directory:
    """Which domains are known. `named` and `kept` are the hashes of a DomainSet."""

    def __init__(self, public: PublicList, named: bytes = b"", kept: bytes = b"") -> None:
        self._public, self._named, self._kept = public, DomainSet(named), DomainSet(kept)
        self._sender = lru_cache(4096)(self._look_up_sender)
        self._link = lru_cache(4096)(self._look_up_link)

    def standing(self, excerpt: Excerpt, authserv_ids: Collection[str]) -> Standing | None:
        """None for a mere text, without a From field."""
        if not excerpt.sender and b"from" not in excerpt.fields:
            return None
        sender, domain, is_kept = self._sender(domain_of(excerpt.sender))
        believed = site_checks(excerpt.checks, authserv_ids) if excerpt.checks else set()
        known_as = identity(believed)
        if is_kept and known_as != "failed":
            sender = "known"
        if sender == "known" and believed:
            sender = "unverified" if known_as == "unknown" else known_as
        elif sender == "known":
            sender = "signed" if b" signer:%b " % domain in excerpt.origin + b" " else "unsigned"
        has_failed = known_as == "failed"
        links = self._links(excerpt.links.split(), domain)
        return Standing(sender, links, is_kept and not has_failed, has_failed)

    def _links(self, hosts: list[bytes], own: bytes) -> str:
        found = {"own" if link == own else link for link in map(self._link, hosts)} - {"none"}
        if "known" in found:
            return "mixed" if len(found) > 1 else "known"
        return next((word for word in ("none", "own", "open") if found <= {word}), "unknown")

    def _look_up_sender(self, host: str) -> tuple[str, bytes, bool]:
        domain = registered_domain(host.encode(errors="replace"))
        name, _, ending = domain.rpartition(b".")
        # A service's own mail comes from its domain, and that of its customers from below it.
        is_hosted = self._is_open(host.encode(errors="replace").partition(b".")[2])
        if is_hosted or is_free_mail(host) or is_free_mail(domain.decode()):
            return "free", domain, False
        if domain in self._public.known or domain in self._named:
            word = "known"
        else:
            word = "unusual" if name and len(ending) > 2 and ending not in _USUAL else "unknown"
        return word, domain, domain in self._kept

    def _look_up_link(self, host: bytes) -> str | bytes:
        """A word or, if it is unknown, its domain."""
        if host in _NO_LINKS or b"." not in host.strip(b"."):
            return "none"
        if self._is_open(host.strip(b".")):
            return "open"
        domain = registered_domain(host)
        is_known = domain in self._public.known or domain in self._kept or domain in self._named
        return "known" if is_known else domain

    def _is_open(self, host: bytes) -> bool:
        while host and host not in self._public.open_hosts:
            host = host.partition(b".")[2]
        return bool(host)
