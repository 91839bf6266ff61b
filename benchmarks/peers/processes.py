"""Starting and stopping servers, in a network that reaches nothing."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click

HOST = "127.0.0.1"
PATIENCE = 300

Command = Sequence[str | Path]


def program(name: str) -> str:
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return path
    raise click.ClickException(f"{name} is not installed; see docs/benchmarks.md")


def leave_the_network() -> None:
    """Start this command afresh with only loopback, so that no peer can contact anything."""
    if os.environ.get("BENCHMARK_NETWORK") == os.readlink("/proc/self/ns/net"):
        return
    if os.geteuid() != 0:
        raise click.ClickException("only root can give the peers a network of their own")
    script = (
        'export BENCHMARK_NETWORK=$(readlink /proc/self/ns/net); "$0" link set lo up && exec "$@"'
    )
    unshare = [program("unshare"), "--net", "sh", "-c", script, program("ip")]
    os.execv(unshare[0], [*unshare, sys.executable, *sys.orig_argv[1:]])


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def server(command: Command, port: int, log: Path) -> Iterator[int]:
    """Run a server until the block ends. Gives its process id once it listens."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                said = log.read_text(errors="replace")[-2000:]
                raise click.ClickException(f"{command[0]} did not start:\n{said}")
            time.sleep(0.05)
        yield process.pid
    finally:
        # Its state is thrown away, and rspamd takes many seconds to stop politely.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
