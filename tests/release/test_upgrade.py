"""What each release stored opens whole, in both stores."""

import json
import lzma
import shutil
import signal
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

import nbfilter
from harness import logged
from harness.cli import run
from harness.mail import message, spam
from nbfilter.errors import StoreError
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mail.unwrapping import read_original
from nbfilter.mailboxes.spool import Spool
from nbfilter.store.database import places
from nbfilter.store.log.entry import Search
from nbfilter.store.log.reader import MessageLog
from nbfilter.store.opening import connect_to_backup, create
from nbfilter.store.schema import TABLES
from nbfilter.values import Selection, Vote
from tests.model.conftest import new_location, postgres  # noqa: F401
from tests.release import make_format_1 as made
from tests.release.make_format_2 import PARTNER

HERE = Path(__file__).parent
HISTORY = json.loads((HERE / "history.json").read_text())
HAM, SPAM = ([path.read_bytes() for path in made.held_out(label)] for label in ("ham", "spam"))
KILLED = """
import os, sys, nbfilter
from nbfilter.store.snapshots import Snapshots
Snapshots.save = lambda *_: os.kill(os.getpid(), 9)
nbfilter.init(sys.argv[1])
"""


def unpacked(name, folder):
    (folder / name).write_bytes(lzma.decompress((HERE / f"{name}.xz").read_bytes()))
    return str(folder / name)


def copy_rows(source, target):
    with target.writing():
        for table in TABLES[source.schema_version()]:
            target.query(f"DELETE FROM {table}")
            if rows := source.query(f"SELECT * FROM {table}"):
                target.execute_many(f"INSERT INTO {table} VALUES ({places(rows[0])})", rows)


@pytest.fixture
def old(new_location, tmp_path):  # noqa: F811
    """The release's model, in each store in turn."""
    location, file = new_location(), unpacked("model.db", tmp_path)
    if "://" not in location:
        return shutil.move(file, location)
    with closing(connect_to_backup(file)) as source, closing(create(location, version=1)) as target:
        copy_rows(source, target)
    return location


def rows(location):
    with closing(connect_to_backup(location)) as database:
        tables = [sorted(database.query(f"SELECT * FROM {name}")) for name in TABLES[1]]
        return database.schema_version(), tables


def check_whole(location):
    history = map(json.loads, run("--db", location, "history", "--json").stdout.splitlines())
    assert [{key: vote[key] for key in HISTORY[0]} for vote in history] == HISTORY
    with nbfilter.open(location) as model:
        model.verify()
        assert model.status().not_ready_reason is None
        assert len(model.records.reports(9)) == 1
        for raw, user, verdict in (
            (SPAM[10], None, "spam"),
            (HAM[12], made.BOB, "spam"),
            (SPAM[12], made.ANN, "ham"),
        ):
            result = model.classify(raw, user)
            assert (result.verdict, result.reason) == (verdict, "marked")


def test_init_migrates_the_model_and_all_around_it_goes_on(old, tmp_path):
    with pytest.raises(StoreError, match=r"format 1.*nbfilter init"):
        nbfilter.open(old)
    assert run("--db", old, "init").stdout.startswith("Migrated the model from format 1 to 3.")
    assert run("--db", old, "init").stdout.startswith("The model is at")
    check_whole(old)
    training = [f"--{label}={made.CORPUS / 'train' / label}" for label in ("ham", "spam")]
    assert run("--db", old, "train", *training).stdout.startswith("225 unchanged")
    # Eve's votes were undone, and her Junk is still there.
    made.first_mail(tmp_path / "vmail")
    made.later_mail(tmp_path / "vmail")
    assert "Nothing new" in run("--db", old, "sync", tmp_path / "vmail").stdout
    (tmp_path / "spool").mkdir(mode=0o700)
    shutil.copy(HERE / "waiting.mark", tmp_path / "spool")
    with nbfilter.open(old) as model:
        assert Spool(tmp_path / "spool").learn_batch(model) == 1
        assert next(model.history(Selection(source="imapsieve"))).user == made.BOB


