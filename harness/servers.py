"""What private instances of real servers have in common."""

import fcntl
import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

PATIENCE = 60
"""Seconds. Only a failing test waits this long."""

_given = set()
# A process claims a port by locking the byte of that number, until it ends.
_claims = os.open(
    Path(tempfile.gettempdir(), f"nbfilter-test-ports-{os.getuid()}"),
    os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW,
    0o600,
)


def free_port():
    """A port that no other test gets, and no outgoing connection: it is below their range."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe:
            try:
                fcntl.lockf(_claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _given:
            _given.add(port)
            return port


def wait_for(condition, explain=lambda: ""):
    """Return the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain\n{explain()}"
        time.sleep(0.02)
    return value


def is_listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def program_for_root(name):
    path = shutil.which(name, path=os.environ.get("PATH", "") + ":/usr/sbin")
    if not path:
        pytest.skip(f"{name} is not installed")
    if os.geteuid() != 0:
        pytest.skip(f"only root can start a private {name}")
    return path


def public_folder():
    """A temporary folder with a short path that, unlike `tmp_path`, other users can enter."""
    folder = Path(tempfile.mkdtemp(prefix="nbfilter-"))
    folder.chmod(0o755)
    return folder


class PrivateServer:
    """A master process in the foreground, whose `folder` holds its `log` and goes when it ends."""

    def _start(self, command, port, host="127.0.0.1", **options):
        self._master = subprocess.Popen(command, **options)
        try:
            wait_for(lambda: self._master.poll() is not None or is_listening(port, host), self.log)
            assert self._master.poll() is None, self.log()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._master.terminate()
        self._master.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def pid(self):
        return self._master.pid

    def log(self):
        return (self.folder / "log").read_text(errors="replace")
