"""Rebuilding, and what it mends."""

import sqlite3
from contextlib import closing

import pytest

import nbfilter
from harness.cli import run
from harness.mail import ham, spam
from nbfilter.bayes import hashing
from nbfilter.errors import DamagedModelError, StoreError
from nbfilter.mailboxes.spool import Spool
from nbfilter.store.opening import connect
from nbfilter.values import Selection, Vote


def test_a_change_of_features_needs_only_init(model_path, monkeypatch):
    extract = hashing.extract

    def other_features(*args):
        features = extract(*args)
        return features._replace(slots=features.slots | 1)

    monkeypatch.setattr(hashing, "VERSION", hashing.VERSION + 1)
    monkeypatch.setattr(hashing, "extract", other_features)
    with nbfilter.open(model_path) as model:
        before = model.head().snapshot_id
        with pytest.raises(StoreError, match="nbfilter init"):
            model.forget(spam(0))
        nbfilter.init(model_path)
        assert model.head().snapshot_id != before
        assert model.classify(spam(1000)).verdict == "spam"


def test_a_backup_of_other_features_is_rebuilt_as_it_is_restored(location, tmp_path, monkeypatch):
    with nbfilter.open(location) as model:
        model.backup(tmp_path / "backup")
        monkeypatch.setattr(hashing, "VERSION", hashing.VERSION + 1)
        nbfilter.Model.restore(location, tmp_path / "backup")
    with nbfilter.open(location) as model:
        assert model.classify(spam(1000)).verdict == "spam"


def test_damaged_weights_are_noticed_and_rebuilt(model_path):
    with nbfilter.open(model_path) as model:
        before = model.classify(spam(1000))
    with closing(sqlite3.connect(model_path)) as connection, connection:
        connection.execute("UPDATE snapshot SET data = zeroblob(length(data))")
    with nbfilter.open(model_path) as model:
        with pytest.raises(DamagedModelError, match="retrain"):
            model.classify(spam(1000))
        model.retrain()
        assert model.classify(spam(1000)) == before


def flip_a_bit_in_the_first_excerpt(location):
    with closing(connect(str(location))) as database, database.writing():
        [(id, packed)] = database.query("SELECT * FROM excerpts ORDER BY id LIMIT 1")
        flipped = packed[:40] + bytes([packed[40] ^ 1]) + packed[41:]
        database.query("UPDATE excerpts SET excerpt = ? WHERE id = ?", [flipped, id])


def test_a_damaged_excerpt_is_named_and_can_be_dropped(location, tmp_path):
    def nb(*args):
        return run("--db", location, *args)

    flip_a_bit_in_the_first_excerpt(location)
    backup, named = tmp_path / "new.backup", "ham from sender0@example.org"
    for verb in (
        ["backup", backup],
        ["doctor", "--listen", f"unix:{tmp_path}/none", "--protocol", "milter"],
    ):
        result = nb(*verb)
        assert (result.exit_code, named in result.output) == (1, True)
        assert "retrain --force" in result.output
    assert not list(tmp_path.glob("new.backup*"))
    assert nb("history").stdout.count("(damaged)") == 1
    assert nb("report").exit_code == 0
    assert named in nb("retrain").stderr
    assert named in nb("retrain", "--force").stdout
    assert nb("backup", backup).exit_code == nb("restore", backup).exit_code == 0
    assert "199 ham, 200 spam" in nb("status").stdout


def test_no_mark_waits_behind_a_damaged_excerpt(model, model_path, tmp_path):
    flip_a_bit_in_the_first_excerpt(model_path)
    spool = Spool(tmp_path / "spool")
    for raw in (ham(0), spam(1000)):
        spool.drop(Vote(raw, "spam", "mark", "bob@example.com", "imapsieve"))
    assert spool.learn_batch(model) == model.status().marks == 2


def test_the_same_mail_again_mends_its_damaged_excerpt(model, model_path):
    flip_a_bit_in_the_first_excerpt(model_path)
    assert model.learn(ham(0), "ham") == "unchanged"
    assert model.status().lessons == {"ham": 200, "spam": 200}
    model.verify()


def test_undo_takes_back_a_damaged_lesson(model, model_path):
    flip_a_bit_in_the_first_excerpt(model_path)
    assert model.undo(Selection(sender="sender0@example.org")) == 1
    model.verify()
