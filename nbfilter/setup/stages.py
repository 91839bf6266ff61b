"""Carrying out a plan, one program at a time, and taking it back if any of them objects."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from nbfilter.errors import NbfilterError, SetupError
from nbfilter.setup.changes import FileEdit, Journal, read, write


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
