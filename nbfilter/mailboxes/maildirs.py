"""Users' Maildirs, found in a tree and read with their flags.

Users may control these folders while we read with more rights, so links are never followed.
"""

import os
import pwd
import re
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nbfilter.errors import SourceError
from nbfilter.mailboxes.files import (
    ASK_DOVECOT,
    GUID,
    READ_ERRORS,
    is_maildir,
    read_message,
    unreadable,
)
from nbfilter.mailboxes.folders import Item, Role, maildir_letters, role_of
from nbfilter.ownership import open_plain

_OWN_FOLDERS = ("cur", "new", "tmp")
_CONTAINERS = ("maildir", ".maildir", "mail")
_NOT_INBOX = ("junk", "trash")
_DEEPEST = 64
# Dovecot keeps these once for each user, at the top of their mail.
_ROOT_FILES = ("dovecot-uidvalidity", "dovecot.list.index.log", "dovecot.mailbox.log")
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
        if GUID.fullmatch(folder.name) and folder != self.path:
            raise _other_layout(self.path)
        role = "inbox" if folder == self.path else role_of(name)
        for child in _subfolders(folder):
            if child.name not in _OWN_FOLDERS:
                yield from self._items(child, skip)
            elif child.name != "tmp" and role not in skip:
                meanings = maildir_letters(str(folder))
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
                    raw = read_message(file, item.handle)
            except FileNotFoundError:
                continue
            except OSError as error:
                raise unreadable(item.handle, error) from None
            except READ_ERRORS:
                raw = None
            yield item, raw or b""

    glance = fetch


def find_maildirs(root: str, fail: Callable[[SourceError], None]) -> Iterator[Maildir]:
    """Those at or below `root`. `fail` is told of each part that cannot be searched."""
    top = Path(os.path.abspath(root))
    if not os.path.isdir(top):
        raise SourceError(f"{root} is not a folder: name a tree of Maildirs or an IMAP URL")
    # Junk by itself would be taken for an inbox.
    is_part = role_of(top.name) in _NOT_INBOX or _has_root_files(top.parent)
    if is_maildir(str(top.parent)) or (is_maildir(root) and is_part and not _has_root_files(top)):
        raise SourceError(
            f"{root} is one folder of a mailbox: name the whole Maildir, or use train"
        )
    if not (found := list(_search(top, top=True))):
        raise SourceError(f"{root} holds no Maildir; {ASK_DOVECOT}, or sync over IMAP")
    for one in found:
        if isinstance(one, SourceError):
            fail(one)
        else:
            yield one


def _search(folder: Path, top: bool = False) -> Iterator[Maildir | SourceError]:
    try:
        children = _subfolders(folder)
        own = [child for child in children if child.name.lower() in _CONTAINERS]
        maildir = next(filter(_is_mailbox, [*own, folder]), None)
        if maildir != folder and _has_other_layout(folder, beside_maildir=bool(maildir)):
            yield _other_layout(folder)
            return
        is_home = not top and _is_home(folder)
        if is_home and not maildir:
            yield from (_other_layout(each) for each in children if _has_other_layout(each))
    except OSError as error:
        yield unreadable(str(folder), error)
        return
    if maildir:
        yield Maildir(folder if is_maildir(str(folder)) else maildir)
    # Folders that a user makes at home must not pass for other users.
    elif not is_home:
        for child in children:
            yield from _search(child)


def _is_mailbox(folder: Path) -> bool:
    """A copy of one with an empty inbox may have nothing but its subfolders."""
    dotted = (child for child in _subfolders(folder) if child.name[0] == ".")
    return any(is_maildir(str(each)) for each in (folder, *dotted))


def _has_other_layout(folder: Path, beside_maildir: bool = False) -> bool:
    """Whether this is one user's mail, in which each folder would pass for a user's inbox."""
    children = _subfolders(folder)
    # Logins are in lower case, so `spam` is a user and `Spam` is a folder.
    capitalised = (c for c in children if not c.name.islower() and c.name[0] != ".")
    named = [c for c in capitalised if role_of(c.name) in ("inbox", *_NOT_INBOX)]
    if beside_maildir:  # Old mail or a folder of indexes does no harm there.
        return _has_root_files(folder) and any(map(_holds_mail, named))
    # A site may also name its users' homes by number.
    numbered = [c for c in children if GUID.fullmatch(c.name) and not _has_root_files(c)]
    if any(map(_holds_mail, named)) or any(is_maildir(str(each)) for each in numbered):
        return True
    return (folder / ".imap").is_dir() or (_has_root_files(folder) and _holds_mail(folder))


def _has_root_files(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _ROOT_FILES)


def _holds_mail(folder: Path, depth: int = 3) -> bool:
    if folder.name == "dbox-Mails" or is_maildir(str(folder)):
        return True
    return depth > 0 and any(_holds_mail(child, depth - 1) for child in _subfolders(folder))


def _other_layout(folder: Path) -> SourceError:
    return SourceError(
        f"{folder} is not a plain Maildir, but mbox, dbox or one with LAYOUT=index, INBOX= or "
        f"DIRNAME=; {ASK_DOVECOT}"
    )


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
