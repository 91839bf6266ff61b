import math

import pytest

import nbfilter
from harness.mail import ham, spam
from nbfilter.bayes import hashing
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.settings import ModelSettings


def test_film_reviews():
    classifier = nbfilter.MultinomialNB()
    for text in (
        "just plain boring",
        "entirely predictable and lacks energy",
        "no surprises and very few laughs",
    ):
        classifier.learn(text.split(), "negative")
    for text in ("very powerful", "the most fun film of the summer"):
        classifier.learn(text.split(), "positive")
    review = ["predictable", "with", "no", "fun"]
    scores = classifier.log_scores(review)
    assert scores["negative"] == pytest.approx(-9.704, abs=5e-4)
    assert math.exp(scores["positive"]) == pytest.approx(3.280e-5, rel=1e-3)
    assert classifier.classify(review) == "negative"


def test_characters_as_tokens():
    classifier = nbfilter.MultinomialNB()
    for label, names in {"M": "承璋 建瑞 卓楠", "F": "思穎 敏琪 倚琳 紫晴 婉晴 咏楠 卓妍"}.items():
        for name in names.split():
            classifier.learn(name, label)
    likelihoods = {k: math.exp(v) for k, v in classifier.log_scores("卓琳").items()}
    assert likelihoods == pytest.approx({"M": 3 / 10 * 2 / 529, "F": 7 / 10 * 4 / 961})


def test_the_selectable_baseline_is_this_classifier(model_path):
    def tokens(raw):
        return hashing.extract([read_excerpt(raw)]).slots.tolist()

    classifier = nbfilter.MultinomialNB()
    for number in range(200):
        classifier.learn(tokens(ham(number)), "ham")
        classifier.learn(tokens(spam(number)), "spam")
    with nbfilter.open(model_path, ModelSettings(classifier="textbook")) as model:
        for raw in (ham(901), spam(901)):
            scores = classifier.log_scores(tokens(raw))
            assert model.classify(raw).score == pytest.approx(
                5 + scores["spam"] - scores["ham"], abs=0.05
            )
