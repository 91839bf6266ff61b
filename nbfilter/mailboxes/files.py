"""Messages from files and folders, as mail programs and servers save them.

A message comes out with LF line ends and without what its container added.
"""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, islice
from typing import IO, NamedTuple, TypeVar, cast

from nbfilter.errors import SourceError
from nbfilter.mail.decoding import to_lf
from nbfilter.mailboxes import mbox
from nbfilter.mailboxes.folders import (
    decoded,
    keyword_label,
    maildir_letters,
    noted_in_header,
    role_of,
)
from nbfilter.values import LABELS, Label

T = TypeVar("T")

READ_ERRORS = (OSError, EOFError, zlib.error)
# Of a message. Scoring reads far less, and a small gzip file can hold gigabytes.
MAX_MESSAGE_BYTES = 128 << 20

_CHUNK = 1 << 16
# One familiar field in the header tells mail from a note that begins "Warning: ...".
_MAIL = re.compile(
    rb"(?=[!-9;-~]+[ \t]*:)(?:.+\n)*?(?:received|return-path|from|to|cc|subject|date|message-id"
    rb"|delivered-to|reply-to|sender|mime-version|content-[a-z-]+|x-[a-z0-9-]+)[ \t]*:",
    re.IGNORECASE,
)
_ENVELOPE = re.compile(rb">?From (?![ \t]*:).*\n")
_EXCHANGE_BANNER = re.compile(rb"\AMicrosoft Mail Internet Headers Version [\d.]+\s*\n", re.I)
_APPLE_LENGTH = re.compile(rb"(\d{1,10}) *\n")
_FOLDER_FILE = re.compile(r"[^.]+(\.(mbox|mbx))?(\.gz)?", re.IGNORECASE)
_CONTRARY = {
    "ham": ("junk", "trash", "drafts"),
    "spam": ("inbox", "archive", "sent", "trash", "drafts"),
}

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


class Message(NamedTuple):
    source: str
    """The path and, in an mbox of several messages, `:` and the position from 1."""
    raw: bytes


