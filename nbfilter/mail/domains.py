"""Registered domains, by the Public Suffix List: `example.co.uk` for `www.example.co.uk`."""

from functools import cache, lru_cache

from publicsuffixlist import PSLFILE, PublicSuffixList

MAX_HOST = 253


@lru_cache(maxsize=4096)
def registered_domain(host: bytes) -> bytes:
    """Takes lower case. A host that has none, being a public suffix itself, is returned whole."""
    host = host.strip(b".")
    if host.count(b".") < 2:
        return host
    rules = _rules_under(host.rpartition(b".")[2])
    return (rules.privatesuffix(host.decode("latin-1")) or "").encode("latin-1") or host


@lru_cache(maxsize=512)
def _rules_under(top_level: bytes) -> PublicSuffixList:
    """Parsing the whole list would add a tenth to the start of `nbfilter filter`."""
    pieces = _whole_list().split(b".%b\n" % top_level)[:-1]
    rules = [b"%b.%b" % (piece[piece.rfind(b"\n") + 1 :], top_level) for piece in pieces]
    return PublicSuffixList(rules, accept_encoded_idn=False)


@cache
def _whole_list() -> bytes:
    with open(PSLFILE, "rb") as file:
        return file.read()
