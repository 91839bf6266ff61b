"""From the real daemon into the log."""

import json
import re
import shutil
import smtplib
import sqlite3
from pathlib import Path

import pytest
from msgspec.msgpack import encode

import nbfilter
from harness.cli import run
from harness.daemon import Daemon
from harness.logged import entry
from harness.mail import ham, logged_in, spam
from harness.postfix import Postfix
from harness.postgres import Postgres
from harness.servers import PATIENCE, wait_for
from harness.sink import Sink
from nbfilter.config import Config
from nbfilter.daemon import recorder
from nbfilter.daemon.channels import batch_channel, send_batches
from nbfilter.daemon.children import Child
from nbfilter.daemon.health import SharedCounters
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets
from nbfilter.store.log.entry import Search
from nbfilter.store.log.reader import MessageLog


def logged(db, count=0):
    def read():
        with MessageLog.open(str(db)) as log:
            return list(log.search(Search()))[::-1]

    wait_for(lambda: len(read()) >= count)
    return read()


def test_from_a_550_to_an_allowed_sender_through_postfix(model_path):
    with Sink() as sink, Daemon(model_path, protocol="milter", reject=True) as daemon:
        config = snippets.milter(Listener(listen=daemon.address, protocol="milter"))
        with Postfix(config, relay=sink.port) as postfix:
            with pytest.raises(smtplib.SMTPDataError) as refusal:
                postfix.send(spam(1000))
            assert refusal.value.smtp_code == 550
            id = re.search(r"\(id (\w+)\)", refusal.value.smtp_error.decode())[1]
            [queue_id] = postfix.wait_for_log(r"(\w+): milter-reject")
            logged(model_path, 1)
            for name in (id, queue_id):
                shown = run("--db", model_path, "explain", "--id", name).stdout
                assert re.search(r"Client: +127.0.0.1\n(.*\n)*Verdict: +spam.*rejected", shown)
            sender = re.search(r"From: +(\S+)", shown)[1]
            assert run("--db", model_path, "allow", sender).exit_code == 0

            def arrives():
                try:
                    return postfix.send(spam(1001, sender=sender)) == {}
                except smtplib.SMTPDataError:
                    return False

            wait_for(arrives)
            assert b"reason=allowed" in sink.wait(1)[0].data


def test_each_copy_is_recorded_and_a_stop_loses_none(model_path):
    with nbfilter.open(model_path) as model:
        model.mark(spam(1000), "ham", "ann@example.com")
    with (
        Sink(lmtp=True) as sink,
        Daemon(model_path, protocol="lmtp", next_hop=sink.address) as lmtp,
    ):
        lmtp.send(ham(1000, subject="privatesubject"))
        lmtp.reload()
        lmtp.send(logged_in(spam(1001, subject="outgoingsubject")))
        with lmtp.connect() as client:
            raw = spam(1000).replace(b"\n", b"\r\n")
            client.sendmail("a@example.org", ["ann@example.com", "bob@example.com"], raw)
            client.getreply()
        assert lmtp.stop() == 0
    good, outgoing, *copies = logged(model_path)
    assert (good.verdict, good.envelope_sender, good.excerpt) == ("ham", "alice@example.org", None)
    assert (outgoing.reason, outgoing.sender) == ("authenticated", "sender1001@example.net")
    assert [(one.recipients, one.verdict, one.id) for one in copies] == [
        (["ann@example.com"], "ham", copies[0].id),
        (["bob@example.com"], "spam", copies[0].id),
    ]
    file = Path(f"{model_path}-messages")
    assert not re.search(rb"privatesubject|outgoingsubject", file.read_bytes())
    assert file.stat().st_mode & 0o077 == 0


def test_mail_flows_and_rows_wait_while_the_log_is_locked(model_path):
    MessageLog.open(str(model_path), create=True).close()
    with Sink() as sink, Daemon(model_path, next_hop=sink.address) as daemon:
        sink.answers[b"."] = b"250 2.0.0 Ok: queued as 4XyZ1k"
        holder = sqlite3.connect(f"{model_path}-messages", isolation_level=None)
        holder.execute("BEGIN IMMEDIATE")
        daemon.send(ham(1000))
        daemon.wait_for_log("cannot write the message log")
        assert daemon.health()["problems"] == ["log_failing"]
        daemon.send(ham(1001))
        holder.close()
        # Nor does it wait for a keeper that is kept from the model.
        holder = sqlite3.connect(model_path, isolation_level=None)
        holder.execute("BEGIN IMMEDIATE")
        logged(model_path, 2)
        holder.close()
        daemon.kill()
    found = run("--db", model_path, "log", "--json", "4XyZ1k").stdout.splitlines()
    assert [json.loads(line)["queue_id"] for line in found] == ["4XyZ1k"] * 2


def test_on_a_full_disk_the_oldest_rows_are_dropped_and_counted(
    model, model_path, tmp_path, monkeypatch
):
    (is_full := tmp_path / "full").touch()
    disk = shutil.disk_usage(tmp_path)._replace(free=2**40)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: disk._replace(free=0) if is_full.exists() else disk
    )
    monkeypatch.setattr(recorder, "MOST_WAITING_BYTES", 2000)
    monkeypatch.setattr(recorder, "WRITE_SECONDS", 0.05)
    first, *rest = [encode(entry(model, ham(number), id=str(number))) for number in range(50)]
    model.close()  # No connection to SQLite may cross a fork.
    board, (sending, receiving), child = SharedCounters(), batch_channel(), Child("recorder")
    with sending, receiving:
        child.start(recorder.Recorder(Config(str(model_path)), board, receiving).run)
        try:
            send_batches(sending, [first])
            wait_for(lambda: board.total(("failing", "log")))
            for item in rest:
                send_batches(sending, [item])
            wait_for(lambda: board.total("log_dropped") > 35)
            is_full.unlink()
        finally:
            child.stop(PATIENCE)
            wait_for(lambda: child.reap() or not child.pid)
    kept = logged(model_path)
    assert (kept[-1].id, len(kept) < 15) == ("49", True)
    with MessageLog.open(str(model_path)) as log:
        dropped = sum(count for _, _, count in log.counts(["dropped"], 0))
    assert dropped == board.total("log_dropped") == 50 - len(kept)


def test_two_relays_share_one_log(model_path):
    with Postgres() as server, Sink() as sink:
        nbfilter.Model.restore(url := server.new_database(), model_path)
        with Daemon(url, next_hop=sink.address) as one, Daemon(url, next_hop=sink.address) as two:
            for number in range(1000, 1010):
                (one, two)[number % 2].send(spam(number))
            assert len({found.id for found in logged(url, 10)}) == 10


def test_mail_to_a_thousand_long_addresses_has_one_row(model_path):
    recipients = [f"{n:060}@{'d' * 60}.example.com" for n in range(1000)]
    with Sink() as sink, Daemon(model_path, next_hop=sink.address) as daemon:
        client = daemon.connect()
        client.sendmail("a@example.org", recipients, spam(1000).replace(b"\n", b"\r\n"))
        client.quit()
        assert daemon.stop() == 0
    assert [one.recipients for one in logged(model_path, 1)] == [recipients]
