"""The milter protocol's numbers, and the frames that a filter sends.

A frame is a 32-bit length, a one-letter command and its data. Strings end in NUL.
"""

import struct
from collections.abc import Mapping, Sequence

VERSION = 6

# What the mail server sends.
NEGOTIATE, MACROS, CONNECT, HELO, MAIL, RCPT, DATA, UNKNOWN = b"ODCHMRTU"
HEADER, END_OF_HEADERS, BODY, END_OF_MESSAGE, ABORT, QUIT, NEXT_CLIENT = b"LNBEAQK"

# The actions that a filter must ask for.
ADD_HEADERS, DELETE_RECIPIENTS, CHANGE_HEADERS = 0x01, 0x08, 0x10
EDIT_HEADERS = ADD_HEADERS | CHANGE_HEADERS

# The options by which a filter declines a step, and those by which it does not answer one.
SKIP = {END_OF_HEADERS: 0x40, UNKNOWN: 0x100}
NO_REPLY = {HEADER: 0x80, CONNECT: 0x1000, HELO: 0x2000, MAIL: 0x4000, RCPT: 0x8000, BODY: 0x80000}
KEEP_LEADING_SPACE = 0x100000
# DATA is answered on purpose. The reply carries TCP's acknowledgement of the envelope, without
# which Postfix would hold back the message for the 40 ms of a delayed one.
OPTIONS = sum(SKIP.values()) | sum(NO_REPLY.values()) | KEEP_LEADING_SPACE

NUMBER = struct.Struct("!I")
NEGOTIATION = struct.Struct("!III")
"""Version, actions, options."""


def frame(command: bytes, data: bytes = b"") -> bytes:
    return NUMBER.pack(len(data) + 1) + command + data


CONTINUE = frame(b"c")
ACCEPT = frame(b"a")
DISCARD = frame(b"d")


def negotiation(version: int, actions: int, options: int) -> bytes:
    return frame(b"O", NEGOTIATION.pack(version, actions, options))


def refusal(smtp_reply: str) -> bytes:
    return frame(b"y", smtp_reply.encode() + b"\0")


def delete_recipient(address: str) -> bytes:
    return frame(b"-", f"<{address}>\0".encode())


def change_header(name: bytes, index: int, value: bytes) -> bytes:
    """`index` counts the headers of this name from 1. An empty value deletes the header."""
    return frame(b"m", b"%b%b\0%b\0" % (NUMBER.pack(index), name, value))


def delete_headers(counts: Mapping[bytes, int]) -> bytes:
    # Last first, as Postfix numbers the remaining ones anew after each deletion.
    return b"".join(
        change_header(name, index, b"")
        for name, count in counts.items()
        for index in range(count, 0, -1)
    )


def prepend_headers(headers: Sequence[tuple[str, str]], space: str) -> bytes:
    return b"".join(
        [frame(b"i", f"\0\0\0\0{name}\0{space}{value}\0".encode()) for name, value in headers[::-1]]
    )


PROBE = negotiation(VERSION, EDIT_HEADERS | DELETE_RECIPIENTS, OPTIONS), b"\0\0\0\x0dO"
"""What to send to a listener, and how its answer begins if it is well."""
