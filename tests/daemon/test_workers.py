import os
import re
import signal
import socket
import time
from contextlib import closing
from pathlib import Path

import pytest

import nbfilter
from harness.daemon import Daemon, is_alive, usual_delay_of_a_mark, verdict
from harness.mail import ham, spam
from harness.servers import PATIENCE, free_port, is_listening, wait_for
from nbfilter.daemon import children
from nbfilter.protocols import milter_wire as wire
from nbfilter.protocols import spamd as codec


def begin_message(daemon):
    client = daemon.connect()
    client.ehlo()
    client.mail("alice@example.org")
    client.rcpt("bob@example.com")
    assert client.docmd("DATA")[0] == 354
    client.send(b"Subject: under way\r\n\r\nfirst half\r\n")
    return client


def finish_message(client):
    client.send(b"second half\r\n.\r\n")
    code, _ = client.getreply()
    client.close()
    return code


def mapped_models(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "nbfilter-model" in line}


def test_by_default_each_core_has_a_worker(model_path):
    cores = sorted(os.sched_getaffinity(0))[:2]
    on_them = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    with Daemon(model_path, prefix=on_them, workers=0) as daemon:
        assert len(daemon.children("worker")) == len(cores)


def test_workers_share_one_copy_of_the_model_and_let_go_of_old_ones(model_path, sink):
    with Daemon(model_path, next_hop=sink.address, workers=3) as daemon:
        workers = daemon.children("worker")
        assert len(workers) == 3
        [first] = set.union(*map(mapped_models, workers))
        with nbfilter.open(model_path) as model:
            model.mark(ham(1000), "spam")
        wait_for(lambda: first not in set.union(*map(mapped_models, workers)))
        wait_for(lambda: len(set.union(*map(mapped_models, workers))) == 1)
        assert {verdict(daemon, sink, ham(1000)) for _ in range(12)} == {"spam"}
        assert daemon.metric("messages_total", verdict="spam") == 12


@pytest.mark.parametrize("role", ["worker", "keeper", "fitter", "monitor"])
def test_a_dead_child_is_replaced(daemon, sink, model_path, role):
    assert verdict(daemon, sink, spam(1000)) == "spam"
    [victim] = wait_for(lambda: daemon.children(role))
    os.kill(victim, signal.SIGKILL)
    daemon.wait_for_log(f"{role} {victim} ended with signal 9")
    assert verdict(daemon, sink, spam(1001)) == "spam"
    assert wait_for(lambda: daemon.metric("restarts_total")) == 1
    assert daemon.metric("messages_total") >= 1
    with nbfilter.open(model_path) as model:
        model.mark(ham(1000), "spam")
    wait_for(lambda: verdict(daemon, sink, ham(1000)) == "spam")


def test_a_child_that_keeps_dying_waits_ever_longer(monkeypatch, caplog):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(os, "fork", lambda: 123)
    monkeypatch.setattr(os, "waitpid", lambda pid, _: (pid, 1 << 8))
    child = children.Child("worker")
    for life in [0] * 9 + [60]:
        assert child.due
        child.start(lambda: None)
        now[0] += life
        assert child.reap()
        assert child.due == bool(life)
        now[0] += children.LONGEST_DELAY
    delays = [float(delay) for delay in re.findall(r"in (\S+) s", caplog.text)]
    assert delays == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10, 0]


def test_nothing_outlives_a_killed_supervisor(daemon):
    client = begin_message(daemon)
    pids = daemon.children()
    assert len(pids) == 5
    os.kill(daemon.children("worker")[0], signal.SIGSTOP)
    daemon.process.kill()
    wait_for(lambda: not any(map(is_alive, pids)))
    client.close()
    daemon.process.wait()
    daemon.start()


def test_sigterm_finishes_the_transaction_under_way(daemon, sink, model_path):
    with daemon.connect() as idle:
        idle.ehlo()
        busy = begin_message(daemon)
        daemon.process.terminate()
        wait_for(lambda: not is_listening(daemon.port))
        assert daemon.process.poll() is None
        assert finish_message(busy) == 250
        assert daemon.process.wait(PATIENCE) == 0
        idle.close()
    [delivery] = sink.messages
    assert delivery.data.endswith(b"first half\r\nsecond half\r\n")
    with nbfilter.open(model_path) as model:
        assert sum(model.records.traffic(0, time.time() + 3600).values()) == 1


