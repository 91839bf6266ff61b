import sqlite3
from contextlib import closing

import numpy as np
import pytest

import nbfilter
from nbfilter.errors import DamagedModelError, StoreError
from nbfilter.features import hashing
from nbfilter.learning import fitting, retrain
from tests.support.mail import ham, spam


def test_marks_made_meanwhile_are_kept(location, monkeypatch):
    compare = retrain._compare

    def compare_while_another_process_writes(*args):
        with nbfilter.open(location, wait=1) as other:
            other.mark(ham(1000), "spam", "bob@example.com")
            other.mark(spam(0), "ham")
            other.forget(ham(0))
        return compare(*args)

    monkeypatch.setattr(retrain, "_compare", compare_while_another_process_writes)
    with nbfilter.open(location) as model:
        assert model.retrain(force=True).lessons == 400
        model.verify()
        assert model.classify(ham(1000), "bob@example.com").verdict == "spam"
        assert model.classify(spam(0)).verdict == "ham"


def test_a_worse_model_is_not_switched_to(model, monkeypatch):
    before = model.version()
    monkeypatch.setattr(fitting, "MAX_MOVE", -1.0)
    outcome = model.retrain()
    assert outcome.new_misordered_percent > outcome.old_misordered_percent
    assert not outcome.switched
    assert model.version() == before


def test_a_change_of_features_needs_only_retrain(model_path, monkeypatch):
    monkeypatch.setattr(hashing, "VERSION", hashing.VERSION + 1)
    monkeypatch.setattr(hashing, "_MIX", np.uint64(0xD6E8FEB86659FD93))
    with nbfilter.open(model_path) as model:
        assert model.classify(spam(1000)).verdict == "unscored"
        assert "retrain" in model.status().lacking
        with pytest.raises(StoreError, match="retrain"):
            model.forget(spam(0))
        assert model.retrain().switched
        assert model.classify(spam(1000)).verdict == "spam"
        model.verify()


def test_damaged_counts_are_noticed_and_rebuilt(model_path):
    with nbfilter.open(model_path) as model:
        before = model.classify(spam(1000))
    with closing(sqlite3.connect(model_path)) as connection, connection:
        connection.execute("UPDATE checkpoint SET state = zeroblob(length(state))")
    with nbfilter.open(model_path) as model:
        with pytest.raises(DamagedModelError, match="retrain"):
            model.classify(spam(1000))
        model.retrain()
        assert model.classify(spam(1000)) == before
