import os
import resource
import shutil
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress

import pytest

import nbfilter
from harness.mail import ham, spam
from nbfilter import batches
from nbfilter.errors import StoreError
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.store.ledger import pack
from nbfilter.store.log.storage import LogFile
from nbfilter.store.opening import connect
from nbfilter.store.sqlite import SQLite


def execute(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql).fetchall()


@contextmanager
def files_of_at_most(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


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


def test_forgetting_erases_the_excerpt_from_the_files(model, tmp_path):
    def stored():
        return b"".join(file.read_bytes() for file in tmp_path.iterdir())

    raw = ham(1000, sender="erase-me@example.org")
    traces = (pack(read_excerpt(raw)), b"erase-me", b"leaver@example.com")
    model.mark(raw, "spam", "leaver@example.com")
    assert all(trace in stored() for trace in traces)
    model.forget(raw, "leaver@example.com")
    assert not any(trace in stored() for trace in traces)


def test_restore_refuses_a_backup_that_does_not_add_up(model, model_path, tmp_path):
    backup = tmp_path / "backup.db"
    model.backup(backup)
    execute(backup, "DELETE FROM votes WHERE message_id = 7")
    version = model.head().snapshot_id
    with pytest.raises(StoreError, match="damaged"):
        nbfilter.Model.restore(model_path, backup)
    assert model.head().snapshot_id == version


def test_restore_sets_a_damaged_model_aside(model_path, tmp_path):
    broken = tmp_path / "broken.db"
    broken.write_bytes(b"garbage" * 1000)
    nbfilter.Model.restore(broken, model_path)
    with nbfilter.open(broken) as model:
        assert model.classify(spam(1000)).verdict == "spam"
    assert (tmp_path / "broken.db.damaged").read_bytes() == b"garbage" * 1000


def test_a_backup_is_one_private_file_until_it_is_used_as_a_model(model, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o770)
    backup = tmp_path / "shared" / "backup.db"
    model.backup(backup)
    model.backup(backup)
    assert list(backup.parent.iterdir()) == [backup]
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert execute(backup, "PRAGMA journal_mode") == [("delete",)]
    with nbfilter.open(backup) as used:
        used.learn(spam(1000), "spam")
    assert execute(backup, "PRAGMA journal_mode") == [("wal",)]


def test_a_backup_replaces_no_model_and_no_special_file(
    model, model_path, empty_model_path, tmp_path
):
    os.mkfifo(tmp_path / "pipe")
    for path in (model_path, empty_model_path, tmp_path / "pipe", tmp_path):
        with pytest.raises(StoreError, match="no backup"):
            model.backup(path)
    with pytest.raises(StoreError, match="folder"):
        model.backup(f"{tmp_path}/new/")


def test_a_backup_follows_a_link(model, tmp_path):
    (tmp_path / "link").symlink_to("elsewhere.db")
    model.backup(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert execute(tmp_path / "elsewhere.db", "SELECT count(*) FROM messages") == [(400,)]


def test_a_damaged_model_does_not_replace_a_backup(model, model_path, tmp_path):
    model.backup(tmp_path / "backup.db")
    execute(model_path, "UPDATE excerpts SET excerpt = x'00' WHERE id = 7")
    with pytest.raises(StoreError, match="damaged"):
        model.backup(tmp_path / "backup.db")
    nbfilter.Model.restore(model_path, tmp_path / "backup.db")
    model.verify()


def test_a_backup_that_does_not_fit_leaves_the_earlier_one(model, model_path, tmp_path):
    (tmp_path / "disk").mkdir()
    backup = tmp_path / "disk" / "backup.db"
    model.backup(backup)
    content = backup.read_bytes()
    with files_of_at_most(len(content) - 1), pytest.raises(StoreError, match="disk"):
        model.backup(backup)
    assert list(backup.parent.iterdir()) == [backup]
    assert backup.read_bytes() == content


def test_a_backup_removes_what_a_killed_one_left(model, model_path, tmp_path):
    with subprocess.Popen(["true"]) as ended:
        pass
    killed = shutil.copy(model_path, tmp_path / f"monday.db.{ended.pid}.partial")
    under_way = shutil.copy(model_path, tmp_path / f"other.db.{os.getppid()}.partial")
    (download := tmp_path / f"film.{ended.pid}.partial").write_bytes(b"not ours" * 99)
    model.backup(tmp_path / "tuesday.db")
    assert [path.exists() for path in (killed, under_way, download)] == [False, True, True]


def test_no_room_for_temporary_files(model, monkeypatch):
    monkeypatch.setattr(batches, "IN_MEMORY_BYTES", 1)
    with files_of_at_most(100), pytest.raises(StoreError, match="TMPDIR"):
        model.learn(spam(1000), "spam")


def test_damage_to_a_backup_does_not_cost_the_model(model, model_path, tmp_path):
    backup = tmp_path / "backup.db"
    model.backup(backup)
    [(page,)] = execute(backup, "SELECT rootpage FROM sqlite_master WHERE name = 'reports'")
    [(size,)] = execute(backup, "PRAGMA page_size")
    with backup.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    with pytest.raises(StoreError, match=r"backup\.db"):
        nbfilter.Model.restore(model_path, backup)
    assert model.status().lessons == {"ham": 200, "spam": 200}


def test_a_wait_for_another_writer_can_be_interrupted(model, model_path, monkeypatch):
    # Python handles signals only between two of SQLite's own waits.
    monkeypatch.setattr(time, "sleep", sys.exit)
    with closing(connect(str(model_path))) as other, other.writing(), pytest.raises(SystemExit):
        model.learn(spam(1000), "spam")


@pytest.mark.parametrize("kind", [SQLite, LogFile])
def test_nobody_can_write_between_a_commit_and_the_end_of_its_checkpoint(tmp_path, kind):
    """That is the one condition of SQLite's WAL-reset bug that a program can rule out."""
    (tmp_path / "link").symlink_to(tmp_path / "file")
    first = kind(str(tmp_path / "file"), create=True, wait=0)
    second = kind(str(tmp_path / "link"), create=False, wait=0)
    could_write = []

    def try_to_write(statement, *values):
        if "wal_checkpoint" in statement:
            with suppress(StoreError), second.writing():
                could_write.append(True)
            could_write.append(False)
        return kind.query(first, statement, *values)

    with closing(first), closing(second):
        first.query = try_to_write
        with first.writing():
            first.query("CREATE TABLE notes (text)")
        assert could_write == [False]
        with second.writing():
            second.query("INSERT INTO notes VALUES ('afterwards')")
        assert first.query("SELECT * FROM notes") == [("afterwards",)]
