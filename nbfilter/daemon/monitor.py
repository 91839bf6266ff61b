"""The process that answers /metrics and /health, so that no scrape delays mail."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any, get_args

import msgspec
from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from nbfilter.daemon.children import accept_sigterm
from nbfilter.daemon.health import FIGURES, MESSAGES, SCORING_BOUNDS, Job, SharedCounters, assess
from nbfilter.decide.settings import LookupOutcome
from nbfilter.protocols.admission import Fault
from nbfilter.protocols.backend import Finding
from nbfilter.values import Reason

MOST_CLIENTS = 32

Counter = CounterMetricFamily
Gauge = GaugeMetricFamily

# Kind, name, cell, help.
_PLAIN: list[tuple[type[Counter | Gauge], str, str, str]] = [
    (Counter, "message_bytes", "bytes", "Bytes of mail judged."),
    (Gauge, "connections", "connections", "Open client connections."),
    (Gauge, "buffered_bytes", "buffered", "Bytes of mail in memory."),
    (Gauge, "workers", "workers", "Workers that are serving."),
    (Gauge, "workers_wanted", "workers_wanted", "Workers that should be."),
    (Counter, "restarts", "restarts", "Child processes that ended unasked."),
    (Gauge, "reload_failed", "reload_failed", "1 if the last SIGHUP met a bad config."),
    (Gauge, "model_ready", "model_ready", "1 if the model in memory has learned enough to tag."),
    (Counter, "model_loads", "model_loads", "Models handed to the workers."),
    (Counter, "fits", "fits", "Fits of the model by this daemon."),
    (Counter, "spooled_marks", "marks_learned", "Marks that have left the spool."),
    (Counter, "log_rows", "log_rows", "Rows written to the message log."),
    (Counter, "log_dropped", "log_dropped", "Rows that the message log had to drop."),
    (Gauge, "spool_backlog", "spool_backlog", "Marks that wait in the spool."),
]
# Kind, name, cell, label, its values, help.
_LABELLED: list[tuple[type[Counter | Gauge], str, str, str, object, str]] = [
    (Counter, "reasons", "reason", "reason", Reason, "Messages, by what decided the verdict."),
    (Counter, "faults", "fault", "kind", Fault, "Faults and limits met while serving."),
    (Counter, "dns_lookups", "dns", "outcome", LookupOutcome, "Look-ups, by what became of them."),
    (Counter, "senders", "sender", "finding", Finding, "Messages, by what the checks found."),
    (Gauge, "store_failing", "failing", "job", Job, "1 while this use of the store fails."),
    (Counter, "store_failures", "failures", "job", Job, "Failed uses of the store."),
]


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


class CountersCollector(Collector):
    """Every label comes from a closed set, never from mail."""

    def __init__(self, counters: SharedCounters) -> None:
        self._counters = counters

    def collect(self) -> Iterator[Metric]:
        totals = self._counters.totals()
        labels = ["protocol", "verdict", "disposition"]
        messages = Counter("nbfilter_messages", "Messages judged.", labels=labels)
        for cell in MESSAGES:
            messages.add_metric(cell, totals[cell])
        yield messages
        for kind, name, plain_cell, text in _PLAIN:
            yield kind(f"nbfilter_{name}", text, totals[plain_cell])
        for kind, name, group, label, values, text in _LABELLED:
            family = kind(f"nbfilter_{name}", text, labels=[label])
            for value in get_args(values):
                family.add_metric([value], totals[group, value])
            yield family
        counts = accumulate(totals["scoring", n] for n in range(len(SCORING_BOUNDS)))
        yield HistogramMetricFamily(
            "nbfilter_scoring_seconds",
            "Time to score a message.",
            buckets=list(zip(map(floatToGoString, SCORING_BOUNDS), counts, strict=True)),
            sum_value=totals["scoring_seconds"],
        )
        yield Gauge(
            "nbfilter_model_staleness_seconds",
            "Time since the model in memory was last known to equal the store's.",
            max(0.0, time.time() - totals["model_confirmed"]),
        )
        yield Gauge(
            "nbfilter_fit_overdue_seconds",
            "Time for which votes have waited for a fit.",
            max(0.0, time.time() - since) if (since := totals["behind_since"]) else 0.0,
        )
        yield Gauge(
            "nbfilter_last_message_timestamp_seconds",
            "When the last message was judged.",
            self._counters.highest("last_message"),
        )
        for name in FIGURES:
            if totals["figure_known", name]:
                text = "From the latest run of `nbfilter report`."
                yield Gauge(f"nbfilter_report_{name}", text, totals["figure", name])
