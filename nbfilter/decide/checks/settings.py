"""The settings of look-ups. This file imports no DNS library, as every command reads it."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, ip_address
from typing import Annotated, Literal

import msgspec

from nbfilter.settings import Section

Outcome = Literal["answered", "cached", "failed"]
"""Of a look-up, for the metrics."""

_NAME = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*", re.A)


class DnsList(Section, frozen=True):
    zone: str
    checks: Literal["client", "domains"]
    points: Annotated[float, msgspec.Meta(gt=0, le=1000)]
    codes: tuple[str, ...] = ()
    """The answers that count, each an address or `FIRST-LAST`. By default all."""
    bits: Annotated[int, msgspec.Meta(ge=0, le=255)] = 0
    """For a list that joins several in the last byte of its answer: those that count."""
    test_entry: str = ""
    """One that is always listed, where the list lacks that of RFC 5782."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.zone) or len(self.zone) > 180:
            raise ValueError(f"{self.zone!r} is not the zone of a DNS list, such as bl.example.org")
        if self.test_entry and not _NAME.fullmatch(self.test_entry):
            raise ValueError(f"the test_entry of {self.zone} is not a name")
        for code in self.codes:
            _range(code)

    @property
    def test_entries(self) -> tuple[str, str]:
        """One that must be listed, and one that must not (RFC 5782, section 5)."""
        if self.checks == "client":
            return self.test_entry or "2.0.0.127", "1.0.0.127"
        return self.test_entry or "test", "invalid"

    def counts(self, code: IPv4Address) -> bool:
        is_chosen = any(first <= code <= last for first, last in map(_range, self.codes))
        return (is_chosen or not self.codes) and bool(int(code) & self.bits or not self.bits)


def _range(code: str) -> tuple[IPv4Address, IPv4Address]:
    with suppress(ValueError):
        first, _, last = code.partition("-")
        ends = IPv4Address(first), IPv4Address(last or first)
        if ends[0].is_loopback and ends[0] <= ends[1]:
            return ends
    raise ValueError(f"{code!r} is no code: write it like 127.0.0.2 or 127.0.0.4-127.0.0.7")


def name_server(dns: str) -> tuple[str, int] | None:
    """The one that the setting names, if any. Raises ValueError for a bad setting."""
    if dns in ("system", "off"):
        return None
    host, _, port = dns.rpartition(":")
    host = "127.0.0.1" if host == "localhost" else host
    with suppress(ValueError):
        address = ip_address(host.strip("[]"))
        if (address.version == 6) == host.startswith("[") and 0 < int(port) < 65536:
            return str(address), int(port)
    raise ValueError(
        'dns must be "system", "off", or a name server\'s IP address and port, '
        'such as "127.0.0.1:53" or "[::1]:53"'
    )
