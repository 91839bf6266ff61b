"""Root at work in the daemon's folder, where the daemon's user can put a link at any name."""

import ctypes
import os
import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import nbfilter
from harness.cli import run
from harness.mail import ham, spam
from nbfilter.daemon.health import StatusFile
from nbfilter.errors import StoreError
from nbfilter.mailboxes.dovecot import share_spool
from nbfilter.mailboxes.spool import Spool
from nbfilter.ownership import owner_of, replace_file
from nbfilter.store.log.reader import MessageLog
from nbfilter.values import Vote

SERVICE = 4242

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act for another user")


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state").mkdir()
    os.chown(tmp_path / "state", SERVICE, SERVICE)
    return tmp_path / "state"


@pytest.fixture
def private(tmp_path):
    """Root's folder, which the test must leave as it was. Even root's group may write there."""
    folder = tmp_path / "private"
    folder.mkdir()
    folder.chmod(0o775)
    (folder / "empty").touch()
    (folder / "empty").chmod(0o664)
    groups = os.getgroups()
    os.setgroups([0])
    yield folder
    os.setgroups(groups)
    assert [(one.name, one.stat().st_size, one.owner()) for one in folder.iterdir()] == [
        ("empty", 0, "root")
    ]


def in_state(state, *args):
    return run("--db", state / "model.db", *args)


@pytest.mark.parametrize("target", ["empty", "new"])
@pytest.mark.parametrize("verb", ["init", "restore"])
def test_a_link_in_place_of_the_model(state, private, model_path, verb, target):
    (state / "model.db").symlink_to(private / target)
    result = in_state(state, verb, *[model_path] * (verb == "restore"))
    assert result.exit_code == 1
    assert f"user {SERVICE}" in result.output


def test_a_link_to_the_folder_of_a_third_user(state, tmp_path):
    (third := tmp_path / "third").mkdir()
    os.chown(third, SERVICE + 1, SERVICE + 1)
    (state / "sub").symlink_to(third)
    assert run("--db", state / "sub/model.db", "init").exit_code == 1
    assert not os.listdir(third)


def test_a_link_to_a_model_that_only_root_may_read(state, model_path):
    (state / "model.db").symlink_to(model_path)
    assert in_state(state, "status").exit_code == 1


@pytest.mark.parametrize("end", ["", "-messages"])
def test_the_log_behind_a_link(state, private, end):
    (state / f"model.db{end}").symlink_to(private / "empty")
    with pytest.raises(StoreError, match=f"user {SERVICE}"):
        MessageLog.open(str(state / "model.db"), create=True)


def test_a_journal_that_names_a_file_of_roots(state, private):
    """After a rollback, SQLite deletes the file that the journal names as its super-journal."""
    assert in_state(state, "init").exit_code == 0
    with closing(sqlite3.connect(state / "model.db")) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")
    (private / "lock").write_bytes(b"x")
    name, magic = bytes(private / "lock"), bytes.fromhex("d9d505f920a163d7")
    end = name + len(name).to_bytes(4) + sum(name).to_bytes(4) + magic
    (state / "model.db-journal").write_bytes(b"x" * 512 + end)
    os.chown(state / "model.db-journal", SERVICE, SERVICE)
    in_state(state, "status")
    (private / "lock").unlink()


@pytest.mark.parametrize("verb", [["backup"], ["report", "--html"]])
@pytest.mark.parametrize(
    ("link", "target", "path"), [("out", "empty", "out"), ("sub", "", "sub/out")]
)
def test_a_link_in_place_of_the_output(state, private, model_path, verb, link, target, path):
    (state / link).symlink_to(private / target)
    result = run("--db", model_path, *verb, state / path)
    assert result.exit_code == 1
    assert f"user {SERVICE}" in result.output


@pytest.mark.parametrize("verb", [["backup"], ["report", "--html"]])
def test_a_users_link_in_a_public_folder_gets_them_no_mail(state, tmp_path, model_path, verb):
    (public := tmp_path / "public").mkdir()
    public.chmod(0o1777)
    (public / "out").symlink_to(state / "out")
    os.lchown(public / "out", SERVICE, SERVICE)
    assert "public folder" in run("--db", model_path, *verb, public / "out").stderr
    assert not os.listdir(state)


def test_a_link_in_place_of_the_spool_or_a_folder_of_state(state, private):
    private.chmod(0o770)
    (state / "spool").symlink_to(private)
    with pytest.raises(PermissionError):
        Spool(state / "spool").drop(Vote(spam(0), "spam"))
    with pytest.raises(PermissionError):
        Spool(state / "spool").learn_batch(None)
    with pytest.raises(PermissionError):
        replace_file(state / "spool/daemon.json", b"{}", 0o600)


def test_the_spool_is_not_shared_through_a_link(state, private):
    (state / "sub").symlink_to(private)
    with pytest.raises(PermissionError):
        share_spool(state / "sub/spool", "mail")


def test_no_file_of_state_is_read_through_a_link(state, tmp_path):
    (tmp_path / "other").write_text('{"workers": 3}')
    (state / "daemon.json").symlink_to(tmp_path / "other")
    assert StatusFile(state).read() is None


def test_root_reads_its_own_files_and_leaves_only_the_owners(state, tmp_path, model_path):
    (letter := tmp_path / "letter.eml").write_bytes(ham(1000))
    letter.chmod(0o600)
    assert run("--db", model_path, "backup", tmp_path / "backup").exit_code == 0
    copy = shutil.copy(tmp_path / "backup", state)
    for verb in (["restore", copy], ["train", "--ham", letter], ["report"], ["backup", copy]):
        assert in_state(state, *verb).exit_code == 0
    spool = Spool(state / "spool")
    spool.drop(Vote(spam(1000), "spam"))
    with nbfilter.open(state / "model.db") as model:
        assert spool.learn_batch(model) == 1
        model.fit()
        assert model.status().lessons == {"ham": 201, "spam": 201}
        assert {(one.stat().st_uid, one.stat().st_gid) for one in state.rglob("*")} == {
            (SERVICE, SERVICE)
        }


def test_other_threads_and_later_work_stay_roots(state, tmp_path):
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()
        with owner_of(state / "file").acting():
            other.submit((tmp_path / "meanwhile").touch).result()
    (tmp_path / "later").touch()
    assert (tmp_path / "meanwhile").owner() == (tmp_path / "later").owner() == "root"


def test_a_child_of_the_daemon_still_dies_with_its_parent(state):
    prctl, number = ctypes.CDLL(None).prctl, ctypes.c_int()

    def in_a_thread():
        prctl(1, ctypes.c_ulong(signal.SIGKILL))
        replace_file(state / "file", b"", 0o600)
        prctl(2, ctypes.byref(number))
        prctl(1, ctypes.c_ulong(0))

    with ThreadPoolExecutor(1) as other:
        other.submit(in_a_thread).result()
    assert number.value == signal.SIGKILL
