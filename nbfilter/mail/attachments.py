"""The text of PDF files, and the pages and PDF files inside a zip or a winmail.dat.

Strangers make these files, and native code reads them. So each is read in a process of its own,
which `sandbox` forks. It is started when the first file comes. Any number of threads may ask it.
"""

import logging
import os
import socket
import subprocess
import sys
import threading
from typing import Literal

import msgspec

Content = tuple[Literal["text", "page", "links"], bytes]
"""All but a page is in UTF-8."""

MAX_FILE_BYTES = 10 * 1024 * 1024
# For a process that waits, or gets no turn. One that works meets its limit on CPU much sooner.
MAX_SECONDS = 5

log = logging.getLogger("nbfilter")

_MAX_ANSWER_BYTES = 4 * 1024 * 1024
_START = "import sys; sys.path[:] = sys.argv[1:]; from nbfilter.mail.sandbox import serve; serve()"


class Client:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def read(self, data: bytes | memoryview, encoding: bytes = b"") -> list[Content]:
        """Takes the file in its transfer encoding. Nothing, if it cannot be read in the limits."""
        if len(data) > 4 * MAX_FILE_BYTES:
            return []
        try:
            channel = self._connect()
        except OSError as error:
            log.warning("an attachment is not read, as no process can be started for it: %s", error)
            return []
        try:
            with channel, channel.makefile("rb") as answer:
                channel.sendall(b" ".join(encoding.split()) + b"\n")
                channel.sendall(data)
                channel.shutdown(socket.SHUT_WR)
                return msgspec.msgpack.decode(answer.read(_MAX_ANSWER_BYTES), type=list[Content])
        except (OSError, msgspec.DecodeError) as error:
            log.warning("an attachment is not read, as its reader crashed or met a limit")
            if isinstance(error, TimeoutError):  # The server itself may be stuck.
                self.close()
            return []

    def close(self) -> None:
        """Files that are being read are read to the end."""
        with self._lock:
            if self._server:
                (process, control), self._server = self._server, None
                control.close()
                process.kill()
                process.wait()

    def _connect(self) -> socket.socket:
        with self._lock:
            if self._server and self._server[0].poll() is not None:
                self.close()
            _, control = self._server or self._start()
            ours, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(control, [b"!"], [theirs.fileno()])
        ours.settimeout(MAX_SECONDS)
        return ours

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        control, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START, *map(os.path.abspath, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                # The rest of the environment may hold the database's password.
                env={name: it for name, it in os.environ.items() if name == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )
        self._server = process, control
        control.settimeout(MAX_SECONDS)
        if not control.recv(1):
            raise OSError("it ended at once; install nbfilter again")
        return self._server


CLIENT = Client()
