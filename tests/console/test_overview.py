import time
from unittest.mock import Mock

import pytest

from harness.console import Console
from harness.logged import entry, log
from harness.mail import spam
from nbfilter import config
from nbfilter.console.overview import Checkup
from nbfilter.model import Model
from nbfilter.store.log.reader import MessageLog
from nbfilter.store.log.writer import LogWriter
from nbfilter.values import Selection


def test_spam_that_passed_unscored_shows_no_first_guess(model, model_path, tmp_path):
    log(model_path, entry(model, spam(1000), verdict="unscored", score=32.8))
    model.mark(spam(1000), "spam", "bob@example.com")
    with Console(model_path, tmp_path) as console, console.logged_in(console.link) as client:
        page = client.get("/").text
    assert '<td class="number">unscored</td>' in page and ">32.8<" not in page


def test_it_speaks_of_a_trial_and_of_outgoing_mail_as_the_report_does(model, model_path, tmp_path):
    sent = entry(model, spam(1001), verdict="ham", reason="authenticated", action="leave")
    log(model_path, entry(model, spam(1000), trial=True), sent)
    with Console(model_path, tmp_path) as console, console.logged_in(console.link) as client:
        assert "it would have tagged 1 of 1 live message." in client.get("/").text


def test_it_counts_mail_while_the_log_is_off(model, model_path, tmp_path):
    model.records.add_traffic({"ham": 5, "spam": 2}, time.time())
    console = Console(model_path, tmp_path, "[log]\ndays = 0")
    with console, console.logged_in(console.link) as client:
        assert "it tagged 2 of 7 live messages.<" in client.get("/").text


def test_its_period_is_no_longer_than_the_log(model, model_path, tmp_path):
    log(model_path, entry(model, spam(1000), trial=True))
    console = Console(model_path, tmp_path, "[log]\ndays = 10")
    with console, console.logged_in(console.link) as client:
        assert "In the last 10 days" in client.get("/?days=30").text


@pytest.mark.parametrize(("is_damaged", "readings"), [(False, [1, 1, 2]), (True, [1, 2, 3])])
def test_the_health_check_seldom_reads_every_excerpt(
    model, model_path, tmp_path, monkeypatch, is_damaged, readings
):
    """It shares the processor with the pages. What it has found damaged may be mended any time."""
    damaged = Mock(return_value=list(model.history(Selection(), 1)) * is_damaged)
    monkeypatch.setattr(Model, "damaged", damaged)
    health = Checkup(config.load(Console(model_path, tmp_path).config_file, {}))
    now, counts = time.time(), []
    for seconds in (0, 60, 7200):
        monkeypatch.setattr(time, "time", lambda seconds=seconds: now + seconds)
        health.refresh().join()
        counts.append(damaged.call_count)
    assert counts == readings


@pytest.mark.parametrize(
    ("state", "days_ago", "shown"), [("warning", 1, True), ("bad", 30, False), ("good", 1, False)]
)
def test_it_does_not_contradict_a_recent_report(model_path, tmp_path, state, days_ago, shown):
    with MessageLog.open(str(model_path), create=True) as opened:
        LogWriter(opened).add_report(time.time() - 40 * 86_400, "bad", "An older finding", [], "")
        LogWriter(opened).add_report(time.time() - days_ago * 86_400, state, "A finding", [], "")
    with Console(model_path, tmp_path) as console, console.logged_in(console.link) as client:
        page = client.get("/").text
    assert ("A finding" in page) == shown and "An older finding" not in page
