import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.report.measures import advise, cut, just_above

SPAM = np.arange(100.0)


def test_too_little_ham_gives_no_threshold():
    advice = advise("tag", 5, 0.001, np.zeros(999), SPAM)
    assert (advice.advised, advice.confirmed, advice.exceeded) == (None, False, False)


def test_an_estimate_lies_just_above_all_ham_and_states_its_cost():
    advice = advise("tag", 5, 0.001, np.append(np.zeros(999), 9.95), SPAM)
    assert advice.advised == (10.0, (0, 1000), (90, 100))
    assert advice.current == (5, (1, 1000), (95, 100))
    assert not advice.confirmed


@pytest.mark.parametrize("target", [0.01, 0.001, 0.0001])
def test_the_stated_sample_size_is_the_least_that_confirms(target):
    needed = advise("tag", 5, target, [], []).ham_to_confirm
    assert advise("tag", 5, target, np.zeros(needed), SPAM).confirmed
    assert not advise("tag", 5, target, np.zeros(needed - 1), SPAM).confirmed


@given(st.integers(0, 1000), st.sampled_from([0, 1, 6]))
def test_confirmed_advice_is_the_lowest_threshold_that_holds(seed, decimals):
    ham = np.random.default_rng(seed).normal(-10, 6, 3000).round(decimals)
    advice = advise("tag", 5, 0.01, ham, SPAM)
    lower = cut(round(advice.advised.threshold - 0.1, 1), ham, SPAM)
    assert advice.advised.false_positive_rate.interval[1] <= 0.01
    assert lower.false_positive_rate.interval[1] > 0.01


@given(st.floats(-1000, 1000))
def test_an_advised_threshold_still_clears_the_score_when_typed_as_printed(score):
    assert score < float(f"{just_above(score):.1f}") <= score + 0.1001
