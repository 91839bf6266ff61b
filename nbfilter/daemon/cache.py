"""A local copy of a PostgreSQL model, for a restart while the server is down."""

import hashlib
import os
import zlib
from collections.abc import Mapping
from pathlib import Path

from nbfilter.bayes import hashing
from nbfilter.bayes.layout import Buffer
from nbfilter.config import Config
from nbfilter.daemon.files import read_file, replace_file
from nbfilter.daemon.handover import PARTS, Part
from nbfilter.errors import DamagedModelError
from nbfilter.store.location import redact


class ModelCache:
    """A file for each part. Its time of modification is when it last equalled the store."""

    def __init__(self, config: Config) -> None:
        # Named for its store, so that it never stands in for another.
        name = hashlib.sha256(redact(config.db).encode()).hexdigest()[:12]
        self._paths = {part: Path(config.state_dir, f"{part}-{name}.cache") for part in PARTS}
        self._newest: dict[Part, Buffer] = {}
        self._saved: set[Part] = set()

    def load(self) -> tuple[dict[Part, Buffer], float]:
        dumps: dict[Part, Buffer] = {part: self._read(part) for part in PARTS}
        return dumps, min(path.stat().st_mtime for path in self._paths.values())

    def hold(self, dumps: Mapping[Part, Buffer]) -> None:
        self._newest |= dumps
        self._saved -= dumps.keys()

    def save(self, confirmed: float) -> None:
        for part, dump in self._newest.items():
            path = self._paths[part]
            if part not in self._saved or not path.exists():
                replace_file(path, b"".join((dump, _checksum(dump))), 0o600, durable=True)
                self._saved.add(part)
            os.utime(path, (confirmed, confirmed), follow_symlinks=False)

    def _read(self, part: Part) -> memoryview:
        content = memoryview(read_file(self._paths[part]))
        if content[-4:] != _checksum(content[:-4]):
            raise DamagedModelError(f"{self._paths[part]} is damaged, or of another release")
        return content[:-4]


def _checksum(dump: Buffer) -> bytes:
    return zlib.crc32(dump, hashing.VERSION).to_bytes(4)
