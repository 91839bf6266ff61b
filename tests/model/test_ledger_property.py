"""Whatever is done, in any order and batching, the model is what the surviving votes imply."""

from collections import Counter
from itertools import groupby
from unittest.mock import patch

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import nbfilter
from harness.mail import ham, spam
from nbfilter.batches import batched
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mailboxes.folders import Item
from nbfilter.mailboxes.sync import Sync
from nbfilter.settings import ModelSettings
from nbfilter.store.snapshots import Snapshots
from nbfilter.values import Selection, Vote

# Each step is a fit, so to shrink a failure would take many minutes.
UNSHRUNK = [Phase.generate]
TRUSTED = "ann@example.com"
USERS = [TRUSTED, "bob@example.com", "carol@example.com", "dave@example.com"]
SETTINGS = ModelSettings(min_lessons=2, trusted_users=(TRUSTED,))
RAWS = {read_excerpt(raw).key: raw for raw in (*map(ham, range(3)), *map(spam, range(3)))}
BASE = [Vote(make(n), make.__name__, source="train") for make in (ham, spam) for n in range(10, 22)]
MAIL, LABEL = st.sampled_from(list(RAWS.values())), st.sampled_from(["ham", "spam"])
MARKS = st.builds(
    lambda raw, label, user, source: Vote(raw, label, "mark", user, source),
    MAIL,
    st.sampled_from(["ham", "spam", "spam", None]),
    st.sampled_from(["", *USERS]),
    st.sampled_from(["mark", "imapsieve"]),
)
SELECTIONS = st.sampled_from(
    [Selection(user=user) for user in USERS]
    + [Selection(source=source) for source in ("mark", "imapsieve", "sync", "library")]
)


def implied(votes):
    """The label of one message by its votes, oldest first, with no guard at work."""
    words, vouched = {}, set()
    for user in {vote.user for vote in votes}:
        own = [vote for vote in votes if vote.user == user]
        deciding = [vote for vote in own if vote.deliberate] or own
        words[user] = label = deciding[-1].label
        last_other = max(
            (n for n, v in enumerate(own) if v in deciding and v.label != label), default=-1
        )
        for vote in own[last_other + 1 :]:
            if vote.label == label and (
                vote.kind == "training" or (user == TRUSTED and vote.deliberate)
            ):
                vouched.add(user)
    count = Counter(words[user] for user in ({""} & words.keys() or vouched or words))
    return next((label for label, n in count.items() if 3 * n >= 2 * count.total()), None)


class Mailbox:
    def __init__(self):
        self.folders = {}

    def items(self, skip):
        for raw, role in self.folders.items():
            yield Item(role, role, str(hash(raw)), raw, frozenset({"\\seen"}), 1e9)

    def fetch(self, items):
        return ((item, item.handle) for item in items)

    glance = fetch


class Crash(BaseException):
    pass


