"""DKIM (RFC 6376) by dkimpy, kept from the input on which it takes too long."""

import asyncio
import base64
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import dkim
from dkim.util import parse_tag_value

from nbfilter.decide.checks.resolver import Lookups
from nbfilter.mail.addresses import ascii_domain
from nbfilter.mail.headers import MAX_HEADER_BYTES, Fields, header_start
from nbfilter.mail.stamp import first_blank_line

MAX_READ = 20
MAX_SIGNATURE_BYTES = 4096
MAX_SIGNED_NAMES = 200
MAX_SIGNED_FIELDS = 400
MAX_KEY_BITS = 4096
_PIECE_BYTES = 256 * 1024
_USUAL_RUNS = 5000

# A signer that names one of these means that there is no second, which mail programs might show.
_SINGLE = (b"subject", b"content-type")
_LONG_SPACE = re.compile(rb"\s{64}")
_SPACES = re.compile(rb"  [ ]*+")
_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*", re.A)
_FIELD = re.compile(rb"^([!-9;-~]++):([^\n]*+\n(?>[ \t][^\n]*+\n)*+)", re.M)

Validity = Literal["pass", "fail", "policy"]
"""`policy` is for a true signature that proves too little: by SHA-1, or of part of the body."""


class Signature(NamedTuple):
    domain: str
    key_name: str
    tags: dict[bytes, bytes]
    value: bytes


def signatures(fields: Fields) -> Iterator[Signature]:
    """Those that are well formed, from the top down."""
    for value in [value for name, value in fields if name == b"dkim-signature"][:MAX_READ]:
        if len(value) > MAX_SIGNATURE_BYTES or _LONG_SPACE.search(value):
            continue
        with suppress(dkim.InvalidTagValueList, KeyError, UnicodeError):
            tags = parse_tag_value(value)
            domain = ascii_domain(tags[b"d"].decode().lower())
            if _NAME.fullmatch(name := f"{tags[b's'].decode()}._domainkey.{domain}"):
                yield Signature(domain, name, tags, value)


class Verifier:
    """For one message."""

    def __init__(self, raw: bytes, lookups: Lookups) -> None:
        self._raw = raw
        self._lookups = lookups
        self._hashes: dict[tuple[bool, str], bytes] = {}

    async def verify(self, signature: Signature) -> Validity:
        """Raises NoAnswer."""
        records, tags = await self._lookups.get(signature.key_name, "TXT"), signature.tags
        try:
            # The header first: it is cheap, and no forger gets past it.
            if not self._signs_header(signature, next(text for text in records if "p=" in text)):
                return "fail"
            claimed = base64.b64decode(tags[b"bh"])
        except Exception:  # dkimpy has no one error for keys and signatures that it cannot read.
            return "fail"
        how = tags.get(b"c", b"").endswith(b"/relaxed"), tags[b"a"].rpartition(b"-")[2].decode()
        if how not in self._hashes:
            self._hashes[how] = await body_hash(self._raw, self._header[1], *how)
        if self._hashes[how] != claimed:
            return "policy" if b"l" in tags else "fail"
        return "policy" if how[1] == "sha1" else "pass"  # RFC 8301

    @cached_property
    def _header(self) -> tuple[list[tuple[bytes, bytes]], int]:
        """The fields as they are spelled, and where the body begins."""
        raw, start = self._raw, header_start(self._raw)
        end = first_blank_line(raw, start)
        lines = raw[start:end][:MAX_HEADER_BYTES].replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        return _FIELD.findall(lines), raw.find(b"\n", end) + 1 or len(raw)

    def _signs_header(self, signature: Signature, record: str) -> bool:
        tags, pieces = signature.tags, signature.value.split()
        dkim.validate_signature_fields(tags)
        names = [name.strip() for name in tags[b"h"].lower().split(b":")]
        fields, wanted = self._header[0], set(names)
        signed = [field for field in fields if field[0].lower() in wanted]
        if b"from" not in names or len(names) > MAX_SIGNED_NAMES or len(signed) > MAX_SIGNED_FIELDS:
            return False
        own = next(
            f for f in fields if f[0].lower() == b"dkim-signature" and f[1].split() == pieces
        )
        library = dkim.DKIM()
        library.headers = signed
        library.pk, library.keysize, library.ktag, library.seqtlsrpt = _key(record)
        without_body = {name: value for name, value in tags.items() if name != b"bh"}
        names += wanted.intersection(_SINGLE)
        return bool(library.verify_sig_process(without_body, names, own, None))


@lru_cache(maxsize=1024)
def _key(record: str) -> Any:
    key = public, bits, kind, _ = dkim.evaluate_pk(b"", record[:2048])
    if bits > MAX_KEY_BITS or (kind == b"rsa" and public["publicExponent"] > 2**32):
        raise ValueError("the key would take too long")
    return key


async def body_hash(raw: bytes, start: int, relaxed: bool, algorithm: str) -> bytes:
    """Of the canonical body (RFC 6376, 3.4), in pieces between which other mail flows.

    dkimpy's own takes quadratic time for a run of spaces.
    """
    digest, line_ends, is_empty = hashlib.new(algorithm), 0, True
    while start < len(raw):
        end = raw.find(b"\n", start + _PIECE_BYTES) + 1 or len(raw)
        piece, start = raw[start:end].replace(b"\r\n", b"\n"), end
        if relaxed:
            # The pattern is fastest for usual mail, and halving for countless short runs.
            piece, runs = _SPACES.subn(b" ", piece.replace(b"\t", b" "), _USUAL_RUNS)
            while runs == _USUAL_RUNS and b"  " in piece:
                piece = piece.replace(b"  ", b" ")
            piece = piece.replace(b" \n", b"\n")
        # Empty lines count only once text follows them.
        if text := piece.rstrip(b"\n"):
            digest.update(b"\r\n" * line_ends + text.replace(b"\n", b"\r\n"))
            line_ends, is_empty = 0, False
        line_ends += len(piece) - len(text)
        if start < len(raw):
            await asyncio.sleep(0)
    digest.update(b"" if relaxed and is_empty else b"\r\n")
    return digest.digest()
