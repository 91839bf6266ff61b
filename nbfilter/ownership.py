"""What root may do in another user's folder, such as the daemon's.

That user can put a link, or a forged SQLite journal, at any name there and at any moment. So root
writes there only with that user's rights, and what it makes there belongs to that user.
"""

import errno
import os
import pwd
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from nbfilter.errors import StoreError

_MOST_LINKS = 40
_CAPABILITIES_V3, _CAP_DAC_READ_SEARCH = 0x20080522, 2
_PR_SET_PDEATHSIG, _PR_GET_PDEATHSIG = 1, 2


class Owner(NamedTuple):
    """A `uid` of 0 stands for this process as it is, whether or not that is root."""

    uid: int = 0
    gid: int = 0
    place: str = ""
    """The folder or link that is this user's."""
    has_link: bool = False
    """The path leads through a link that this user controls. If not, root still reads as root."""

    @property
    def advice(self) -> str:
        """For one who was refused."""
        if not self.uid:
            return "run this as the owner of the file and its folder"
        user = user_name(self.uid)
        return (
            f"root has only the rights of the user {user} in {self.place}, "
            f"so look there for a link, or for what needs `chown {user}:`"
        )

    @contextmanager
    def acting(self) -> Iterator[None]:
        """For this thread alone, which `os.seteuid` cannot do."""
        if not self.uid:
            yield
            return
        if os.getgroups():  # They are of no use to root, and must be of none to the user.
            with suppress(PermissionError):
                os.setgroups([])
        before = _become(self.uid, self.gid, may_read=not self.has_link)
        try:
            yield
        except PermissionError as error:
            error.strerror = f"{os.strerror(errno.EACCES)} ({self.advice})"
            raise
        finally:
            _become(*before)


def owner_of(path: str | os.PathLike[str]) -> Owner:
    """The user other than root who has the last word on where this path leads."""
    owner = Owner()
    if os.geteuid() or sys.platform != "linux":
        return owner
    names, place, links = str(Path(path).absolute()).split("/")[::-1], "/", 0
    # By descriptors, so that no folder can turn into a link on the way.
    with ExitStack() as opened, suppress(OSError):
        folder = None
        while names and links < _MOST_LINKS:
            name = names.pop() or ("/" if folder is None else ".")
            entry = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, entry)
            status, here = os.fstat(entry), os.path.normpath(os.path.join(place, name))
            is_link = stat.S_ISLNK(status.st_mode)
            if is_link and owner.uid:
                return owner._replace(has_link=True)
            # The kernel refuses this too, but not to one who acts as the link's owner.
            if is_link and status.st_uid and os.stat(place).st_mode & stat.S_IWOTH:
                user = user_name(status.st_uid)
                raise StoreError(f"{here} is a link that {user} put in a public folder; remove it")
            if status.st_uid and (is_link or names):
                gid = status.st_gid or _account(status.st_uid)[1]
                owner = Owner(status.st_uid, gid, here, is_link)
                if is_link:
                    break
            if is_link:
                target, links = os.readlink("", dir_fd=entry), links + 1
                names += target.split("/")[::-1]
                folder = None if os.path.isabs(target) else folder
            else:
                folder, place = entry, here
    return owner


def real_path(path: str) -> str:
    """Without links, but never so that root gains rights by a link of another user's."""
    owner, real = owner_of(path), os.path.realpath(path)
    if owner.uid not in (0, owner_of(real).uid):
        raise StoreError(f"{path} leads to {real}; {owner.advice}")
    return real


def open_plain(path: str) -> IO[bytes]:
    """Open a file that another user made: follow no link, and wait on no pipe."""
    return open(path, "rb", opener=lambda p, f: os.open(p, f | os.O_NOFOLLOW | os.O_NONBLOCK))


def replace_file(path: Path, content: bytes, mode: int, durable: bool = False) -> None:
    """Readers see the old content or the new. A crash leaves at most one draft behind."""
    draft = path.with_name(f".{path.name}.new")
    with owner_of(draft).acting():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def read_file(path: Path) -> bytes:
    with owner_of(path).acting(), open_plain(str(path)) as file:
        return file.read() or b""  # A pipe may give None.


def user_name(uid: int) -> str:
    return _account(uid)[0]


def _account(uid: int) -> tuple[str, int]:
    """Its name and its group."""
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        return str(uid), uid
    return entry.pw_name, entry.pw_gid


def _become(uid: int, gid: int, may_read: bool) -> tuple[int, int, bool]:
    """Returns what this thread was. See setfsuid(2) and capabilities(7)."""
    ctypes, libc = _c_library()
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3), (ctypes.c_uint32 * 6)()
    read, signal = 1 << _CAP_DAC_READ_SEARCH, ctypes.c_int()
    libc.capget(header, sets)
    libc.prctl(_PR_GET_PDEATHSIG, ctypes.byref(signal))
    before = libc.setfsuid(uid), libc.setfsgid(gid), bool(sets[0] & read)
    libc.capget(header, sets)
    sets[0] = sets[0] & ~read | read * may_read
    libc.capset(header, sets)
    libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.value))  # A change of user clears it.
    return before


@cache
def _c_library() -> tuple[Any, Any]:
    import ctypes

    return ctypes, ctypes.CDLL(None)
