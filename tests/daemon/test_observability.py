import json
import logging
import re
import smtplib
import time
from pathlib import Path

import pytest

import nbfilter
from harness.daemon import Daemon
from harness.mail import GTUBE, ham, message, spam
from harness.servers import wait_for
from nbfilter.daemon.health import KEEPER, SharedCounters
from nbfilter.daemon.logs import LineHandler
from nbfilter.daemon.monitor import CountersCollector
from nbfilter.report.measures import Run

DOCS = Path(__file__).parents[2] / "docs"


def test_metrics_health_and_json_log(model_path, sink):
    with Daemon(model_path, next_hop=sink.address, reject=True, log_format="json") as daemon:
        daemon.send(ham(1000))
        with pytest.raises(smtplib.SMTPDataError):
            daemon.send(message(GTUBE))
        sink.answers[b"."] = b"451 4.3.0 Later"
        with pytest.raises(smtplib.SMTPDataError):
            daemon.send(ham(1001))
        assert daemon.metric("messages_total", verdict="ham", disposition="delivered") == 1
        assert daemon.metric("messages_total", verdict="spam", disposition="rejected") == 1
        assert daemon.metric("scoring_seconds_count") == 3
        assert "example" not in daemon.get("/metrics")[1]
        assert daemon.health()["status"] == "ok"
        assert daemon.get("/")[0] == 404
        assert daemon.stop() == 0
        entries = [json.loads(line) for line in daemon.log().splitlines()]
    assert [entry["verdict"] for entry in entries if "id" in entry] == ["ham", "spam", "ham"]
    assert all({"time", "level"} <= entry.keys() for entry in entries)
    with nbfilter.open(model_path) as model:
        traffic = model.records.traffic(0, 2**33)
    assert (traffic["ham"], traffic["spam"]) == (1, 1), "a deferred message is not counted"


def test_metrics_are_off_unless_configured(model_path):
    with Daemon(model_path, metrics="") as daemon:
        assert not daemon.children("monitor")


def test_the_latest_report_is_in_the_metrics(daemon, tmp_path):
    assert daemon.metric("report_precision") is None
    for make in (ham, spam):
        (folder := tmp_path / "holdout" / make.__name__).mkdir(parents=True)
        for n in range(1000, 1020):
            (folder / f"{n}.eml").write_bytes(make(n))
    done = daemon.run("report", tmp_path / "holdout")
    assert done.returncode == 0, done.stderr
    daemon.reload()
    wait_for(lambda: daemon.metric("report_precision") == 1)
    assert daemon.metric("report_spam") == 20
    assert daemon.metric("report_timestamp_seconds") == pytest.approx(time.time(), abs=600)


def test_the_docs_and_alert_rules_name_the_metrics_that_exist():
    board = SharedCounters()
    for name in Run.__struct_fields__:
        board.row(KEEPER)["figure_known", name] = 1
    families = CountersCollector(board).collect()
    names = {family.name + "_total" * (family.type == "counter") for family in families}
    documented = set(re.findall(r"nbfilter_\w+", (DOCS / "operations.md").read_text()))
    assert documented == names
    alerted = set(re.findall(r"nbfilter_\w+", (DOCS / "alerts.yml").read_text()))
    assert alerted <= names


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_an_event_is_one_line_without_an_exceptions_text(capfd, log_format):
    logger = logging.Logger("test")
    logger.addHandler(LineHandler(log_format))
    try:
        raise ValueError("secret")
    except ValueError:
        logger.exception("from %s", "a\r\nb\x1b[2J\udcff")
    [line] = capfd.readouterr().err.splitlines()
    assert line.isprintable() and "ValueError" in line and "secret" not in line
