import json
import os
import subprocess

import pytest

from harness.cli import NBFILTER, on_a_terminal, run
from harness.mail import ham, message, spam
from nbfilter.decide.scorer import Scorer


@pytest.fixture
def nb(model_path):
    return lambda *args, **kwargs: run("--db", model_path, *args, **kwargs)


@pytest.fixture
def folder(tmp_path):
    def write(name, raws):
        (tmp_path / name).mkdir()
        for number, raw in enumerate(raws):
            (tmp_path / name / f"{number}.eml").write_bytes(raw)
        return tmp_path / name

    return write


def test_from_nothing_to_verdicts(tmp_path, folder):
    db = tmp_path / "new" / "model.db"
    hams, spams = folder("ham", map(ham, range(60))), folder("spam", map(spam, range(60)))
    (hams / "dovecot.index").write_bytes(b"\0\1")
    train = ("--db", db, "train", "--ham", hams, "--spam", spams)
    [error] = run(*train).stderr.splitlines()
    assert str(db) in error
    assert "nbfilter init" in error
    assert not db.parent.exists()

    assert str(db) in run("--db", db, "init").stdout
    assert "25 more ham and 25 more spam" in run("--db", db, "status").stdout
    first = run(*train)
    assert first.stdout == f"120 learned.\n{db} now knows 60 ham and 60 spam.\n"
    assert "Skipped 1" in first.stderr
    assert run(*train).stdout.startswith("120 unchanged.")

    new = folder("new-mail", [ham(1000), spam(1000)])
    lines = [json.loads(x) for x in run("--db", db, "classify", "--json", new).stdout.splitlines()]
    assert [(line["source"], line["verdict"]) for line in lines] == [
        (str(new / "0.eml"), "ham"),
        (str(new / "1.eml"), "spam"),
    ]
    assert lines[0]["probability"] < 0.5 < lines[1]["probability"]
    assert lines[0]["score"] < 5 < lines[1]["score"]


def test_train_shows_progress_on_a_terminal(model_path, folder):
    hams = folder("ham", map(ham, range(3)))
    assert "3 messages" in on_a_terminal("--db", model_path, "train", "--ham", hams)


def test_train_without_mail_is_an_error(nb, folder):
    assert "--ham" in nb("train").stderr
    assert nb("train", "--ham", folder("empty", [])).exit_code == 1


def test_filter_adds_headers_and_changes_nothing_else(nb):
    raw = b"From a@example.org Sat Jan  2 12:00:00 2027\nX-Spam-Flag: NO\n" + spam(1000) + b"\xff\r"
    lines = nb("filter", input=raw).stdout_bytes.split(b"\n")
    assert lines[1] == b"X-Spam-Flag: YES"
    assert b"\n".join([lines[0], b"X-Spam-Flag: NO", *lines[5:]]) == raw


def test_filter_passes_mail_on_whatever_fails(nb, tmp_path, monkeypatch):
    monkeypatch.setattr(Scorer, "scores", None)
    for result in (
        nb("filter", input=spam(1000)),
        run("--db", tmp_path / "missing.db", "filter", input=spam(1000)),
        run("--config", tmp_path / "missing.toml", "filter", input=spam(1000)),
    ):
        assert result.exit_code == 0
        assert "verdict=unscored" in result.stdout
        assert result.stdout_bytes.endswith(spam(1000))
        assert result.stderr.startswith("Not scored")


def test_explain_adds_up_as_a_table_and_as_json(nb):
    described = json.loads(nb("explain", "--json", "-", input=spam(1000)).stdout)
    assert sum(clue["points"] for clue in described["clues"]) == pytest.approx(described["score"])
    *rows, total = nb("explain", "--top", 5, "-", input=spam(1000)).stdout.splitlines()[5:]
    assert len(rows) == 6
    points = sum(float(row.split()[0]) for row in rows)
    assert points == pytest.approx(float(total.split()[0]), abs=0.04)


