"""Several relays, one model."""

from contextlib import closing

import pytest

import nbfilter
from harness.daemon import Daemon, usual_delay_of_a_mark, verdict
from harness.load import Load, Tally
from harness.mail import ham, spam
from harness.next_hop import NextHop
from harness.postgres import PASSWORD, Postgres
from harness.servers import wait_for
from nbfilter.mailboxes.spool import Spool, spool_path
from nbfilter.values import Vote


@pytest.fixture(scope="module")
def server():
    with Postgres() as server:
        yield server


@pytest.fixture
def url(server, model_path):
    url = server.new_database()
    nbfilter.Model.restore(url, model_path)
    return url


def test_a_mark_beside_one_daemon_reaches_the_other(url, sink):
    with Daemon(url, next_hop=sink.address) as one, Daemon(url, next_hop=sink.address) as other:
        assert verdict(other, sink, ham(1000)) == "ham"
        Spool(spool_path(one.state_dir)).drop(Vote(ham(1000), "spam", "mark", "", "spamd"))
        wait_for(lambda: verdict(other, sink, ham(1000)) == "spam", one.log)
        wait_for(lambda: one.metric("fits_total") + other.metric("fits_total"), one.log)
        wait_for(lambda: [each.metric("model_loads_total") for each in (one, other)] == [2, 2])
        assert one.metric("fits_total") + other.metric("fits_total") == 1
        assert usual_delay_of_a_mark(other, sink) < 2
        assert one.run("allow", "@example.net").returncode == 0
        wait_for(lambda: verdict(other, sink, spam(1000)) == "ham", other.log)


def test_an_outage_under_load_loses_no_mail_and_no_mark(server, url, tmp_path):
    with NextHop(tmp_path / "journal") as hop, Daemon(url, next_hop=hop.address) as daemon:
        spool = Spool(spool_path(daemon.state_dir))
        load = Load(daemon.port, 1500, 20)
        load.allowed = 0
        load.start()
        for step, event in enumerate([server.stop, server.start, lambda: None]):
            load.allowed += 500
            for n in range(50):
                raw = spam(2000 + 50 * step + n)
                spool.drop(Vote(raw, "spam", "mark", "bob@example.com", "imapsieve"))
            if step == 1:
                assert spool.waiting() >= 50
            wait_for(lambda: len(load.acknowledged) >= load.allowed - 250, daemon.log)
            event()
        wait_for(lambda: not load.is_alive() and not spool.waiting(), daemon.log)
        assert load.tally(hop.arrivals()) == Tally(1500, 0, 0, 0, 0, 0, 0)
        assert load.retries == 0
        assert daemon.stop() == 0
        assert "cannot read the model" in daemon.log() and PASSWORD not in daemon.log()
    with nbfilter.open(url) as model:
        assert model.status().marks == 150
        model.verify()


def test_a_restart_during_an_outage_keeps_the_last_model(server, url, sink):
    with Daemon(url, next_hop=sink.address) as daemon:
        with nbfilter.open(url) as model:
            model.mark(ham(1000), "spam")
        wait_for(lambda: verdict(daemon, sink, ham(1000)) == "spam")
        server.stop()
        try:
            daemon.wait_for_log("cannot read the model")
            assert daemon.stop() == 0
            stale_since = next(daemon.state_dir.glob("*.cache")).stat().st_mtime
            daemon.start()
            assert verdict(daemon, sink, ham(1000)) == "spam"
            assert verdict(daemon, sink, ham(1001)) == "ham"
            assert daemon.health()["stale_since"] == stale_since
            assert daemon.metric("model_staleness_seconds") > 0
            report = daemon.run("doctor").stdout.decode()
            assert "FAIL  staleness" in report and PASSWORD not in report

            daemon.stop()
            next(daemon.state_dir.glob("*.cache")).write_bytes(b"damaged")
            daemon.start()
            assert verdict(daemon, sink, spam(1000)) == "unscored"
        finally:
            server.start()
        wait_for(lambda: daemon.health()["status"] == "ok", daemon.log)
        wait_for(lambda: verdict(daemon, sink, spam(1000)) == "spam")
        assert PASSWORD not in daemon.log()


def test_a_database_without_a_model_is_an_error(server):
    with closing(Daemon(server.new_database())) as daemon:
        done = daemon.run("serve")
    [line] = done.stderr.decode().splitlines()
    assert done.returncode == 1 and "nbfilter init" in line and PASSWORD not in line
