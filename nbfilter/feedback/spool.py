"""Marks on their way to the model: one file each, deleted only after it has been learned.

A file named `*.mark` holds the line `LABEL KIND SOURCE USER` and then the message. Learning is
idempotent and goes oldest first, so a crash at any point loses no mark and counts none twice.
"""

import logging
import os
import re
import stat
import time
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from nbfilter.errors import ConfigError
from nbfilter.feedback.notes import add_receipts
from nbfilter.mail.unwrapping import read_original
from nbfilter.sources.files import MAX_MESSAGE_BYTES, open_plain
from nbfilter.values import Vote, printable, user_id

if TYPE_CHECKING:
    from nbfilter.model import Model

log = logging.getLogger("nbfilter")

BATCH_MARKS = 250
_LEFTOVER_SECONDS = 86_400
_FIRST_LINE = re.compile(r"(ham|spam|forget) (training|mark|observed) ([a-z]+) (.*)\n")


def spool_path(state_dir: str) -> Path:
    return Path(state_dir, "spool")


class Spool:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._queue: deque[str] = deque()

    def drop(self, vote: Vote) -> None:
        """Keep a mark on disk, or raise. Any thread or process may call this."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        self._check()
        line = f"{vote.label or 'forget'} {vote.kind} {vote.source} "
        unfinished = self.path / f"{time.time_ns()}-{os.urandom(16).hex()}"
        try:
            with open(unfinished, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(f"{line}{printable(vote.user)}\n".encode())
                file.write(cast(bytes, vote.raw))
                file.flush()
                os.fsync(file.fileno())
            unfinished.rename(f"{unfinished}.mark")
        finally:
            unfinished.unlink(missing_ok=True)
        folder = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def waiting(self) -> int:
        try:
            return sum(name.endswith(".mark") for name in os.listdir(self.path))
        except FileNotFoundError:
            return 0

    def learn_batch(self, model: "Model") -> int:
        """Learn the oldest marks and say how many left the spool. After an error they stay."""
        if not self._queue:
            self._queue.extend(self._oldest_first())
        taken = list(islice(self._queue, BATCH_MARKS))
        if marks := list(filter(None, map(_read, taken))):
            outcomes = model.teach(marks)
            add_receipts(model, marks)
            log.info("marks: %s", " ".join(f"{name}={n}" for name, n in sorted(outcomes.items())))
        for path in taken:
            Path(path).unlink(missing_ok=True)
            self._queue.popleft()
        return len(taken)

    def _oldest_first(self) -> list[str]:
        found = []
        with suppress(FileNotFoundError), os.scandir(self.path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if not stat.S_ISREG(status.st_mode):
                        continue
                    if entry.name.endswith(".mark"):
                        found.append((status.st_mtime_ns, entry.path))
                    elif status.st_mtime < time.time() - _LEFTOVER_SECONDS:
                        os.unlink(entry.path)
        if found:
            self._check()
        return [path for _, path in sorted(found)]

    def _check(self) -> None:
        if self.path.stat().st_mode & 0o007:
            raise ConfigError(f"any local user can reach marks in {self.path}: chmod o= it")


def _read(path: str) -> Vote | None:
    try:
        with open_plain(path) as file:
            status = os.fstat(file.fileno())
            line = _FIRST_LINE.fullmatch(file.readline(2048).decode(errors="replace"))
            raw = file.read(min(status.st_size, MAX_MESSAGE_BYTES))
    except FileNotFoundError:
        return None
    except PermissionError:
        log.warning("spool: set aside %s, which the daemon may not read", printable(path))
        os.rename(path, f"{path}.unread")
        return None
    if line and raw:
        fields: Any = line.groups()
        label, kind, source, user = fields
        # The mail user speaks for its users, never for the administrator.
        if status.st_uid in (0, os.geteuid()) or (kind == "mark" and user_id(user)):
            label = None if label == "forget" else label
            return Vote(read_original(raw), label, kind, user, source, cast_at=status.st_mtime)
    log.warning("spool: dropped %s, which is not a user's mark", printable(path))
    return None