class Reader:
    def __init__(self) -> None:
        self.skipped = 0
        """Files that are not mail, and messages that are deleted but not yet purged."""
        self.left_out: Counter[str] = Counter()
        """The names of subfolders that contradict the label which they would have got."""
        self.filed_otherwise: Counter[str] = Counter()
        """Messages left out in the same way, by their Gmail label or keyword."""

    def messages(self, src: str, label: Label | None = None) -> Iterator[Message]:
        """All mail in `src`. Give the label that it is to get: ham then leaves out Junk."""
        if src != "-" and os.path.isfile(src) and (raw := _plain_message(src)):
            return iter([Message(src, raw)])
        return self._some(src, self._all(src, label))

    def _all(self, src: str, label: Label | None) -> Iterator[Message]:
        if src != "-" and os.path.isdir(src):
            return self._folder(src, label, set())
        if src != "-" and (kind := _archive_kind(src)):
            found = _in_archive(src, kind, lambda top: ((label, m) for m in self._all(top, label)))
            return (message for _, message in found)
        return self._file(src, label, named=True)

    def _some(self, src: str, found: Iterator[T]) -> Iterator[T]:
        before = self.left_out + self.filed_otherwise
        if (first := next(found, None)) is None:
            names = ", ".join(list(self.left_out + self.filed_otherwise - before)[:5])
            cause = f" but what is filed as {names}" if names else ""
            raise SourceError(f"{_name(src)} holds no mail{cause}; check the path")
        yield first
        yield from found

    def index(self, path: str) -> Iterator[tuple[Label, Message]]:
        """The messages that lines `ham PATH` and `spam PATH` name."""
        return self._some(path, self._indexed(path))

    def _indexed(self, path: str) -> Iterator[tuple[Label, Message]]:
        base = "" if path == "-" else os.path.dirname(path)
        for number, line in enumerate(_lines(path), 1):
            word, *rest = line.split(None, 1) or ["#"]
            if word.startswith("#"):
                continue
            try:
                label = next((label for label in LABELS if label == word.lower()), None)
                if label is None or not rest or "\0" in line:
                    raise SourceError("expected `ham PATH` or `spam PATH`")
                for message in self.messages(_resolve(base, rest[0].rstrip()), label):
                    yield label, message
            except SourceError as error:
                raise SourceError(f"{path}, line {number}: {error}") from None

    def labelled_folder(self, path: str) -> Iterator[tuple[Label, Message]]:
        """The messages of `ham` and `spam` in a folder; `Ham` or `spam.mbox` will do too."""
        if kind := _archive_kind(path):
            return self._some(path, _in_archive(path, kind, lambda top: self._both(_inmost(top))))
        return self._some(path, self._both(path))

    def _both(self, path: str) -> Iterator[tuple[Label, Message]]:
        found: list[tuple[Label, str]] = []
        entries = _entries(path)
        for label in LABELS:
            name = re.compile(rf"\.?{label}(\.mbox|\.mbx|\.tar)?(\.gz|\.tgz|\.zip)?", re.I)
            if not (matching := [entry for entry in entries if name.fullmatch(entry.name)]):
                raise SourceError(f"{path} has no `{label}`; it must hold both `ham` and `spam`")
            found += [(label, entry.path) for entry in matching]
        yield from ((label, message) for label, src in found for message in self._all(src, label))

    def _folder(self, path: str, label: Label | None, seen: set[str]) -> Iterator[Message]:
        if (real := os.path.realpath(path)) in seen:
            return
        seen.add(real)
        in_maildir = os.path.basename(real) in ("cur", "new") and is_maildir(os.path.dirname(real))
        letters = _letters(os.path.dirname(real)) if in_maildir and label == "ham" else {}
        for entry in _entries(path):
            name = entry.name
            if entry.is_dir():
                unfinished = name == "tmp" and is_maildir(path)
                if unfinished or (name[0] == "." and not is_maildir(entry.path)):
                    continue
                if label and GUID.fullmatch(name) and is_maildir(entry.path):
                    raise SourceError(f"{path} hides its folders' names; {ASK_DOVECOT}")
                if not self._leaves_out(entry, label):
                    yield from self._folder(entry.path, label, seen)
            # MH renames deleted mail to ",1" or "#1", and Maildir flags it T.
            elif (
                name[0] in ".,#"
                or not entry.is_file()
                or (label == "ham" and "T" in name.partition(":2,")[2])
            ):
                self.skipped += 1
            elif letters and _is_junk({letters.get(c, c) for c in name.partition(":2,")[2]}):
                self.filed_otherwise["Junk"] += 1
            elif label and _FOLDER_FILE.fullmatch(name) and self._leaves_out(entry, label):
                continue
            elif not (raw := _plain_message(entry.path)):
                yield from self._file(entry.path, label, single=in_maildir)
            elif in_maildir or not self._is_filed_otherwise(raw, label):
                yield Message(entry.path, raw)

    def _leaves_out(self, entry: os.DirEntry[str], label: Label | None) -> bool:
        if label and not entry.name.isdigit() and role_of(entry.name) in _CONTRARY[label]:
            self.left_out[decoded(entry.name).lstrip(".")] += 1
            return True
        return False

    def _is_filed_otherwise(self, raw: bytes, label: Label | None, named: str = "") -> bool:
        """Gmail exports each label as LABEL.mbox, and to name that is to name a folder."""
        if not label:
            return False
        labels, keywords = noted_in_header(raw)
        stem = os.path.basename(named).partition(".")[0].lower()
        others = [each for each in labels if each.lower() != stem]
        contrary = [each for each in others if role_of(each) in _CONTRARY["ham"]]
        if label == "ham":
            contrary += ["Junk"] * _is_junk(keywords)
        else:
            # What Gmail does not call spam is good mail, in whatever language its label is.
            is_spam = others != labels or "junk" in map(role_of, labels)
            contrary = [each for each in contrary if role_of(each) != "junk"] if is_spam else labels
        self.filed_otherwise.update(contrary[:1])
        return bool(contrary)

    def _file(
        self, path: str, label: Label | None, named: bool = False, single: bool = False
    ) -> Iterator[Message]:
        try:
            with _open(path) as stream:
                raws = _contents(stream, path, single)
                ahead = list(islice(raws, 2))
                if named and not ahead:
                    raise SourceError(
                        f"{_name(path)} is not mail: expected a message that begins with its "
                        "header, an mbox, or a folder, zip or tar file of them"
                    )
                self.skipped += not ahead
                several = len(ahead) > 1
                # A message that is named is meant, and in a Maildir a sender wrote these fields.
                label = None if single or (named and not several) else label
                for position, raw in enumerate(chain(ahead, raws), 1):
                    if not raw:
                        self.skipped += 1
                    elif not self._is_filed_otherwise(raw, label, path if named else ""):
                        yield Message(f"{path}:{position}" if several else path, raw)
        except READ_ERRORS as error:
            # A mail program may move a message while we read its folder.
            if named or not isinstance(error, FileNotFoundError):
                raise unreadable(path, error) from None
            self.skipped += 1


def _archive_kind(path: str) -> str:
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


def _refuse_if_known(path: str, head: bytes) -> None:
    """For a file that does not begin as mail does."""
    known = next((each for start, each in _BY_START.items() if head.startswith(start)), None)
    if known := known or _BY_ENDING.get(path.rpartition(".")[2].lower()):
        raise SourceError(f"{_name(path)} is {known[0]}; {known[1]}")


def _in_archive(
    path: str, kind: str, read: Callable[[str], Iterator[tuple[T, Message]]]
) -> Iterator[tuple[T, Message]]:
    """Messages and errors name the archive, as if it were the folder."""
    from nbfilter.mailboxes.archives import unpacked  # Slow to import.

    with unpacked(path, kind == "zip") as folder:
        try:
            for label, message in read(folder):
                yield label, Message(path + message.source.removeprefix(folder), message.raw)
        except SourceError as error:
            raise SourceError(str(error).replace(folder, path)) from None


