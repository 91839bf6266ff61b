"""A pitch among harmless text: after padding, or above a quoted thread.

A score is a sum, so enough harmless words outweigh any pitch. Passages of a message are therefore
scored alone, each under the message's own header. Good mail has bad passages too, such as an advert
in its footer, so a passage loses points first, and counts only if it is still spam. Unsure mail is
left alone: someone reviews it, and good mail of an unfamiliar kind would be tagged for its footer.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from nbfilter.bayes.calibration import TAG_POINTS
from nbfilter.decision.classifiers import Classifier
from nbfilter.features import hashing
from nbfilter.values import Excerpt

PASSAGE_BYTES = 400
HANDICAP = 6.0
# What stands above a quotation is a whole message by itself, not the worst of many pieces.
OWN_WORDS_HANDICAP = 1.0
# Most good mail is not spam even without the words in its favour, and is spared the search.
MIN_CEILING = 5.0

_PASSAGE = re.compile(rb"(?s).{1,%d}(?= |\Z)|.{%d}" % (PASSAGE_BYTES, PASSAGE_BYTES))
_QUOTATION = re.compile(
    rb"(?i) (?:> |-{2,9} ?(?:original|forwarded)|from: .{5,200}? (?:sent|date): "
    rb"|(?-i:On) .{5,120}? wrote:)"
)
_MIN_OWN_BYTES = 100


class Passage(NamedTuple):
    points: float
    """Less the handicap."""
    handicap: float
    excerpt: Excerpt
    """The message, with the passage as its only text."""


def find_pitch(
    excerpt: Excerpt, ceiling: float, classifier: Classifier, authserv_ids: Collection[str]
) -> Passage | None:
    """The worst passage of a message that is ham as a whole, if that passage is spam."""
    handicaps = dict.fromkeys(_passages(excerpt.ending), HANDICAP)
    if ceiling >= MIN_CEILING:
        handicaps |= dict.fromkeys(_passages(excerpt.text), HANDICAP)
        if quotation := _QUOTATION.search(excerpt.text, _MIN_OWN_BYTES):
            handicaps[excerpt.text[: quotation.start()]] = OWN_WORDS_HANDICAP
    if not handicaps:
        return None
    alone = [excerpt._replace(text=text) for text in handicaps]
    scores = classifier.scores(hashing.extract(alone, authserv_ids)) - list(handicaps.values())
    worst = int(scores.argmax())
    if scores[worst] < TAG_POINTS:
        return None
    return Passage(float(scores[worst]), handicaps[alone[worst].text], alone[worst])


def _passages(text: bytes) -> list[bytes]:
    """The last is as long as the others: a few words alone would score at random."""
    if len(text) <= PASSAGE_BYTES:
        return []
    return [*_PASSAGE.findall(text)[:-1], text[-PASSAGE_BYTES:]]
