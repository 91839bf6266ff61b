"""Changes to config files, the plan that makes them, and the journal that takes them back."""

import difflib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from nbfilter.errors import NbfilterError, SetupError


class FileEdit(NamedTuple):
    path: Path
    before: str | None
    after: str | None
    """None stands for no file."""
    mode: int = 0o644
    """Of a new file. One that exists keeps its mode and owner."""

    def diff(self) -> Iterator[str]:
        before, after = ((text or "").splitlines() for text in (self.before, self.after))
        return difflib.unified_diff(before, after, lineterm="", n=1)

    def apply(self) -> None:
        if read(self.path) != self.before:
            raise SetupError(f"{self.path} was edited meanwhile; run setup again")
        write(self.path, self.after, self.mode)


def changed(path: Path, after: str | None, mode: int = 0o644) -> list[FileEdit]:
    """The change that gives a file this text, unless it has it."""
    before = read(path)
    if before is not None:
        mode = path.stat().st_mode  # A rollback may have to make the file again.
    return [] if before == after else [FileEdit(path, before, after, mode)]


def read(path: Path) -> str | None:
    """Bytes that are not UTF-8 and line ends come back from `write` as they were."""
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except FileNotFoundError:
        return None


def write(path: Path, text: str | None, mode: int = 0o644) -> None:
    """A server that reads meanwhile sees the old text or the new. A symbolic link stays one."""
    if text is None:
        return path.unlink(missing_ok=True)
    path = path.resolve()
    make_folder(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".nbfilter-")
    try:
        with open(descriptor, "wb") as file:
            if path.exists():
                old = path.stat()
                os.fchown(descriptor, old.st_uid, old.st_gid)
                mode = old.st_mode
            os.fchmod(descriptor, mode)
            file.write(text.encode(errors="surrogateescape"))
            file.flush()
            os.fsync(descriptor)
        settle(Path(draft))
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    """The servers' users must be able to enter it, whatever root's umask is."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)


def settle(path: Path) -> None:
    """Each of Postfix's programs would wait for a file that was written a moment ago."""
    os.utime(path, (time.time() - 3,) * 2)


class Versions(msgspec.Struct):
    before: str | None
    """The text before setup first changed the file."""
    after: str | None
    """The text that setup left. None once someone else has edited the file between two runs."""


class Journal(msgspec.Struct):
    """It lies beside the config, where only root writes, because root acts on what it says."""

    files: dict[str, Versions] = {}
    units: list[str] = []
    """Those that setup turned on."""
    group: str = ""
    """The one in which it put the daemon's user."""

    @staticmethod
    def path(config_file: Path) -> Path:
        return config_file.with_name("setup.json")

    @classmethod
    def load(cls, config_file: Path) -> "Journal":
        path = cls.path(config_file)
        try:
            return msgspec.convert(json.loads(read(path) or "{}"), cls)
        except ValueError:
            raise SetupError(f"{path} is damaged; restore it, or delete it") from None

    def text(self) -> str:
        # Unlike msgspec, json can spell the surrogates that stand for stray bytes.
        return json.dumps(msgspec.to_builtins(self), indent=1) + "\n"

    def note_unit(self, unit: str) -> None:
        self.units = list(dict.fromkeys([*self.units, unit]))

    def note_changes(self, changes: Iterable[FileEdit]) -> None:
        for path, before, after, _ in changes:
            entry = self.files.setdefault(str(path), Versions(before, before))
            entry.after = after if before in (entry.before, entry.after) else None


def _nothing() -> None:
    pass


@dataclass
class Stage:
    """All that is done to one program."""

    name: str
    changes: list[FileEdit] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)
    """In words, what it does besides changing files."""
    forward: Callable[[], object] = _nothing
    """Checks the changed files and puts them in force."""
    back: Callable[[], object] = _nothing
    """Puts the old files in force again."""

    def __bool__(self) -> bool:
        return bool(self.changes or self.actions)


@dataclass
class Plan:
    config_file: Path
    journal: Journal
    """As it will be afterwards."""
    stages: list[Stage] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    """What is left to the administrator, with any config to paste."""

    def carry_out(self) -> None:
        """Raises SetupError once everything is as it was."""
        troubles: list[str] = []
        try:
            with ExitStack() as rollback:
                self._go_forward(rollback, troubles)
                rollback.pop_all()
        except (NbfilterError, OSError) as error:
            if troubles:
                outcome = f"Rolling back failed too: {'; '.join(troubles)}"
            else:
                outcome = "All changes were rolled back"
            raise SetupError(f"{error}. {outcome}.") from None

    def _go_forward(self, rollback: ExitStack, troubles: list[str]) -> None:
        def on_failure(step: Callable[[], object]) -> None:
            def attempt() -> None:
                try:
                    step()
                except (NbfilterError, OSError) as error:
                    troubles.append(str(error))

            rollback.callback(attempt)

        path = Journal.path(self.config_file)
        on_failure(partial(write, path, read(path), 0o600))
        # The journal gains before the files change and loses after, so it outlasts a crash.
        if self.journal != Journal():
            write(path, self.journal.text(), 0o600)
        for stage in filter(None, self.stages):
            on_failure(stage.back)
            for change in _in_safe_order(stage.changes):
                change.apply()
                on_failure(partial(write, change.path, change.before, change.mode))
            stage.forward()
        if self.journal == Journal():
            write(path, None)


def _in_safe_order(changes: Sequence[FileEdit]) -> list[FileEdit]:
    """A file is made before another names it, and removed after."""
    return sorted(changes, key=lambda change: (change.after is None, change.before is not None))
