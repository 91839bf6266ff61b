"""What the daemon's processes send one another. No worker ever waits for a channel.

To the workers goes one copy of what decisions need, as a parcel of files in memory. The keeper
writes them and sends their descriptors to the supervisor, which passes them on and keeps them for
workers yet to start. Workers map them, and the kernel frees a file when the last one lets go. A
parcel has all its files, but only those that changed are new.

From the workers go batches of what is to be stored: letters to the keeper, and log entries to the
recorder. Each stage is bounded, and what is past a bound is dropped and counted.
"""

import fcntl
import mmap
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

import msgspec

from nbfilter.bayes.layout import Buffer

Part = Literal["model", "index", "news"]
PARTS: tuple[Part, ...] = get_args(Part)

_UNCHANGING = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_WRITE

_BATCH_BYTES = 64 * 1024
_ROOM_BYTES = 4 * 2**20  # The kernel may grant less: see net.core.wmem_max.
# One item may be larger than a batch, as the entry of mail to a thousand long addresses is.
_ITEM_BYTES = 384 * 1024


class News(msgspec.Struct):
    """The small part, which changes with each letter that a user sends."""

    authserv_ids: tuple[str, ...]
    secret: bytes
    recent_rows: dict[int, bytes]


class Parcel(NamedTuple):
    files: tuple[int, ...] = ()
    """One for each of PARTS, or none when there is no model to be had for now."""
    refusal: str = ""
    """Why there never will be one, so that the daemon should not start."""

    def close(self) -> None:
        for fd in self.files:
            os.close(fd)


def parcel_channel() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)


def seal(part: Part, dump: Buffer) -> int:
    fd = os.memfd_create(f"nbfilter-{part}", os.MFD_ALLOW_SEALING)
    try:
        with open(fd, "wb", closefd=False) as file:
            file.write(dump)
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, _UNCHANGING)
    except OSError:
        os.close(fd)
        raise
    return fd


def view(fd: int) -> mmap.mmap:
    # Older kernels refuse a shared mapping of a sealed file. Unwritten private pages are shared.
    return mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ)


def send_parcel(end: socket.socket, parcel: Parcel) -> None:
    socket.send_fds(end, [parcel.refusal.encode(errors="replace")], parcel.files)


def receive_parcel(end: socket.socket) -> Parcel | None:
    """The next parcel on a non-blocking end, if there is one. The caller closes it."""
    try:
        text, fds, _, _ = socket.recv_fds(end, 4096, len(PARTS))
    except BlockingIOError:
        return None
    return Parcel(tuple(fds), text.decode(errors="replace"))


def batch_channel() -> tuple[socket.socket, socket.socket]:
    """The end that all workers share, and the receiver's."""
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _ROOM_BYTES)
    return ends


def send_batches(end: socket.socket, items: Iterable[bytes]) -> int:
    """`items` are in MessagePack. Returns how many items were dropped."""
    batches: list[list[msgspec.Raw]] = []
    dropped, room = 0, 0
    for item in items:
        if len(item) > _ITEM_BYTES:
            dropped += 1
            continue
        if len(item) > room:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(msgspec.Raw(item))
        room -= len(item)
    for batch in batches:
        try:
            end.send(msgspec.msgpack.encode(batch))
        except OSError:
            dropped += len(batch)
    return dropped


def waiting_batches(end: socket.socket) -> Iterator[bytes]:
    """Each is a list in MessagePack."""
    with suppress(BlockingIOError):
        while True:
            yield end.recv(_ITEM_BYTES + 1)
