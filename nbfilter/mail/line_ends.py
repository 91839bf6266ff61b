"""Line ends, by ways that are quicker than searching for two bytes."""

import numpy as np


def all_crlf(text: bytes) -> bool:
    """Whether CR and LF occur only as pairs."""
    if text.startswith(b"\n") or text.endswith(b"\r"):
        return False
    array = np.frombuffer(text, np.uint8)
    # Not `==`: with that on arrays, memory grows without end under the fuzzer's instrumentation.
    return np.array_equal(np.equal(array[:-1], ord("\r")), np.equal(array[1:], ord("\n")))


def to_lf(text: bytes) -> bytes:
    """Each CRLF as LF. A bare CR stays."""
    if b"\r" not in text:
        return text
    return text.replace(b"\r", b"") if all_crlf(text) else text.replace(b"\r\n", b"\n")
