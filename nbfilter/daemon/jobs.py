"""Jobs with the store, each of which can fail while the others go on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from nbfilter.daemon.counters import Job, Row
from nbfilter.errors import NbfilterError

log = logging.getLogger("nbfilter")

_JOBS: dict[Job, tuple[str, str]] = {
    "read": ("cannot read the model", "the model can be read again"),
    "spool": ("cannot learn marks, so they wait in the spool", "marks are learned again"),
    "traffic": ("cannot store the traffic counts", "traffic counts are stored again"),
    "records": ("cannot store whom users wrote to", "correspondents are stored again"),
    "log": ("cannot write the message log", "the message log is written again"),
    "cache": ("cannot keep a local copy of the model", "the local copy is kept again"),
    "fit": ("cannot fit the model, so the last one stays in use", "the model is fitted again"),
}


class Jobs:
    def __init__(self, row: Row) -> None:
        self._row = row
        self._errors: dict[Job, str] = {}

    @contextmanager
    def doing(self, job: Job) -> Iterator[None]:
        """Count every failure, but log only a change of state or of cause."""
        failure, recovery = _JOBS[job]
        try:
            yield
        except Exception as error:  # Damage can surface as any error, and other jobs must go on.
            self._row["failing", job] = 1
            self._row.add(("failures", job))
            if self._errors.get(job) != str(error):
                self._errors[job] = str(error)
                if isinstance(error, NbfilterError | OSError):
                    log.error("%s: %s", failure, error)
                else:
                    log.exception(failure)
        else:
            if self._row["failing", job]:
                self._row["failing", job] = 0
                self._errors.pop(job, None)
                log.info("%s", recovery)
