"""SPF (RFC 7208) by pyspf, which cannot wait for DNS: it is run again as each answer comes."""

import re
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

import spf

from nbfilter.decide.checks.resolver import Kind, Lookups, NoAnswer, Question

# The RFC allows 111 look-ups and any size, but only a hostile record comes near these.
MAX_LOOKUPS = 40
MAX_RECORD_BYTES = 16 * 1024
MAX_MACROS = 50
"""Both are for a record with all that it includes."""
_LONG_TERM = re.compile(r"(?<!\S)\S{300}")


class _Wanted(Exception):
    """An answer that has not come yet."""


async def check_spf(lookups: Lookups, address: str, sender: str, helo: str) -> str:
    """A result as in Authentication-Results, such as `pass`. Raises NoAnswer."""
    asked: set[Question] = set()
    while True:
        try:
            result = str(_Query(lookups, asked, address, sender, helo).check()[0])
        except _Wanted as wanted:
            await lookups.get(*wanted.args)
        except Exception:  # pyspf has no one error for records and senders that it cannot read.
            return "permerror"
        else:
            if result == "temperror":
                raise NoAnswer
            return result


class _Query(spf.query):  # type: ignore[misc]
    def __init__(self, lookups: Lookups, asked: set[Question], *client: str) -> None:
        super().__init__(*client)
        self._lookups, self._asked = lookups, asked
        self._read = ""

    def dns(self, name: str, qtype: Kind, ignore_void: bool = False) -> Sequence[Any]:
        """Names without records have no limit of their own: honest MX hosts may all lack IPv6."""
        name = name.removesuffix(".")
        self._asked.add((name, qtype))
        if len(self._asked) > MAX_LOOKUPS:
            raise spf.PermError("too many look-ups")
        if not (answer := self._lookups.start(name, qtype)).done():
            raise _Wanted(name, qtype)
        if (records := answer.result()) is None:
            raise spf.TempError("no answer")
        if qtype == "TXT":
            return [[text.encode("latin-1")] for text in records]
        if qtype == "MX":
            return [(0, host) for host in records if host != "."]
        return records[:100]

    def dns_spf(self, domain: str) -> str | None:
        record: str | None = super().dns_spf(domain)
        self._read += record or ""
        is_long = len(self._read) > MAX_RECORD_BYTES or _LONG_TERM.search(record or "")
        if is_long or self._read.count("%") > MAX_MACROS:
            raise spf.PermError("too long")
        return record

    def cidrmatch(self, addresses: Sequence[str], bits: int) -> bool:
        return any(self.ipaddr in _network(address, bits) for address in addresses)

    def get_explanation(self, spec: str) -> None:
        """It is a text for refusals, and would cost a look-up."""


# Most mail names the networks of a few providers, and parsing them is most of the work.
@lru_cache(maxsize=4096)
def _network(address: str, bits: int) -> IPv4Network | IPv6Network:
    return ip_network(f"{address}/{bits}", strict=False)
