"""One listener in a thread of the test, so that its backend can be seen and its scores chosen."""

import asyncio
import re
import socket
import threading

import uvloop

from harness.servers import PATIENCE, wait_for
from nbfilter.daemon import worker
from nbfilter.decide.decide import Decider
from nbfilter.decide.index import Index
from nbfilter.decide.scorer import Score
from nbfilter.decide.settings import Rulebook
from nbfilter.protocols.backend import Backend, Observer
from nbfilter.protocols.settings import Limits, Listener
from nbfilter.settings import Thresholds


def scoring(points, fields=b"Subject: hi\r\n"):
    """A message to which `Listening` gives these points."""
    return b"%b\r\n%r points\r\n" % (fields, points)


class Listening:
    """Keyword arguments are keys of the listener. On exit, the backend must have let go of all."""

    def __init__(self, protocol, limits=None, **listener):
        self.listener = Listener(protocol=protocol, **listener)
        self.scored, self.faults, self.marks, self._errors = [], [], [], []
        self.backend = Backend(None, Limits(**limits or {}), Observer())
        self.admission = self.backend.admission
        self.configure()
        self.backend.spool = self.marks.append
        self.backend.observer.fault = self.backend.admission.fault = self._count

    def configure(self, **rulebook):
        index = Index.empty()
        self.backend.decider = Decider(self, index, Thresholds(), Rulebook(**rulebook))

    def _count(self, fault, cause):
        self.faults.append(fault)
        Observer().fault(fault, cause)

    # It stands in for the scorer.

    not_ready_reason, authserv_ids = None, ()

    def scores(self, excerpts, _):
        self.scored += excerpts
        return [Score(points, points) for points in map(self.points, excerpts)]

    def points(self, excerpt):
        return float(re.search(rb"(\S+) points", excerpt.text)[1])

    def probability(self, score):
        return 0.5

    def __enter__(self):
        sock = socket.create_server(("127.0.0.1", 0))
        self.port = sock.getsockname()[1]
        self._loop = uvloop.new_event_loop()
        self._loop.set_exception_handler(lambda _, context: self._errors.append(context))
        self._server = self._loop.run_until_complete(
            worker.listen(sock, self.listener, self.backend)
        )
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def drain(self):
        """Begin to stop, as on SIGTERM. Returns a future."""
        drained = asyncio.run_coroutine_threadsafe(self.admission.drain(), self._loop)
        wait_for(lambda: self.admission.draining)
        return drained

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self.drain().result(PATIENCE)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        assert (self.admission.buffered, self._errors) == (0, [])
