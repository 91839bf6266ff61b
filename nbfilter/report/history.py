"""Past reports, as the store keeps them. They hold figures only, and nothing from any mail."""

from typing import TYPE_CHECKING

import msgspec

from nbfilter.report.measures import Confusion

if TYPE_CHECKING:
    from nbfilter.model import Model


class Run(msgspec.Struct, frozen=True):
    timestamp_seconds: float
    ham: int
    spam: int
    tp: int
    fp: int
    precision: float | None
    recall: float | None
    false_positive_rate: float | None
    one_minus_roca_percent: float | None

    @property
    def confusion(self) -> Confusion:
        return Confusion(self.tp, self.fp, self.spam - self.tp, self.ham - self.fp)


def store(model: "Model", run: Run) -> None:
    model.records.add_report(run.timestamp_seconds, msgspec.json.encode(run))


def past_runs(model: "Model", limit: int = 52) -> list[Run]:
    """Oldest first."""
    reports = model.records.reports(limit)
    return [msgspec.json.decode(report, type=Run) for _, report in reversed(reports)]


def latest_figures(model: "Model") -> dict[str, float]:
    """For metrics. Empty before the first report; an undefined figure is absent, never 0."""
    return {
        name: float(figure)
        for run in past_runs(model, limit=1)
        for name, figure in msgspec.structs.asdict(run).items()
        if figure is not None
    }
