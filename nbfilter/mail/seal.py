"""The daemon's checks of a sender, as they travel with the message in X-Nbfilter.

Anyone can write that header into mail which the daemon does not stamp. So the result is sealed with
the model's secret, for the message's key and sender. An excerpt holds it as a mere claim, until it
comes to `decide` or the ledger, where the secret is known.
"""

import hmac
from collections.abc import Sequence

from nbfilter.mail.authentication import SEALED, with_own
from nbfilter.mail.excerpt import key_of
from nbfilter.mail.headers import first_value
from nbfilter.values import Excerpt, Mail

OWN_MAIL = "X-Nbfilter-Digest"
# A digest has a short header, and other mail is spared a search of all its bytes.
_GLANCE_BYTES = 32 * 1024


def sealed(results: Sequence[str], mail: Mail, excerpt: Excerpt, secret: bytes) -> str:
    """The part of X-Nbfilter that holds them."""
    listed = ",".join(results)
    return f"checks={listed}" + (f"; seal={_seal(listed, mail, excerpt, secret)}" if secret else "")


def unsealed(mail: Mail, excerpt: Excerpt, secret: bytes) -> list[str]:
    """The results that our daemon wrote on this very message, if any."""
    for server, claim in excerpt.checks:
        if server == SEALED and secret:
            listed, _, seal = claim.partition(" ")
            if hmac.compare_digest(seal, _seal(listed, mail, excerpt, secret)):
                return listed.split(",")
    return []


def opened(excerpt: Excerpt, secret: bytes) -> Excerpt:
    """With our own results in the place of a true claim, and without a false one."""
    if results := unsealed(excerpt, excerpt, secret):
        return excerpt._replace(checks=with_own(excerpt.checks, results))
    return excerpt._replace(checks=tuple(one for one in excerpt.checks if one[0] != SEALED))


def own_seal(raw: bytes, secret: bytes) -> str:
    """For OWN_MAIL."""
    return hmac.digest(secret, b"digest" + key_of(raw), "sha256")[:16].hex()


def is_own(raw: bytes, secret: bytes) -> bool:
    """Whether it is a digest that this site wrote. It quotes spam, and is not to be judged so."""
    if not secret or raw.find(OWN_MAIL.encode(), 0, _GLANCE_BYTES) < 0:
        return False
    return hmac.compare_digest(first_value(raw, OWN_MAIL).encode(), own_seal(raw, secret).encode())


def _seal(listed: str, mail: Mail, excerpt: Excerpt, secret: bytes) -> str:
    key = excerpt.key if excerpt.key or isinstance(mail, Excerpt) else key_of(mail)
    text = key + f"{listed} {excerpt.sender}".encode(errors="replace")
    return hmac.digest(secret, text, "sha256")[:16].hex()
