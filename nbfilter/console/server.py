"""Running the console."""

import asyncio
import gc
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress

import uvicorn

from nbfilter.config import Config
from nbfilter.console import overview, rendering
from nbfilter.console.app import Console
from nbfilter.console.login import Logins
from nbfilter.daemon import logs
from nbfilter.errors import ConfigError, StoreError
from nbfilter.protocols.settings import is_loopback, parse_address


def serve(config: Config, announce: Callable[[str], object]) -> None:
    """Until SIGTERM or SIGINT. `announce` gets a login link."""
    logs.configure(config.serve.log_format)
    # A page makes many short queries, and after each would wait 5 ms for the health check's thread.
    sys.setswitchinterval(0.0002)
    with _bind(config) as sock:
        host, port = sock.getsockname()[:2]
        url = (
            config.console.url.rstrip("/")
            or f"http://{f'[{host}]' if ':' in host else host}:{port}"
        )
        logins = Logins(url, config.console.session_hours * 3600)

        async def run(console: Console) -> None:
            await console.reading.do(lambda desk: desk.model)
            rendering.compile_all()
            with suppress(StoreError):  # The pages will say what is wrong with the log.
                await console.reading.do(overview.warm_up)
            gc.freeze()  # Or every few pages would go through all that is loaded by now.
            console.health.refresh()
            logins.publish(config.state_dir)
            announce(logins.link())
            # No access log: addresses of pages hold tokens, and people's addresses.
            settings = uvicorn.Config(
                console,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=30,
            )
            await uvicorn.Server(settings).serve([sock])

        try:
            with closing(Console(config, logins, url)) as console:
                asyncio.run(run(console))
        finally:
            logins.withdraw(config.state_dir)


def _bind(config: Config) -> socket.socket:
    listen = config.console.listen
    try:
        address = parse_address(listen)
    except ValueError:
        address = ""
    if isinstance(address, str):
        raise ConfigError(f"the console cannot listen on {listen!r}; write host:port or [v6]:port")
    if not (is_loopback(address[0]) or config.console.url):
        raise ConfigError(
            f"on {listen} the console would show people's mail to the network without TLS; use an "
            "SSH tunnel, or a TLS proxy and `url` in [console], as docs/reports.md shows"
        )
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        sock = socket.create_server(address, family=family)
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {listen}: {error.strerror}; if a console is running there, "
            "`nbfilter console --link` prints a login link"
        ) from None
    # Connections inherit it. Without it a small page waits 40 ms for the header's acknowledgement.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock
