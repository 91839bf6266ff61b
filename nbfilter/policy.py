"""From points to a verdict, and from a verdict to what happens to the message."""

from typing import Literal

from nbfilter.settings import Thresholds
from nbfilter.values import Result, Verdict

Action = Literal["pass", "tag", "reject"]


def verdict(score: float, thresholds: Thresholds) -> Verdict:
    if score >= thresholds.tag:
        return "spam"
    return "unsure" if score >= thresholds.unsure else "ham"


def action(result: Result, may_reject: bool) -> Action:
    if result.verdict != "spam":
        return "pass"
    return "reject" if may_reject and result.rejectable else "tag"
