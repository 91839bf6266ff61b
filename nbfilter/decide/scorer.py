"""What the shared model says of a message, for every user. It reads memory, and never writes."""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes import bounces, hashing, points
from nbfilter.bayes.clues import clues
from nbfilter.bayes.directory import Directory, Standing
from nbfilter.bayes.domains import public_list
from nbfilter.bayes.layout import Features
from nbfilter.bayes.sections import without_forged_author
from nbfilter.bayes.snapshot import Snapshot
from nbfilter.bayes.standing import MOST_OF_TAG_MARGIN
from nbfilter.bayes.weights import Weighing, Weights
from nbfilter.settings import ModelSettings
from nbfilter.values import LABELS, Clue, Excerpt

_GROUNDS = "the words and header fields"

_Terms = tuple[NDArray[np.float64], float]
"""The points of a message's slots and of its standing. With a constant they give its score."""


class Score(NamedTuple):
    points: float
    settled: float
    """By the model without users' fresh votes, which alone may refuse mail."""
    grounds: str = _GROUNDS


class Scorer:
    def __init__(self, snapshot: Snapshot, settings: ModelSettings) -> None:
        self.snapshot, self._settings = snapshot, settings
        findings = snapshot.findings
        # What was stripped from the lessons is stripped here too: a gateway may still add it.
        self._strip: Callable[[Excerpt], Excerpt] | None = None
        if findings.leftovers:  # Most models have none, and need not import it.
            from nbfilter.bayes.leftovers import Leftovers

            self._strip = Leftovers.load(findings.leftovers).strip
        self.authserv_ids = settings.authserv_ids or ()
        self.not_ready_reason = _not_ready_reason(findings.lessons, settings.min_lessons)
        """Why the model tags nothing by itself; None once it is ready."""

        def classifier(weights: Weights) -> _Weighted | _Textbook:
            if settings.classifier == "textbook":
                return _Textbook(weights)
            ham, spam = weights.totals.ham, weights.totals.spam
            if self.not_ready_reason:
                return _Weighted(weights, points.guess_scale(ham, spam))
            return _Weighted(weights, points.scale(max(ham, 1), max(spam, 1)))

        self._classifier = classifier(snapshot.weights)
        self._settled: _Weighted | _Textbook | None = None
        if not _not_ready_reason(findings.settled_lessons, settings.min_lessons):
            is_same = snapshot.settled is snapshot.weights
            self._settled = self._classifier if is_same else classifier(snapshot.settled)
        self._blank = not any(findings.lessons)
        self.probability = self._classifier.probability
        view, self._directory = findings.standing, None
        if view.ratios.senders and settings.classifier == "weighted" and (public := public_list()):
            self._directory = Directory(public, view.named, view.kept)
        self._standing_terms = cache(view.ratios.terms)

    def scores(self, excerpts: Sequence[Excerpt], settle_from: float = 0.0) -> list[Score]:
        """Takes up to a batch. A score below `settle_from` is not settled, so refuses nothing."""
        if self._blank:
            return [Score(0.0, 0.0)] * len(excerpts)
        excerpts = list(map(self._as_scored, excerpts))
        features = hashing.extract(excerpts, self.authserv_ids)
        weighings = self._classifier.weigh(features)
        # Where users have cast no fresh votes, there is only one model to ask.
        settled = weighings if self._settled is self._classifier else None
        scores = []
        for at, excerpt in enumerate(excerpts):
            standing, terms = self._standing(excerpt)
            margin = sum(terms)
            score, again = self._classifier.points(weighings[at], margin), -math.inf
            if score >= settle_from and self._settled:
                settled = settled or self._settled.weigh(features)
                # Being unknown never helps to refuse mail.
                again = self._settled.points(settled[at], min(margin, 0))
            elif score >= settle_from:
                again = 0.0
            scores.append(Score(score, again, _grounds(standing)))
        return scores

    @cached_property
    def for_own_bounces(self) -> "Scorer":
        findings, weights, _ = self.snapshot
        if not findings.bounce_wording:
            return self
        weights = bounces.without(weights, findings.bounce_wording)
        return Scorer(Snapshot(findings, weights, weights), self._settings)

    def clues(self, excerpt: Excerpt) -> list[Clue]:
        """Their points add up to the score."""
        if self._blank:
            return []
        excerpt = self._as_scored(excerpt)
        features = hashing.extract([excerpt], self.authserv_ids)
        standing, (sender, links) = self._standing(excerpt)
        [weighing] = self._classifier.weigh(features)
        terms, granted = self._classifier.terms(features, weighing, margin := sender + links)
        words = clues(excerpt, features.slots, terms, self.authserv_ids)
        if standing:
            share = margin and granted / margin
            words.append(Clue("standing", standing.of_sender, sender * share))
            words.append(Clue("standing", standing.of_links, links * share))
        # Taken as the remainder, the constant also absorbs the rounding of the terms.
        constant = self._classifier.points(weighing, margin) - sum(clue.points for clue in words)
        return [*words, Clue("(start)", "before any evidence", constant)]

    def _standing(self, excerpt: Excerpt) -> tuple[Standing | None, tuple[float, float]]:
        """With the terms of its sender and its links."""
        if self._directory and (found := self._directory.standing(excerpt, self.authserv_ids)):
            return found, self._standing_terms(found.sender, found.links, found.is_kept)
        return None, (0.0, 0.0)

    def _as_scored(self, excerpt: Excerpt) -> Excerpt:
        stripped = self._strip(excerpt) if self._strip else excerpt
        return without_forged_author(stripped, self.authserv_ids)


