"""Whatever fails, nothing is acknowledged that did not arrive, and no reply is a 5xx of ours."""

import socket
import threading

import pytest

from harness.listening import scoring
from harness.proxy import MESSAGE, Proxy, unstamped
from harness.servers import PATIENCE, free_port, wait_for
from harness.sink import HANG_UP, SILENCE

BIG = MESSAGE + b"x" * 78 * 2**15 + b"\r\n" + (b"y" * 78 + b"\r\n") * 2**17


def broken(*_):
    raise RuntimeError("secret")


def test_a_scoring_failure_passes_mail_unscored(caplog):
    with Proxy(reject=True) as proxy:
        proxy.points = broken
        assert proxy.greeted().send(scoring(99)) == [250]
    (delivery,) = proxy.sink.messages
    assert b"verdict=unscored" in delivery.data and b"X-Spam-Flag" not in delivery.data
    assert proxy.faults == ["scoring"] and "secret" not in caplog.text


@pytest.mark.parametrize("protocol", ["smtp", "lmtp"])
def test_a_bug_gives_a_fixed_451_and_forgets_the_envelope(protocol, monkeypatch, caplog):
    with Proxy(protocol) as proxy:
        client = proxy.greeted()
        with monkeypatch.context() as patch:
            patch.setattr("nbfilter.mail.stamp.Stamp.on", broken)
            assert set(client.send(MESSAGE, b"<a@x>", b"<b@x>")) == {451}
            client.envelope()
            patch.setattr("nbfilter.protocols.smtp.parse_party", broken)
            assert client.ask(b"RCPT TO:<c@x>") == b"451 4.3.0 Filter error, try again later\r\n"
        assert client.send(MESSAGE, b"<d@x>") == [250]
    assert [delivery.recipients for delivery in proxy.sink.messages] == [[b"<d@x>"]]
    assert proxy.faults == ["internal"] * 2 and "secret" not in caplog.text


def test_with_the_next_hop_down_nothing_is_accepted():
    with Proxy(next_hop=f"127.0.0.1:{free_port()}") as proxy:
        client = proxy.connect()
        client.reply()
        assert client.code(b"HELO client.test") == 250
        assert client.code(b"MAIL FROM:<a@x>") == 451
        assert client.code(b"EHLO client.test") == 421
        assert client.reply() == b""
    assert proxy.faults == ["next_hop"] * 2


@pytest.mark.parametrize("stage", [b"220", b"EHLO"])
@pytest.mark.parametrize("answer", [b"554 Go away", b"SSH-2.0", HANG_UP, SILENCE])
def test_a_next_hop_that_does_not_greet(stage, answer):
    with Proxy(limits={"next_hop_seconds": 0.1}) as proxy:
        proxy.sink.answers[stage] = answer
        client = proxy.connect()
        client.reply()
        assert client.hello().startswith(b"421")
        wait_for(lambda: not proxy.sink.connections)


@pytest.mark.parametrize("stage", [b"MAIL", b"RCPT", b"DATA", b"."])
@pytest.mark.parametrize("answer", [HANG_UP, SILENCE, b"421 Bye", b"nonsense", b"399 Odd"])
def test_a_failing_next_hop_gives_451_and_the_session_recovers(stage, answer):
    with Proxy() as proxy:
        usual = proxy.admission.limits
        client = proxy.greeted()
        proxy.sink.answers[stage] = answer
        steps = {b"MAIL": b"MAIL FROM:<a@x>", b"RCPT": b"RCPT TO:<b@x>", b"DATA": b"DATA"}
        for step, line in [*steps.items(), (b".", MESSAGE + b".")]:
            if answer == SILENCE and step == stage.replace(b"DATA", b"."):
                proxy.admission.limits = type(usual)(next_hop_seconds=0.1)
            if (code := client.code(line)) >= 400:
                break
        assert (code, proxy.sink.messages, proxy.faults) == (451, [], ["next_hop"])
        proxy.sink.answers.clear()
        proxy.admission.limits = usual
        client.code(b"RSET")
        assert client.send() == [250]


def test_a_250_to_data_is_no_acknowledgement():
    with Proxy() as proxy:
        proxy.sink.answers[b"DATA"] = b"250 Ok"
        assert proxy.greeted().send() == [451]


