"""A mark reaches workers and the local copy without a copy of the table."""

import os

import pytest

import nbfilter
from harness.mail import ham
from nbfilter.bayes.state import State
from nbfilter.config import Config
from nbfilter.daemon import cache, handover, shared_state
from nbfilter.daemon.cache import ModelCache
from nbfilter.daemon.shared_state import SharedState


@pytest.fixture
def model(model_path):
    with nbfilter.open(model_path) as model:
        yield model


def mark(model, number):
    before = model.version()
    model.mark(ham(number), "spam")
    _, state, changes = model.since(before)
    assert changes
    return changes, state


def borrow(shared):
    """As a worker does, which keeps only the mapping."""
    fd = shared.lend()
    try:
        return os.fstat(fd).st_ino, State.over(handover.view(fd))
    finally:
        os.close(fd)


def test_two_files_take_turns_and_equal_the_store(model):
    shared, files = SharedState(model.scorer().dump()), set()
    for number in range(1000, 1006):
        changes, state = mark(model, number)
        shared.apply(changes)
        file, seen = borrow(shared)
        files.add(file)
        assert seen.equals(state)
    assert len(files) == 2


def test_what_a_slow_worker_still_reads_is_never_written(model, monkeypatch):
    monkeypatch.setattr(shared_state, "_PATIENCE_SECONDS", 0.02)
    before = model.scorer().dump()
    shared = SharedState(before)
    _, slow = borrow(shared)
    for number in range(1000, 1004):
        changes, state = mark(model, number)
        shared.apply(changes)
        assert shared.state.equals(state) and slow.dump() == before


def test_the_local_copy_writes_the_table_only_after_many_changes(model, tmp_path, monkeypatch):
    local = ModelCache(Config(db="postgresql:///x", state_dir=str(tmp_path)))
    first = model.scorer().dump()
    local.hold({"model": first, "facts": b"", "news": b""}, [], State.over(first))
    local.save(1)
    [table], [changes] = tmp_path.glob("model-*.cache"), tmp_path.glob("changes-*.cache")
    written = table.stat().st_ino
    for number in (1000, 1001):
        local.hold({}, *mark(model, number))
        local.save(2)
        assert table.stat().st_ino == written and changes.stat().st_size < 50_000
        assert local.load()[0]["model"] == model.scorer().dump()

    monkeypatch.setattr(cache, "MAX_CHANGES", 1)
    left_by_a_crash = changes.read_bytes()
    local.hold({}, *mark(model, 1002))
    local.save(3)
    assert table.stat().st_ino != written
    changes.write_bytes(left_by_a_crash)
    assert local.load()[0]["model"] == model.scorer().dump()
