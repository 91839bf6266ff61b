"""The process that fits the model whenever the votes have changed. The keeper goes on meanwhile."""

import logging
import signal
import time
from contextlib import suppress

from nbfilter.config import Config
from nbfilter.daemon.children import accept_sigterm
from nbfilter.daemon.health import Jobs, Row
from nbfilter.errors import StoreError
from nbfilter.model import Model

log = logging.getLogger("nbfilter")

# In seconds:
POLL = 0.3
RETRY = 2.0
LOCK_WAIT = 30.0


def keep_fitting(config: Config, row: Row) -> None:
    """Until SIGTERM, which gives up a fit under way, so that the next daemon need not wait."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    jobs = Jobs(row)
    with suppress(KeyboardInterrupt):
        accept_sigterm()
        while True:
            # The keeper reports a store that cannot be read.
            with suppress(StoreError), Model.open(config.db, wait=LOCK_WAIT) as model:
                while True:
                    _fit_if_due(model, jobs, row)
            time.sleep(RETRY)


def _fit_if_due(model: Model, jobs: Jobs, row: Row) -> None:
    head = model.head()
    row["behind_since"] = (head.due_at or 0) if head.is_due else 0
    # A failure stands until a fit has ended, be it another relay's.
    if (head.is_due and not head.is_resting) or (row["failing", "fit"] and not head.is_due):
        with jobs.doing("fit"):
            if model.fit(in_turn=True):
                row.add("fits")
                log.info("fitted the model in %.1f s of CPU", model.head().cpu_seconds)
    time.sleep(RETRY if row["failing", "fit"] else POLL)
