"""How live mail fared, how the daemon is and what to do next; and the past reports."""

import logging
import threading
import time
from bisect import bisect_right
from collections import Counter
from typing import cast, get_args

from markupsafe import Markup

from nbfilter.config import Config
from nbfilter.console.desk import Asked, Desk, Page, problem
from nbfilter.console.messages import QUEUE_LENGTH, review_queue
from nbfilter.report.finding import NO_LIVE_MAIL, Point, State, live_points
from nbfilter.report.live import Live, corrections
from nbfilter.report.measures import day, past_runs
from nbfilter.report.page import Axis, Plot, round_step, steps
from nbfilter.report.wording import live_mail
from nbfilter.setup.checks import Diagnosis
from nbfilter.setup.doctor import examine
from nbfilter.store.log.reader import DAY, HOUR
from nbfilter.store.log.writer import KEPT_REPORTS
from nbfilter.values import Selection, Verdict

log = logging.getLogger("nbfilter")

_FRESH_SECONDS = 30
# To read every excerpt takes seconds, in which the pages are several times slower.
_EXCERPTS_FRESH_SECONDS = 3600
_PATIENCE_SECONDS = 0.05

PERIODS = {1: "Day", 7: "Week", 30: "Month"}

_NAMES = {
    "ham": "Good",
    "unsure": "Unsure",
    "spam": "Spam",
    "rejected": "Refused",
    "unscored": "Unscored",
}
_GRAVEST_FIRST = ("bad", "warning", "unknown", "good")


