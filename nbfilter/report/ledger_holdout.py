"""Measuring a site that keeps no held-out mail: its ledger is the sample."""

import time
from itertools import chain

from nbfilter.model import Model
from nbfilter.report.holdout import Holdout, Labelled, Specimen
from nbfilter.report.scored_set import ScoredSet
from nbfilter.values import Selection, Vote

FRACTION = 0.2
# The work is that of learning the sample, so a large ledger gives only about so many lessons.
MOST_LESSONS = 15_000
# A rare class keeps more than its share, or there would be too little of it to learn and measure.
LEAST_OF_A_CLASS = 1_000
STALE_SECONDS = 60 * 86_400

_TOO_FEW = (
    "the ledger has too little mail to spare a sample; run `nbfilter sync` or `nbfilter train`"
)


def ledger_holdout(model: Model) -> ScoredSet:
    """Let a scratch model learn all but the newest lessons, and score those.

    Marks are the filter's errors, and observed mail its successes. Only together are they a fair
    sample, so marks are left out of it on a site that observes nothing.
    """
    observes = next(model.history(Selection(kind="observed"), limit=1), None) is not None
    counts = model.status().lessons
    share = MOST_LESSONS / max(sum(counts.values()), 1)
    shares = {
        label: min(1, max(share, LEAST_OF_A_CLASS / max(count, 1)))
        for label, count in counts.items()
    }
    method = (
        f"The newest {FRACTION:.0%} of the {'lessons' if observes else 'training mail'} of each "
        "class, scored by a model that learned all the rest."
    )
    if min(shares.values()) < 1:
        method += (
            f" The ledger is large, so both parts come from a random {shares['ham']:.0%} "
            f"of its ham and {shares['spam']:.0%} of its spam."
        )
    scored = ScoredSet(method, explain=True)

    def lessons(sampled: bool) -> Labelled:
        for excerpt, label, kinds in model.lessons(shares):
            if sampled == (observes or "training" in kinds):
                yield label, Specimen(f"a lesson from {excerpt.sender or 'nobody'}", excerpt)

    with (
        Holdout(lessons(sampled=True), FRACTION) as split,
        Model.scratch(model.settings, model.thresholds) as scratch,
    ):
        rest = chain(split.older(), () if observes else lessons(sampled=False))
        scratch.teach(Vote(specimen.raw, label) for label, specimen in rest)
        if scratch.scorer().not_ready_reason:
            scored.not_ready_reason = model.scorer().not_ready_reason or _TOO_FEW
            return scored
        scored.hold_out(scratch, split.newest())
        if split.last_date and split.last_date < time.time() - STALE_SECONDS:
            scored.stale_since = split.last_date
    return scored
