"""What is noted of each user beside the model: hashes and flags, and nothing from any mail."""

import time
from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from typing import TYPE_CHECKING, Literal, NamedTuple, cast, get_args

import msgspec

from nbfilter.values import Excerpt, Label, Vote, user_id

if TYPE_CHECKING:
    from nbfilter.model import Model

# One note for each writer, so that neither overwrites what the other has added.
Writer = Literal["sync", "spool"]

MAX_RECEIPTS = 5000
"""Of one user."""


class Receipt(NamedTuple):
    """A mark that came through the spool. It outlasts `undo`, so `sync` does not repeat it."""

    label: Label
    time_ns: int


def note_name(writer: Writer | Literal["digest", "erased"], user: str) -> str:
    return f"{writer}:{short_hash(user.encode(errors='replace')):016x}"


def short_hash(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest())


def receipts(model: "Model", user: str) -> dict[bytes, Receipt]:
    """By the key of the message, oldest first."""
    stored = model.records.note(note_name("spool", user))
    return msgspec.msgpack.decode(stored, type=dict[bytes, Receipt]) if stored else {}


def add_receipts(model: "Model", marks: Iterable[Vote]) -> None:
    by_user: dict[str, dict[bytes, Receipt]] = defaultdict(dict)
    for mark in marks:
        if mark.label and (user := user_id(mark.user)):
            by_user[user][cast(Excerpt, mark.raw).key] = Receipt(mark.label, time.time_ns())
    notes = {}
    for user, new in by_user.items():
        older = [entry for entry in receipts(model, user).items() if entry[0] not in new]
        kept = dict([*older, *new.items()][-MAX_RECEIPTS:])
        notes[note_name("spool", user)] = msgspec.msgpack.encode(kept)
    model.records.set_notes(notes)


def erase(model: "Model", user: str) -> None:
    model.close_mailbox(user)
    model.records.set_notes({note_name(writer, user): None for writer in get_args(Writer)})