class Checkup:
    """What `doctor` says. It can take seconds, so no page waits for it."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._thread: threading.Thread | None = None
        self._latest: tuple[float, list[Diagnosis]] = 0, []
        self._excerpts_due = 0.0

    def latest(self) -> tuple[float, list[Diagnosis], bool]:
        """When it was checked, what was found, and whether a new check is under way."""
        thread = self.refresh()
        thread.join(_PATIENCE_SECONDS)
        is_checking = thread.is_alive()
        return *self._latest, is_checking

    def refresh(self) -> threading.Thread:
        is_old = time.time() - self._latest[0] > _FRESH_SECONDS
        if not self._thread or (is_old and not self._thread.is_alive()):
            self._thread = threading.Thread(target=self._check, daemon=True)
            self._thread.start()
        return self._thread

    def _check(self) -> None:
        try:
            every_excerpt = time.time() >= self._excerpts_due
            found = list(examine(self._config, every_excerpt))
            if every_excerpt and not any(one[:2] == ("FAIL", "model") for one in found):
                self._excerpts_due = time.time() + _EXCERPTS_FRESH_SECONDS
        except Exception as error:
            log.exception("the health check failed")
            text = f"the check itself failed with {type(error).__name__}"
            found = [Diagnosis("warn", "health", text, "run `nbfilter doctor` as root")]
        self._latest = time.time(), found


def overview_page(checkup: Checkup, desk: Desk, asked: Asked) -> Page:
    days = asked.number("days") if asked.number("days") in PERIODS else 7
    edges = _edges(days, time.time())
    counts = desk.log.counts([*_NAMES, "dropped", "note", "leave"], edges[0])
    midnight = _edges(max(PERIODS), time.time())[-2]
    totals, traffic = _totals(desk, counts, edges[0])
    mistakes = corrections(desk.model, desk.log, edges[0])
    kept_days = min(days, desk.config.log.days or days)
    live = Live(kept_days, traffic, mistakes.counts, mistakes=mistakes.latest)
    live = live._replace(left_alone=totals["leave"], on_trial=totals["note"])
    held_back = desk.model.opinions.count(Selection(kind="mark", since=edges[0], held_back=True))
    waiting = len(review_queue(desk))
    # Last, so that the page's own queries do not share the processor with a new check.
    checked_at, diagnoses, is_checking = checkup.latest()
    points = [_point(one) for one in diagnoses if one.state == "FAIL"]
    points += live_points(live, desk.config.report)
    points += [_point(one) for one in diagnoses if one.state == "warn"]
    points += _of_the_last_report(desk, points)
    if totals["dropped"]:
        action = (
            f"{totals['dropped']:,} messages are missing; see why with `journalctl -u nbfilter`."
        )
        points.append(Point("warning", "The log is not complete", action))
    if not any(traffic.values()):
        points.append(NO_LIVE_MAIL)
    if not checked_at:
        points.append(Point("unknown", "The daemon is being checked", "This takes a moment."))
    points.sort(key=lambda point: _GRAVEST_FIRST.index(point.state))
    values = {
        "periods": PERIODS,
        "period": days,
        "names": _NAMES,
        "live": live,
        "lead": live_mail(live, knows_corrections=bool(desk.config.log.days) and not held_back),
        "totals": totals,
        "today": _totals(desk, counts, midnight)[1],
        "since": _local(edges[0]),
        "midnight": _local(midnight),
        "chart": _chart(counts, edges, days) if any(map(totals.get, _NAMES)) else None,
        "points": points or [Point("good", "The filter is working", "Nothing needs to change.")],
        "waiting": waiting,
        "most_waiting": QUEUE_LENGTH,
        "diagnoses": diagnoses,
        "checked_at": checked_at,
        "is_checking": is_checking,
        "log_days": desk.config.log.days,
    }
    return Page("overview.html", values)


def warm_up(desk: Desk) -> None:
    """Read now what the first pages would otherwise wait for."""
    corrections(desk.model, desk.log, time.time() - max(PERIODS) * DAY)
    desk.model.decider()


def _totals(
    desk: Desk, counts: list[tuple[str, int, int]], since: float
) -> tuple[Counter[str], dict[Verdict, int]]:
    """By name, and by verdict. The model counts verdicts even while the log is off."""
    totals: Counter[str] = Counter()
    for name, hour, count in counts:
        totals[name] += count * (hour >= since)
    traffic: dict[Verdict, int] = {verdict: totals[verdict] for verdict in get_args(Verdict)}
    traffic["spam"] += totals["rejected"]
    if not desk.config.log.days:
        traffic |= desk.model.records.traffic(since, time.time())
    return totals, traffic


def _local(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _of_the_last_report(desk: Desk, known: list[Point]) -> list[Point]:
    """Only a report tests the model on a sample, so this page cannot find such faults itself."""
    since = time.time() - 2 * desk.config.report.days * DAY
    return [
        Point(
            cast(State, state),
            headline,
            f"The report of {day(made_at)} says so; read it under Reports.",
        )
        for made_at, state, headline in desk.log.reports()[:1]
        if state != "good" and made_at > since
        if all(headline != one.headline for one in [*known, NO_LIVE_MAIL])
    ]


def _point(diagnosis: Diagnosis) -> Point:
    state, topic, text, remedy = diagnosis
    headline = f"The “{topic}” check {'fails' if state == 'FAIL' else 'warns'}"
    action = f"{text[:1].upper()}{text[1:]}; {remedy}."
    return Point("bad" if state == "FAIL" else "warning", headline, action)


def _edges(days: int, now: float) -> list[float]:
    """Of the chart's bars: hours for a day, and otherwise local days."""
    if days == 1:
        return [(now // HOUR + n) * HOUR for n in range(-23, 2)]
    year, month, today = time.localtime(now)[:3]
    midnights = ((year, month, today + n, 0, 0, 0, 0, 0, -1) for n in range(1 - days, 2))
    return [time.mktime(midnight) // HOUR * HOUR for midnight in midnights]


def _chart(counts: list[tuple[str, int, int]], edges: list[float], days: int) -> Plot:
    bars: list[Counter[str]] = [Counter() for _ in edges[1:]]
    for name, hour, count in counts:
        if name in _NAMES:
            bars[min(bisect_right(edges, hour), len(bars)) - 1][name] += count
    step = max(round_step(max(bar.total() for bar in bars) / 4), 1)
    top = step * (max(bar.total() for bar in bars) // step + 1)
    form, every = {1: ("%H:%M", 4), 7: ("%a", 1), 30: ("%-d %b", 6)}[days]
    labels = {
        n + 0.5: time.strftime(form, time.localtime(edges[n] + HOUR * (days > 1)))
        for n in range(len(bars) - 1, -1, -every)
    }
    heights = {y: f"{y / 1000:g}k" if top > 5000 and y else f"{y:g}" for y in steps(0, top, 5)}
    heights = {y: label for y, label in heights.items() if y == int(y)}
    plot = Plot(Axis("", 0, len(bars), labels), Axis("Messages", 0, top, heights), dict(_NAMES))
    for n, bar in enumerate(bars):
        base = 0
        for name in filter(bar.get, _NAMES):
            plot.bar(name, n + 0.12, n + 0.88, base + bar[name], base)
            base += bar[name]
    return plot


def reports_page(desk: Desk, asked: Asked) -> Page:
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
