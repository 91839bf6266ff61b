import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbfilter
from harness.mail import GTUBE, ham, message, spam
from nbfilter.bayes import hashing
from nbfilter.mail.excerpt import read_excerpt


def slots(raw):
    return set(hashing.extract([read_excerpt(raw)]).slots.tolist())


def test_verdicts(model):
    good, bad = model.classify(ham(1000)), model.classify(spam(1000))
    assert (good.verdict, good.rejectable) == ("ham", False)
    assert (bad.verdict, bad.rejectable) == ("spam", True)
    assert good.probability < 0.01 < 0.99 < bad.probability


@pytest.mark.parametrize("raw", [b"", message("", subject=None), message("Nic nie wiem o tym.")])
def test_mail_of_which_nothing_is_known_is_not_tagged(model, raw):
    assert model.classify(raw).verdict in ("ham", "unsure")


def test_too_little_training_tags_only_gtube_and_says_what_is_missing():
    with nbfilter.Model.scratch() as model:
        for number in range(30):
            model.learn(spam(number), "spam")
        for number in range(20):
            model.learn(ham(number), "ham")
        result = model.classify(spam(1000))
        assert (result.verdict, result.reason, result.rejectable) == (
            "unscored",
            "untrained",
            False,
        )
        assert "5 more ham before" in model.status().not_ready_reason
        assert model.classify(message(GTUBE)).verdict == "spam"


def test_no_mark_lets_gtube_pass(model):
    model.mark(message(GTUBE), "ham")
    assert model.classify(message(GTUBE)).verdict == "spam"


def test_a_score_does_not_depend_on_its_batch(model):
    raws = [make(n) for n in range(1000, 1070) for make in (ham, spam)] + [b"", message("日本語")]
    assert list(model.classify_many(raws)) == [model.classify(raw) for raw in raws]


@pytest.mark.parametrize(
    "disguised", ["VIAGRA", "ｖｉａｇｒａ", "vіаgrа", "𝐯𝐢𝐚𝐠𝐫𝐚", "via\u200bgr\xada", "víägra"]
)
def test_disguises_fold_away(disguised):
    assert slots(message(f"buy {disguised} now")) == slots(message("buy viagra now"))


def test_scripts_without_spaces_share_features_between_sentences():
    shared = slots(message("今日は無料会員登録です")) & slots(message("限定で無料会員登録を"))
    assert len(shared - slots(message("明朝の議題"))) >= 6 + 5


def test_a_word_is_another_feature_under_another_field():
    assert slots(message(Cc="word", Organization="other")) != slots(
        message(Cc="other", Organization="word")
    )


def test_explain_names_the_decisive_words(model):
    clues = model.explain(message("Grüße 日本 casino, bonus meeting agenda")).clues
    points = {clue.text: clue.points for clue in clues if clue.field == "body"}
    assert min(points["casino,"], points["bonus"]) > abs(points["grüße"])
    assert points["casino,"] + points["bonus"] > 0.1
    assert points["meeting"] + points["agenda"] < -0.1


def test_clues_add_up_to_the_score(model):
    @given(st.text(), st.text(st.characters(exclude_categories=["Cc", "Cs"])))
    def check(body, subject):
        raw = message(body + " casino", subject)
        result, clues = model.explain(raw)
        assert result == model.classify(raw)
        assert sum(clue.points for clue in clues) == pytest.approx(result.score, abs=1e-9)
        assert points_at_start(clues) == pytest.approx(start, abs=1e-3)

    def points_at_start(clues):
        return next(clue.points for clue in clues if clue.field == "(start)")

    start = points_at_start(model.explain(ham(1000)).clues)
    check()
