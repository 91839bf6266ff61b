import logging
import socket

import pytest

from harness.listening import Listening, scoring
from harness.milter import MilterClient, apply, content, envelope, frame, offer, split
from harness.servers import PATIENCE, wait_for
from nbfilter.mailboxes.settings import FeedbackSettings
from nbfilter.mailboxes.spool import ReportAddresses
from nbfilter.protocols import milter as server
from nbfilter.protocols.settings import Limits

CONTINUE, ACCEPT, DISCARD = (b"c", b""), (b"a", b""), (b"d", b"")
TRY_LATER = (b"y", b"451 4.3.0 Try again later\0")
REPORT = b"Content-Type: message/rfc822\r\n\r\n" + scoring(20)


def header_after(client, raw, **details):
    answer = client.send(raw, **details)
    assert answer[-1] == CONTINUE
    return dict(apply(split(raw)[0], answer))


def test_pass_tag_and_reject_on_one_connection(caplog):
    caplog.set_level(logging.INFO, "nbfilter")
    with Listening("milter", reject=True) as milter, MilterClient(milter.port) as client:
        milter.configure(subject_tag="[SPAM]")
        client.negotiate()
        ham = header_after(client, scoring(-3, b"Subject: hi\r\nx-spam-flag: YES\r\n"))
        assert set(ham) == {b"X-Spam-Status", b"X-Spam-Level", b"X-Nbfilter", b"Subject"}
        assert (ham[b"X-Spam-Status"], ham[b"Subject"]) == (b" No, score=-3.0 required=5.0", b" hi")
        ((command, reply),) = client.send(scoring(15))
        assert (command, reply[:10]) == (b"y", b"550 5.7.1 ")
        spam = header_after(client, scoring(14))
        assert (spam[b"X-Spam-Flag"], spam[b"Subject"]) == (b" YES", b" [SPAM] hi")
    assert ["queue_id=4F2A1" in line for line in caplog.messages] == [True] * 3
    assert ["=rejected" in line for line in caplog.messages] == [False, True, False]


def test_nothing_is_rejected_by_default():
    with Listening("milter") as milter, MilterClient(milter.port) as client:
        assert header_after(client.negotiate(), scoring(99))[b"X-Spam-Flag"] == b" YES"


def test_a_failure_to_score_passes_the_message():
    with Listening("milter", reject=True) as milter, MilterClient(milter.port) as client:
        assert b"verdict=unscored" in header_after(client.negotiate(), b"\r\nhi")[b"X-Nbfilter"]
    assert milter.faults == ["scoring"]


def test_a_bug_of_ours_closes_the_connection_without_a_verdict():
    with Listening("milter") as milter, MilterClient(milter.port) as client:
        milter.backend.conclude = None
        assert client.negotiate().send(scoring(1)) == []
    assert milter.faults == ["internal"]


def test_users_who_logged_in_are_not_filtered():
    with Listening("milter", reject=True) as milter, MilterClient(milter.port) as client:
        assert client.negotiate().send(scoring(20), login=b"al") == [ACCEPT]
        without_data = envelope(login=b"al").removesuffix(frame(b"T"))
        assert client.ask(without_data + content(scoring(20))) == [ACCEPT]
        assert milter.scored == []
        assert client.send(scoring(20))[0][0] == b"y"


def test_unless_the_listener_says_so():
    with Listening("milter", filter_authenticated=True) as milter, MilterClient(milter.port) as c:
        assert b"X-Spam-Flag" in header_after(c.negotiate(), scoring(9), login=b"al")


def test_messages_sent_without_waiting_are_answered_in_order():
    with Listening("milter") as milter, MilterClient(milter.port) as client:
        client.negotiate().socket.sendall(b"".join(content(scoring(n)) for n in range(1, 50)))
        stars = [dict(apply([], client.ask(b"")))[b"X-Spam-Level"].count(b"*") for _ in range(49)]
    assert stars == list(range(1, 50))


