"""An export in a zip or tar file. It is unpacked, so that it reads exactly as its folder would."""

import gzip
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import IO

from nbfilter.errors import SourceError

_DAMAGE = (
    zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError,
    ValueError,
)  # fmt: skip
_BLOCK_BYTES = 4096


def is_tar(path: str) -> bool:
    try:
        return tarfile.is_tarfile(path)
    except (OSError, *_DAMAGE):
        return False


@contextmanager
def unpacked(path: str, is_zip: bool) -> Iterator[str]:
    """A temporary folder that only this user can read. It gets files and folders, and no links."""
    with TemporaryDirectory(prefix="nbfilter-") as name:
        folder = _Folder(name, path)
        try:
            (_unzip if is_zip else _untar)(path, folder)
        except _DAMAGE as error:
            raise SourceError(f"{path} is damaged ({error}); get a new copy of it") from None
        except (OSError, NotImplementedError) as error:
            cause = getattr(error, "strerror", None) or error
            raise SourceError(f"cannot unpack {path}: {cause}; name it unpacked") from None
        yield name


class _Folder:
    def __init__(self, root: str, archive: str) -> None:
        self._root, self._archive = root, archive
        self._room = shutil.disk_usage(root).free // 2
        self._namesakes: Counter[str] = Counter()

    def place(self, name: str, size: int = 0) -> str:
        """Inside the folder, whatever the name is."""
        self._room -= size + _BLOCK_BYTES
        if self._room < 0:
            raise SourceError(
                f"{self._archive} would fill over half of the free space in "
                f"{os.path.dirname(self._root)}; set TMPDIR to a folder with more room"
            )
        path = os.path.join(self._root, os.path.normpath("/" + name.replace("\\", "/")).lstrip("/"))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    def add_folder(self, name: str) -> None:
        os.makedirs(self.place(name), exist_ok=True)

    def add_file(self, name: str, size: int, content: IO[bytes]) -> None:
        path = self.place(name, size)
        # Members of one name become a folder of that name, which still tells Junk from Inbox.
        while os.path.exists(path):
            if os.path.isfile(path):
                os.rename(path, aside := os.path.join(self._root, os.urandom(8).hex()))
                os.mkdir(path)
                os.rename(aside, os.path.join(path, "0"))
            self._namesakes[name] += 1
            path = self.place(f"{name}/{self._namesakes[name]}")
        with content, open(path, "wb") as file:
            shutil.copyfileobj(content, file)


def _unzip(path: str, folder: _Folder) -> None:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.flag_bits & 1:
                raise SourceError(f"{path} has a password; name it unpacked")
            if member.filename.endswith(("/", "\\")):
                folder.add_folder(member.filename)
            elif not stat.S_ISLNK(member.external_attr >> 16):
                folder.add_file(member.filename, member.file_size, archive.open(member))


def _untar(path: str, folder: _Folder) -> None:
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isdir():
                folder.add_folder(member.name)
            elif member.islnk():  # Dovecot copies mail by hard links.
                os.link(folder.place(member.linkname), folder.place(member.name))
            elif member.isfile() and (content := archive.extractfile(member)):
                folder.add_file(member.name, member.size, content)
        # The library takes a bad header for the end, and stops before a compressed file's checksum.
        if archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
            raise EOFError("it is cut off")
        while rest := archive.fileobj.read(_BLOCK_BYTES):
            if any(rest):
                raise ValueError("it has a bad header")
