"""How workers have something stored: in batches, sent to the keeper or the recorder.

Each stage is bounded. Past a bound, items are dropped and counted, so mail never waits.
"""

import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

_BATCH_BYTES = 64 * 1024
_ROOM_BYTES = 4 * 2**20  # The kernel may grant less: see net.core.wmem_max.
# One item may be larger than a batch, as the entry of mail to a thousand long addresses is.
_ITEM_BYTES = 384 * 1024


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
