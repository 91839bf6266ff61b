"""Registered domains, by the Public Suffix List: `example.co.uk` for `www.example.co.uk`.

The list comes from a library. That library's parser would add a tenth to the start of
`nbfilter filter`, and its look-up as much to each message.
"""

from functools import cache, lru_cache

from publicsuffixlist import PSLFILE

MAX_HOST = 253


@lru_cache(maxsize=4096)
def registered_domain(host: bytes) -> bytes:
    """Takes lower case. A host that has none, being a public suffix itself, is returned whole."""
    host = host.strip(b".")
    labels = host.split(b".")
    if len(labels) < 3 or b"" in labels:
        return host
    rules, suffix = _rules(), host
    # The longest rule decides, and the domain has one label more (publicsuffix.org/list).
    for start, label in enumerate(labels):
        if b"!" + suffix in rules:
            return suffix
        if b"*." + suffix in rules:
            return b".".join(labels[max(start - 2, 0) :])
        if suffix in rules:
            break
        suffix = suffix[len(label) + 1 :]
    return b".".join(labels[max(start - 1, 0) :])


@cache
def _rules() -> frozenset[bytes]:
    """Comments are among them, but no host looks like one."""
    with open(PSLFILE, "rb") as file:
        return frozenset(file.read().splitlines())
