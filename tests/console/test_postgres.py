"""The pages' queries are in SQL that PostgreSQL takes too."""

import nbfilter
from harness.cli import run
from harness.console import Console
from harness.logged import entry, log
from harness.mail import ham, spam
from harness.postgres import Postgres


def test_every_page_reads_a_model_and_a_log_in_postgresql(model, model_path, tmp_path):
    entries = entry(model, ham(1000)), entry(model, spam(1000), score=6.0)
    model.mark(ham(1000), "spam", "bob@example.com")
    with Postgres() as server:
        nbfilter.Model.restore(url := server.new_database(), model_path)
        missed, _ = log(url, *entries)
        with Console(url, tmp_path) as console, console.logged_in(console.link) as client:
            run("--config", console.config_file, "report")
            form = {"csrf_token": client.csrf_token, "list": "allow", "pattern": "a_b@example.org"}
            client.post("/lists/add", data=form)
            for path, wanted in {
                "/": missed,
                "/messages?recipient=bob@example.com&verdict=ham&since=2020-01-01": missed,
                f"/messages/{missed}": "marked it",
                "/review": "2 to go",
                "/lists?search=a_b": "a_b@example.org",
                "/learning": "sender1000@example.org",
                "/learning/undo?sender=example.org&kind=mark": "Take back 1 vote",
                "/reports": missed,
            }.items():
                assert wanted in client.get(path).text, path
