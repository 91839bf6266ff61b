import os
from pathlib import Path
from uuid import uuid4

import pytest

from harness.cli import run
from harness.mail import ham, message, spam
from nbfilter.errors import ConfigError, StoreError
from nbfilter.mailboxes.spool import BATCH_MARKS, Spool
from nbfilter.values import Selection, Vote

BOB = "bob@example.test"


@pytest.fixture
def spool(tmp_path):
    return Spool(tmp_path / "spool")


def mark(raw, label):
    return Vote(raw, label, "mark", BOB, "spamd")


def labels(model):
    return [entry.label for entry in model.history(Selection(user=BOB))]


def test_a_missing_spool_is_empty(spool, model):
    assert (spool.waiting(), spool.learn_batch(model)) == (0, 0)


def test_a_mark_is_private_and_learned_once(spool, model):
    spool.drop(mark(ham(1000), "spam"))
    assert {path.stat().st_mode & 0o077 for path in [spool.path, *spool.path.iterdir()]} == {0}
    assert [spool.waiting(), spool.learn_batch(model), spool.learn_batch(model)] == [1, 1, 0]
    [entry] = model.history(Selection(user=BOB))
    assert (entry.label, entry.kind, entry.source) == ("spam", "mark", "spamd")


@pytest.mark.parametrize("last", ["ham", "spam", None])
def test_the_latest_mark_wins(spool, model, last):
    for label in ("spam", "ham", "spam", "ham", last):
        spool.drop(mark(ham(1000), label))
    spool.learn_batch(model)
    assert labels(model)[:1] == ([last] if last else [])


def test_a_forget_that_has_waited_leaves_a_later_mark(spool, model):
    spool.drop(mark(ham(1000), None))
    model.mark(ham(1000), "spam", BOB)
    spool.learn_batch(model)
    assert labels(model) == ["spam"]


def test_spam_spam_ham_forget_leaves_every_score_as_it_was(spool, model):
    def results():
        return list(model.classify_many([ham(1000), ham(1001), spam(1000)], BOB))

    before = results()
    for label in ("spam", "spam", "ham", None):
        spool.drop(mark(ham(1000), label))
        spool.learn_batch(model)
        assert label != "spam" or results() != before
    assert results() == before


@pytest.mark.parametrize("option", ["--user", "--sender", "--source", "--since"])
def test_undo_restores_the_verdict(spool, model, model_path, option):
    raw = message(body=ham(1000).decode().partition("\n\n")[2], sender="carol@example.net")
    before, training = model.classify(raw, BOB), model.status().lessons
    spool.drop(mark(raw, "spam"))
    os.utime(next(spool.path.iterdir()), (4e9, 4e9))
    spool.learn_batch(model)
    assert model.classify(raw, BOB).verdict == "spam" != before.verdict
    value = {"--user": BOB, "--sender": "carol@example.net", "--source": "spamd"}
    run("--db", str(model_path), "undo", option, value.get(option, "2090-01-01"))
    assert (model.classify(raw, BOB), model.status().lessons) == (before, training)


def test_marks_outlast_a_store_fault(spool, model, monkeypatch):
    def fail(*_, **__):
        raise StoreError("the disk is full")

    spool.drop(mark(spam(1000), "spam"))
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(type(model), "teach", fail)
        spool.learn_batch(model)
    assert (spool.learn_batch(model), labels(model)) == (1, ["spam"])


@pytest.mark.parametrize("deleted", range(3))
def test_a_crash_after_learning_counts_nothing_twice(spool, model, monkeypatch, deleted):
    for vote in (mark(ham(1000), "spam"), mark(ham(1001), "ham"), mark(ham(1000), "ham")):
        spool.drop(vote)
    lives = iter(range(deleted))

    def unlink_or_crash(path, missing_ok):
        next(lives)
        os.unlink(path)

    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Path, "unlink", unlink_or_crash)
        spool.learn_batch(model)
    lessons = model.status().lessons
    assert Spool(spool.path).learn_batch(model) == 3 - deleted
    assert (labels(model), model.status().lessons) == (["ham", "ham", "spam"], lessons)


