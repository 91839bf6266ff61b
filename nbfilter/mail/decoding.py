"""Undoing what transport does to text: transfer encodings, CRLF as the line end, and charsets."""

import binascii
import codecs
import re
from collections.abc import Callable
from encodings.aliases import aliases
from functools import lru_cache

import webencodings

Decoder = Callable[[bytes, bytes], bytes]

_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_ALPHABET))
_MAX_RUNS = 2000
_CR, _LF = b"\r\n"
_UUENCODE = (b"x-uue", b"uue")
_ENCODINGS = (b"base64", b"quoted-printable", *_UUENCODE)
_UUENCODED_LINE = re.compile(rb"\n([!-M][ -`]{2,60})(?=[ -`]{0,2}\r?\n)")
_MAX_UUENCODED_LINES = 10_000
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]{1,80}(?=\r?\n)")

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


def is_encoded(encoding: bytes) -> bool:
    return _name(encoding).startswith(_ENCODINGS)


def decode(data: bytes, encoding: bytes) -> bytes:
    if not (name := _name(encoding)).startswith(_ENCODINGS):
        return data
    return _from_uuencode(data) if name.startswith(_UUENCODE) else decode_standard(data, name)


def decode_standard(data: bytes, encoding: bytes) -> bytes:
    """The encodings of RFC 2045. Keys depend on this."""
    encoding = _name(encoding)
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


def _from_uuencode(data: bytes) -> bytes:
    lines = _UUENCODED_LINE.findall(data)[:_MAX_UUENCODED_LINES]
    # Each line is decoded as a full one and then cut to its stated length, so any padding will do.
    return b"".join(binascii.a2b_uu(b"M" + line[1:])[: line[0] - 32] for line in lines) or data


def _name(encoding: bytes) -> bytes:
    return encoding.lstrip(b' \t\r\n"').lower()


def all_crlf(text: bytes) -> bool:
    """Whether CR and LF occur only as pairs. This is quicker than searching for two bytes."""
    import numpy as np  # Not above, as the process that reads attachments does without it.

    if text.startswith(b"\n") or text.endswith(b"\r"):
        return False
    array = np.frombuffer(text, np.uint8)
    # Not `==`: with that on arrays, memory grows without end under the fuzzer's instrumentation.
    return np.equal(array[:-1], _CR).tobytes() == np.equal(array[1:], _LF).tobytes()


def size_without_cr(text: bytes) -> int:
    """A size that does not depend on how the message was stored."""
    return len(text) - text.count(b"\r") if b"\r" in text else len(text)


def to_lf(text: bytes) -> bytes:
    """Each CRLF as LF. A bare CR stays."""
    if b"\r" not in text:
        return text
    return text.replace(b"\r", b"") if all_crlf(text) else text.replace(b"\r\n", b"\n")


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
