"""The short cuts of a fit of very many lessons, with the bound scaled down."""

from harness.mail import ham, spam
from nbfilter.model import Model
from nbfilter.values import Vote


def test_a_large_fit_adds_up_and_every_lesson_can_be_taken_back(monkeypatch):
    monkeypatch.setattr("nbfilter.learning.fitting.AMPLE", 60)
    votes = [Vote(ham(n), "ham", "observed", "bob", "sync") for n in range(150)]
    votes += [Vote(spam(n), "spam", "mark", "bob", "sync") for n in range(150)]
    with Model.scratch() as model:
        model.teach(votes)
        assert [model.classify(raw).verdict for raw in (ham(1000), spam(1000))] == ["ham", "spam"]
        model.teach(vote._replace(label=None) for vote in votes[::15])
        model.verify()
