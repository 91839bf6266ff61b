"""The state in this process's memory, kept equal to the stored one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nbfilter.bayes.state import Change, State
from nbfilter.errors import StoreError
from nbfilter.features import hashing
from nbfilter.store.database import Database
from nbfilter.store.journal import MAX_CHANGES, Head, Journal


class Update(NamedTuple):
    version: Head
    state: State
    changes: list[Change] | None
    """Those that lead here from an earlier version. None if only the whole state does."""


class Edit:
    """Changes a state, and remembers how, as long as that is less to store than the whole."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.changes: list[Change] | None = []

    def apply(self, change: Change) -> None:
        self.state.apply(change)
        if self.changes is not None:
            self.changes.append(change)
            if len(self.changes) > MAX_CHANGES:
                self.changes = None

    def store_whole(self) -> None:
        self.changes = None

    def replace(self, state: State) -> None:
        self.state = state
        self.store_whole()


class Replica:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._journal = Journal(database)
        self._held: tuple[Head, State] | None = None

    def version(self) -> Head:
        return self._journal.head()

    def current(self) -> tuple[Head, State]:
        """The latest state, with its version."""
        if not self._held or self._held[0] != self.version():
            with self._database.reading():
                self._held = self._catch_up(self.version())
        return self._held

    def since(self, known: Head | None) -> Update:
        with self._database.reading():
            version, state = self.current()
            if version == known:
                return Update(version, state, [])
            return Update(version, state, self._journal.changes_since(known) if known else None)

    @contextmanager
    def editing(self, afresh: bool = False) -> Iterator[Edit]:
        """One transaction, in which the ledger is changed to match.

        With `afresh` the stored state is not even read, and the edit must replace it.
        """
        with self._database.writing():
            edit = Edit(State.empty(hashing.VERSION) if afresh else self.current()[1])
            # Until the commit has succeeded, what is in memory may be ahead of the store.
            held, self._held = self._held, None
            yield edit
            if edit.changes != []:
                held = self._journal.commit(edit.state, edit.changes), edit.state
        self._held = held

    def _catch_up(self, head: Head) -> tuple[Head, State]:
        if head.features_version != hashing.VERSION:
            raise StoreError(
                f"the model at {self._database.location} has another release's features; "
                "run `nbfilter init` to rebuild it, and then restart the daemon"
            )
        held, self._held = self._held, None
        if held and (changes := self._journal.changes_since(held[0])) is not None:
            for change in changes:
                held[1].apply(change)
            return head, held[1]
        return head, self._journal.load(head)
