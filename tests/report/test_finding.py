import pytest

from nbfilter.report import page, wording
from nbfilter.report.evaluation import Evaluation, ScoredSet
from nbfilter.report.finding import finding, summary
from nbfilter.report.live import Live
from nbfilter.report.settings import ReportSettings
from nbfilter.settings import Thresholds
from nbfilter.values import Result


def evaluation(ham, spam, **settings):
    """`ham` and `spam` map a score to the number of messages that have it."""
    scored = ScoredSet("Made-up scores.", explain=False)
    for label, scores in (("ham", ham), ("spam", spam)):
        for score, number in scores.items():
            verdict = "spam" if score >= 5 else "unsure" if score >= 0 else "ham"
            for _ in range(number):
                for classifier in (scored.scores, scored.baseline):
                    classifier.add(label, Result(verdict, float(score > 0), score, "model"))
    return Evaluation(scored, Thresholds(0, 5, 15), ReportSettings(**settings))


@pytest.mark.parametrize(
    ("ham", "spam", "state", "words"),
    [
        ({-9: 2000, 6: 2}, {20: 190, 2: 10}, "good", "Nothing needs to change."),
        ({-9: 50, 6: 1}, {20: 50}, "good", "may be chance"),
        ({-9: 50, 6: 5}, {20: 50}, "bad", "train on more mail of that kind."),
        ({-9: 5000}, {20: 180, 2: 20}, "good", "to 0.0 would catch 20 more spam"),
        ({-9: 2000, 7: 20}, {20: 197, 6: 3}, "bad", "to 7.1, at a cost of 3 spam"),
        ({-9: 500, 17: 1}, {20: 200}, "warning", "reached the reject threshold"),
        ({-9: 10_000, 17: 9}, {20: 200}, "bad", "raise `reject` in `[thresholds]` to 17.1"),
        ({-9: 2000}, {20: 100, -3: 100}, "warning", "Teach it more recent spam"),
        ({-9: 5}, {20: 200}, "unknown", "with 5 in the sample"),
        ({-9: 200}, {}, "unknown", "cannot tell how much spam is caught"),
        ({}, {20: 200}, "unknown", "cannot tell how often good mail is tagged"),
        ({}, {}, "unknown", "holds no mail"),
    ],
)
def test_the_answer_fits_the_figures(ham, spam, state, words):
    measured = evaluation(ham, spam)
    found = finding(measured)
    assert found.state == state
    assert words in found.actions[0]
    assert found.headline in summary(measured)
    assert found.headline in page.render(measured, [measured.as_run()])


def test_no_lower_threshold_is_proposed_on_an_estimate():
    assert "Lowering" not in summary(evaluation({-9: 2000}, {20: 170, 2: 30}))


@pytest.mark.parametrize(("ham", "spam"), [({-9: 3}, {20: 2}), ({9: 3}, {-9: 2}), ({}, {20: 9})])
def test_a_tiny_sample_is_never_shown_as_none_or_all(ham, spam):
    rows = wording.rows(evaluation(ham, spam)).values()
    shown = {figure.value for row in rows for figure in (row.model, row.baseline)}
    assert shown <= {"too few to tell", "not measured"}


def test_rounding_never_makes_a_rate_none_or_all():
    rates = [0, 0.00004, 0.0012, 0.857, 0.99996, 1]
    assert " ".join(map(wording.percent, rates)) == "0% 0.0040% 0.12% 85.7% 99.9960% 100%"


@pytest.mark.parametrize(
    ("caught", "state", "word"),
    [(990, "good", "better"), (940, "good", "no clear change"), (880, "warning", "worse")],
)
def test_only_a_change_beyond_chance_counts(caught, state, word):
    now = evaluation({-9: 500}, {20: caught, -9: 1000 - caught})
    now.previous = evaluation({-9: 500}, {20: 950, -9: 50}).as_run()
    assert finding(now).state == state
    assert f"now {caught / 10}% ({word})" in wording.comparison(now)[0]


def test_unscored_live_mail_is_a_warning():
    now = evaluation({-9: 500}, {20: 500})
    nothing = {"ham": 0, "spam": 0}
    now.live = Live(7, {"ham": 90, "unsure": 0, "spam": 0, "unscored": 4}, nothing)
    assert "4 messages passed unscored" in finding(now).actions[0]