def test_mark_history_and_undo(nb):
    raw, user = ham(1000, subject="Lunch"), ("--user", "Bob+x@example.com")
    assert nb("mark", "spam", *user, "-", input=raw).stdout.split()[::3] == ["ham", "spam"]
    assert nb("classify", "--user", "bob@example.com", "-", input=raw).stdout.startswith("spam")
    [line] = nb("history", "--limit", 1).stdout.splitlines()
    assert line.endswith("bob@example.com  from sender1000@example.org: Lunch  (not heeded)")
    assert line in nb("undo", *user, "--dry-run").stdout
    assert json.loads(nb("status", "--json").stdout)["marks"] == 1
    assert nb("undo", *user, "--since", "2020-01-01").stdout.endswith(": 1.\n")
    assert nb("history", "--json", *user).stdout == ""


@pytest.mark.parametrize(
    "options",
    [[], ["--user", ""], ["--sender", ""], ["--since", "yesterday"], ["--since", "0001-01-01"]],
)
def test_undo_never_takes_everything_by_accident(nb, options):
    result = nb("undo", *options)
    assert result.exit_code == 2
    assert len(result.stderr.splitlines()) == 1


def test_mail_cannot_write_to_the_terminal(nb, folder):
    raw = message("\x1b[2Jcasino", "\x1b]0;title\x07", sender="\x1b[1m@example.org")
    source = folder("a\x1b[0m\nname", [raw])
    for verb in (["mark", "spam", source], ["history"], ["explain", "--top", 99, source]):
        assert "\\x1b" in (output := nb(*verb).stdout)
        assert all(line.isprintable() for line in output.split("\n"))


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["--verbose", "status"], "--verbose"),
        (["--db"], "requires an argument"),
        (["--db", "", "status"], "empty"),
        (["status", "--db", "model.db"], "before the verb"),
        (["backup", "-"], "name a file"),
    ],
)
def test_a_mistake_on_the_command_line_is_one_line(args, named):
    result = run(*args)
    [line] = result.stderr.splitlines()
    assert (result.exit_code, named in line) == (2, True)


def test_restore_names_what_is_wrong_with_the_backup(nb, tmp_path):
    assert "no backup to read" in nb("restore", tmp_path / "backup").stderr
    (tmp_path / "backup").write_bytes(ham(0))
    assert "try another backup" in nb("restore", tmp_path / "backup").stderr


def test_names_and_subjects_that_the_locale_lacks(tmp_path):
    def output(*args):
        command = [*NBFILTER, "--db", tmp_path / "m\udcf6del.db", *args]
        latin = os.environ | {"PYTHONIOENCODING": "latin-1:strict"}
        return subprocess.check_output(command, input=message(subject="\u4e2d"), env=latin)

    assert b"m\\udcf6del.db" in output("init")
    output("mark", "spam", "-")
    assert output("history").endswith(b"\\u4e2d\n")


def test_a_bare_login_is_the_user_in_the_sites_domain(nb, monkeypatch):
    monkeypatch.setenv("NBFILTER_FEEDBACK_DOMAIN", "Example.com")
    nb("mark", "spam", "--user", "bob@example.com", "-", input=ham(1000))
    assert nb("classify", "--user", "Bob+x", "-", input=ham(1000)).stdout.startswith("spam")
    assert nb("undo", "--user", "bob").stdout.endswith(": 1.\n")


def test_mark_says_when_a_mark_teaches_nobody_else(model_path, tmp_path):
    def mark(label, *user):
        return run("--db", model_path, "mark", label, *user, file).output

    (file := tmp_path / "good.eml").write_bytes(ham(1000))
    assert "does not heed 1 of these" in mark("spam", "--user", "bob@example.com")
    assert "Note" not in mark("ham", "--user", "bob@example.com") + mark("spam")


def test_a_time_that_cannot_be_read_gets_an_example(nb):
    result = nb("history", "--since", "01.03.2026")
    assert result.exit_code == 2 and "write 2027-01-31" in result.stderr
    assert nb("history", "--since", "2026-3-1 4:05", "--limit", 1).stdout


def test_an_empty_list_of_senders_is_not_passed_over_in_silence(nb):
    assert "holds no pattern" in nb("allow", "-", input="# nobody\n").stderr
