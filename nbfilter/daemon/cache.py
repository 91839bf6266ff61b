"""A local copy of a PostgreSQL model, for a restart while the server is down."""

import hashlib
import os
from pathlib import Path

from nbfilter.config import Config
from nbfilter.daemon.files import replace_file
from nbfilter.store.location import redact


class ModelCache:
    """The file's time of modification is when it was last known to equal the store."""

    def __init__(self, config: Config) -> None:
        # Named for its store, so that it never stands in for another.
        name = hashlib.sha256(redact(config.db).encode()).hexdigest()[:12]
        self._path = Path(config.state_dir, f"model-{name}.cache")
        self._newest: bytes | None = None
        self._saved = False

    def load(self) -> tuple[bytes, float]:
        return self._path.read_bytes(), self._path.stat().st_mtime

    def hold(self, dump: bytes) -> None:
        self._newest, self._saved = dump, False

    def save(self, confirmed: float) -> None:
        if self._newest is None:
            return
        if not self._saved or not self._path.exists():
            replace_file(self._path, self._newest, 0o600, durable=True)
            self._saved = True
        os.utime(self._path, (confirmed, confirmed))