def test_a_next_hop_that_left_meanwhile_is_given_the_envelope_again():
    with Proxy() as proxy:
        client = proxy.greeted()
        answers = iter([HANG_UP])
        proxy.sink.answers[b"MAIL"] = lambda: next(answers, None)
        client.code(b"XFORWARD ADDR=192.0.2.1")
        client.envelope(b"<a@x>", b"<b@x>")
        drop_next_hop(proxy)
        client.data()
        assert client.codes(1) == [250]
        assert proxy.sink.messages[0].recipients == [b"<a@x>", b"<b@x>"]
        assert proxy.sink.messages[0].xforward == [b"ADDR=192.0.2.1"]

        client.envelope(b"<a@x>", b"<b@x>")
        drop_next_hop(proxy)
        proxy.sink.answers[b"RCPT TO:<b"] = b"550 Not any more"
        client.data()
        assert client.codes(1) == [451]
        assert len(proxy.sink.messages) == 1


def drop_next_hop(proxy):
    proxy.sink.hang_up()
    wait_for(lambda: not proxy.sink.connections)


def test_a_client_that_leaves_in_a_message_delivers_nothing():
    with Proxy() as proxy:
        with proxy.greeted() as client:
            client.envelope()
            client.code(b"DATA")
            client.sock.sendall(MESSAGE + b".")
        wait_for(lambda: not proxy.sink.connections and not proxy.admission.connections)
    assert b"DATA" not in proxy.sink.commands


def test_no_final_dot_follows_an_abort(caplog):
    caplog.set_level("INFO", "nbfilter")
    with Proxy() as proxy:
        client = proxy.greeted()

        def leave():
            client.close()
            wait_for(lambda: not proxy.admission.connections)

        proxy.sink.answers[b"DATA"] = leave
        client.envelope()
        client.data()
        wait_for(lambda: not proxy.sink.connections)
    assert proxy.sink.messages == []
    assert "disposition=deferred" in caplog.text


def test_a_next_hop_that_stops_reading_times_out():
    released = threading.Event()
    with Proxy() as proxy:
        client = proxy.greeted()
        client.envelope()
        (connection,) = proxy.sink.connections

        def agree_and_stall():
            connection.sendall(b"354 Go on\r\n")
            released.wait(PATIENCE)
            return HANG_UP

        proxy.sink.answers[b"DATA"] = agree_and_stall
        proxy.admission.limits = type(proxy.admission.limits)(next_hop_seconds=0.3)
        client.data(BIG)
        assert client.codes(1) == [451]
        released.set()


def test_a_big_message_arrives_whole():
    with Proxy() as proxy:
        assert proxy.greeted().send(BIG) == [250]
    assert unstamped(proxy.sink.messages[0].data) == BIG


def test_stopping_finishes_the_transaction_under_way_and_sends_the_idle_away():
    with Proxy() as proxy:
        busy, idle = proxy.greeted(), proxy.greeted()
        busy.envelope()
        drained = proxy.drain()
        assert idle.codes(1) == proxy.connect().codes(1) == [421]
        assert not drained.done()
        busy.data()
        assert busy.codes(2) == [250, 421]
        drained.result(PATIENCE)
    assert (len(proxy.sink.messages), proxy.faults) == (1, [])


def test_clients_that_leave_before_the_greeting_are_closed():
    with Proxy() as proxy:
        clients = []
        for _ in range(50):
            clients.append(proxy.connect())
            clients[-1].sock.shutdown(socket.SHUT_WR)
        for client in clients:
            while client.reply():
                pass
    assert proxy.faults == []


@pytest.mark.parametrize("protocol", ["smtp", "lmtp"])
def test_a_bug_at_one_recipient_bounces_none_of_the_others(protocol, monkeypatch):
    with Proxy(protocol) as proxy:
        client = proxy.greeted()
        assert client.envelope(b"<a@x>") == [250]
        with monkeypatch.context() as patch:
            patch.setattr("nbfilter.protocols.smtp.parse_party", broken)
            assert client.code(b"RCPT TO:<b@x>") == 451
        assert [client.code(b"RCPT TO:<c@x>"), client.code(b"DATA")] == [451, 451]
        assert client.send() == [250]
        assert client.code(b"DATA") == 503


def test_commands_pipelined_behind_a_deferred_mail_are_deferred_too():
    with Proxy() as proxy:
        client = proxy.greeted()
        proxy.sink.answers[b"MAIL"] = HANG_UP
        client.sock.sendall(b"MAIL FROM:<a@x>\r\nRCPT TO:<b@x>\r\nDATA\r\n")
        assert client.codes(3) == [451, 451, 451]


@pytest.mark.parametrize("score", ["nan", "inf", "-inf"])
def test_a_score_that_is_no_number_passes_mail_unscored(score):
    with Proxy("lmtp") as proxy:
        proxy.points = lambda _: float(score)
        assert proxy.greeted().send(MESSAGE, b"<bob@x>") == [250]
    assert b"verdict=unscored" in proxy.sink.messages[0].data
    assert proxy.faults == ["scoring"]
