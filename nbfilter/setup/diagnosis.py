"""One line of what `doctor` says."""

import time
from datetime import timedelta
from typing import Literal, NamedTuple


class Diagnosis(NamedTuple):
    state: Literal["ok", "warn", "FAIL"]
    topic: str
    text: str
    remedy: str = ""


def failure(topic: str, message: object) -> Diagnosis:
    """From a message that ends in its own remedy, as errors do."""
    cause, _, remedy = str(message).rpartition("; ")
    return Diagnosis("FAIL", topic, cause or remedy, remedy if cause else "mend that and try again")


def age(when: float) -> str:
    seconds = max(0, round(time.time() - when))
    return f"{seconds} s" if seconds < 120 else str(timedelta(seconds=seconds))