def test_sighup_puts_a_new_config_in_force_and_drops_nothing(daemon, sink):
    busy = begin_message(daemon)
    old_port, daemon.port = daemon.port, free_port()
    daemon.configure(subject_tag="[SPAM]", workers=2, listen=f"127.0.0.1:{daemon.port}")
    daemon.reload()
    assert finish_message(busy) == 250
    daemon.send(spam(1000))
    assert b"Subject: [SPAM]" in sink.messages[-1].data
    wait_for(lambda: len(daemon.children("worker")) == 2 and not is_listening(old_port))
    assert daemon.metric("messages_total") == 2
    assert daemon.metric("restarts_total") == 0


@pytest.mark.parametrize(
    ("protocol", "probe"), [("smtp", (b"", b"220")), ("milter", wire.PROBE), ("spamd", codec.PROBE)]
)
def test_sighup_turns_no_new_client_away(model_path, sink, protocol, probe):
    question, answer = probe
    with Daemon(model_path, next_hop=sink.address, protocol=protocol) as daemon:
        # On waking, the old worker is accepting clients when it meets the order to stop.
        [old] = daemon.children("worker")
        os.kill(old, signal.SIGSTOP)
        clients = [socket.create_connection(("127.0.0.1", daemon.port), 60) for _ in range(30)]
        for number in (signal.SIGTERM, signal.SIGCONT):
            os.kill(old, number)
        daemon.reload()
        for client in clients:
            with client:
                client.sendall(question)
                assert client.recv(200).startswith(answer)


def test_a_bad_config_leaves_the_old_in_force(daemon, sink):
    good = dict(daemon.serve)
    workers = daemon.children("worker")
    for cause, change in {
        "unknown key `wrokers`": {"wrokers": 2},
        "cannot reject after the queue": {"reject": True, "position": "after-queue"},
        "missing.pem": {"tls_cert": daemon.folder / "missing.pem"},
        "Address already in use": {"metrics": sink.address},
        "is not an address": {"listen": "127.0.0..1:10025"},
        "in force: ValueError": {"tls_cert": "a\0b"},
        "cannot listen on unix:": {"listen": f"unix:{daemon.folder}/a\0b"},
    }.items():
        daemon.serve = good | change
        daemon.configure()
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log(cause)
        assert verdict(daemon, sink, spam(1000)) == "spam"
    assert daemon.children("worker") == workers
    wait_for(lambda: daemon.health()["problems"] == ["reload_failed"])
    daemon.serve = good
    daemon.configure()
    daemon.reload()
    assert daemon.metric("reload_failed") == 0


def test_a_unix_socket_is_private_and_survives_a_reload_and_a_kill(model_path):
    daemon = Daemon(model_path)
    path = daemon.folder / "smtp"
    daemon.configure(listen=f"unix:{path}")
    with daemon:
        assert path.stat().st_mode & 0o777 == 0o660
        daemon.kill()
        daemon.start()
        daemon.reload()
        wait_for(lambda: len(daemon.children("worker")) == 1)
        second = daemon.run("serve")
        assert second.returncode == 1 and b"Address already in use" in second.stderr
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))
            assert client.recv(3) == b"220"
        assert daemon.stop() == 0
        assert not path.exists()


@pytest.mark.parametrize(
    ("args", "config", "cause"),
    [
        (["--protocol", "lmtp", "--reject"], "", "cannot reject after the queue"),
        (["--listen", "nowhere"], "", "is not an address"),
        (["--workers", "-1"], "", "workers"),
        (["--reject"], '[[listener]]\nlisten = "127.0.0.1:0"', "lists listeners"),
        ([], '[[listener]]\nlisten = "127.0.0.1:0"\n' * 2, "listened on twice"),
        ([], 'reject = true\n[[listener]]\nlisten = "127.0.0.1:0"', "which sets reject; move"),
    ],
)
def test_a_bad_start_is_one_line(model_path, args, config, cause):
    with closing(Daemon(model_path, config=config)) as daemon:
        done = daemon.run("serve", *args)
    [line] = done.stderr.decode().splitlines()
    assert done.returncode == 1 and cause in line


def test_a_mark_is_followed_within_a_second(daemon, sink):
    assert usual_delay_of_a_mark(daemon, sink) < 1
