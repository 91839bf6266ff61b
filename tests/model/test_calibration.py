import numpy as np
import pytest

from harness.mail import ham, spam
from nbfilter import Model
from nbfilter.bayes import calibration
from nbfilter.settings import Thresholds
from nbfilter.values import Selection, Vote


def held_out_margins(hams=2000, ham_at=-1.4, spam_at=1.4, wrong=0.0):
    """Margins that scatter around each class's middle, and a share of them around the other's."""
    random = np.random.default_rng(0)
    histograms = np.zeros((2, calibration.BINS), np.int64)
    for row, count, own, other in ((0, hams, ham_at, spam_at), (1, 1000, spam_at, ham_at)):
        middles = np.where(np.arange(count) < wrong * count, other, own)
        for margin in random.normal(middles, 0.35):
            histograms[row, calibration.bin_of(margin)] += 1
    return histograms


def test_wrong_labels_hardly_move_the_threshold():
    clean = calibration.tag_margin(held_out_margins())
    assert calibration.tag_margin(held_out_margins(wrong=0.05)) == pytest.approx(clean, abs=0.05)


def test_little_ham_raises_the_threshold_and_widens_the_unsure_band():
    few, many = (calibration.scale(held_out_margins(hams), [hams, 1000], 0) for hams in (50, 2000))
    assert few.tag_margin > many.tag_margin + 0.25
    assert few.slope_below < many.slope_below / 2


@pytest.mark.parametrize("spam_at", [-0.5, 0.3, 1.4])
def test_mail_of_which_nothing_is_known_stays_below_every_threshold(spam_at):
    assert calibration.tag_margin(held_out_margins(spam_at=spam_at), observed_share=1) >= 0.25


def test_the_threshold_stays_clear_of_ham_that_looks_like_spam():
    usual, hard = (
        calibration.tag_margin(held_out_margins(ham_at=at, spam_at=0.6), 1) for at in (-1.4, 0.1)
    )
    assert hard > usual + 0.4


def test_unsure_begins_near_even_odds():
    assert Thresholds().unsure == calibration.UNSURE_POINTS
    assert 0.4 < calibration.probability(calibration.UNSURE_POINTS) < 0.6


def test_mail_from_mailboxes_lowers_the_threshold_until_it_is_undone():
    def score_after(kind):
        model.teach(Vote(ham(n), "ham", kind, "bob@example.com", "sync") for n in range(1100, 1400))
        score = model.classify(spam(2000)).score
        model.undo(Selection(source="sync"))
        return score

    with Model.scratch() as model:
        model.teach(Vote(make(n), make.__name__) for make in (ham, spam) for n in range(1000, 1100))
        before = model.classify(spam(2000)).score
        assert score_after("observed") > score_after("training") + 1
        assert model.classify(spam(2000)).score == before