@cache
def _grounds(standing: Standing | None) -> str:
    return f"{_GROUNDS}; {standing.of_sender}; {standing.of_links}" if standing else _GROUNDS


def _not_ready_reason(lessons: Sequence[int], min_lessons: int) -> str | None:
    missing = [
        f"{min_lessons - count} more {label}"
        for label, count in zip(LABELS, lessons, strict=True)
        if count < min_lessons
    ]
    if not missing:
        return None
    return (
        f"the model needs {' and '.join(missing)} before it tags mail; let `nbfilter sync` learn "
        "from users' mailboxes, or run `nbfilter train`"
    )


class _Weighted:
    def __init__(self, weights: Weights, scale: points.Scale) -> None:
        self._weights, self._scale = weights, scale
        self.weigh = weights.weigh

    def points(self, weighing: Weighing, standing: float) -> float:
        """`standing` is the margin that the message's standing asks for."""
        return self._scale.points(weighing.margin + self._granted(weighing, standing))

    def terms(self, features: Features, weighing: Weighing, standing: float) -> _Terms:
        slope = self._scale.slope(weighing.margin + (granted := self._granted(weighing, standing)))
        return self._weights.terms(features).astype(np.float64) * slope, granted * slope

    def probability(self, score: float) -> float:
        return points.probability(score)

    def _granted(self, weighing: Weighing, standing: float) -> float:
        """An unknown domain tags no mail, not even together with an unfamiliar script."""
        room = MOST_OF_TAG_MARGIN * self._scale.tag_margin - weighing.unfamiliar
        return min(standing, max(room, 0))


class _Textbook:
    """Points are its log-odds, moved so that even odds fall on the default tag threshold."""

    def __init__(self, weights: Weights) -> None:
        self._ratios = weights.textbook
        ham, spam = weights.totals.ham, weights.totals.spam
        self._constant = points.TAG_POINTS + math.log(max(spam, 1) / max(ham, 1))

    def weigh(self, features: Features) -> list[Weighing]:
        ratios = self._ratios.take(features.slots).astype(np.float64)
        return list(map(Weighing, np.add.reduceat(ratios, features.bounds[:-1]).tolist()))

    def points(self, weighing: Weighing, standing: float) -> float:
        return weighing.margin + self._constant

    def terms(self, features: Features, weighing: Weighing, standing: float) -> _Terms:
        return self._ratios.take(features.slots).astype(np.float64), 0.0

    def probability(self, score: float) -> float:
        return points.logistic(score - points.TAG_POINTS)
