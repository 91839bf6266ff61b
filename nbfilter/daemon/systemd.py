"""The daemon's side of sd_notify(3) and sd_listen_fds(3)."""

import os
import socket
import time
from contextlib import suppress

_FIRST_FD = 3


class Notifier:
    """Does nothing unless a service manager listens."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._watchdog = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
        self._fed = 0.0

    def send(self, *assignments: str) -> None:
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with suppress(OSError), socket.socket(socket.AF_UNIX, kind) as sender:
                sender.sendto("\n".join(assignments).encode(), self._address)

    def feed_watchdog(self) -> None:
        now = time.monotonic()
        if self._watchdog and now - self._fed > self._watchdog / 4:
            self._fed = now
            self.send("WATCHDOG=1")


def activated_sockets() -> list[socket.socket]:
    """The listening sockets that a socket unit passed to this process."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    count = int(os.environ.get("LISTEN_FDS") or 0)
    return [socket.socket(fileno=_FIRST_FD + n) for n in range(count)]
