"""What is noted of each user beside the model: hashes and flags, and nothing from any mail."""

import time
from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

import msgspec

from nbfilter.values import Excerpt, Label, Vote, user_id

if TYPE_CHECKING:
    from nbfilter.model import Model

_MOST_SPOOLED = 5000
"""Of one user."""


class SpooledMark(NamedTuple):
    """A mark that came through the spool. It outlasts `undo`, so `sync` does not repeat it."""

    label: Label
    time_ns: int


def note_name(writer: Literal["sync", "spool", "digest", "erased"], user: str) -> str:
    """One note for each writer, so that none overwrites what another has added."""
    return f"{writer}:{short_hash(user.encode(errors='replace')):016x}"


def short_hash(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest())


def spooled_marks(model: "Model", user: str) -> dict[bytes, SpooledMark]:
    """By the key of the message, oldest first."""
    stored = model.records.note(note_name("spool", user))
    return msgspec.msgpack.decode(stored, type=dict[bytes, SpooledMark]) if stored else {}


def note_spooled(model: "Model", marks: Iterable[Vote]) -> None:
    by_user: dict[str, dict[bytes, SpooledMark]] = defaultdict(dict)
    for mark in marks:
        if mark.label and (user := user_id(mark.user)):
            by_user[user][cast(Excerpt, mark.raw).key] = SpooledMark(mark.label, time.time_ns())
    notes = {}
    for user, new in by_user.items():
        older = [entry for entry in spooled_marks(model, user).items() if entry[0] not in new]
        kept = dict([*older, *new.items()][-_MOST_SPOOLED:])
        notes[note_name("spool", user)] = msgspec.msgpack.encode(kept)
    model.records.set_notes(notes)
