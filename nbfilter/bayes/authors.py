"""An excerpt without the names that would teach the model something false about a sender."""

from collections.abc import Collection

from nbfilter.mail.addresses import domain_of, registered_name
from nbfilter.mail.authentication import identity, site_checks
from nbfilter.mail.origin import LOGGED_IN, NETWORK
from nbfilter.values import Excerpt

_NAMING_THE_AUTHOR = b"reply-to", b"message-id", b"organization"


def without_forged_author(excerpt: Excerpt, authserv_ids: Collection[str]) -> Excerpt:
    """Or forgeries in Junk would count against the real sender, and his good mail for forgers."""
    if not excerpt.checks or identity(site_checks(excerpt.checks, authserv_ids)) != "failed":
        return excerpt
    domain = registered_name(domain_of(excerpt.sender)).encode()
    fields = {
        name: value
        for name, value in excerpt.fields.items()
        if name != b"from" and not (name in _NAMING_THE_AUTHOR and domain in value.lower())
    }
    claims = {b"%b:%b" % (kind, domain) for kind in (b"from", b"envelope", b"sender", b"signer")}
    origin = b" ".join(word for word in excerpt.origin.split() if word not in claims)
    return excerpt._replace(fields=fields, origin=origin)


def as_a_lesson(excerpt: Excerpt, authserv_ids: Collection[str]) -> Excerpt:
    """A user's own mail is never judged, so its header could only ever help those who copy it."""
    if excerpt.fields.get(NETWORK) == LOGGED_IN:
        subject = {b"subject": excerpt.fields.get(b"subject", b"")}
        return excerpt._replace(fields=subject, origin=b"", checks=())
    return without_forged_author(excerpt, authserv_ids)
