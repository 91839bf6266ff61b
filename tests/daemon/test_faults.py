"""Whatever happens to the model, mail flows, and recovery needs no restart."""

import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

import nbfilter
from harness.daemon import Daemon, verdict
from harness.mail import ham, spam
from harness.servers import wait_for
from nbfilter.mailboxes.spool import Spool, spool_path
from nbfilter.values import Vote


def assert_verdicts_are_right(daemon, sink):
    assert [verdict(daemon, sink, raw) for raw in (ham(2000), spam(2000))] == ["ham", "spam"]


def spool_a_mark(folder):
    spool = Spool(spool_path(folder))
    spool.drop(Vote(ham(1000), "spam", "mark", "", "spamd"))
    return spool


def wait_for_the_mark(daemon, sink):
    wait_for(lambda: verdict(daemon, sink, ham(1000)) == "spam", daemon.log)
    wait_for(lambda: daemon.health()["status"] == "ok", daemon.log)


@pytest.fixture
def marked_copy(model_path):
    copy = model_path.with_name("copy.db")
    shutil.copy(model_path, copy)
    with nbfilter.open(copy) as model:
        model.mark(ham(1000), "spam")
    return copy


def test_a_missing_model_is_an_error_that_names_the_path_and_init(tmp_path):
    with closing(Daemon(tmp_path / "typo.db")) as daemon:
        done = daemon.run("serve")
    [line] = done.stderr.decode().splitlines()
    assert done.returncode == 1 and str(tmp_path / "typo.db") in line and "nbfilter init" in line
    assert not list(tmp_path.iterdir())


def test_an_untrained_model_tags_nothing_until_it_is_trained(empty_model_path, sink):
    with Daemon(empty_model_path, next_hop=sink.address) as daemon:
        assert verdict(daemon, sink, spam(1000)) == "unscored"
        assert daemon.health()["problems"] == ["model_not_ready"]
        with nbfilter.open(empty_model_path) as model:
            assert model.status().not_ready_reason in daemon.log()
            model.teach(Vote(make(n), make.__name__) for n in range(100) for make in (ham, spam))
        wait_for(lambda: verdict(daemon, sink, spam(1000)) == "spam")


