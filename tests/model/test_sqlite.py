import os
import sqlite3
import stat
from contextlib import closing

import pytest

import nbfilter
from nbfilter.errors import StoreError
from nbfilter.mail.sample import read_sample
from nbfilter.store.ledger import pack
from tests.support.mail import ham, spam


def execute(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize(("folder", "mode"), [(0o755, 0o600), (0o770, 0o660), (0o1777, 0o600)])
def test_a_new_model_is_private_and_in_wal_mode(tmp_path, folder, mode):
    tmp_path.chmod(folder)
    path = tmp_path / "a model?.db"
    nbfilter.init(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert execute(path, "PRAGMA journal_mode") == [("wal",)]


def test_what_root_makes_belongs_to_the_folders_owner(tmp_path):
    if os.geteuid():
        pytest.skip("only root can make files for another user")
    os.chown(tmp_path, 4242, 4242)
    nbfilter.init(tmp_path / "model.db")
    with nbfilter.open(tmp_path / "model.db") as model:
        model.learn(spam(0), "spam")
        assert [file.stat().st_uid for file in tmp_path.iterdir()] == [4242] * 3


def test_a_newer_format_is_refused(model_path):
    execute(model_path, "PRAGMA user_version = 99")
    for use in (nbfilter.open, nbfilter.init):
        with pytest.raises(StoreError, match=r"format 99.*upgrade nbfilter"):
            use(model_path)


def test_other_files_are_left_alone(model, tmp_path):
    database, text = tmp_path / "other.db", tmp_path / "mbox"
    execute(database, "CREATE TABLE precious (x)")
    text.write_bytes(ham(0))
    for path in (database, text):
        content = path.read_bytes()
        for use in (nbfilter.init, model.backup):
            with pytest.raises(StoreError, match=path.name):
                use(path)
        assert path.read_bytes() == content


def test_forgetting_erases_the_sample_from_the_files(model, tmp_path):
    def stored():
        return b"".join(file.read_bytes() for file in tmp_path.iterdir())

    raw = ham(1000, sender="erase-me@example.org")
    traces = (pack(read_sample(raw)), b"erase-me", b"leaver@example.com")
    model.mark(raw, "spam", "leaver@example.com")
    assert all(trace in stored() for trace in traces)
    model.forget(raw, "leaver@example.com")
    assert not any(trace in stored() for trace in traces)


def test_restore_refuses_a_backup_that_does_not_add_up(model, model_path, tmp_path):
    backup = tmp_path / "backup.db"
    model.backup(backup)
    execute(backup, "UPDATE lessons SET step = step + 1 WHERE id = 7")
    version = model.version()
    with pytest.raises(StoreError, match="differ"):
        nbfilter.Model.restore(model_path, backup)
    assert model.version() == version


def test_restore_sets_a_damaged_model_aside(model_path, tmp_path):
    broken = tmp_path / "broken.db"
    broken.write_bytes(b"garbage" * 1000)
    nbfilter.Model.restore(broken, model_path)
    with nbfilter.open(broken) as model:
        assert model.classify(spam(1000)).verdict == "spam"
    assert (tmp_path / "broken.db.damaged").read_bytes() == b"garbage" * 1000