class Site(RuleBasedStateMachine):
    def __init__(self, location, start, backup):
        super().__init__()
        self.location, self.backup, self.backed_up = location, backup, None
        nbfilter.Model.restore(location, start)
        self.writers = [nbfilter.open(location, SETTINGS) for _ in range(2)]
        self.mailboxes = {user: Mailbox() for user in USERS}

    def votes(self):
        return list(self.writers[0].history(Selection()))[::-1]

    @rule(who=st.booleans(), raws=st.lists(MAIL, max_size=2), label=LABEL)
    def train(self, who, raws, label):
        self.writers[who].teach(Vote(raw, label) for raw in raws)

    @rule(who=st.booleans(), votes=st.lists(MARKS, min_size=1, max_size=8))
    def mark(self, who, votes):
        assert self.writers[who].teach(votes).total() == len(votes)
        stored = {(vote.key, vote.user): vote.label for vote in self.votes() if vote.deliberate}
        last = {(read_excerpt(vote.raw).key, vote.user): vote.label for vote in votes}
        assert {whose: stored.get(whose) for whose in last} == last

    @rule(
        moves=st.lists(
            st.tuples(st.sampled_from(USERS), MAIL, st.sampled_from(["inbox", "archive", "junk"])),
            min_size=2,
        ),
        training=st.sampled_from([False, False, True]),
    )
    def sync(self, moves, training):
        for user, raw, role in moves:
            self.mailboxes[user].folders[raw] = role
        Sync(self.writers[0], training).run(self.mailboxes.items())

    @rule(who=st.booleans(), selection=SELECTIONS)
    def undo(self, who, selection):
        before = self.votes()
        chosen = [v for v in before if selection.user == v.user or selection.source == v.source]
        assert self.writers[who].undo(selection) == len(chosen)
        assert [v[:-2] for v in self.votes()] == [v[:-2] for v in before if v not in chosen]

    @rule()
    def retrain(self):
        self.writers[1].retrain()

    @rule()
    def back_up_or_restore(self):
        if self.backed_up:
            nbfilter.Model.restore(self.location, self.backup)
            assert self.votes() == self.backed_up
            self.backed_up = None
        else:
            self.writers[0].backup(self.backup)
            self.backed_up = self.votes()

    @rule(who=st.booleans(), votes=st.lists(MARKS, max_size=3))
    def crash_before_the_commit(self, who, votes):
        before, commit = self.votes(), Snapshots.fall_behind

        def crash(*args):
            commit(*args)
            raise Crash

        with patch.object(Snapshots, "fall_behind", crash), pytest.raises(Crash):
            self.writers[who].teach([*votes, Vote(spam(1000), "spam")])
        assert self.votes() == before

    @invariant()
    def every_view_is_what_the_votes_imply(self):
        for _, group in groupby(sorted(self.votes(), key=lambda v: v.key), lambda v: v.key):
            votes = list(group)
            assert votes[0].lesson == implied(votes)
        first, second = self.writers
        first.verify()
        taught = Counter({vote.key: vote.lesson for vote in self.votes()}.values())
        assert second.status().lessons == {label: taught[label] for label in ("ham", "spam")}

    def teardown(self):
        for model in self.writers:
            model.close()


def test_lessons_follow_from_the_votes(new_location, tmp_path):
    nbfilter.init(start := tmp_path / "start.db")
    with nbfilter.open(start, SETTINGS) as model:
        model.teach(BASE)
    location = new_location()
    quick = settings(max_examples=5, stateful_step_count=12, phases=UNSHRUNK)
    run_state_machine_as_test(lambda: Site(location, start, tmp_path / "backup"), settings=quick)


VOTES = st.builds(
    lambda raw, user, how: Vote(raw, how[0], how[1], user, "sync", how[2]),
    st.sampled_from([*RAWS.values(), *map(ham, range(1000, 1008))]),
    st.sampled_from(USERS),
    st.sampled_from(
        [("spam", "mark", None)] * 3
        + [("ham", "mark", None), ("ham", "observed", "read"), ("spam", "observed", None)]
    ),
)


def test_the_order_and_the_batches_leave_no_trace(monkeypatch):
    """With the guards at work, which the few lessons above are not enough for."""
    monkeypatch.setattr("nbfilter.learn.sample.ENOUGH_TO_JUDGE", 4)
    probes = [make(n) for make in (ham, spam) for n in range(901, 906)]

    @settings(max_examples=6, phases=UNSHRUNK)
    @given(
        st.lists(VOTES, min_size=15, max_size=40, unique_by=lambda v: (v.raw, v.user)), st.randoms()
    )
    def check(votes, random):
        results = []
        for size in (100, random.randint(5, 20)):
            with nbfilter.Model.scratch(SETTINGS) as model:
                for batch in batched(random.sample(BASE + votes, len(BASE + votes)), size):
                    model.teach(batch)
                model.verify()
                labels = {vote.key: vote.lesson for vote in model.history(Selection())}
                results.append((labels, list(model.classify_many(probes))))
        assert results[0] == results[1]

    check()
