"""From a bound socket and its settings to a running server."""

import asyncio
import socket
from collections.abc import Callable
from importlib import import_module

from nbfilter.protocols.backend import Backend
from nbfilter.protocols.settings import Listener

_PACKAGES = {"smtp": "smtp", "lmtp": "smtp", "milter": "milter", "spamd": "spamd"}


def protocol_factory(listener: Listener, backend: Backend) -> Callable[[], asyncio.BaseProtocol]:
    """Needs no event loop. Raises ConfigError if a file that the listener names is unusable."""
    module = import_module(f"nbfilter.protocols.{_PACKAGES[listener.protocol]}.server")
    factory: Callable[[], asyncio.BaseProtocol] = module.protocol_factory(listener, backend)
    return factory


async def start(sock: socket.socket, listener: Listener, backend: Backend) -> asyncio.Server:
    """To stop, close the server and then await `backend.admission.drain()`."""
    factory = protocol_factory(listener, backend)
    # Unlike create_unix_server, this leaves a socket's file to whoever bound it.
    return await asyncio.get_running_loop().create_server(
        factory, sock=sock, backlog=socket.SOMAXCONN
    )
