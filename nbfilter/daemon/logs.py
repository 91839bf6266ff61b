"""One line per event on standard error, as text or JSON."""

import logging
import os
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import msgspec

from nbfilter.values import printable

_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3, "critical": 2}


class LineHandler(logging.Handler):
    def __init__(self, log_format: str) -> None:
        super().__init__()
        self._json = log_format == "json"
        self._journal = _goes_to_journal()

    def emit(self, record: logging.LogRecord) -> None:
        text = _message(record)
        self.write(record.levelname.lower(), text, {"message": text})

    def write(self, level: str, text: str, fields: Mapping[str, object]) -> None:
        """`text`, which must be printable, or in JSON the `fields`."""
        if self._json:
            entry = {"time": _timestamp(), "level": level, "pid": os.getpid()}
            entry |= {k: printable(v) if isinstance(v, str) else v for k, v in fields.items()}
            line = msgspec.json.encode(entry).decode()
        else:
            line = text if self._journal else f"{_timestamp()} {level} {text}"
        if self._journal:
            line = f"<{_PRIORITIES.get(level, 6)}>{line}"
        # One write keeps the lines of several processes apart. A full disk must not stop mail.
        with suppress(OSError):
            os.write(2, f"{line}\n".encode())


def configure(log_format: str) -> None:
    logging.basicConfig(handlers=[LineHandler(log_format)], level=logging.WARNING, force=True)
    logging.getLogger("nbfilter").setLevel(logging.INFO)
    logging.captureWarnings(True)


def _message(record: logging.LogRecord) -> str:
    text = record.getMessage()
    if record.exc_info and record.exc_info[0]:
        # Not the exception's text, which could quote a message or a password.
        frames = reversed(traceback.extract_tb(record.exc_info[2]))
        places = " < ".join(f"{os.path.basename(f.filename)}:{f.lineno}" for f in frames)
        text += f": {record.exc_info[0].__name__} at {places}"
    return printable(text)


def _timestamp() -> str:
    second, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_second(second)}.{milliseconds:03d}Z"


@lru_cache(maxsize=1)
def _second(unix_time: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(unix_time))


def _goes_to_journal() -> bool:
    stderr = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"
