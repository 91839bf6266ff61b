"""Measuring a site that keeps no held-out mail: its ledger is the sample."""

import time
from itertools import islice

from nbfilter.evaluation.holdout import Holdout, Labelled, Specimen
from nbfilter.evaluation.trial import Trial
from nbfilter.model import Model
from nbfilter.values import Teaching

FRACTION = 0.2
STALE_SECONDS = 60 * 86_400

_TOO_FEW = "the ledger holds too little to spare a sample; run `nbfilter train` or `nbfilter sync`"


def rehearse(model: Model) -> Trial:
    """Train a scratch model on the older lessons, and let it score the newest."""
    trial = Trial(
        f"The newest {FRACTION:.0%} of each class in the ledger, scored by a model that was "
        "trained on the rest.",
        explain=True,
    )
    with (
        Holdout(_fair_lessons(model), FRACTION) as split,
        Model.scratch(model.settings, model.thresholds) as scratch,
    ):
        scratch.teach(Teaching(s.raw, label, s.kind, s.user) for label, s in split.older())
        if scratch.scorer().lacking:
            trial.lacking = model.scorer().lacking or _TOO_FEW
            return trial
        trial.hold_out(scratch, split.newest())
        if split.last_date and split.last_date < time.time() - STALE_SECONDS:
            trial.stale_since = split.last_date
    return trial


def _fair_lessons(model: Model) -> Labelled:
    """Marks are picked for being errors, so they count only beside the ordinary mail of their
    time: those that came after the last other lesson are left out."""
    end = 0
    for position, lesson in enumerate(model.lessons(), 1):
        if lesson.kind != "mark":
            end = position
    for raw, label, kind, user, way_in in islice(model.lessons(), end):
        if label:
            source = f"the ledger: {way_in}, by {user or 'the administrator'}"
            yield label, Specimen(source, raw, kind, user)
