"""What `doctor` says. It can take seconds, so no page waits for it."""

import logging
import threading
import time

from nbfilter.config import Config
from nbfilter.setup.checks import Diagnosis
from nbfilter.setup.doctor import examine

log = logging.getLogger("nbfilter")

_FRESH_SECONDS = 30
# To read every excerpt takes seconds, in which the pages are several times slower.
_EXCERPTS_FRESH_SECONDS = 3600
_PATIENCE_SECONDS = 0.05


class Health:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._thread: threading.Thread | None = None
        self._latest: tuple[float, list[Diagnosis]] = 0, []
        self._excerpts_due = 0.0

    def latest(self) -> tuple[float, list[Diagnosis], bool]:
        """When it was checked, what was found, and whether a new check is under way."""
        thread = self.refresh()
        thread.join(_PATIENCE_SECONDS)
        is_checking = thread.is_alive()
        return *self._latest, is_checking

    def refresh(self) -> threading.Thread:
        is_old = time.time() - self._latest[0] > _FRESH_SECONDS
        if not self._thread or (is_old and not self._thread.is_alive()):
            self._thread = threading.Thread(target=self._check, daemon=True)
            self._thread.start()
        return self._thread

    def _check(self) -> None:
        try:
            every_excerpt = time.time() >= self._excerpts_due
            found = list(examine(self._config, every_excerpt))
            if every_excerpt and not any(one[:2] == ("FAIL", "model") for one in found):
                self._excerpts_due = time.time() + _EXCERPTS_FRESH_SECONDS
        except Exception as error:
            log.exception("the health check failed")
            text = f"the check itself failed with {type(error).__name__}"
            found = [Diagnosis("warn", "health", text, "run `nbfilter doctor` as root")]
        self._latest = time.time(), found
