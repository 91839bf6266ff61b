"""Multinomial Naive Bayes with add-one smoothing, as the textbooks give it."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray


def log_likelihoods(counts: ArrayLike, class_tokens: int, vocabulary: int) -> NDArray[np.float64]:
    """log P(token | class) for tokens that the class has seen `counts` times."""
    return np.log((np.asarray(counts, np.float64) + 1) / max(class_tokens + vocabulary, 1))


class MultinomialNB:
    """Takes any tokens and any number of classes."""

    def __init__(self) -> None:
        self._documents: Counter[str] = Counter()
        self._tokens: defaultdict[str, Counter[Hashable]] = defaultdict(Counter)
        self._vocabulary: set[Hashable] = set()

    def learn(self, tokens: Iterable[Hashable], label: str) -> None:
        counts = Counter(tokens)
        self._documents[label] += 1
        self._tokens[label].update(counts)
        self._vocabulary.update(counts)

    def log_scores(self, tokens: Iterable[Hashable]) -> dict[str, float]:
        """log P(class) + log P(tokens | class). Tokens that no class has seen are dropped."""
        known = [token for token in tokens if token in self._vocabulary]
        scores = {}
        for label, counts in self._tokens.items():
            prior = math.log(self._documents[label] / self._documents.total())
            seen = [counts[token] for token in known]
            likelihood = log_likelihoods(seen, counts.total(), len(self._vocabulary)).sum()
            scores[label] = prior + float(likelihood)
        return scores

    def classify(self, tokens: Iterable[Hashable]) -> str:
        scores = self.log_scores(tokens)
        if not scores:
            raise ValueError("nothing has been learned yet")
        return max(scores, key=scores.__getitem__)
