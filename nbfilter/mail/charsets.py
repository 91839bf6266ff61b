"""Bytes to text."""

import codecs
from functools import lru_cache

import webencodings

# Labels that mail uses and that the web's table refuses or lacks.
_MAIL_ONLY = {b"utf-7": "utf-7", b"iso-2022-kr": "iso2022_kr", b"hz-gb-2312": "hz"}


def decode(data: bytes, charset: bytes = b"") -> str:
    """Labels map to the supersets that senders really use; any other label means UTF-8."""
    return _codec(charset[:40]).decode(data, "replace")[0]


@lru_cache(maxsize=256)
def _codec(charset: bytes) -> codecs.CodecInfo:
    if name := _MAIL_ONLY.get(charset.lower()):
        return codecs.lookup(name)
    encoding = webencodings.lookup(charset.decode("latin-1"))
    if encoding is None or encoding.name == "replacement":
        return codecs.lookup("utf-8")
    if encoding.name == "utf-16le" and charset.lower() != b"utf-16le":
        return codecs.lookup("utf-16")
    info: codecs.CodecInfo = encoding.codec_info
    return info
