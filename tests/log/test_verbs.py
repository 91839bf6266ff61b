import json
import time
from functools import partial
from pathlib import Path

import pytest

from harness import cli
from harness.logged import entry, log
from harness.mail import ham, spam
from nbfilter.mail.stamp import Stamp
from nbfilter.values import Envelope, Selection

BOB = "bob@example.com"


@pytest.fixture
def run(model_path):
    return partial(cli.run, "--db", model_path)


def test_log_lists_and_filters(run, model, model_path):
    assert "No message matches" in run("log").stderr
    old, new = log(
        model_path,
        entry(model, ham(1000), time=time.time() - 100),
        entry(model, spam(1000, subject="\x1b[2J prize"), ["ann@example.com"]),
    )

    def found(*args):
        return [json.loads(line) for line in run("log", "--json", *args).stdout.splitlines()]

    assert [(one["id"], bool(one["subject"])) for one in found()] == [(new, True), (old, False)]
    middle = found()[0]["time"]
    for args in (["--user", "ann@example.com"], ["--verdict", "spam"], ["--since", middle]):
        assert [one["id"] for one in found(*args)] == [new]
    assert [one["id"] for one in found("--sender", "@example.org", "--until", middle)] == [old]
    assert "\\x1b[2J prize" in run("log", "--limit", 1).stdout
    assert run("log", "nothing").exit_code == 1
    assert "no model" in cli.run("--db", f"{model_path}x", "log").stderr


def test_a_mark_by_id_and_a_users_move_are_votes_on_one_message(run, model, model_path):
    [id] = log(model_path, entry(model, spam(1000).replace(b"\n", b"\r\n")))
    lessons = sum(model.status().lessons.values())
    assert "-> ham" in run("mark", "ham", "--id", id).stdout
    model.mark(b"X-Spam-Flag: YES\nStatus: RO\n" + spam(1000), "ham", "bob@example.com")
    first, second = model.history(Selection(kind="mark"))
    assert first.key == second.key
    assert sum(model.status().lessons.values()) == lessons + 1


@pytest.mark.parametrize("trial", [False, True])
@pytest.mark.parametrize("hop", [b"", b"Received: from x (x.example.net [11.22.33.44]) by mx\n"])
def test_so_they_are_in_another_filters_report(run, model, model_path, hop, trial):
    raw = hop + (Path(__file__).parents[1] / "mail/report-wrapper.eml").read_bytes()
    decision = model.decide(raw, Envelope([BOB], "bounces@relay.test", trial=trial))
    [id] = log(model_path, logged := entry(model, raw, keep="all", trial=trial))
    assert logged.score == decision.result.score
    run("mark", "spam", "--id", id)
    model.mark(Stamp.of(decision, id).on(raw), "spam", BOB)
    first, second = model.history(Selection(kind="mark"))
    assert first.key == second.key


def test_explain_shows_the_steps_as_they_stood(run, model, model_path):
    run("block", "@example.net")
    [id] = log(model_path, entry(model, spam(1000)))
    run("block", "--remove", "@example.net")
    shown = run("explain", "--id", "<1000@mail.example>").stdout
    assert "block @example.net for the site" in shown and id in shown and "body" in shown
    assert json.loads(run("explain", "--id", id, "--json").stdout)["clues"]
    assert "was not for" in run("explain", "--id", id, "--user", "ann@example.com").stderr


def test_without_text_both_show_the_steps_and_say_what_to_set(run, model, model_path):
    [id] = log(model_path, entry(model, ham(1000)))
    for args, status in ((["explain"], 0), (["mark", "spam"], 1)):
        result = run(*args, "--id", id)
        assert result.exit_code == status
        assert "the words and header fields" in result.stdout
        assert 'keep_text = "all"' in result.stderr


def test_a_message_id_that_names_two_messages_marks_neither(run, model, model_path):
    ids = log(model_path, *(entry(model, spam(n, Message_ID="<same@x>")) for n in (1000, 1001)))
    result = run("mark", "ham", "--id", "same@x")
    assert result.exit_code == 1 and all(id in result.stderr for id in ids)
    assert model.status().marks == 0


@pytest.mark.parametrize("args", [["explain"], ["mark", "ham", "--id", "a", "file"], ["log", ""]])
def test_one_message_must_be_named(run, args):
    assert run(*args).exit_code == 2


def test_erase_removes_all_of_a_user_and_restore_says_that_they_are_back(run, model, model_path):
    _, kept = log(model_path, entry(model, ham(1000)), entry(model, ham(1001), ["a@example.com"]))
    for owner in (BOB, "ann@example.com", "@example.com"):
        run("allow", "doctor@clinic.example", "--user", owner)
    run("block", BOB)
    model.mark(spam(1000), "spam", BOB)
    run("backup", before := f"{model_path}.before")
    assert [run("erase", "-y", many).exit_code for many in ("@example.com", "")] == [2, 2]
    assert run("erase", BOB, input="n\n").exit_code == 1 and model.status().marks == 1

    said = run("erase", "Bob@example.com", input="y\n").stdout
    for part in ("Votes: 1,", "lists: 1.", "log: 1.", "have voted: 400.", f"“block {BOB} for"):
        assert part in said
    assert json.loads(run("log", "--json").stdout)["id"] == kept and model.status().marks == 0
    assert [one.owner for one in model.lists.entries()] == ["", "@example.com", "ann@example.com"]
    assert BOB.encode() not in Path(f"{model_path}-messages").read_bytes()

    run("mark", "spam", "--user", BOB, "-", input=spam(1001))  # The address has a new owner.
    run("backup", after := f"{model_path}.after")
    assert [f"{BOB} was erased" in run("restore", one).stderr for one in (after, before)] == [0, 1]


def test_a_mark_says_when_a_list_outranks_it(run, model, model_path):
    [id] = log(model_path, entry(model, spam(1000, sender="ann@shop.example")))
    assert "outranks" not in run("mark", "ham", "--id", id).stderr
    run("block", "@shop.example")
    assert "its sender is blocked, which outranks marks" in run("mark", "ham", "--id", id).stderr
    assert "outranks" not in run("mark", "spam", "--id", id).stderr


@pytest.mark.parametrize("verb", [["mark", "ham", "--id", "a"], ["history"], ["undo"]])
def test_a_domain_has_no_votes(run, verb):
    result = run(*verb, "--user", "@example.com")
    assert result.exit_code == 2 and "not a domain" in result.stderr
