"""When the model is fitted, and what a fit that fails or is overtaken leaves behind."""

import time

import pytest

import nbfilter
from harness.cli import run
from harness.mail import ham, spam
from nbfilter.bayes import points
from nbfilter.learn import fitting
from nbfilter.settings import Thresholds
from nbfilter.store.snapshots import pack, unpack
from nbfilter.values import Selection, Vote

BOB = "bob@example.com"


def lessons(model):
    return sum(model.status().lessons.values())


def while_fitting(monkeypatch, action):
    """Once, between a fit's reading and its writing."""

    def guard(*args):
        monkeypatch.undo()
        action()
        fitting.guard(*args)

    monkeypatch.setattr(fitting, "guard", guard)


def test_single_votes_share_one_fit_at_the_next_use_or_at_the_end(model_path):
    with nbfilter.open(model_path) as writer, nbfilter.open(model_path) as reader:
        for number in (1000, 1001):
            writer.learn(spam(number), "spam")
        assert (lessons(reader), lessons(writer), lessons(reader)) == (400, 402, 402)
        writer.learn(spam(1002), "spam")
    with nbfilter.open(model_path) as reader:
        assert lessons(reader) == 403


def test_where_a_fit_is_slow_mark_leaves_it_and_says_so(model, model_path, tmp_path, monkeypatch):
    monkeypatch.setattr("nbfilter.model.QUICK_FIT_SECONDS", 0)
    (path := tmp_path / "one.eml").write_bytes(ham(1000))
    assert "at the next fit" in run("--db", model_path, "mark", "spam", path).stderr
    assert (model.classify(ham(1000)).verdict, lessons(model)) == ("spam", 400)
    assert "newer votes wait" in run("--db", model_path, "status").stdout
    for number in (1001, 1002, 1003, 1004):
        model.learn(spam(number), "spam")
    assert (lessons(model), model.status().behind_since) == (405, None)


def test_a_failed_fit_leaves_the_old_snapshot_and_doctor_shows_its_age(
    model, model_path, monkeypatch
):
    def fail():
        raise MemoryError

    before, now = model.classify(spam(1001)), time.time()
    while_fitting(monkeypatch, fail)
    with pytest.raises(MemoryError):
        model.teach([Vote(spam(1000), "spam")])
    assert (model.classify(spam(1001)), model.status().votes) == (before, 401)
    monkeypatch.setattr(time, "time", lambda: now + 2 * 86_400)
    quiet = ["--protocol", "milter", "--listen", f"unix:{model_path}.none"]
    shown = " ".join(run("--db", model_path, "doctor", *quiet).stdout.split())
    assert "warn fit the model was fitted 2 days, " in shown
    assert model.teach([Vote(spam(1000), "spam")]) == {"unchanged": 1}
    assert lessons(model) == 401


def test_votes_that_come_during_a_fit_wait_for_the_next(location, monkeypatch):
    with nbfilter.open(location) as model, nbfilter.open(location, wait=1) as other:
        while_fitting(monkeypatch, lambda: other.teach([Vote(spam(1001), "spam")], fit=False))
        model.teach([Vote(spam(1000), "spam")])
        assert (lessons(model), model.head().is_due) == (401, True)
        assert (model.fit(), model.fit(), lessons(model)) == (True, False, 402)


def test_a_slow_fit_does_not_bring_back_what_was_undone_meanwhile(location, monkeypatch):
    with nbfilter.open(location) as model, nbfilter.open(location) as other:
        while_fitting(monkeypatch, lambda: other.undo(Selection(source="library")))
        model.teach([Vote(spam(1000), "spam")])
        assert (lessons(model), model.head().is_due) == (400, False)


def test_of_two_fits_at_once_the_later_says_which_votes_are_held_back(model, monkeypatch):
    def set_flags():
        with model._database.writing():
            model._database.query("UPDATE votes SET held = 'voter' WHERE user_id = ?", [BOB])

    while_fitting(monkeypatch, set_flags)
    model.teach([Vote(spam(1000), "spam", "observed", BOB)])
    assert model.status().held_back == []


