"""How workers have something stored: batches of records, sent to the keeper or the recorder.

Each stage is bounded. Past a bound, records are dropped and counted, so mail never waits.
"""

import asyncio
import socket
from collections.abc import Callable

import msgspec

from nbfilter.decide.correspondents import Letter

Record = Letter
"""What the keeper gets. A new kind joins this as a union of tagged structs."""

BATCH_BYTES = 64 * 1024
_DELAY_SECONDS = 0.05
_ROOM_BYTES = 4 * 2**20  # The kernel may grant less: see net.core.wmem_max.

_DECODER = msgspec.msgpack.Decoder(list[Record])


def channel() -> tuple[socket.socket, socket.socket]:
    """The end that all workers share, and the receiver's."""
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _ROOM_BYTES)
    for end in ends:
        end.setblocking(False)
    return ends


class Outbox:
    def __init__(self, end: socket.socket, dropped: Callable[[int], object]) -> None:
        self._end = end
        self._dropped = dropped
        self._batch: list[msgspec.Raw] = []
        self._size = 0

    def put(self, record: msgspec.Struct) -> None:
        """Only from the event loop."""
        encoded = msgspec.msgpack.encode(record)
        if len(encoded) > BATCH_BYTES:
            self._dropped(1)
            return
        if self._size + len(encoded) > BATCH_BYTES:
            self.flush()
        if not self._batch:
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, self.flush)
        self._batch.append(msgspec.Raw(encoded))
        self._size += len(encoded)

    def flush(self) -> None:
        batch, self._batch, self._size = self._batch, [], 0
        try:
            if batch:
                self._end.send(msgspec.msgpack.encode(batch))
        except OSError:
            self._dropped(len(batch))


def collect(end: socket.socket, most: int) -> list[Record]:
    """What waits at the keeper's end, until that makes `most` records or a batch more."""
    records: list[Record] = []
    while len(records) < most:
        try:
            records += _DECODER.decode(end.recv(2 * BATCH_BYTES))
        except BlockingIOError:
            break
    return records
