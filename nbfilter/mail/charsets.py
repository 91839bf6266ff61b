"""From a sender's charset to UTF-8."""

import codecs
from functools import lru_cache

import webencodings

# Labels that mail uses and that the web's table refuses, lacks or reads differently.
_MAIL_LABELS = {
    "utf-7": "utf-7",
    "utf-16": "utf-16",
    "iso-2022-kr": "iso2022_kr",
    "hz-gb-2312": "hz",
}


def to_utf8(data: bytes, charset: bytes) -> bytes:
    """Labels map to the supersets that senders really use.

    Any other label means UTF-8, and that is passed on unchecked.
    """
    codec = _codec(charset[:40])
    if codec.name == "utf-8" or (codec.name == "cp1252" and data.isascii()):
        return data
    return codec.decode(data, "replace")[0].encode(errors="replace")


@lru_cache(maxsize=256)
def _codec(charset: bytes) -> codecs.CodecInfo:
    label = charset.decode("latin-1").lower()
    encoding = webencodings.lookup(label)
    if label in _MAIL_LABELS or encoding is None or encoding.name == "replacement":
        return codecs.lookup(_MAIL_LABELS.get(label, "utf-8"))
    info: codecs.CodecInfo = encoding.codec_info
    return info