@pytest.mark.parametrize("last", [ham(1000), ham(1000, Message_ID="<near@copy>")])
def test_a_batch_that_is_learned_again_ends_on_the_same_mark(spool, model, monkeypatch, last):
    def fail(*_):
        raise StoreError("another process holds it")

    for vote in (mark(ham(1000), "spam"), mark(ham(1000), "spam"), mark(last, "ham")):
        spool.drop(vote)
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(model.records, "set_notes", fail)
        spool.learn_batch(model)
    assert spool.learn_batch(model) == 3
    assert (labels(model), model.classify(last, BOB).verdict) == (["ham", "spam"], "ham")


def test_a_mark_that_has_waited_does_not_overrule_a_later_one(spool, model):
    spool.drop(mark(ham(1000), "spam"))
    model.mark(ham(1000), "ham", BOB)
    spool.learn_batch(model)
    assert model.classify(ham(1000), BOB).verdict == "ham"


def test_a_mark_from_a_clock_that_was_ahead_can_be_corrected(spool, model):
    spool.drop(mark(ham(1000), "spam"))
    os.utime(next(spool.path.iterdir()), (4e9, 4e9))
    spool.learn_batch(model)
    assert model.mark(ham(1000), "ham", BOB) == "relabelled"


def test_a_flood_is_learned_in_batches(spool, model, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for n in range(2000):
        spool.drop(mark(spam(1000 + n), "spam"))
    batches = list(iter(lambda: spool.learn_batch(model), 0))
    assert (max(batches), sum(batches), len(labels(model))) == (BATCH_MARKS, 2000, 2000)


def test_odd_files_teach_nothing_and_block_nothing(spool, model, tmp_path):
    spool.drop(mark(ham(1000), "ham"))
    whole = f"spam mark imapsieve {BOB}\n".encode() + ham(1001)
    new, old = str(uuid4()), str(uuid4())
    for name, content in {"a.mark": b"", "b.mark": ham(1002), new: whole, old: whole}.items():
        (spool.path / name).write_bytes(content)
    os.utime(spool.path / old, (0, 0))
    (spool.path / "link.mark").symlink_to(new)
    spool.learn_batch(model)
    assert labels(model) == ["ham"]
    assert os.listdir(spool.path) == [new], "the hook may still be writing that"
    assert os.listdir(tmp_path / "spool-strays") == ["link.mark"]


def test_strays_are_set_aside_once_and_are_no_backlog(spool, model, tmp_path, caplog):
    spool.path.mkdir(mode=0o700)
    for _ in range(2):
        (spool.path / "folder.mark/inside").mkdir(parents=True)
        for n in range(200):
            (spool.path / f"stray{n}").touch()
        assert (spool.waiting(), spool.learn_batch(model), spool.learn_batch(model)) == (0, 0, 0)
        assert not [name for name in os.listdir(spool.path) if not name.endswith(".stray")]
    assert len(os.listdir(tmp_path / "spool-strays")) == 201
    assert caplog.text.count("set aside 201") == 2


@pytest.mark.parametrize("line", ["spam mark imapsieve ", f"spam training imapsieve {BOB}"])
def test_the_mail_user_cannot_speak_for_the_administrator(spool, model, line):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    spool.path.mkdir(mode=0o700)
    (spool.path / "a.mark").write_bytes(f"{line}\n".encode() + ham(1000))
    os.chown(spool.path / "a.mark", 65534, 65534)
    assert spool.learn_batch(model) == 1
    assert not list(model.history(Selection(source="imapsieve")))


def test_a_spool_that_everyone_can_write_is_refused(spool, model):
    spool.drop(mark(ham(1000), "spam"))
    spool.path.chmod(0o777)
    with pytest.raises(ConfigError, match="any local user"):
        spool.learn_batch(model)
