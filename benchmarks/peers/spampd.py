"""spampd: an SMTP proxy that runs SpamAssassin's local rules."""

import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.peers.processes import HOST, program, server

SYSLOG_PORT = 514


def is_installed() -> bool:
    return Path("/usr/sbin/spampd").exists()


@contextmanager
def running(port: int, next_hop: int) -> Iterator[int]:
    """Gives its process id."""
    # It needs a syslog to start. In our own network that is a socket which nobody reads.
    with socket.socket(type=socket.SOCK_DGRAM) as syslog, TemporaryDirectory() as folder:
        syslog.bind((HOST, SYSLOG_PORT))
        shutil.chown(folder, "mail", "mail")
        command = [
            program("spampd"),
            *("--local-only", "--tagall", "--maxsize=4096", "--nodetach", "--logsock=inet"),
            *(f"--host={HOST}:{port}", f"--relayhost={HOST}:{next_hop}"),
            f"--pid={folder}/pid",
        ]
        with server(command, port, Path(folder, "log")) as pid:
            yield pid