def test_limits_refuse_one_message_and_keep_the_connection():
    limits = {"message_bytes": 600_000, "buffered_bytes": 600_000}
    large = scoring(1) + b"x" * 500_000
    with Listening("milter", limits) as milter, MilterClient(milter.port) as client:
        with MilterClient(milter.port) as other:
            other.negotiate().socket.sendall(content(large).removesuffix(frame(b"E")))
            wait_for(lambda: milter.admission.buffered == len(large) - 2)
            assert client.negotiate().send(large) == [TRY_LATER]
        wait_for(lambda: milter.admission.buffered == 0)
        milter.admission.limits = Limits()
        assert client.send(large * 2) == [(b"y", b"552 5.3.4 Message too big\0")]
        assert client.send(large)[-1] == CONTINUE
    assert milter.faults == ["buffer", "size"]


@pytest.mark.parametrize(
    ("settings", "data", "fault"),
    [
        ({}, b"\xff\xff\xff\xffB", "protocol"),
        ({"trusted_networks": ("192.0.2.0/24",)}, offer(), "untrusted"),
        ({"limits": {"idle_seconds": 0.05}}, offer()[:-1], "timeout"),
    ],
)
def test_bad_clients_are_cut_off(settings, data, fault):
    with Listening("milter", **settings) as milter, MilterClient(milter.port) as client:
        assert client.ask(data) == []
    assert milter.faults == [fault]


def test_a_message_that_never_ends_is_cut_off():
    with Listening("milter", {"message_seconds": 0.5}) as milter, MilterClient(milter.port) as c:
        c.ask(offer() + frame(b"B", b"x"))
        assert c.ask(b"") == []
    assert milter.faults == ["timeout"]


def test_a_client_that_never_reads_is_cut_off():
    with Listening("milter") as milter, MilterClient(milter.port) as client:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                client.socket.sendall(offer() * 10_000)
    assert milter.faults == ["protocol"]


def test_stopping_waits_for_a_message_but_not_for_a_quiet_client(monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    with Listening("milter") as milter, MilterClient(milter.port) as busy:
        with MilterClient(milter.port) as quiet:
            quiet.negotiate()
            assert busy.negotiate().ask(envelope()) == [CONTINUE]
            drained = milter.drain()
            assert quiet.ask(b"") == []
        assert busy.ask(content(scoring(1)))[-1] == CONTINUE
        drained.result(PATIENCE)
    assert milter.faults == []


@pytest.fixture
def report():
    with Listening("milter", reject=True) as milter:
        milter.backend.reports = ReportAddresses(FeedbackSettings(spam_addresses=("spam@x.test",)))

        def report(raw, *recipients):
            with MilterClient(milter.port) as client:
                client.negotiate().socket.sendall(envelope(recipients, b"al@x.test"))
                assert all(client.ask(b"") == [CONTINUE] for _ in range(len(recipients) + 1))
                return client.ask(content(raw))

        report.milter = milter
        yield report


def test_a_report_is_learned_once_and_not_delivered(report):
    assert report(REPORT, b"spam@x.test", b"Spam+x@x.test") == [DISCARD]
    assert [vote[:5] for vote in report.milter.marks] == [
        (scoring(20), "spam", "mark", "al@x.test", "report")
    ]


def test_a_report_still_reaches_its_other_recipients(report):
    assert report(REPORT, b"spam@x.test", b"bob@x.test") == [(b"-", b"<spam@x.test>\0"), ACCEPT]
    assert len(report.milter.marks) == 1


def test_a_report_that_teaches_nothing_is_not_swallowed(report):
    assert report(scoring(1), b"spam@x.test")[0][1].startswith(b"550 5.6.0 Forward")
    report.milter.backend.spool = None
    assert report(REPORT, b"spam@x.test") == [TRY_LATER]


def test_a_bug_after_a_report_is_spooled_closes_the_connection(report, monkeypatch):
    monkeypatch.setattr(server.wire, "delete_recipient", None)
    assert report(scoring(1), b"spam@x.test", b"bob@x.test") == []
    assert report.milter.faults == ["internal"]
