"""The reports that `nbfilter report` has made."""

from markupsafe import Markup

from nbfilter.console.desk import Asked, Desk, Page, problem
from nbfilter.messagelog.writer import KEPT_REPORTS
from nbfilter.report.history import past_runs


def show(desk: Desk, asked: Asked) -> Page:
    kept = {report.made_at: report for report in desk.log.reports()}
    made_at = asked.number("made_at") if asked("made_at") else max(kept, default=0)
    page = desk.log.report_page(made_at)
    if asked("made_at") and page is None:
        return problem(404, "No such report", f"The latest {KEPT_REPORTS} are kept.")
    # The figures are with the model, and can outlast the pages.
    runs = {int(run.timestamp_seconds): run for run in past_runs(desk.model, KEPT_REPORTS)}
    values = {
        "rows": [(at, kept.get(at), runs.get(at)) for at in sorted({*kept, *runs}, reverse=True)],
        "made_at": made_at,
        # Our own markup, which quotes no mail.
        "page": Markup(page) if page else None,
    }
    return Page("reports.html", values)