def _inmost(folder: str) -> str:
    """An archive often has one folder around all that it holds."""
    entries = [it for it in _entries(folder) if it.name[0] != "." and it.name != "__MACOSX"]
    is_wrapped = len(entries) == 1 and entries[0].is_dir() and entries[0].name.lower() not in LABELS
    return _inmost(entries[0].path) if is_wrapped else folder


def is_maildir(path: str) -> bool:
    """Copies and archives drop empty folders, so either of `cur` and `new` is enough."""
    return os.path.isdir(f"{path}/cur") or os.path.isdir(f"{path}/new")


def read_message(stream: IO[bytes], path: str) -> bytes | None:
    """The one message in a file, if it is mail."""
    return next(_contents(stream, path, single=True), None)


def unreadable(path: str, error: Exception) -> SourceError:
    cause = getattr(error, "strerror", None) or error
    return SourceError(f"cannot read {path}: {cause}; check the path and its permissions")


def _name(path: str) -> str:
    return "standard input" if path == "-" else path


def _is_junk(keywords: set[str]) -> bool:
    return keyword_label(keywords) == "spam"


def _letters(maildir: str) -> dict[str, str]:
    try:
        return maildir_letters(maildir)
    except OSError as error:
        raise unreadable(f"{maildir}/dovecot-keywords", error) from None


def _plain_message(path: str) -> bytes | None:
    """The usual file, one small message, at half the cost of the general way."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            raw = os.read(descriptor, _CHUNK)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    if len(raw) == _CHUNK or b"\n" not in raw:
        return None
    raw = to_lf(raw)
    return raw if _MAIL.match(raw) else None


def _contents(stream: IO[bytes], path: str, single: bool) -> Iterator[bytes | None]:
    """Nothing if the file is not mail; only its first chunk is read then."""
    chunks = _text(stream)
    head = _EXCHANGE_BANNER.sub(b"", next(chunks, b"").lstrip())
    envelope = _ENVELOPE.match(head)
    apple = _APPLE_LENGTH.match(head)
    start = prefix.end() if (prefix := envelope or apple) else 0
    if not _MAIL.match(head, start):
        _refuse_if_known(path, head)
        return iter([])
    if envelope and not single:
        return mbox.split(chain([head], chunks), MAX_MESSAGE_BYTES)
    raw = b"".join([head[start:], *islice(chunks, MAX_MESSAGE_BYTES // _CHUNK)])
    return iter([raw[: int(apple[1])] if apple else raw])


def _text(stream: IO[bytes]) -> Iterator[bytes]:
    """The file in chunks, without compression, byte order mark and foreign line ends."""
    head = stream.read(_CHUNK)
    if head.startswith(b"\x1f\x8b"):
        stream = cast(IO[bytes], gzip.open(_Rewound(head, stream)))  # noqa: SIM115
        head = stream.read(_CHUNK)
    chunks = chain([head], iter(partial(stream.read, _CHUNK), b""))
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        texts = (text.encode() for text in codecs.iterdecode(chunks, "utf-16", "replace"))
        chunks = chain([head := next(texts, b"")], texts)
    mended = to_lf if b"\n" in head else lambda text: text.replace(b"\r", b"\n")
    held = next(chunks).removeprefix(codecs.BOM_UTF8)
    for chunk in chunks:
        if held.endswith(b"\r"):
            held, chunk = held[:-1], b"\r" + chunk
        yield mended(held)
        held = chunk
    yield mended(held)


class _Rewound(io.BytesIO):
    """A stream with what was read of it put back. A pipe cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        super().__init__(head)
        self._rest = rest

    def read(self, size: int | None = _CHUNK) -> bytes:
        data = super().read(size)
        return data + self._rest.read((size or 0) - len(data))


def _open(path: str) -> AbstractContextManager[IO[bytes]]:
    return nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb")


def _entries(path: str) -> list[os.DirEntry[str]]:
    """In the order of their names, with MH's numbers in numeric order."""
    try:
        with os.scandir(path) as entries:
            return sorted(entries, key=lambda e: e.name.zfill(20) if e.name.isdigit() else e.name)
    except OSError as error:
        raise unreadable(path, error) from None


def _lines(path: str) -> list[str]:
    try:
        with _open(path) as stream:
            return os.fsdecode(b"".join(_text(stream))).split("\n")
    except READ_ERRORS as error:
        raise unreadable(path, error) from None


def _resolve(base: str, name: str) -> str:
    """An index that was written on Windows may have quotes and backslashes."""
    path = os.path.join(base or ".", name) if name == "-" else os.path.join(base, name)
    if ("\\" in name or name[0] == '"') and not os.path.exists(path):
        return os.path.join(base, name.strip('"').replace("\\", "/"))
    return path
