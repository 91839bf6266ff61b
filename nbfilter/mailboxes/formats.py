"""Telling archives, and files whose form is not read here, by how they begin."""

import os
import re

from nbfilter.errors import SourceError

ASK_DOVECOT = "let Dovecot read it, with `nbfilter sync dovecot:`"
GUID = re.compile("[0-9a-f]{32}")
"""What folders are called on disk under Dovecot's LAYOUT=index."""

_UNPACK = f"unpack it or, if it is Dovecot's, {ASK_DOVECOT}"
_PST = "an Outlook data file", "convert it with `readpst -r` (Debian: pst-utils)"

_BY_START = {
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", _UNPACK),
    b"Dovecot-LZ4": ("compressed with lz4", ASK_DOVECOT),
    b"\x04\x22\x4d\x18": ("compressed with lz4", _UNPACK),
    b"BZh": ("compressed with bzip2", _UNPACK),
    b"\xfd7zXZ": ("compressed with xz", _UNPACK),
    b"CRYPTED": ("encrypted", ASK_DOVECOT),
    b"2 M1e ": ("in Dovecot's dbox format", ASK_DOVECOT),
    b"!BDN": _PST,
}
# A .msg begins as any old Office file does, and as Thumbs.db.
_BY_ENDING = {
    "msg": (
        "an Outlook message",
        "convert it with `msgconvert` (Debian: libemail-outlook-message-perl)",
    ),
    "pst": _PST,
    "ost": _PST,
}


def archive_kind(path: str) -> str:
    """`zip`, `tar`, or empty."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, "rb") as file:
        head = file.read(262)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or head[257:] == b"ustar":
        from nbfilter.mailboxes.archives import is_tar  # Slow to import.

        return "tar" * is_tar(path)
    return ""


def refuse_if_known(path: str, head: bytes) -> None:
    """For a file that does not begin as mail does."""
    known = next((each for start, each in _BY_START.items() if head.startswith(start)), None)
    if known := known or _BY_ENDING.get(path.rpartition(".")[2].lower()):
        raise SourceError(f"{'standard input' if path == '-' else path} is {known[0]}; {known[1]}")
