"""The log's verbs know a user's mail that came through an alias."""

import json
import os
import time

import pytest

from harness import logged
from harness.cli import run
from harness.mail import spam
from nbfilter.decide.correspondents import Letter

BOB = "bob@example.com"
VIRTUAL = f"""\
robert@example.com {BOB}
sales@example.com {BOB}, carol@example.com
@example.net {BOB}
eve@example.net eve@example.net
"""
ADDRESSED = {
    "own": [BOB],
    "alias": ["Robert+news@example.com"],
    "twice": ["robert@example.com", BOB],
    "shared": ["sales@example.com"],
    "caught": ["anyone@example.net"],
    "eve": ["eve@example.net"],
}


@pytest.fixture
def verb(model, model_path, tmp_path):
    (virtual := tmp_path / "virtual").write_text(VIRTUAL)
    (config := tmp_path / "nbfilter.toml").write_text(f'[site]\nalias_files = ["{virtual}"]')
    entries = (logged.entry(model, spam(1000), to, id=id) for id, to in ADDRESSED.items())
    logged.log(model_path, *entries)
    return lambda *args: run("--config", config, "--db", model_path, *args)


def ids(verb, *args):
    return [json.loads(line)["id"] for line in verb("log", "--json", *args).stdout.splitlines()]


def test_log_and_explain_find_it(verb):
    assert ids(verb, "--user", BOB) == ["caught", "shared", "twice", "alias", "own"]
    assert ids(verb, "--user", BOB, "--limit", 2) == ["caught", "shared"]
    assert ids(verb, "--user", "robert@example.com") == ["twice", "alias"]
    assert [verb("explain", "--id", id, "--user", BOB).exit_code for id in ("alias", "eve")] == [
        0,
        1,
    ]


def test_erasing_a_user_takes_it_but_leaves_what_others_got(verb):
    verb("allow", "a@example.org", "--user", BOB)
    said = verb("erase", "--yes", BOB).stdout
    assert "Entries on the lists: 1." in said and "aliases that they shared: 1." in said
    assert ids(verb) == ["eve", "shared"]


def test_erasing_a_mistyped_address_warns(verb):
    assert "check the address" in verb("erase", "--yes", "bbo@example.com").stderr
    assert not verb("erase", "--yes", BOB).stderr


@pytest.mark.parametrize("other", ["robert@example.com", "bob-smith@example.com"])
@pytest.mark.parametrize("kind", range(3), ids=["vote", "entry", "correspondent"])
def test_erasing_leaves_what_another_name_owns(verb, model, tmp_path, other, kind):
    def held():
        voters = [one for one in model.opinions.voters() if one.user]
        return [voters, model.lists.entries(), model.correspondents.writers()]

    with (tmp_path / "nbfilter.toml").open("a") as config:
        config.write('\nrecipient_delimiter = "+-"')
    letter = Letter(other, "", ["a@example.org"], "", int(time.time()))
    [
        lambda: model.mark(spam(1001), "spam", other),
        lambda: verb("allow", "a@example.org", "--user", other),
        lambda: model.correspondents.remember([letter]),
    ][kind]()
    before = held()
    remains = verb("erase", "--yes", BOB).stdout.partition("What remains")[2]
    assert before[kind] and held() == before
    assert f"`nbfilter erase {other}`" in remains and remains.count("nbfilter erase") == 1
    verb("erase", "--yes", other)
    assert not held()[kind]


@pytest.mark.skipif(not os.path.exists("/usr/sbin/postmap"), reason="Postfix is not installed")
def test_erase_and_digest_need_the_answers_of_postfixs_tables(verb, tmp_path):
    table, main = tmp_path / "table", tmp_path / "main.cf"
    main.write_text(
        f"myhostname = mx.example.com\nmydestination =\nvirtual_alias_maps = texthash:{table}\n"
    )
    os.utime(main, (0, 0))  # Postfix waits for a file that has just changed.
    (tmp_path / "nbfilter.toml").write_text(f'[site]\naliases_from = "{tmp_path}"')
    verb("allow", "a@example.org", "--user", "quiet@example.com")
    for refused in (verb("erase", "--yes", BOB), verb("digest", "--dry-run", "--user", BOB)):
        assert refused.exit_code and "cannot look up aliases" in refused.stderr
    assert len(ids(verb)) == len(ADDRESSED)

    table.write_text(f"quiet@example.com {BOB}\n")  # The log has no mail to it.
    assert "`nbfilter erase quiet@example.com`" in verb("erase", "--yes", BOB).stdout
