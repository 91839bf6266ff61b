import sys

import pytest

import nbfilter
from harness.cli import run
from harness.mail import spam
from harness.servers import free_port
from nbfilter.errors import StoreError


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:hunter2@127.0.0.1:{port}/mail",
        "postgresql://user@127.0.0.1:{port}/mail?password=hunter2",
        "postgresql://user:hun%ter2@127.0.0.1:{port}/mail",
        "postgresql://user:a@hunter2@127.0.0.1:{port}/mail",
        "postgresql://user:hunter2/b@127.0.0.1:{port}/mail",
        "postgresql://user@127.0.0.1:{port}/mail?password=hun&ter2",
        "postgresql:/user:hunter2@127.0.0.1:{port}/mail",
        "host=127.0.0.1 port={port} password=hunter2",
        "mysql://user:hunter2@127.0.0.1:{port}/mail",
    ],
)
def test_an_unusable_url_is_one_line_without_the_password(url):
    result = run("--db", url.format(port=free_port()), "status")
    assert result.exit_code == 1
    [line] = result.stderr.splitlines()
    assert "127.0.0.1" in line
    assert "ter2" not in line


def test_a_wrong_password_is_not_shown(postgres):
    result = run("--db", postgres.new_database().replace("s3cret", "hunter2"), "init")
    assert "authentication failed" in result.stderr
    assert "hunter2" not in result.output


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "nbfilter.store.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    [line] = run("--db", f"postgresql://127.0.0.1:{free_port()}/mail", "status").stderr.splitlines()
    assert "`postgres` extra" in line


def test_a_misplaced_url_is_not_shown():
    result = run("status", "postgresql://user:hunter2@db.example/mail")
    assert "user:***@db.example" in result.stderr


def test_an_open_model_outlives_a_restart_of_the_server(postgres):
    nbfilter.init(url := postgres.new_database())
    with nbfilter.open(url) as model:
        postgres.stop()
        for _ in range(2):
            with pytest.raises(StoreError, match="server runs"):
                model.learn(spam(0), "spam")
        postgres.start()
        assert model.learn(spam(0), "spam") == "learned"


def test_pgbouncer_in_transaction_mode(postgres):
    with postgres.pooled(postgres.new_database()) as url:
        nbfilter.init(url)
        with nbfilter.open(url) as first, nbfilter.open(url) as second:
            # The driver would prepare a statement at its sixth use.
            for number in range(16):
                (first, second)[number % 2].mark(spam(number), "spam")
            assert second.status().marks == 16


def test_a_database_that_cannot_hold_every_address_is_refused(postgres):
    postgres.administer(
        "CREATE DATABASE latin OWNER nbfilter ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"
    )
    with pytest.raises(StoreError, match="encoding LATIN1"):
        nbfilter.init(postgres.new_database().rpartition("/")[0] + "/latin")
