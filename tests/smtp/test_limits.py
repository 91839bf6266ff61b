import threading

import pytest

from harness.proxy import MESSAGE, Proxy
from harness.servers import wait_for
from nbfilter.protocols.admission import Admission
from nbfilter.protocols.backend import Observer
from nbfilter.protocols.settings import Limits, Listener


def of_size(size):
    return MESSAGE.ljust(size - 2, b"x") + b"\r\n"


@pytest.mark.parametrize("protocol", ["smtp", "lmtp"])
def test_message_size(protocol):
    with Proxy(protocol, limits={"message_bytes": 1000}) as proxy:
        client = proxy.greeted()
        assert b"SIZE 1000\r\n" in client.offer
        assert client.code(b"MAIL FROM:<a@x> SIZE=1001") == 552
        for size, code in [(1001, 552), (2**21, 552), (1000, 250)]:
            assert set(client.send(of_size(size), b"<a@x>", b"<b@x>")) == {code}
        assert client.is_in_step()
    assert (len(proxy.sink.messages), proxy.faults) == (1, ["size"] * 3)


def test_buffered_bytes():
    with Proxy(limits={"message_bytes": 1000, "buffered_bytes": 1500}) as proxy:
        first, second = proxy.greeted(), proxy.greeted()
        first.envelope()
        first.code(b"DATA")
        first.sock.sendall(of_size(900))
        wait_for(lambda: proxy.admission.buffered > 800)
        assert second.send(of_size(900)) == [452]
        assert first.code(b".") == 250
        assert second.send(of_size(900)) == [250]


def test_recipients():
    with Proxy(limits={"recipients": 2}) as proxy:
        assert proxy.greeted().envelope(b"<a@x>", b"<b@x>", b"<c@x>") == [250, 250, 452]


def test_connections():
    with Proxy(limits={"connections": 1}) as proxy:
        with proxy.greeted():
            assert proxy.connect().codes(1) == [421]
        wait_for(lambda: not proxy.admission.connections)
        assert proxy.greeted().send() == [250]


@pytest.mark.parametrize("in_message", [False, True])
def test_a_silent_client_gets_421(in_message):
    with Proxy() as proxy:
        client = proxy.greeted()
        client.envelope()
        proxy.admission.limits = Limits(idle_seconds=0.05)
        client.code(b"DATA" if in_message else b"NOOP")
        assert client.codes(1) == [421]
        assert client.reply() == b""
    assert (proxy.sink.messages, proxy.faults) == ([], ["timeout"])


def test_a_message_that_takes_too_long_gets_421_though_the_client_is_not_idle_for_long():
    with Proxy(limits={"message_seconds": 0.05}) as proxy:
        client = proxy.greeted()
        assert client.code(b"MAIL FROM:<a@x>") == 250
        assert client.codes(1) == [421]


def test_waiting_for_the_next_hop_is_not_the_clients_idleness():
    with Proxy() as proxy:
        client = proxy.greeted()
        client.envelope()

        def dawdle():
            threading.Event().wait(0.3)

        proxy.sink.answers[b"."] = dawdle
        proxy.admission.limits = Limits(idle_seconds=0.1)
        client.sock.sendall(b"DATA\r\n" + MESSAGE + b".\r\n")
        assert client.codes(2) == [354, 250]


def test_a_client_that_never_reads_is_dropped():
    with Proxy() as proxy:
        client = proxy.greeted()
        proxy.admission.limits = Limits(idle_seconds=0.2)
        with pytest.raises(ConnectionError):
            while True:
                client.sock.sendall(b"EHLO client.test\r\n" * 1000)
        wait_for(lambda: not proxy.admission.connections)


def test_an_untrusted_client_is_turned_away():
    with Proxy(trusted_networks=("192.0.2.0/24",)) as proxy:
        client = proxy.connect()
        assert (client.codes(1), client.reply()) == ([421], b"")
    assert (proxy.sink.commands, proxy.faults) == ([], ["untrusted"])


@pytest.mark.parametrize(
    ("peer", "refusal"),
    [
        (("127.0.0.9", 1), None),
        (("::1", 1, 0, 0), None),
        (("::ffff:127.0.0.1", 1, 0, 0), None),
        ("", None),
        (("192.0.2.1", 1), "untrusted"),
        (("::ffff:192.0.2.1", 1, 0, 0), "untrusted"),
        (("fe80::1%eth0", 1, 0, 2), "untrusted"),
        (None, "untrusted"),
    ],
)
def test_only_loopback_is_trusted_by_default(peer, refusal):
    assert Admission(Limits(), Observer().fault).enter(object(), Listener(), peer) == refusal
