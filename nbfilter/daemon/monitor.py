"""The process that answers /metrics and /health, so that no scrape delays mail."""

import socket
import threading
from contextlib import suppress
from typing import Any

import msgspec
from prometheus_client import CollectorRegistry, MetricsHandler

from nbfilter.daemon.children import accept_sigterm
from nbfilter.daemon.counters import SharedCounters
from nbfilter.daemon.health import assess
from nbfilter.daemon.metrics import CountersCollector

MOST_CLIENTS = 32


def serve(sock: socket.socket, counters: SharedCounters) -> None:
    metrics = CollectorRegistry()
    metrics.register(CountersCollector(counters))
    places = threading.Semaphore(MOST_CLIENTS)

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path == "/health":
                health = assess(counters)
                # A store that is down must not take every relay out of a load balancer.
                status = "down" if not health.workers else "degraded" if health.problems else "ok"
                body = msgspec.json.encode({"status": status} | msgspec.structs.asdict(health))
                self._answer(200 if health.workers else 503, "application/json", body + b"\n")
            else:
                self._answer(404, "text/plain", b"Try /metrics or /health.\n")

        def _answer(self, code: int, content_type: str, body: bytes) -> None:
            self.send_response_only(code)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    # No server class of the library's bounds its threads, or takes an inherited socket.
    def answer(client: socket.socket) -> None:
        no_server: Any = None
        try:
            with client, suppress(OSError):
                Handler(client, ("", 0), no_server)
        finally:
            places.release()

    accept_sigterm()
    sock.setblocking(True)
    while places.acquire():
        threading.Thread(target=answer, args=[sock.accept()[0]], daemon=True).start()
