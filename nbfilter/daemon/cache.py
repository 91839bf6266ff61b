"""A local copy of a PostgreSQL model, for a restart while the server is down."""

import hashlib
import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbfilter.bayes.state import Buffer, Change, State
from nbfilter.config import Config
from nbfilter.daemon.files import read_file, replace_file
from nbfilter.daemon.handover import PARTS, Part
from nbfilter.decision.scorer import Scorer
from nbfilter.errors import DamagedModelError
from nbfilter.store.journal import MAX_CHANGES, decode_changes, encode_changes
from nbfilter.store.location import redact

_STATE_CHECKSUM = slice(8)
"""A state's dump begins with it. The file of changes does too, to name the state they follow."""


class ModelCache:
    """A file for each part, and one for the latest changes, so that a mark writes only that.

    Their time of modification is when they last equalled the store.
    """

    def __init__(self, config: Config) -> None:
        # Named for its store, so that it never stands in for another.
        name = hashlib.sha256(redact(config.db).encode()).hexdigest()[:12]
        self._paths = {
            part: Path(config.state_dir, f"{part}-{name}.cache") for part in (*PARTS, "changes")
        }
        self._settings = config.model
        self._newest: dict[str, Buffer] = {}
        self._changes: list[Change] = []
        self._saved: set[str] = set()

    def load(self) -> tuple[dict[Part, Buffer], float]:
        dumps: dict[Part, Buffer] = {part: self._read(part) for part in PARTS}
        Scorer.load(dumps["model"], self._settings)  # It refuses one of another release.
        state, changes = State.over(dumps["model"]), self._read("changes")
        # After a crash between two writes, the state already has these changes.
        if changes[_STATE_CHECKSUM] == dumps["model"][_STATE_CHECKSUM]:
            for change in decode_changes(changes[_STATE_CHECKSUM.stop :]):
                state.apply(change)
            dumps["model"] = state.dump()
        return dumps, min(path.stat().st_mtime for path in self._paths.values())

    def hold(self, dumps: Mapping[Part, Buffer], changes: Sequence[Change], state: State) -> None:
        """`changes` led to `state`, unless `dumps` has it whole."""
        new: dict[str, Buffer] = dict(dumps.items())
        self._changes += changes
        if "model" not in new and len(self._changes) > MAX_CHANGES:
            new["model"] = state.dump()
        if "model" in new:
            self._changes = []
        self._newest |= new
        self._saved -= new.keys()
        if changes or "model" in new:
            self._saved.discard("changes")

    def save(self, confirmed: float) -> None:
        if not self._newest:
            return
        for part, path in self._paths.items():
            if part not in self._saved or not path.exists():
                dump = self._dump_changes() if part == "changes" else self._newest[part]
                replace_file(path, b"".join((dump, _checksum(dump))), 0o600, durable=True)
                self._saved.add(part)
            os.utime(path, (confirmed, confirmed), follow_symlinks=False)

    def _dump_changes(self) -> bytes:
        return bytes(self._newest["model"][_STATE_CHECKSUM]) + encode_changes(self._changes)

    def _read(self, part: str) -> memoryview:
        content = memoryview(read_file(self._paths[part]))
        if content[-4:] != _checksum(content[:-4]):
            raise DamagedModelError(f"{self._paths[part]} is damaged")
        return content[:-4]


def _checksum(dump: Buffer) -> bytes:
    return zlib.crc32(dump).to_bytes(4)
