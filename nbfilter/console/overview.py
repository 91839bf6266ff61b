"""The first page: how live mail fared, how the daemon is, and what to do next."""

import time
from bisect import bisect_right
from collections import Counter
from typing import cast, get_args

from nbfilter.console import review
from nbfilter.console.desk import Asked, Desk, Page
from nbfilter.console.health import Health
from nbfilter.messagelog.log import DAY, HOUR
from nbfilter.report.finding import NO_LIVE_MAIL, Point, State, live_points
from nbfilter.report.live import Live, corrections
from nbfilter.report.plot import Axis, Plot, round_step, steps
from nbfilter.report.wording import day, live_mail
from nbfilter.setup.checks import Diagnosis
from nbfilter.values import Selection, Verdict

PERIODS = {1: "Day", 7: "Week", 30: "Month"}

_NAMES = {
    "ham": "Good",
    "unsure": "Unsure",
    "spam": "Spam",
    "rejected": "Refused",
    "unscored": "Unscored",
}
_GRAVEST_FIRST = ("bad", "warning", "unknown", "good")


def overview(health: Health, desk: Desk, asked: Asked) -> Page:
    days = asked.number("days") if asked.number("days") in PERIODS else 7
    edges = _edges(days, time.time())
    counts = desk.log.counts([*_NAMES, "dropped", "note", "leave"], edges[0])
    midnight = _edges(max(PERIODS), time.time())[-2]
    totals, traffic = _totals(desk, counts, edges[0])
    mistakes = corrections(desk.model, desk.log, edges[0])
    kept_days = min(days, desk.config.log.days or days)
    live = Live(kept_days, traffic, mistakes.counts, mistakes=mistakes.latest)
    live = live._replace(left_alone=totals["leave"], noted=totals["note"])
    held_back = desk.model.opinions.count(Selection(kind="mark", since=edges[0], held_back=True))
    waiting = len(review.queue(desk))
    # Last, so that the page's own queries do not share the processor with a new check.
    checked_at, diagnoses, is_checking = health.latest()
    points = [_point(one) for one in diagnoses if one.state == "FAIL"]
    points += live_points(live, desk.config.report)
    points += [_point(one) for one in diagnoses if one.state == "warn"]
    points += _of_the_last_report(desk, points)
    if totals["dropped"]:
        action = f"{totals['dropped']:,} rows were dropped; see why with `journalctl -u nbfilter`."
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
        "most_waiting": review.QUEUE_LENGTH,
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
