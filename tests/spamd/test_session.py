import socket
import threading

import pytest

from harness.listening import Listening, scoring
from harness.servers import PATIENCE, wait_for
from harness.spamd import ask, connect, read_all, request
from nbfilter.decide.settings import Policy
from nbfilter.protocols import spamd as server

TELL = request("TELL", scoring(1), "Message-class: spam", "Set: local", "User: bob")


def test_the_user_and_the_expanded_message_reach_the_scorer():
    with Listening("spamd") as spamd:
        spamd.configure(policies=[Policy("bob@x", tag=6)])
        answer = ask(spamd.port, request("CHECK", scoring(7.31), "User: Bob@x", compress=True))
        assert b"1.0 / 5.0" in ask(spamd.port, b"CHECK SPAMC/1.4\r\n\r\n" + scoring(1))
    assert answer == b"SPAMD/1.1 0 EX_OK\r\nSpam: True ; 7.3 / 6.0\r\n\r\n"


def test_rounding_never_makes_spam():
    with Listening("spamd") as spamd:
        assert b"Spam: False ; 4.9 / 5.0\r\n" in ask(spamd.port, request("CHECK", scoring(4.99)))


def test_a_failure_to_score_is_not_spam():
    with Listening("spamd") as spamd:
        answer = ask(spamd.port, request("SYMBOLS", b"hi"))
    assert answer.endswith(b"False ; 0.0 / 5.0\r\n\r\nNBFILTER_UNSCORED,NBFILTER_ERROR")


@pytest.mark.parametrize(
    ("reject", "points", "asked"), [(True, 15, True), (True, 14, False), (False, 15, False)]
)
def test_the_client_is_asked_to_reject_by_our_policy(reject, points, asked):
    with Listening("spamd", reject=reject) as spamd:
        assert (b"action=reject" in ask(spamd.port, request("REPORT", scoring(points)))) == asked
        assert (b"NBFILTER_REJECT" in ask(spamd.port, request("SYMBOLS", scoring(points)))) == asked


def test_a_large_message_comes_back_whole_after_a_half_close():
    raw = scoring(1) + b"x" * 20_000_000
    with Listening("spamd") as spamd:
        assert ask(spamd.port, request("PROCESS", raw)).endswith(raw)


def test_probes_are_answered_and_are_no_fault():
    with Listening("spamd") as spamd, connect(spamd.port) as client:
        assert ask(spamd.port, b"") == b""
        client.sendall(server.PROBE[0])
        assert read_all(client) == server.PROBE[1]
    assert spamd.faults == []


def test_tell_is_answered_once_the_mark_is_kept():
    with Listening("spamd", allow_tell=True) as spamd:
        assert ask(spamd.port, TELL) == b"SPAMD/1.1 0 EX_OK\r\nDidSet: local\r\n\r\n"
        assert [vote[:5] for vote in spamd.marks] == [(scoring(1), "spam", "mark", "bob", "spamd")]
        spamd.backend.spool = None
        assert ask(spamd.port, TELL).startswith(b"SPAMD/1.0 75 EX_TEMPFAIL")


def test_a_slow_disk_stalls_no_other_client():
    entered, written = threading.Event(), threading.Event()
    with Listening("spamd", allow_tell=True) as spamd, connect(spamd.port) as teller:
        spamd.backend.spool = lambda vote: (entered.set(), written.wait(PATIENCE))
        teller.sendall(TELL)
        assert entered.wait(PATIENCE)
        assert b"Spam: False" in ask(spamd.port, request("CHECK", scoring(1)))
        written.set()
        assert b"DidSet" in read_all(teller)


@pytest.mark.parametrize(
    ("settings", "data", "code", "fault"),
    [
        ({}, TELL, 77, "protocol"),
        ({}, TELL[:-1], 76, "protocol"),
        ({"allow_tell": True}, request("TELL", b"\n", "Remove: local"), 76, "protocol"),
        ({"limits": {"message_bytes": 10}}, request("CHECK", bytes(9_000_000)), 65, "size"),
    ],
    ids=["tell off", "truncated", "empty", "large"],
)
def test_a_refusal_reaches_the_client(settings, data, code, fault):
    with Listening("spamd", **settings) as spamd:
        answer = ask(spamd.port, data)
    assert answer.startswith(b"SPAMD/1.0 %d " % code)
    assert answer.count(b"\n") == 1
    assert (spamd.faults, spamd.marks, spamd.scored) == ([fault], [], [])


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"trusted_networks": ("192.0.2.0/24",)}, 77),
        ({"limits": {"idle_seconds": 0.05}}, 79),
        ({"limits": {"message_seconds": 0.05}}, 79),
    ],
)
def test_strangers_and_silent_clients_are_told_why(settings, code):
    with Listening("spamd", **settings) as spamd, connect(spamd.port) as client:
        assert read_all(client).startswith(b"SPAMD/1.0 %d " % code)


def test_memory_counts_as_expanded_and_is_shared():
    raw = scoring(1) + b"x" * 600
    with Listening("spamd", {"message_bytes": 1000, "buffered_bytes": 1000}) as spamd:
        with connect(spamd.port) as other:
            other.sendall(request("CHECK", raw)[:-1])
            wait_for(lambda: spamd.admission.buffered)
            assert b" 75 EX_TEMPFAIL" in ask(spamd.port, request("CHECK", raw, compress=True))
        wait_for(lambda: not spamd.admission.connections)
        assert b" 0 EX_OK" in ask(spamd.port, request("CHECK", raw, compress=True))


def test_connections_are_limited():
    with Listening("spamd", {"connections": 1}) as spamd, connect(spamd.port):
        wait_for(lambda: spamd.admission.connections)
        with connect(spamd.port) as second:
            assert b" 75 EX_TEMPFAIL" in read_all(second)


def test_stopping_waits_for_a_message_but_not_for_a_quiet_client(monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    data = request("CHECK", scoring(1))
    with Listening("spamd") as spamd, connect(spamd.port) as quiet, connect(spamd.port) as busy:
        busy.sendall(data[:-1])
        wait_for(lambda: spamd.admission.buffered)
        drained = spamd.drain()
        assert b"EX_OK" not in read_all(quiet)
        busy.sendall(data[-1:])
        busy.shutdown(socket.SHUT_WR)
        assert b"Spam: False" in read_all(busy)
        drained.result(PATIENCE)