def test_a_slow_fit_does_not_replace_a_model_that_was_restored_meanwhile(
    model, model_path, tmp_path, monkeypatch
):
    nbfilter.Model.restore(other := tmp_path / "other.db", model_path)
    with nbfilter.open(other) as backup:
        backup.teach([Vote(ham(1000), "ham")])
    while_fitting(monkeypatch, lambda: nbfilter.Model.restore(model_path, other))
    model.teach([Vote(spam(1000), "spam")])
    assert model.status().lessons == {"ham": 201, "spam": 200}


def test_one_daemon_fits_at_a_time_and_then_all_rest(location, monkeypatch):
    with nbfilter.open(location) as first, nbfilter.open(location) as second:
        began, turns = time.time(), []
        monkeypatch.setattr(time, "time", lambda: began + 100)
        first.teach([Vote(spam(1000), "spam")], fit=False)
        guard = fitting.guard
        monkeypatch.setattr(
            fitting, "guard", lambda *args: (turns.append(second.fit(in_turn=True)), guard(*args))
        )
        assert (first.fit(in_turn=True), turns, lessons(second)) == (True, [False], 401)
        second.teach([Vote(spam(1001), "spam")], fit=False)
        assert not second.fit(in_turn=True)
        rest = first.head().resting_until - time.time()
        assert rest >= 4 * first.head().cpu_seconds
        monkeypatch.setattr(time, "time", lambda: began + 101 + rest)
        assert second.fit(in_turn=True)


def test_mail_outside_the_sample_is_counted_and_guarded(monkeypatch):
    monkeypatch.setattr("nbfilter.learn.sample.SAMPLE", 180)
    votes = [Vote(make(n), make.__name__) for make in (ham, spam) for n in range(200)]
    old = {"source": "sync", "arrived": 1e9}
    votes += [Vote(spam(n), "ham", "observed", BOB, basis="read", **old) for n in range(1000, 1150)]
    with nbfilter.Model.scratch() as model:
        model.teach(votes)
        totals = model.scorer().snapshot.weights.totals
        assert (totals.ham, totals.spam, model.status().withheld) == (200, 200, 150)
        assert [model.classify(raw).verdict for raw in (ham(2000), spam(2000))] == ["ham", "spam"]


def test_copies_outside_the_sample_are_left_out_too(model, monkeypatch):
    monkeypatch.setattr("nbfilter.learn.sample.SAMPLE", 700)
    copies = (spam(1000, Message_ID=f"<{number}@x.test>") for number in range(900))
    model.teach(Vote(raw, "spam", "observed", BOB, "sync") for raw in copies)
    assert model.status().lessons["spam"] == 1100
    assert model.scorer().snapshot.weights.totals.spam < 300


def test_any_damage_to_a_stored_snapshot_is_noticed(model):
    dump = model.snapshot()[1]
    packed = pack(dump)
    assert unpack(memoryview(packed)) == dump
    for at in (0, 5, len(packed) // 2, len(packed) - 1):
        with pytest.raises(ValueError):
            unpack(memoryview(packed[:at] + bytes([packed[at] ^ 1]) + packed[at + 1 :]))


@pytest.mark.parametrize(("ham", "spam"), [(25, 25), (100_000, 25), (25, 100_000), (10**5, 10**5)])
def test_mail_of_which_nothing_is_known_is_ham_or_unsure_at_any_site(ham, spam):
    scale = points.scale(ham, spam)
    assert scale.points(0.15) < Thresholds().tag
    assert scale.points(1) < Thresholds().reject


def test_little_ham_and_much_spam_raise_the_threshold():
    usual = points.scale(2000, 2000).tag_margin
    assert points.scale(50, 50).tag_margin > usual
    assert points.scale(2000, 20_000).tag_margin > usual + 0.3


def test_unsure_begins_near_even_odds():
    assert Thresholds().unsure == points.UNSURE_POINTS
    assert 0.4 < points.probability(points.UNSURE_POINTS) < 0.6
