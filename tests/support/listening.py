"""One listener in a thread of the test, so that its gate can be seen and its scores chosen."""

import asyncio
import re
import socket
import threading

import uvloop

from nbfilter import policy
from nbfilter.frontends import listeners
from nbfilter.frontends.gate import Gate
from nbfilter.frontends.settings import Limits, Listener
from nbfilter.settings import Thresholds
from nbfilter.values import Result
from tests.support.servers import PATIENCE, wait_for


def scoring(points, fields=b"Subject: hi\r\n"):
    """A message to which `Listening` gives these points."""
    return b"%b\r\n%r points\r\n" % (fields, points)


class Listening:
    """Keyword arguments are keys of the listener. On exit, the gate must have let go of all."""

    def __init__(self, protocol, limits=None, **listener):
        self.listener = Listener(protocol=protocol, **listener)
        self.scored, self.faults, self.marks, self._errors = [], [], [], []
        self.gate = Gate(Thresholds(), Limits(**limits or {}))
        self.gate.scorer = self
        self.gate.spool = self.marks.append
        self.gate.observer.fault = self.faults.append

    def classify_for(self, raw, users):
        self.scored.append((raw, *users))
        points = float(re.search(rb"(\S+) points", raw)[1])
        verdict = policy.verdict(points, self.gate.thresholds)
        return [Result(verdict, 0.5, points, "model", points >= self.gate.thresholds.reject)]

    def __enter__(self):
        sock = socket.create_server(("127.0.0.1", 0))
        self.port = sock.getsockname()[1]
        self._loop = uvloop.new_event_loop()
        self._loop.set_exception_handler(lambda _, context: self._errors.append(context))
        self._server = self._loop.run_until_complete(
            listeners.start(sock, self.listener, self.gate)
        )
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def drain(self):
        """Begin to stop, as on SIGTERM. Returns a future."""
        drained = asyncio.run_coroutine_threadsafe(self.gate.drain(), self._loop)
        wait_for(lambda: self.gate.draining)
        return drained

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self.drain().result(PATIENCE)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        assert (self.gate.buffered, self._errors) == (0, [])
