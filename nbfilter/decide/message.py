"""A message as `decide` sees it. What holds for all its recipients is worked out once."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from nbfilter.bayes.fingerprint import fingerprint
from nbfilter.mail.addresses import as_list_id, list_names
from nbfilter.mail.authentication import (
    NO_ANSWER,
    ODD_AUTHOR,
    identity,
    sealed,
    site_checks,
    unsealed,
    with_own,
)
from nbfilter.mail.headers import MAX_HEADER_BYTES
from nbfilter.mail.origin import BOUNCERS, is_bounce, network_of
from nbfilter.values import Checks, Excerpt, Mail, Step, printable

if TYPE_CHECKING:
    from nbfilter.decide.scorer import Score

_ENVELOPE_SENDER = re.compile(rb"(?<!\S)envelope:\S")


class Incoming:
    def __init__(
        self,
        mail: Mail,
        excerpt: Excerpt,
        authserv_ids: Collection[str],
        secret: bytes,
        before_checks: bool,
    ) -> None:
        self.start = mail[:MAX_HEADER_BYTES] if isinstance(mail, bytes) else b""
        """It holds the header. For a mere excerpt it is empty, so rules and answers go unseen."""
        self.excerpt = excerpt
        self.sender = printable(excerpt.sender)
        self.listings: Sequence[Step] = ()
        """In DNS lists."""
        self.sealed = ""
        """Our own checks, as they go into X-Nbfilter."""
        self.score: Score | None = None
        """The model's, once it is known."""
        self.findings: list[Step] | None = None
        """What the site's other checks add."""
        self._mail, self._authserv_ids, self._secret = mail, authserv_ids, secret
        self._before_checks = before_checks
        checks = excerpt.checks
        if before_checks:
            # No pass can be the site's yet, and so none can make up for an odd From field.
            checks = tuple(one for one in checks if "_pass" not in one[1] and one != ODD_AUTHOR)
        self._believe(checks)
        if checks and (results := unsealed(mail, excerpt, secret)):
            self.add_checks(results)

    def add_checks(self, results: Sequence[str], listings: Sequence[Step] = ()) -> None:
        """Our own, before it is scored."""
        self._believe(with_own(self.excerpt.checks, results))
        self._before_checks, self.listings = False, listings
        seal = sealed(results, self._mail, self.excerpt, self._secret)
        self.sealed = f"; sender={self.identity}; {seal}"

    def _believe(self, checks: Checks) -> None:
        if checks != self.excerpt.checks:
            self.excerpt = self.excerpt._replace(checks=checks)
        self.checks = site_checks(checks, self._authserv_ids)
        self.identity = identity(self.checks)

    @property
    def is_unchecked(self) -> bool:
        """It might have been verified, or have failed, had the checks been made."""
        is_unanswered = ("", NO_ANSWER) in self.excerpt.checks
        return self.identity == "unknown" and (self._before_checks or is_unanswered)

    @cached_property
    def fingerprint(self) -> int:
        return fingerprint(self.excerpt)

    @cached_property
    def network(self) -> str:
        return network_of(self.excerpt)

    @cached_property
    def list_names(self) -> list[str]:
        return list_names(self.excerpt)

    # The rest is by its own claim.

    @cached_property
    def is_bounce(self) -> bool:
        return is_bounce(self.excerpt)

    @property
    def is_from_a_mail_server(self) -> bool:
        """A bounce in no person's name."""
        return self.sender.startswith(BOUNCERS) and not _ENVELOPE_SENDER.search(self.excerpt.origin)

    @property
    def came_through_a_list(self) -> bool:
        return bool(self.list_names) or self.excerpt.fields.get(b"precedence") == b"list"

    @property
    def is_from_its_list(self) -> bool:
        """Its From address is that of the mailing list through which it came."""
        return as_list_id(self.sender) in map(as_list_id, self.list_names)

    @property
    def has_many_authors(self) -> bool:
        return self.is_bounce or self.is_from_its_list
