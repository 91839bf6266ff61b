"""The domains that are well known, as a sorted array of hashes.

packaging/build_hook.py boils the public lists down while nbfilter is built. Processes map that
file, and so share it.
"""

import mmap
import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from zlib import crc32
from zlib import error as zlib_error

import numpy as np

from nbfilter.errors import ConfigError
from nbfilter.mail.addresses import registered_domain

# A folder of its own, which an editable install finds too.
PACKAGE, FILE = "nbfilter_domains", "known.bin"
MAX_LIST_BYTES = 200 * 2**20

# The first host of a line, be that a name, a row of CSV or an item of a JSON array.
_LISTED = re.compile(
    rb'^[ \t"]*+(?:\d++"?,"?)?(?:https?://)?((?:[\w-]{1,63}+\.){1,20}[a-z][\w-]{1,62}+)\.?'
    rb'(?:[\s",:/]|\Z)',
    re.M,
)


class DomainSet:
    """With a million domains in it, one other in 4,000 seems to be there too."""

    def __init__(self, hashes: bytes | memoryview) -> None:
        self.array = np.frombuffer(hashes, "<u4").astype(np.uint32, copy=False)
        self._items = self.array.data  # For one look-up, `bisect` is faster than numpy.

    def __contains__(self, domain: bytes) -> bool:
        wanted, items = crc32(domain), self._items
        at = bisect_left(items, wanted)
        return at < len(items) and items[at] == wanted


class PublicList(NamedTuple):
    known: DomainSet
    open_hosts: frozenset[bytes]
    """Anyone can publish at these, and below them."""
    checksum: int


def boil(hosts: Iterable[bytes], beyond: DomainSet | None = None) -> bytes:
    """The DomainSet of their registered domains, without those that are in the other set."""
    hashes = np.unique(np.fromiter(map(crc32, map(registered_domain, hosts)), np.uint32))
    if beyond:
        hashes = np.setdiff1d(hashes, beyond.array, assume_unique=True)
    return hashes.astype("<u4").tobytes()


def dump_public(known: Iterable[bytes], open_hosts: Iterable[bytes]) -> bytes:
    hashes = boil(known)
    body = b"".join((len(hashes).to_bytes(4), hashes, b" ".join(sorted(open_hosts))))
    return crc32(body).to_bytes(4) + body


def load_public(path: Path) -> PublicList | None:
    """None if it is missing or damaged."""
    try:
        with path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError):
        return None
    if len(data) < 8 or (checksum := crc32(data[4:])) != int.from_bytes(data[:4]):
        return None
    end = 8 + int.from_bytes(data[4:8])
    return PublicList(DomainSet(data[8:end]), frozenset(bytes(data[end:]).split()), checksum)


@cache
def public_list() -> PublicList | None:
    spec = find_spec(PACKAGE)
    folders = spec and spec.submodule_search_locations
    return load_public(Path(next(iter(folders)), FILE)) if folders else None


def edition(path: str) -> str:
    """It changes when the public list does, or the administrator's file."""
    public = public_list()
    try:
        named = crc32(_content(path)) if path else 0
    except ConfigError:
        named = 0
    return f"{public.checksum if public else 0:x}-{named:x}"


def read_list(path: str) -> list[bytes]:
    """The hosts in an administrator's file. Raises ConfigError."""
    import gzip
    import io

    content = _content(path)
    try:
        if content.startswith(b"\x1f\x8b"):
            content = _bounded(gzip.open(io.BytesIO(content)).read(MAX_LIST_BYTES + 1), path)  # noqa: SIM115
    except (OSError, EOFError, zlib_error) as error:
        raise _unusable(path, f"is damaged ({error})") from None
    text = content.decode("utf-16" if content[:2] == b"\xff\xfe" else "utf-8-sig", "replace")
    if "\0" in text or not (hosts := _LISTED.findall(text.lower().encode())):
        raise _unusable(path, "is no text with a domain on each line")
    return hosts


def _content(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return _bounded(file.read(MAX_LIST_BYTES + 1), path)
    except OSError as error:
        raise _unusable(path, f"cannot be read ({error.strerror})") from None


def _bounded(content: bytes, path: str) -> bytes:
    if len(content) > MAX_LIST_BYTES:
        raise _unusable(path, f"is larger than {MAX_LIST_BYTES >> 20} MB")
    return content


def _unusable(path: str, why: str) -> ConfigError:
    return ConfigError(
        f"the list of domains {path} {why}; replace it, or remove known_domains from [model]"
    )