def test_a_backup_restores_over_an_old_model_and_stays_as_it_is(old, tmp_path):
    backup = unpacked("backup.db", tmp_path)
    content = Path(backup).read_bytes()
    assert run("--db", old, "restore", backup).exit_code == 0
    check_whole(old)
    assert Path(backup).read_bytes() == content
    assert run("--db", old, "backup", backup).exit_code == 0


@pytest.mark.parametrize("way", ["restore", "init"])
def test_a_model_of_format_2_opens_whole(new_location, tmp_path, way):  # noqa: F811
    location, file = new_location(), unpacked("backup-2.db", tmp_path)
    with closing(connect_to_backup(file)) as source:
        votes = source.query("SELECT user_id, label, kind, source FROM votes ORDER BY id DESC")
        if way == "init":
            with closing(create(location, version=2)) as target:
                copy_rows(source, target)
    assert run("--db", location, way, *[file] * (way == "restore")).exit_code == 0
    with nbfilter.open(location) as model:
        model.verify()
        assert [vote[1:5] for vote in model.history(Selection())] == votes
        assert (len(votes), model.status().behind_since) == (65, None)
        assert model.classify(SPAM[9], made.ANN).reason == "marked"
        assert model.classify(message(sender=PARTNER), made.BOB).reason == "allowed"


def test_the_endings_that_format_2_stored_are_erased(tmp_path):
    with closing(connect_to_backup(file := unpacked("backup-2.db", tmp_path))) as database:
        [(id, packed)] = database.query("SELECT id, excerpt FROM excerpts LIMIT 1")
        *fields, _ = msgspec.msgpack.decode(zlib.decompress(packed))
        packed = zlib.compress(msgspec.msgpack.encode([*fields, b"the last words"]), 0)
        database.query("UPDATE excerpts SET excerpt = ? WHERE id = ?", [packed, id])
    assert b"the last words" in Path(file).read_bytes()
    nbfilter.init(file)
    assert b"the last words" not in Path(file).read_bytes()
    with closing(connect_to_backup(file)) as database:
        [(packed,)] = database.query("SELECT excerpt FROM excerpts WHERE id = ?", [id])
    assert msgspec.msgpack.decode(zlib.decompress(packed)) == fields


def test_a_logged_excerpt_with_an_ending_opens(model, model_path):
    logged.log(model_path, entry := logged.entry(model, spam(1000)))
    with MessageLog.open(str(model_path)) as log:
        packed = msgspec.msgpack.encode([*entry.excerpt, b"the last words"])
        log.database.query("UPDATE log_texts SET excerpt = ?", [packed])
        assert [row.excerpt for row in log.search(Search())] == [entry.excerpt]


def test_a_killed_migration_leaves_the_old_model_whole(old):
    before = rows(old)
    assert subprocess.run([sys.executable, "-c", KILLED, old]).returncode == -signal.SIGKILL
    assert rows(old) == before
    nbfilter.init(old)
    check_whole(old)


def test_a_backup_with_a_damaged_sample_restores_and_the_damage_is_named(tmp_path):
    backup = unpacked("backup.db", tmp_path)
    with closing(connect_to_backup(backup)) as database:
        database.query("UPDATE samples SET sample = x'00' WHERE id = 7")
    nbfilter.Model.restore(tmp_path / "model.db", backup)
    with nbfilter.open(tmp_path / "model.db") as model:
        assert (len(model.damaged()), model.status().votes) == (1, len(HISTORY))


@pytest.mark.parametrize("source", ["train", "sync"])
def test_an_original_takes_the_place_of_a_wrapper_that_was_learned(
    source, empty_model_path, tmp_path
):
    wrapper = (HERE.parent / "mail/report-wrapper.eml").read_bytes()
    (junk := tmp_path / "bob/.Junk/cur").mkdir(parents=True)
    (junk / "1").write_bytes(wrapper)
    with nbfilter.open(empty_model_path) as model:
        user = "bob" if source == "sync" else ""
        model.teach([Vote(read_excerpt(wrapper), "spam", user=user, source=source)])
        options = ["--again", tmp_path / "bob"] if user else ["--spam", junk]
        run("--db", empty_model_path, source, *options)
        assert [vote.key for vote in model.history(Selection())] == [read_original(wrapper).key]
        model.verify()
