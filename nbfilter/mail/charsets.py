"""From a sender's charset to UTF-8."""

import codecs
import re
from collections.abc import Callable
from encodings.aliases import aliases
from functools import lru_cache

import webencodings

Converter = Callable[[bytes, bytes], bytes]

# Labels that mail uses and that the web's table refuses, lacks or reads differently.
_MAIL_LABELS = {
    "utf-7": "utf-7",
    "utf-16": "utf-16",
    "iso-2022-kr": "iso2022_kr",
    "hz-gb-2312": "hz",
}

# Python's codecs of these names lack characters that browsers read, such as half-width kana.
_SUPERSETS = {"gbk": "gb18030", "gb2312": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
_JAPANESE = "iso2022_jp"
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_ASCII = bytes(range(32, 127))


def to_utf8(data: bytes, charset: bytes) -> bytes:
    """A byte-order mark outranks the label. An unknown label means UTF-8, which goes unchecked."""
    if data.startswith(_BYTE_ORDER_MARKS):
        return webencodings.decode(data, "utf-8")[0].encode()  # type: ignore[no-any-return]
    return convert(data, lookup(charset[:40]))


def convert(data: bytes, codec: codecs.CodecInfo | None) -> bytes:
    if codec is None or codec.name == "utf-8" or (codec.name == "cp1252" and data.isascii()):
        return data
    return codec.decode(data, "replace")[0].encode(errors="replace")


@lru_cache(maxsize=256)
def lookup(charset: bytes) -> codecs.CodecInfo | None:
    """The superset that senders really use under this label."""
    label = charset.decode("latin-1").lower()
    codec = web_codec(label) or _python_codec(re.sub("[^a-z0-9]+", "_", label))
    if codec is None:
        return None
    if codec.name.startswith(_JAPANESE):
        return codecs.lookup(_JAPANESE + "_ext")
    return codecs.lookup(_SUPERSETS[codec.name]) if codec.name in _SUPERSETS else codec


def web_codec(label: str) -> codecs.CodecInfo | None:
    """By the WHATWG Encoding Standard, with the labels that mail adds. Keys depend on this."""
    if label in _MAIL_LABELS:
        return codecs.lookup(_MAIL_LABELS[label])
    encoding = webencodings.lookup(label)
    return None if encoding is None or encoding.name == "replacement" else encoding.codec_info


def keeps_ascii(codec: codecs.CodecInfo) -> bool:
    return codec.decode(_ASCII, "replace")[0] == _ASCII.decode()


def _python_codec(name: str) -> codecs.CodecInfo | None:
    """For vendors' labels such as `cp932`.

    A mail program that does not know a label shows the ASCII, so no label here may garble that.
    """
    name = aliases.get(name, name)
    if name not in aliases.values() or name.endswith("_codec") or name == "rot_13":
        return None
    try:
        codec = codecs.lookup(name)
    except LookupError:  # Some exist only on Windows.
        return None
    return codec if keeps_ascii(codec) else None
