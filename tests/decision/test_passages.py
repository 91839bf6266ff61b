"""A pitch among harmless words, with a model that has learned ham(n) and spam(n)."""

from types import SimpleNamespace

import numpy as np
import pytest

from harness.mail import ham, message, spam
from nbfilter.decision.passages import find_pitch
from nbfilter.mail.excerpt import read_excerpt


def body(raw):
    return raw.partition(b"\n\n")[2].decode()


def harmless(paragraphs):
    return "\n".join(body(ham(2000 + number)) for number in range(paragraphs))


PITCH = body(spam(1001)) + body(spam(1002))
PADDED = {
    "before": harmless(8) + PITCH,
    "around": harmless(4) + PITCH + harmless(4),
    "past the limit": harmless(40) + PITCH,
    "a thread after": PITCH + "On Monday, 2 March, Ann wrote:\n> " + harmless(8),
    "a thread from Outlook": PITCH + "From: Ann\nSent: Monday\n\n" + harmless(8),
}


@pytest.mark.parametrize("name", PADDED)
def test_harmless_words_do_not_erase_a_pitch(model, name):
    raw = spam(1003).partition(b"\n\n")[0] + b"\n\n" + PADDED[name].encode()
    result, clues = model.explain(raw)
    assert (result.verdict, result.rejectable) == ("spam", False)
    assert "(passage)" in {clue.field for clue in clues}
    assert sum(clue.points for clue in clues) == pytest.approx(result.score, abs=0.01)
    assert list(model.classify_many([ham(1001), raw]))[1].score == pytest.approx(result.score)


def test_an_advert_in_the_footer_changes_nothing(model):
    result, clues = model.explain(message(harmless(8) + " ".join(PITCH.split()[:15])))
    assert result.verdict == "ham"
    assert "(passage)" not in {clue.field for clue in clues}


@pytest.mark.parametrize(("sure_points", "points"), [(8, 6), (10.5, 5.5), (12, None)])
def test_a_passage_must_be_as_plain_as_learned_spam_however_low_the_threshold(sure_points, points):
    """A chain letter that a colleague has forwarded is not."""
    classifier = SimpleNamespace(
        sure_points=sure_points,
        terms=lambda words: np.ones(len(words.slots)),
        scores=lambda _: [(11, 11)],
    )
    pitch = find_pitch(read_excerpt(message(PITCH)), 11, classifier, ())
    assert (pitch and pitch.points) == points
