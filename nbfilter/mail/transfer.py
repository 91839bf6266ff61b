"""Undoing transfer encodings, as leniently as mail programs do."""

import binascii
import re

_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_ALPHABET))
_MAX_RUNS = 2000
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]{1,80}(?=\r?\n)")


def decode(data: bytes, encoding: bytes) -> bytes:
    encoding = encoding.lstrip(b' \t\r\n"').lower()
    if encoding.startswith(b"base64"):
        return from_base64(data)
    if encoding.startswith(b"quoted-printable"):
        return binascii.a2b_qp(_PADDED_SOFT_BREAK.sub(b"=", data))
    return data


def from_base64(data: bytes) -> bytes:
    """Accepts junk, missing padding, several padded chunks, and a mailing list's footer."""
    decoded = []
    for run in data.lstrip().partition(b"\n--")[0].split(b"=", _MAX_RUNS)[:_MAX_RUNS]:
        try:
            decoded.append(binascii.a2b_base64(run + b"=="))
        except binascii.Error:
            decoded.append(binascii.a2b_base64(run.translate(None, _NOT_BASE64)[:-1]))
    return b"".join(decoded)
