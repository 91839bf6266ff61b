"""Files that hold mail in a form which is not read here, and what to do about each."""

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


def refuse_if_known(path: str, head: bytes) -> None:
    """For a file that does not begin as mail does."""
    known = next((each for start, each in _BY_START.items() if head.startswith(start)), None)
    if known := known or _BY_ENDING.get(path.rpartition(".")[2].lower()):
        raise SourceError(f"{'standard input' if path == '-' else path} is {known[0]}; {known[1]}")
