"""Marks on their way to the model: one file each, deleted only after it has been learned.

A file named `*.mark` holds the line `LABEL KIND SOURCE USER` and then the message. Learning is
idempotent and goes oldest first, so a crash at any point loses no mark and counts none twice.
The spool is listed five times a second, so whatever else turns up in it is moved out.
"""

import logging
import os
import re
import time
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from nbfilter.errors import ConfigError
from nbfilter.mail.mime import attached_messages
from nbfilter.mail.unwrapping import read_original
from nbfilter.mailboxes.files import MAX_MESSAGE_BYTES
from nbfilter.mailboxes.notes import note_spooled
from nbfilter.mailboxes.settings import FeedbackSettings
from nbfilter.ownership import Owner, open_plain, owner_of
from nbfilter.values import Label, Vote, printable, user_id

if TYPE_CHECKING:
    from nbfilter.model import Model


log = logging.getLogger("nbfilter")

BATCH_MARKS = 250
_WRITING_SECONDS = 600
_STRAY_SECONDS = 86_400
_UNFINISHED = re.compile(r"[0-9a-f-]{36,60}")
"""The names under which `drop` and Dovecot's hook write."""
_FIRST_LINE = re.compile(r"(ham|spam|forget) (training|mark|observed) ([a-z]+) (.*)\n")


def spool_path(state_dir: str) -> Path:
    return Path(state_dir, "spool")


class Spool:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._queue: deque[str] = deque()
        self._strays = self.path.with_name(f"{self.path.name}-strays")
        self._next_sweep = 0.0

    def drop(self, vote: Vote) -> None:
        """Keep a mark on disk, or raise. Any thread or process may call this."""
        with self._owner().acting():
            self._drop(vote)

    def _drop(self, vote: Vote) -> None:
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
            with os.scandir(self.path) as entries:
                return sum(map(_is_mark, entries))
        except FileNotFoundError:
            return 0

    def learn_batch(self, model: "Model") -> int:
        """Learn the oldest marks and say how many left the spool. After an error they stay."""
        owner = self._owner()
        if not self._queue:
            with owner.acting():
                self._queue.extend(self._oldest_first())
        taken = list(islice(self._queue, BATCH_MARKS))
        if marks := list(filter(None, (_read(path, owner) for path in taken))):
            outcomes = model.teach(marks, fit=False)
            note_spooled(model, marks)
            log.info("marks: %s", " ".join(f"{name}={n}" for name, n in sorted(outcomes.items())))
        for path in taken:
            with owner.acting():
                Path(path).unlink(missing_ok=True)
            self._queue.popleft()
        return len(taken)

    def _owner(self) -> Owner:
        return owner_of(self.path / "a.mark")

    def _oldest_first(self) -> list[str]:
        found, strays = [], []
        with suppress(FileNotFoundError), os.scandir(self.path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if _is_mark(entry):
                        found.append((entry.stat(follow_symlinks=False).st_mtime_ns, entry.path))
                    elif not entry.name.endswith(".stray") and (
                        not _UNFINISHED.fullmatch(entry.name) or _is_older(entry, _WRITING_SECONDS)
                    ):
                        strays.append(entry)
        self._set_aside(strays)
        if found:
            self._check()
        return [path for _, path in sorted(found)]

    def _set_aside(self, strays: list[os.DirEntry[str]]) -> None:
        """They may hold mail, so files among them are deleted when they are a day old."""
        moved = 0
        for entry in strays:
            with suppress(OSError):
                try:
                    self._strays.mkdir(mode=0o700, exist_ok=True)
                    os.rename(entry.path, self._strays / entry.name)
                except OSError:  # Another user's folder, for one, can only be renamed.
                    os.rename(entry.path, self.path / f"{time.time_ns()}.stray")
                moved += 1
        if moved:
            log.warning("spool: set aside %d that are no marks; see %s", moved, self._strays)
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _WRITING_SECONDS
            for path in (*self._strays.glob("*"), *self.path.glob("*.stray")):
                with suppress(OSError):
                    if path.lstat().st_mtime < time.time() - _STRAY_SECONDS:
                        path.unlink()

    def _check(self) -> None:
        if self.path.stat().st_mode & 0o007:
            raise ConfigError(f"any local user can reach marks in {self.path}: chmod o= it")


def _is_mark(entry: os.DirEntry[str]) -> bool:
    return entry.name.endswith(".mark") and entry.is_file(follow_symlinks=False)


def _is_older(entry: os.DirEntry[str], seconds: float) -> bool:
    return entry.stat(follow_symlinks=False).st_mtime < time.time() - seconds


def _read(path: str, owner: Owner) -> Vote | None:
    try:
        with owner.acting(), open_plain(path) as file:
            status = os.fstat(file.fileno())
            line = _FIRST_LINE.fullmatch(file.readline(2048).decode(errors="replace"))
            raw = file.read(min(status.st_size, MAX_MESSAGE_BYTES))
    except FileNotFoundError:
        return None
    except PermissionError:
        log.warning("spool: set aside %s, which the daemon may not read", printable(path))
        with owner.acting():
            os.rename(path, f"{path}.unread")
        return None
    if line and raw:
        fields: Any = line.groups()
        label, kind, source, user = fields
        # The mail user speaks for its users, never for the administrator.
        if status.st_uid in (0, os.geteuid(), owner.uid) or (kind == "mark" and user_id(user)):
            label = None if label == "forget" else label
            return Vote(read_original(raw), label, kind, user, source, cast_at=status.st_mtime)
    log.warning("spool: dropped %s, which is not a user's mark", printable(path))
    return None


class ReportAddresses:
    """Those to which users forward mail, as an attachment, to have it learned."""

    def __init__(self, settings: FeedbackSettings) -> None:
        self._settings = settings
        self._labels: dict[str, Label] = {user_id(a): "spam" for a in settings.spam_addresses}
        self._labels |= {user_id(a): "ham" for a in settings.ham_addresses}

    def is_address(self, recipient: str) -> bool:
        return user_id(recipient) in self._labels

    def votes(self, raw: bytes, recipient: str, login: str) -> list[Vote]:
        """`login` is the mail server's word on who logged in. No header can stand in for it."""
        label = self._labels.get(user_id(recipient))
        if label is None or not user_id(login):
            return []
        user = self._settings.user(login)
        return [Vote(part, label, "mark", user, "report") for part in attached_messages(raw)]
