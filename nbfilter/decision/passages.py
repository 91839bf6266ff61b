"""A pitch among harmless text: after padding, or above a quoted thread.

A score is a sum, so enough harmless words outweigh any pitch. The run of words that says most for
spam is therefore scored alone, under the message's own header. Good mail has bad passages too, such
as an advert in its footer, so the passage loses points first, and counts only if it is still spam.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from nbfilter.bayes.calibration import TAG_POINTS
from nbfilter.decision.classifiers import Classifier
from nbfilter.features import hashing
from nbfilter.features.sections import fold, other_script
from nbfilter.values import Excerpt

MIN_HANDICAP = 5.0
# A few words alone would score at random.
MIN_WORDS = 15
# Most good mail is not spam even without the words in its favour, and is spared the search.
MIN_CEILING = 6.0
# The ending of a long message is no part of its ceiling.
MIN_CEILING_OF_LONG = 0.0


class Passage(NamedTuple):
    points: float
    """Less the handicap."""
    handicap: float
    excerpt: Excerpt
    """The message, with the passage as its only text."""


def find_pitch(
    excerpt: Excerpt, ceiling: float, classifier: Classifier, authserv_ids: Collection[str]
) -> Passage | None:
    """The worst passage of a message that is not spam as a whole, if that passage is."""
    if ceiling < (MIN_CEILING_OF_LONG if excerpt.ending else MIN_CEILING):
        return None
    # Where the tag threshold is low, a passage must still be as plain as learned spam.
    handicap = max(MIN_HANDICAP, classifier.sure_points - TAG_POINTS)
    for text in _readings(b"%b %b" % (excerpt.text, excerpt.ending)):
        if passage := _worst_passage(text, classifier):
            alone = excerpt._replace(text=passage)
            points = classifier.scores(hashing.extract([alone], authserv_ids))[0][0] - handicap
            if points >= TAG_POINTS:
                return Passage(points, handicap, alone)
    return None


def _readings(text: bytes) -> Iterator[bytes]:
    yield text
    # Padding in a script that the site does not know would make the pitch unfamiliar too.
    if other_script(text):
        yield b" ".join(word for word in text.split() if word.isascii())


def _worst_passage(text: bytes, classifier: Classifier) -> bytes:
    """The run of words with the greatest sum."""
    # Folding adds spaces but no line ends, so these lead back to the words as written.
    folded = fold(text.replace(b" ", b"\n"))
    words, offsets = hashing.body_words(folded)
    if len(offsets) <= MIN_WORDS:
        return b""
    terms = classifier.terms(words)
    sums = np.concatenate(([0], terms.cumsum()))
    end = (sums - np.minimum.accumulate(sums)).argmax()
    start = end - sums[end::-1].argmin()
    if end - start < MIN_WORDS:
        return b""
    first, last = (folded.count(b"\n", 0, offsets[at]) for at in (start, end - 1))
    return b" ".join(text.split(b" ")[first : last + 1])
