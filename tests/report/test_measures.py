import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from nbfilter.report.measures import Confusion, Rate, one_minus_roca_percent, sweep

# Few distinct values, so that most samples hold ties within and across the classes.
scores = st.lists(st.integers(-4, 8).map(float) | st.floats(-50, 50), min_size=1, max_size=40)


def as_sklearn(ham, spam):
    return [0] * len(ham) + [1] * len(spam), np.array(ham + spam)


def test_the_textbook_vector():
    confusion = Confusion(tp=12, fp=5, fn=2, tn=31)
    assert confusion.accuracy.value == 0.86
    assert confusion.precision.value == pytest.approx(0.7059, abs=5e-5)
    assert confusion.recall.value == pytest.approx(0.8571, abs=5e-5)
    assert confusion.f_beta() == pytest.approx(0.7742, abs=5e-5)


def test_only_the_verdict_spam_is_positive():
    verdicts = ["spam"] + ["unsure"] * 2 + ["unscored"] * 3 + ["ham"] * 4
    confusion = Confusion.of([("ham", v) for v in verdicts] + [("spam", v) for v in verdicts * 2])
    assert confusion == (2, 1, 18, 9, 2, 4, 3, 6)


@pytest.mark.parametrize("confusion", [Confusion(9, 0, 1, 0), Confusion(0, 1, 0, 9)])
def test_one_class_alone_leaves_the_joint_figures_undefined(confusion):
    assert confusion.precision.value is confusion.accuracy.value is confusion.f_beta() is None
    assert {confusion.recall.value, confusion.false_positive_rate.value} > {None}
    assert one_minus_roca_percent([1.0] * confusion.ham, [2.0] * confusion.spam) is None


@given(scores, scores, st.sampled_from([0.5, 1, 2]))
def test_rates_agree_with_sklearn(ham, spam, beta):
    truth, score = as_sklearn(ham, spam)
    tagged = score >= 5
    confusion = Confusion.of(
        ("spam" if t else "ham", "spam" if p else "ham") for t, p in zip(truth, tagged, strict=True)
    )
    precision, recall, f_beta, _ = metrics.precision_recall_fscore_support(
        truth, tagged, beta=beta, average="binary", zero_division=np.nan
    )
    assert confusion.precision.value == (None if np.isnan(precision) else pytest.approx(precision))
    assert confusion.recall.value == pytest.approx(recall)
    assert confusion.f_beta(beta) == pytest.approx(f_beta)
    assert confusion.accuracy.value == pytest.approx(metrics.accuracy_score(truth, tagged))


@given(scores, scores)
def test_ranking_agrees_with_sklearn(ham, spam):
    truth, score = as_sklearn(ham, spam)
    expected = 100 * (1 - metrics.roc_auc_score(truth, score))
    assert one_minus_roca_percent(ham, spam) == pytest.approx(expected, abs=1e-9)
    fpr, tpr, thresholds = metrics.roc_curve(truth, score, drop_intermediate=False)
    ours = sweep(ham, spam)
    assert ours.thresholds.tolist() == thresholds[1:].tolist()
    assert ours.fp / len(ham) == pytest.approx(fpr[1:])
    assert ours.tp / len(spam) == pytest.approx(tpr[1:])


@pytest.mark.parametrize("rate", [(0, 1), (0, 1572), (2, 1572), (12, 17), (242, 242)])
def test_intervals_agree_with_scipy(rate):
    assert Rate(*rate).interval == pytest.approx(binomtest(*rate).proportion_ci(method="wilson"))
