"""The daemon's own files in the state folder."""

import os
from pathlib import Path

from nbfilter.mailboxes.files import open_plain
from nbfilter.ownership import owner_of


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
