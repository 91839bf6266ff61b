"""Every filter behind one face: it starts empty, trains and judges."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.mail import Mail
from benchmarks.peers import bogofilter, rspamd
from nbfilter.model import Model
from nbfilter.report.evaluation import Pupil
from nbfilter.settings import ModelSettings, Thresholds
from nbfilter.values import Verdict, Vote


class Judgement(NamedTuple):
    verdict: Verdict
    score: float
    """Only its order matters."""
    rejectable: bool | None = None
    """None if the filter has no second threshold."""


class Filter(NamedTuple):
    train: Callable[[Sequence[Mail]], object]
    judge: Callable[[Sequence[Mail]], list[Judgement]]


@contextmanager
def _nbfilter(settings: ModelSettings, _work: Path) -> Iterator[Filter]:
    def judge(mails: Sequence[Mail]) -> list[Judgement]:
        results = model.classify_many(mail.raw for mail in mails)
        return [Judgement(result.verdict, result.score, result.rejectable) for result in results]

    with Model.scratch(settings, Thresholds()) as model:
        pupil = Pupil(model)
        yield Filter(lambda mails: pupil.teach([Vote(m.raw, m.label) for m in mails]), judge)


@contextmanager
def _bogofilter(work: Path) -> Iterator[Filter]:
    def judgement(probability: float | None) -> Judgement:
        if probability is None:
            return Judgement("unscored", 0.5)
        return Judgement(_verdict(probability, *bogofilter.CUTOFFS), probability)

    with TemporaryDirectory(dir=work) as folder:
        peer = bogofilter.Bogofilter(Path(folder))
        yield Filter(peer.train, lambda mails: list(map(judgement, peer.probabilities(mails))))


@contextmanager
def _rspamd(work: Path) -> Iterator[Filter]:
    def judgement(bayes: rspamd.Bayes | None) -> Judgement:
        if bayes is None:
            return Judgement("unscored", 0.0)
        return Judgement(_verdict(bayes.probability, *rspamd.CUTOFFS), bayes.points)

    with TemporaryDirectory(dir=work) as folder, rspamd.running(Path(folder), work) as peer:
        yield Filter(peer.train, lambda mails: [judgement(peer.check(m.raw)) for m in mails])


def _verdict(probability: float, ham_cutoff: float, spam_cutoff: float) -> Verdict:
    if probability >= spam_cutoff:
        return "spam"
    return "ham" if probability <= ham_cutoff else "unsure"


# Each takes a folder for its files.
FILTERS: dict[str, Callable[[Path], AbstractContextManager[Filter]]] = {
    "nbfilter": partial(_nbfilter, ModelSettings()),
    "textbook": partial(_nbfilter, ModelSettings(classifier="textbook")),
    "bogofilter": _bogofilter,
    "rspamd": _rspamd,
}