def test_locked(daemon, sink, model_path):
    with closing(sqlite3.connect(model_path, timeout=60, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        spool = spool_a_mark(model_path.parent)
        daemon.wait_for_log("cannot learn marks")
        assert "locked" in daemon.log()
        assert daemon.metric("store_failing", job="spool") == 1
        assert_verdicts_are_right(daemon, sink)
        assert spool.waiting() == 1
    wait_for_the_mark(daemon, sink)


def test_deleted(daemon, sink, model_path, marked_copy):
    model_path.unlink()
    daemon.wait_for_log(f"there is no model at {model_path}")
    assert daemon.metric("store_failing", job="read") == 1
    assert "model_stale" in daemon.health()["problems"]
    assert_verdicts_are_right(daemon, sink)
    daemon.reload()
    assert_verdicts_are_right(daemon, sink)
    assert not model_path.exists()
    marked_copy.rename(model_path)
    wait_for_the_mark(daemon, sink)


@pytest.mark.parametrize("put", [os.rename, shutil.copyfile], ids=["mv", "cp"])
def test_replaced(daemon, sink, model_path, marked_copy, put):
    with nbfilter.open(model_path) as model:
        model.mark(spam(1001), "ham")
    # No mail yet, so that the daemon has no counts to write while the file changes.
    wait_for(lambda: daemon.metric("model_loads_total") > 1)
    put(marked_copy, model_path)
    wait_for_the_mark(daemon, sink)
    assert verdict(daemon, sink, spam(1001)) == "spam"
    assert daemon.stop() == 0
    with closing(sqlite3.connect(model_path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("kept", [0, 0.1])
def test_damaged_while_serving(daemon, sink, model_path, marked_copy, kept):
    size = model_path.stat().st_size
    with model_path.open("r+b") as file:
        file.seek(int(size * kept))
        file.write(b"\xa5" * (size - file.tell()))
    daemon.wait_for_log("cannot read the model")
    assert daemon.metric("store_failing", job="read") == 1
    assert_verdicts_are_right(daemon, sink)
    restored = daemon.run("restore", marked_copy)
    assert restored.returncode == 0, restored.stderr
    wait_for_the_mark(daemon, sink)


def test_damaged_at_the_start(model_path, marked_copy, sink):
    model_path.write_bytes(b"\xa5" * 100_000)
    with Daemon(model_path, next_hop=sink.address, reject=True) as daemon:
        assert verdict(daemon, sink, spam(1000)) == "unscored"
        assert "mail passes unscored" in daemon.log()
        assert daemon.metric("model_ready") == 0
        marked_copy.rename(model_path)
        wait_for_the_mark(daemon, sink)


def on_a_small_disk(model_path, disk):
    """A command's prefix, for a disk that only it has mounted and that goes when it does."""
    disk.mkdir()
    mount = 'mount -t tmpfs -o $0 tmpfs "$1" && cp "$2" "$1" && shift 2 && exec "$@"'
    options = f"size={2 * model_path.stat().st_size + 2**24},nr_inodes=50"
    prefix = ["unshare", "--mount", "sh", "-c", mount, options, str(disk), str(model_path)]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs in a mount namespace")
    return prefix


def test_disk_full(model_path, tmp_path, sink):
    prefix = on_a_small_disk(model_path, disk := tmp_path / "disk")
    db = disk / model_path.name
    with Daemon(db, next_hop=sink.address, prefix=prefix, state_dir=tmp_path) as daemon:
        filler = Path(f"/proc/{daemon.process.pid}/root{disk}/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(2 * model_path.stat().st_size + 2**24))
        spool_a_mark(tmp_path)
        daemon.wait_for_log("cannot learn marks")
        assert "disk" in daemon.log().partition("cannot learn marks")[2].rpartition(".db")[2]
        assert daemon.metric("store_failing", job="spool") == 1
        assert_verdicts_are_right(daemon, sink)
        filler.unlink()
        wait_for_the_mark(daemon, sink)


@pytest.mark.parametrize(
    "fill",
    ['cat /dev/zero > "$0/filler"', 'seq -f "$0/filler%g" 50 | xargs touch'],
    ids=["no space", "no inodes"],
)
def test_a_start_on_a_full_disk(model_path, tmp_path, sink, fill):
    prefix = on_a_small_disk(model_path, disk := tmp_path / "disk")
    prefix += ["sh", "-c", f'({fill}) 2> /dev/null; exec "$@"', str(disk)]
    db = disk / model_path.name
    with Daemon(db, next_hop=sink.address, prefix=prefix, state_dir=tmp_path) as daemon:
        assert_verdicts_are_right(daemon, sink)

        def beside_it(*args):
            command = ["nsenter", "--mount", f"--target={daemon.process.pid}", "--root", "--wd"]
            command += daemon.command(*args)
            return subprocess.run(command, input=spam(2000), capture_output=True, env=daemon.env)

        assert beside_it("classify", "-").stdout.startswith(b"spam")
        assert beside_it("backup", tmp_path / "backup").returncode == 0
        with nbfilter.open(tmp_path / "backup") as backup:
            assert backup.classify(spam(2000)).verdict == "spam"
        assert b"free some disk space" in beside_it("mark", "ham", "-").stderr
        spool_a_mark(tmp_path)
        daemon.wait_for_log("cannot learn marks")
        for filler in Path(f"/proc/{daemon.process.pid}/root{disk}").glob("filler*"):
            filler.unlink()
        wait_for_the_mark(daemon, sink)


def test_a_log_that_cannot_be_written_stops_no_mail(model_path, sink):
    prefix = ["sh", "-c", 'echo "ready with" && exec "$@" 2>/dev/full', "sh"]
    with Daemon(model_path, next_hop=sink.address, prefix=prefix) as daemon:
        wait_for(lambda: model_path.with_name("daemon.json").exists())
        assert_verdicts_are_right(daemon, sink)


def test_backup_while_serving(daemon, sink, tmp_path):
    assert daemon.run("backup", tmp_path / "backup").returncode == 0
    assert_verdicts_are_right(daemon, sink)
    with nbfilter.open(tmp_path / "backup") as backup:
        assert backup.classify(spam(2000)).verdict == "spam"


def test_many_marks_are_learned_once_though_the_keeper_is_killed(daemon, sink, model_path):
    spool = Spool(spool_path(model_path.parent))
    [keeper] = daemon.children("keeper")
    for n in range(600):
        spool.drop(Vote(spam(3000 + n), "spam", "mark", "bob@example.com", "imapsieve"))
        if n == 500:
            os.kill(keeper, 9)
    assert_verdicts_are_right(daemon, sink)
    wait_for(lambda: spool.waiting() == 0, daemon.log)
    assert daemon.stop() == 0
    with nbfilter.open(model_path) as model:
        assert model.status().marks == 600
        assert model.records.traffic(0, time.time() + 3600)["spam"] == 1
