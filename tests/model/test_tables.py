"""The tables that a decision consults, in both stores, as their readers follow them."""

import time
from contextlib import closing
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbfilter
from harness.mail import ham, message, spam
from nbfilter.decide import index
from nbfilter.decide.correspondents import read_letter
from nbfilter.decide.lists import parse_entry
from nbfilter.errors import DamagedModelError
from nbfilter.store import tables
from nbfilter.store.opening import connect, create
from nbfilter.values import Selection

BOB, ANN = "bob@example.com", "ann@example.net"
PATTERNS = [f"@{number}.example" for number in range(8)]


def query(location, sql):
    with closing(connect(str(location))) as database:
        return database.query(sql)


def test_a_reader_that_is_any_way_behind_catches_up(location, monkeypatch):
    monkeypatch.setattr(index, "MAX_RECENT", 3)
    monkeypatch.setattr(tables, "_KEPT", 500)
    monkeypatch.setattr(tables, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(tables.StoredTables, "erase_changes", lambda _: None)
    names, owners = st.sampled_from(["allow", "block"]), st.sampled_from([None, BOB, "@a.test"])
    entries = st.lists(st.builds(parse_entry, names, st.sampled_from(PATTERNS), owners))
    with (
        nbfilter.open(location) as writer,
        nbfilter.open(location) as reader,
        closing(connect(location)) as database,
    ):
        stored = tables.StoredTables(database)

        @settings(max_examples=30)
        @given(st.lists(st.tuples(entries, entries), max_size=4))
        def check(commits):
            for added, removed in commits:
                writer.lists.add(added)
                writer.lists.remove(removed)
            expected = {(one.pattern, one.owner, one.list) for one in writer.lists.entries()}
            views = reader.tables, index.Replica(stored)
            for view in (views[1].current(), *(one.index() for one in views)):
                found = {(one, *row) for one in PATTERNS for row in view.get(tables.LISTS, one)}
                assert found == expected

        check()


def test_lists_and_correspondents_survive_a_backup_and_a_retrain(location, new_location, tmp_path):
    answer = spam(1000, sender="ann@example.net", In_Reply_To="<1@a>")
    probes = answer, ham(1000, sender="a@example.edu"), spam(1002, sender="news@example.net")

    def reasons(model):
        return [model.decide(raw, nbfilter.Envelope([BOB])).steps[-1].name for raw in probes]

    with nbfilter.open(location) as model:
        model.lists.add([parse_entry("block", "@example.edu")])
        letter = message(sender=BOB, To="ann@example.net", Message_ID="<1@a>")
        model.correspondents.remember([read_letter(letter)])
        model.mark(spam(1001, sender="news@example.net"), "ham", BOB)
        model.backup(tmp_path / "backup")
        model.tables.index()
        model.lists.remove(model.lists.entries())
        model.undo(Selection(user=BOB))
        model.correspondents.erase(BOB)
        assert reasons(model) == ["model"] * 3
        nbfilter.Model.restore(location, tmp_path / "backup")
        assert reasons(model) == ["reply", "blocked", "record"]
    nbfilter.Model.restore(elsewhere := new_location(), tmp_path / "backup")
    with nbfilter.open(elsewhere) as model:
        model.retrain()
        model.tidy()
        assert reasons(model) == ["reply", "blocked", "record"]
        assert list(map(str, model.lists.entries())) == ["block @example.edu for the site"]


@pytest.mark.parametrize("erase", ["undo", "forget", "correspondents"])
def test_what_is_erased_does_not_stay_among_the_stored_changes(location, erase):
    raw = spam(1000, sender=ANN, In_Reply_To="<1@a>")
    with nbfilter.open(location) as model, nbfilter.open(location) as reader:
        if erase == "correspondents":
            letter = message(sender=BOB, To=ANN, Message_ID="<1@a>")
            model.correspondents.remember([read_letter(letter)])
        else:
            model.mark(raw, "ham", BOB)
        reader.tables.index()
        assert reader.decide(raw, nbfilter.Envelope([BOB])).steps[-1].name != "model"
        if erase == "correspondents":
            model.correspondents.erase(BOB)
        elif erase == "forget":
            model.forget(raw, BOB)
        else:
            model.undo(Selection(source="library", kind="mark"))
        assert {row[0] for row in query(location, "SELECT changed_keys FROM table_changes")} == {
            b""
        }
        assert not model.tables.current().in_use
        assert reader.classify(raw, BOB).verdict == "spam"


@pytest.mark.parametrize("change", ["rescued = 2", "message_id = 999"])
def test_a_history_that_the_votes_do_not_give_is_found_and_mended(model, change):
    model.mark(spam(1000), "ham", BOB)
    model.fit()
    query(model.location, f"UPDATE history SET {change}")
    with pytest.raises(DamagedModelError):
        model.verify()
    model.retrain()
    model.verify()


def test_correspondents_of_format_2_hold_until_their_own_user_is_erased(new_location):
    location, today = new_location(), int(time.time() // 86_400)
    users = BOB, "carol@example.com"
    with closing(create(location, version=2)) as old, old.writing():
        for user in users:
            for kind, id, days in ((3, "", 365), (4, "1@a", 90)):
                digest = int.from_bytes(sha256(f"{user}\0{ANN}\0{id}".encode()).digest()[:8])
                # Both have the same short hash, by which that format found a user's rows.
                value = (77 << 23 | 77) << 16 | today + days
                old.query("INSERT INTO facts VALUES (?, ?)", [kind << 59 | digest >> 5, value])
    nbfilter.init(location)
    with nbfilter.open(location) as model:

        def steps(**headers):
            raw = spam(1000, sender=ANN, **headers)
            return [model.decide(raw, nbfilter.Envelope([one])).steps[-1].name for one in users]

        model.tidy()
        assert (steps(), steps(In_Reply_To="<1@a>")) == (["record"] * 2, ["reply"] * 2)
        model.correspondents.erase(BOB)
        assert (steps(), steps(In_Reply_To="<1@a>")) == (["model", "record"], ["model", "reply"])
        model.correspondents.remember([read_letter(message(sender=BOB, To=ANN))])
        assert steps() == ["record"] * 2
