"""Users' Maildirs, found in a tree and read with their flags.

Users may control these folders while we read with more rights, so links are never followed.
"""

import os
import pwd
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nbfilter.errors import SourceError
from nbfilter.sources.accounts import Item
from nbfilter.sources.files import READ_ERRORS, is_maildir, open_plain, read_message, unreadable
from nbfilter.sources.folders import Role, role_of

_OWN_FOLDERS = ("cur", "new", "tmp")
_CONTAINERS = ("maildir", ".maildir", "mail")
_FLAGS = {"S": "\\seen", "R": "\\answered", "T": "\\deleted"}
_NOT_INBOX = ("junk", "trash")
_DEEPEST = 64
_DOMAIN = re.compile(r"([\w-]+\.)+[^\W\d_][\w-]+")


class Maildir:
    """Maildir++, or Dovecot's layout with subfolders as plain directories."""

    def __init__(self, path: Path) -> None:
        self.path = path
        home = path.parent if path.name.lower() in _CONTAINERS else path
        named = "@" not in home.name and _DOMAIN.fullmatch(home.parent.name)
        self.login = f"{home.name}@{home.parent.name}" if named else home.name

    def items(self, skip: Container[Role | None]) -> Iterator[Item]:
        try:
            yield from self._items(self.path, skip)
        except OSError as error:
            raise unreadable(error.filename or str(self.path), error) from None

    def _items(self, folder: Path, skip: Container[Role | None]) -> Iterator[Item]:
        name = str(folder.relative_to(self.path))
        role = "inbox" if folder == self.path else role_of(name)
        for child in _subfolders(folder):
            if child.name not in _OWN_FOLDERS:
                yield from self._items(child, skip)
            elif child.name != "tmp" and role not in skip:
                meanings = _FLAGS | _keywords(folder)
                known: dict[str, frozenset[str]] = {}
                for entry in _entries(child):
                    if entry.is_file(follow_symlinks=False):
                        id, _, letters = entry.name.partition(":2,")
                        if letters not in known:
                            known[letters] = frozenset(meanings.get(c, c) for c in letters)
                        with suppress(FileNotFoundError):
                            arrived = entry.stat(follow_symlinks=False).st_mtime
                            yield Item(name, role, id, entry.path, known[letters], arrived)

    def fetch(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]:
        for item in items:
            try:
                with open_plain(item.handle) as file:
                    raw = read_message(file)
            except FileNotFoundError:
                continue
            except OSError as error:
                raise unreadable(item.handle, error) from None
            except READ_ERRORS:
                raw = None
            yield item, raw or b""

    glance = fetch


def find_maildirs(root: str) -> list[Maildir | SourceError]:
    """The Maildirs at or below `root`, and an error for each part that cannot be searched."""
    top = Path(os.path.abspath(root))
    if not os.path.isdir(top):
        raise SourceError(f"{root} is not a folder: name a tree of Maildirs or an IMAP URL")
    # Junk by itself would be taken for an inbox.
    if is_maildir(str(top.parent)) or (is_maildir(root) and role_of(top.name) in _NOT_INBOX):
        raise SourceError(
            f"{root} is one folder of a mailbox: name the whole Maildir, or use train"
        )
    if not (found := list(_search(top, top=True))):
        raise SourceError(f"{root} holds no Maildir; for other kinds of mailbox, sync over IMAP")
    return found


def _search(folder: Path, top: bool = False) -> Iterator[Maildir | SourceError]:
    try:
        children = _subfolders(folder)
        own = [child for child in children if child.name.lower() in _CONTAINERS]
        maildir = next(filter(_is_mailbox, [*own, folder]), None)
    except OSError as error:
        yield unreadable(str(folder), error)
        return
    if maildir:
        yield Maildir(folder if is_maildir(str(folder)) else maildir)
    # Folders that a user makes at home must not pass for other users.
    elif top or not _is_home(folder):
        for child in children:
            yield from _search(child)


def _is_mailbox(folder: Path) -> bool:
    """A copy of one with an empty inbox may have nothing but its subfolders."""
    dotted = (child for child in _subfolders(folder) if child.name[0] == ".")
    return any(is_maildir(str(each)) for each in (folder, *dotted))


def _is_home(folder: Path) -> bool:
    try:
        return folder.samefile(pwd.getpwnam(folder.name).pw_dir)
    except (KeyError, OSError):
        return False


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except FileNotFoundError:
        return []


def _subfolders(folder: Path) -> list[Path]:
    if len(folder.parts) > _DEEPEST:
        return []
    return sorted(Path(e.path) for e in _entries(folder) if e.is_dir(follow_symlinks=False))


def _keywords(folder: Path) -> dict[str, str]:
    """Dovecot puts keyword 0 in a file's name as `a`, and so on."""
    try:
        with open_plain(str(folder / "dovecot-keywords")) as file:
            text = (file.read(1 << 16) or b"").decode(errors="replace").lower()
    except FileNotFoundError:
        return {}
    return {chr(97 + int(n)): name for n, name in re.findall(r"(?m)^(\d\d?) (\S+)", text)}
