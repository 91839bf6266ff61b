"""How one copy of the model reaches every worker: as a sealed file in memory.

The keeper writes it and sends its descriptor to the supervisor, which passes it on to the workers
and keeps it for those yet to start. They map it. The kernel frees it when the last one lets go.
"""

import fcntl
import mmap
import os
import socket
from typing import NamedTuple

_SEALS = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW


class Parcel(NamedTuple):
    fd: int | None
    """None when there is no model to be had for now."""
    refusal: str = ""
    """Why there never will be one, so that the daemon should not start."""


def channel() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)


def seal(dump: bytes) -> int:
    fd = os.memfd_create("nbfilter-model", os.MFD_ALLOW_SEALING)
    try:
        with open(fd, "wb", closefd=False) as file:
            file.write(dump)
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, _SEALS)
    except OSError:
        os.close(fd)
        raise
    return fd


def view(fd: int) -> mmap.mmap:
    # Older kernels refuse a shared mapping of a sealed file. Unwritten private pages are shared.
    return mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ)


def send(end: socket.socket, parcel: Parcel) -> None:
    socket.send_fds(
        end, [parcel.refusal.encode(errors="replace")], [] if parcel.fd is None else [parcel.fd]
    )


def receive(end: socket.socket) -> Parcel | None:
    """The next parcel on a non-blocking end, if there is one. The caller closes its descriptor."""
    try:
        text, fds, _, _ = socket.recv_fds(end, 4096, 1)
    except BlockingIOError:
        return None
    return Parcel(fds[0] if fds else None, text.decode(errors="replace"))
