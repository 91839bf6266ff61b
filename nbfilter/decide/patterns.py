"""Patterns name an address, or with `@domain` all addresses of a domain and its subdomains."""

import re
from functools import cache

from publicsuffixlist import PublicSuffixList

from nbfilter.mail.addresses import MAX_ADDRESS, ascii_domain
from nbfilter.values import user_id

_MAX_LABELS = 12
_PATTERN = re.compile(r'([^\s@<>(),;:"*\\]*)@([\w-]{1,63}(?:\.[\w-]{1,63})*)\.?')
_LIST_ID = re.compile(r"<(?=.*\.)[\w+=.-]{1,255}>", re.A)


def parse_pattern(text: str) -> str:
    """Its one spelling. Raises ValueError, with a message that names it."""
    bare = text.strip().removeprefix("<").removesuffix(">").lower()
    match = _PATTERN.fullmatch(bare) if bare.isprintable() and len(bare) <= MAX_ADDRESS else None
    if not match or match[2].count(".") >= _MAX_LABELS:
        raise ValueError(
            f"{text!r} is not a pattern: write an address such as ann@example.org, "
            "or @example.org for a domain with its subdomains"
        )
    return f"{match[1]}@{ascii_domain(match[2])}"


def parse_sender(text: str) -> str:
    """As `parse_pattern`, but it also takes a mailing list's id."""
    list_id = text.strip().lower()
    return list_id if _LIST_ID.fullmatch(list_id) else parse_pattern(text)


def parse_recipient(text: str) -> str:
    """A pattern for users, to whom `+detail` makes no difference."""
    return user_id(parse_pattern(text))


def is_public_suffix(pattern: str) -> bool:
    """Such as `@com` or `@co.uk`, but no name that is only the site's own, such as `@localhost`."""
    return pattern.startswith("@") and bool(_public_suffixes().is_public(pattern[1:]))


@cache
def _public_suffixes() -> PublicSuffixList:
    return PublicSuffixList(accept_unknown=False)


def matching(address: str) -> list[str]:
    """The patterns that cover an address in lower case, the most specific first."""
    local_part, at, domain = address.rpartition("@")
    if not at:
        return [address] if address else []
    domain = ascii_domain(domain)
    patterns = [f"{local_part}@{domain}"]
    if "+" in local_part[1:]:
        patterns.append(user_id(patterns[0]))
    labels = domain.split(".")[-_MAX_LABELS:]
    return patterns + ["@" + ".".join(labels[start:]) for start in range(len(labels))]


def covering(user: str, mailbox: str) -> list[str]:
    """As `matching`, for mail to a user that may be an alias of the mailbox."""
    own = matching(user)
    return own if mailbox == user else own[:1] + matching(mailbox) + own[1:]
