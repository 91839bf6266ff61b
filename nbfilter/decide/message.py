"""A message as `decide` sees it. What holds for all its recipients is worked out once."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from nbfilter.bayes.fingerprint import fingerprint
from nbfilter.mail.authentication import NO_ANSWER, ODD_AUTHOR, Identity, identity, site_checks
from nbfilter.mail.headers import MAX_HEADER_BYTES
from nbfilter.mail.mailing_lists import as_list_id, list_names
from nbfilter.mail.origin import ANYWHERE, network_of
from nbfilter.values import Excerpt, Mail, Step, printable

if TYPE_CHECKING:
    from nbfilter.decide.scorer import Score

BOUNCERS = ("mailer-daemon@", "postmaster@")


class Message:
    def __init__(
        self, mail: Mail, excerpt: Excerpt, authserv_ids: Collection[str], before_checks: bool
    ) -> None:
        self.start = mail[:MAX_HEADER_BYTES] if isinstance(mail, bytes) else b""
        """It holds the header. For a mere excerpt it is empty, so rules and answers go unseen."""
        if before_checks:
            # No pass can be the site's yet, and so none can make up for an odd From field.
            checks = tuple(c for c in excerpt.checks if "_pass" not in c[1] and c != ODD_AUTHOR)
            excerpt = excerpt._replace(checks=checks)
        self.excerpt = excerpt
        self.sender = printable(self.excerpt.sender)
        self.checks = site_checks(self.excerpt.checks, authserv_ids)
        self.identity = identity(self.checks)
        self.network = network_of(excerpt)
        self.list_names = list_names(excerpt)
        self._before_checks = before_checks
        self.listings: Sequence[Step] = ()
        """In DNS lists."""
        self.sealed = ""
        """Our own checks, as they go into X-Nbfilter."""
        self.score: Score | None = None
        """The model's, once it is known."""
        self.findings: list[Step] | None = None
        """What the site's other checks add."""

    @cached_property
    def fingerprint(self) -> int:
        return fingerprint(self.excerpt)

    @cached_property
    def is_bounce(self) -> bool:
        """By its own claim."""
        return (
            self.sender.startswith(BOUNCERS)
            or b"delivery-status" in self.excerpt.parts
            or b"envelope:" in self.excerpt.origin.split()
        )

    @cached_property
    def is_from_its_list(self) -> bool:
        """Its From address is that of the mailing list through which it came."""
        return as_list_id(self.sender) in map(as_list_id, self.list_names)

    @property
    def has_many_authors(self) -> bool:
        return self.is_bounce or self.is_from_its_list

    # Of earlier mail with the same From address:

    def came_by(self, identity: Identity, network: str) -> bool:
        """Whether it was this sender's. Unless verified, the address from elsewhere is another."""
        is_near = identity == "verified" or network in (self.network, ANYWHERE)
        return identity == self.identity and is_near

    def gains_from(self, identity: Identity, network: str) -> bool:
        """Whether it may have been this sender's, so that what is in its favour counts."""
        if self.identity == "verified":
            return identity == "unknown"
        is_unchecked = self._before_checks or ("", NO_ANSWER) in self.excerpt.checks
        return is_unchecked and self.identity == "unknown" and network in (self.network, ANYWHERE)
