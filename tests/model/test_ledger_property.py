"""After any sequence of changes and crashes, the stored counts are the sum of the ledger."""

from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import nbfilter
from nbfilter.learning import fitting
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.settings import ModelSettings
from nbfilter.store import journal
from nbfilter.values import Selection, Vote
from tests.support.mail import ham, spam

SETTINGS = ModelSettings(min_lessons=2, max_lessons=6)
SAMPLES = [read_excerpt(make(number)) for make in (ham, spam) for number in range(6)]
USERS = st.sampled_from(["", "bob@example.com", "carol@example.com"])
TEACHINGS = st.builds(
    Vote,
    st.sampled_from(SAMPLES),
    st.sampled_from(["ham", "spam", None]),
    st.sampled_from(["training", "mark", "observed"]),
    USERS,
    st.just("library"),
)


class Crash(BaseException):
    pass


class Ledger(RuleBasedStateMachine):
    def __init__(self, location):
        super().__init__()
        self.writers = [nbfilter.open(location, SETTINGS) for _ in range(2)]
        self.writers[0].undo(Selection())
        self.writers[0].teach(Vote(s, "ham" if n < 6 else "spam") for n, s in enumerate(SAMPLES))

    @rule(who=st.booleans(), votes=st.lists(TEACHINGS, max_size=8))
    def teach(self, who, votes):
        assert self.writers[who].teach(votes).total() == len(votes)

    @rule(who=st.booleans(), user=USERS)
    def undo(self, who, user):
        self.writers[who].undo(Selection(user=user))
        assert not list(self.writers[not who].history(Selection(user=user)))

    @rule(who=st.booleans())
    def retrain(self, who):
        self.writers[who].retrain(force=True)

    @rule(who=st.booleans(), votes=st.lists(TEACHINGS, max_size=3))
    def crash_before_the_commit(self, who, votes):
        model = self.writers[who]
        before = list(model.history(Selection()))
        commit = journal.Journal.commit

        def crash(*args):
            commit(*args)
            raise Crash

        with patch.object(journal.Journal, "commit", crash), pytest.raises(Crash):
            model.teach([*votes, Vote(spam(1000), "spam", "mark", "dave@example.com")])
        assert list(model.history(Selection())) == before

    @invariant()
    def every_view_equals_the_ledger(self):
        first, second = self.writers
        first.verify()
        assert first.scorer().dump() == second.scorer().dump()

    def teardown(self):
        for model in self.writers:
            model.close()


def test_counts_equal_the_ledger(new_location, monkeypatch):
    monkeypatch.setattr(fitting, "SWAYING_LESSONS", 2)
    monkeypatch.setattr(journal, "MAX_CHANGES", 20)
    location = new_location()
    nbfilter.init(location)
    quick = settings(max_examples=8, stateful_step_count=10)
    run_state_machine_as_test(lambda: Ledger(location), settings=quick)
