"""The counters as Prometheus metrics. Every label comes from a closed set, never from mail."""

import time
from collections.abc import Iterator
from itertools import accumulate
from typing import get_args

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from nbfilter.daemon.counters import FIGURES, MESSAGES, SCORING_BOUNDS, Job, SharedCounters
from nbfilter.decide.settings import LookupOutcome
from nbfilter.protocols.admission import Fault
from nbfilter.protocols.backend import Finding
from nbfilter.values import Reason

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


class CountersCollector(Collector):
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
