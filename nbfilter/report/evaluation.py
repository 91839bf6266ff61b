"""The figures of one scored set: what the text, the page and the JSON all show."""

import time
from typing import Any

from nbfilter.report.advice import Advice, Cut, advise
from nbfilter.report.history import Run
from nbfilter.report.live import Live
from nbfilter.report.measures import Confusion, Rate
from nbfilter.report.scored_set import ScoredSet, Scores
from nbfilter.report.settings import ReportSettings
from nbfilter.settings import Thresholds

ENOUGH = 30
"""Messages of a class, below which a sample is called too small."""


class Evaluation:
    def __init__(self, scored: ScoredSet, thresholds: Thresholds, settings: ReportSettings) -> None:
        self.time = time.time()
        self.scored = scored
        self.thresholds = thresholds
        self.settings = settings
        self.confusion = scored.scores.confusion()
        ham, spam = scored.scores.points["ham"], scored.scores.points["spam"]
        self.tag = advise("tag", thresholds.tag, settings.tag_fpr, ham, spam)
        self.reject = advise("reject", thresholds.reject, settings.reject_fpr, ham, spam)
        # What `report` adds
        self.live: Live | None = None
        self.previous: Run | None = None

    @property
    def measured(self) -> bool:
        """Whether there was mail, and a model that could score it."""
        return bool(self.confusion.ham + self.confusion.spam) and not self.scored.not_ready_reason

    @property
    def too_small(self) -> bool:
        return min(self.confusion.ham, self.confusion.spam) < ENOUGH

    @property
    def shortfalls(self) -> list[tuple[str, float | None, float]]:
        """The name, value and minimum of each figure under its minimum. Undefined is under."""
        floors = [
            ("precision", self.confusion.precision.value, self.settings.min_precision),
            ("recall", self.confusion.recall.value, self.settings.min_recall),
        ]
        return [(name, value, least) for name, value, least in floors if (value or 0) < least]

    def as_run(self) -> Run:
        confusion = self.confusion
        return Run(
            timestamp_seconds=self.time,
            ham=confusion.ham,
            spam=confusion.spam,
            tp=confusion.tp,
            fp=confusion.fp,
            precision=confusion.precision.value,
            recall=confusion.recall.value,
            false_positive_rate=confusion.false_positive_rate.value,
            one_minus_roca_percent=self.scored.scores.one_minus_roca_percent(),
        )

    def as_json(self) -> dict[str, Any]:
        scored = self.scored
        return {
            **_scores_json(scored.scores, self.settings.beta),
            "beta": self.settings.beta,
            "overlap": scored.overlap,
            "repeats": scored.repeats,
            "telltales": scored.telltales,
            "too_small": self.too_small,
            "baseline": _scores_json(scored.baseline, self.settings.beta),
            "advice": {advice.name: _advice_json(advice) for advice in (self.tag, self.reject)},
            "under_minimum": [name for name, _, _ in self.shortfalls],
            "mistakes": [
                {"source": m.source, "label": label, "verdict": m.result.verdict}
                | {"score": m.result.score, "id": m.id or None}
                for label, mistakes in scored.mistakes.items()
                for m in mistakes
            ],
        }


def rates(confusion: Confusion) -> dict[str, Rate]:
    names = ("precision", "recall", "false_positive_rate", "accuracy")
    return {name: getattr(confusion, name) for name in names}


def _scores_json(scores: Scores, beta: float) -> dict[str, Any]:
    confusion = scores.confusion()
    named = rates(confusion).items()
    return {
        **confusion._asdict(),
        **{name: rate.value for name, rate in named},
        "f1": confusion.f_beta(),
        "f_beta": confusion.f_beta(beta),
        "one_minus_roca_percent": scores.one_minus_roca_percent(),
        "intervals": {name: rate.interval if rate.trials else None for name, rate in named},
    }


def _advice_json(advice: Advice) -> dict[str, Any]:
    return {
        "target": advice.target,
        "current": _cut_json(advice.current),
        "advised": _cut_json(advice.advised) if advice.advised else None,
        "confirmed": advice.confirmed,
        "ham_to_confirm": advice.ham_to_confirm,
    }


def _cut_json(cut: Cut) -> dict[str, Any]:
    return {
        "threshold": cut.threshold,
        "false_positive_rate": cut.false_positive_rate.value,
        "recall": cut.recall.value,
    }
