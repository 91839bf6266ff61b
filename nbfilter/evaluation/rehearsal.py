"""Measuring a site that keeps no held-out mail: its ledger is the sample."""

import time

from nbfilter.evaluation.holdout import Holdout, Labelled, Specimen
from nbfilter.evaluation.scored_set import ScoredSet
from nbfilter.model import Model
from nbfilter.values import Vote

FRACTION = 0.2
STALE_SECONDS = 60 * 86_400

_TOO_FEW = "the ledger's training mail is too little to spare a sample; run `nbfilter train`"


def rehearse(model: Model) -> ScoredSet:
    """Let a scratch model learn all but the newest training, and score that.

    Feedback is no fair sample: marks are the filter's errors, and observed mail its successes.
    """
    scored = ScoredSet(
        f"The newest {FRACTION:.0%} of the training mail of each class, scored by a model that "
        "learned the rest and all feedback.",
        explain=True,
    )
    with (
        Holdout(_training(model), FRACTION) as split,
        Model.scratch(model.settings, model.thresholds) as scratch,
    ):
        scratch.teach(Vote(older.raw, label) for label, older in split.older())
        scratch.teach(lesson for lesson in model.lessons() if lesson.kind != "training")
        if scratch.scorer().lacking:
            scored.lacking = model.scorer().lacking or _TOO_FEW
            return scored
        scored.hold_out(scratch, split.newest())
        if split.last_date and split.last_date < time.time() - STALE_SECONDS:
            scored.stale_since = split.last_date
    return scored


def _training(model: Model) -> Labelled:
    for raw, label, kind, user, way_in in model.lessons():
        if label and kind == "training":
            yield label, Specimen(f"the ledger: {way_in}, by {user or 'the administrator'}", raw)
