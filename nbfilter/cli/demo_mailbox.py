"""A next hop for the demo. It hands each message to a function and keeps nothing."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiosmtpd.smtp import SMTP, Envelope


class _Handler:
    def __init__(self, receive: Callable[[bytes], object]) -> None:
        self._receive = receive

    async def handle_DATA(self, server: SMTP, session: object, envelope: Envelope) -> str:
        self._receive(envelope.original_content or b"")
        return "250 2.0.0 Ok"


class _Server(SMTP):
    line_length_limit = 2**25


@contextmanager
def mailbox(receive: Callable[[bytes], object]) -> Iterator[int]:
    """Serve in a thread, on the free loopback port that this gives."""
    stop = threading.Event()

    async def serve() -> None:
        def session() -> SMTP:
            return _Server(_Handler(receive), hostname="localhost", enable_SMTPUTF8=True)

        server = await asyncio.get_running_loop().create_server(session, sock=sock)
        await asyncio.to_thread(stop.wait)
        server.close()

    with socket.create_server(("127.0.0.1", 0)) as sock:
        port = sock.getsockname()[1]
        thread = threading.Thread(target=lambda: asyncio.run(serve()))
        thread.start()
        try:
            yield port
        finally:
            stop.set()
            thread.join()
