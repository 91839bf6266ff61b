"""What reaches the next hop, and what the client is told, when nothing fails."""

import logging
import smtplib
import socket

import pytest
import uvloop

from harness.listening import scoring
from harness.proxy import MESSAGE, Proxy, unstamped
from harness.servers import wait_for
from harness.sink import Sink
from nbfilter.daemon import worker
from nbfilter.decide.decide import Decider
from nbfilter.decide.index import Index
from nbfilter.decide.settings import Rulebook
from nbfilter.protocols.backend import Backend, Observer
from nbfilter.protocols.settings import Limits, Listener
from nbfilter.settings import Thresholds


@pytest.fixture
def proxy():
    with Proxy() as running:
        yield running


def test_the_client_gets_the_next_hops_own_replies(proxy):
    proxy.sink.answers[b"RCPT TO:<no@"] = b"550-5.1.1 Who?\r\n550 5.1.1 Unknown"
    client = proxy.greeted()
    client.envelope()
    assert client.ask(b"RCPT TO:<no@example.test>") == b"550-5.1.1 Who?\r\n550 5.1.1 Unknown\r\n"
    client.data()
    assert client.reply() == b"250 2.0.0 Ok: queued as 1\r\n"
    (delivery,) = proxy.sink.messages
    assert (delivery.recipients, unstamped(delivery.data)) == ([b"<bob@example.test>"], MESSAGE)


@pytest.mark.parametrize("stage", [b"DATA", b"."])
@pytest.mark.parametrize("code", [452, 554])
def test_a_refusal_is_passed_on_and_leaves_nothing_behind(proxy, stage, code):
    client = proxy.greeted()
    proxy.sink.answers[stage] = b"%d No" % code
    assert client.send(MESSAGE, b"<first@x>") == [code]
    proxy.sink.answers.clear()
    assert client.send(MESSAGE, b"<second@x>") == [250]
    assert [delivery.recipients for delivery in proxy.sink.messages] == [[b"<second@x>"]]


@pytest.mark.parametrize(
    "path",
    [
        b'<"a..b"@x>',
        b"<=?utf-8?q?boss?=@x>",
        b"<a@x.test.>",
        b'<"a b"@x>',
        "<jürgen@bücher.test>".encode(),
        b"<caf\xe9@x>",
        b"<%b@x>" % (b"a" * 2000),
    ],
    ids=range(7),
)
def test_addresses_and_dsn_parameters_are_forwarded_as_they_came(proxy, path):
    sender = path + b" RET=HDRS ENVID=Ab+2Bc SMTPUTF8 BODY=8BITMIME size=10"
    recipient = path + b" NOTIFY=SUCCESS,FAILURE ORCPT=rfc822;Bob@x"
    client = proxy.greeted()
    assert client.envelope(recipient, sender=sender + b" AUTH=<>") == [250]
    client.data()
    assert client.codes(1) == [250]
    assert proxy.sink.messages[0][:2] == (sender, [recipient])


def test_our_offer_and_our_parameters_match_the_next_hops(proxy):
    offer = proxy.greeted().offer
    for line in (b"SMTPUTF8", b"DSN", b"8BITMIME", b"PIPELINING", b"SIZE 67108864"):
        assert b"250-%b\r\n" % line in offer
    assert b"AUTH" not in offer and b"STARTTLS" not in offer

    with Proxy(sink=Sink(extensions=["SIZE 5000"])) as plain:
        client = plain.greeted()
        assert b"SMTPUTF8" not in client.offer and b"DSN" not in client.offer
        assert b"250-SIZE 3976\r\n250-8BITMIME\r\n" in client.offer
        assert client.code(b"XFORWARD ADDR=192.0.2.1") == 250
        client.envelope(b"<b@x> NOTIFY=NEVER", sender=b"<> SIZE=9 RET=FULL SMTPUTF8 BODY=7BIT")
        assert plain.sink.commands[1:] == [b"MAIL FROM:<> SIZE=9", b"RCPT TO:<b@x>"]


def test_bad_commands_are_refused_and_never_forwarded(proxy):
    client = proxy.connect()
    assert client.codes(1) == [220]
    for line, code in [
        (b"MAIL FROM:<a@x>", 503),
        (b"HELO", 501),
        (b"HELO client.test", 250),
        (b"RCPT TO:<b@x>", 503),
        (b"DATA", 503),
        (b"MAIL FROM:<a@x>\rRCPT TO:<c@x>", 501),
        (b"MAIL FROM:<a\0@x>", 501),
        (b"MAIL <a@x>", 501),
        (b"MAIL FROM:<%b>" % (b"a" * 300_000), 500),
        (b"XFORWARD LOGIN=root", 501),
        (b"AUTH PLAIN", 500),
        (b"STARTTLS", 454),
        (b"MAIL FROM:<a@x>", 250),
        (b"MAIL FROM:<a@x>", 503),
        (b"XFORWARD ADDR=192.0.2.1", 503),
        (b"RCPT TO:", 501),
        (b"DATA", 503),
        (b"NOOP", 250),
    ]:
        assert client.code(line) == code, line[:40]
    assert proxy.sink.commands[1:] == [b"MAIL FROM:<a@x>"]
    assert client.code(b"QUIT") == 221
    assert client.reply() == b""


@pytest.mark.parametrize(
    ("sent", "arrives"),
    [
        (b"x" * 2**21 + b"\r\n",) * 2,
        (b"\r\n" * 2**18,) * 2,
        (b"8 bits \xff\0 and a bare\rCR\r\r\n",) * 2,
        (b"..\r\n...a\r\n", b".\r\n..a\r\n"),
        (b"a\n.\nMAIL FROM:<x@x>\r\n", b"a\r\n.\r\nMAIL FROM:<x@x>\r\n"),
        (b"a\n.\r\nb\r\n", b"a\r\n.\r\nb\r\n"),
        (b"a\r.\rb\r\n", b"a\r\n.\rb\r\n"),
    ],
    ids=["long line", "blank lines", "bare CR", "dots", "LF.LF", "LF.CRLF", "CR.CR"],
)
def test_bodies(proxy, sent, arrives):
    client = proxy.greeted()
    assert client.send(MESSAGE + sent) == [250]
    assert client.is_in_step()
    assert [unstamped(delivery.data) for delivery in proxy.sink.messages] == [MESSAGE + arrives]


def test_pipelined_transactions_are_answered_in_order(proxy):
    proxy.sink.answers[b"RCPT TO:<no"] = b"550 No"
    client = proxy.greeted()
    one = b"RSET\r\nMAIL FROM:<a@x>\r\nRCPT TO:<no@x>\r\nRCPT TO:<b@x>\r\nDATA\r\n%b.\r\n" % MESSAGE
    client.sock.sendall(one * 2 + b"QUIT\r\n")
    assert client.codes(13) == [250, 250, 550, 250, 354, 250] * 2 + [221]
    assert len(proxy.sink.messages) == 2


def test_xforward_is_passed_on_and_ends_with_its_transaction(proxy):
    client = proxy.greeted()
    assert client.code(b"XFORWARD ADDR=192.0.2.1 NAME=[UNAVAILABLE]") == 250
    assert client.code(b"xforward helo=a+20b") == 250
    client.send()
    client.send()
    client.code(b"XFORWARD ADDR=192.0.2.2")
    client.envelope()
    client.code(b"RSET")
    client.send()
    first = [b"ADDR=192.0.2.1", b"NAME=[UNAVAILABLE]", b"HELO=a+20b"]
    assert [delivery.xforward for delivery in proxy.sink.messages] == [first, [], []]


def test_spam_is_tagged_and_forged_verdicts_go(proxy):
    forged = b"x-spam-level: ****\r\n *****\r\nX-Spam-Flag: YES\r\n"
    client = proxy.greeted()
    assert client.send(scoring(99)) == client.send(forged + MESSAGE) == [250]
    spam, ham = (delivery.data for delivery in proxy.sink.messages)
    assert spam.startswith(b"X-Spam-Flag: YES\r\nX-Spam-Status: Yes, score=99.0")
    assert unstamped(spam) == scoring(99)
    assert ham.startswith(b"X-Spam-Status: No") and unstamped(ham) == MESSAGE


def test_the_subject_tag_is_for_spam_only(proxy):
    proxy.configure(subject_tag="[SPAM]")
    client = proxy.greeted()
    client.send(scoring(6))
    client.send(scoring(4))
    assert [b"Subject: [SPAM] hi" in each.data for each in proxy.sink.messages] == [True, False]


def test_only_the_surest_spam_is_rejected_and_the_next_hop_gets_none_of_it():
    with Proxy(reject=True) as proxy:
        client = proxy.greeted()
        assert client.send(scoring(15)) == [550]
        assert b"DATA" not in proxy.sink.commands
        assert client.send(scoring(14), b"<next@x>") == [250]
        assert [delivery.recipients for delivery in proxy.sink.messages] == [[b"<next@x>"]]


@pytest.mark.parametrize(
    ("position", "ident", "code"),
    [(None, b"4F2A1", 250), (None, b"[UNAVAILABLE]", 550), ("before-queue", b"4F2A1", 550)],
)
def test_queued_mail_is_not_rejected_unless_the_position_was_stated(position, ident, code):
    with Proxy(reject=True, position=position) as proxy:
        client = proxy.greeted()
        client.code(b"XFORWARD IDENT=" + ident)
        assert client.send(scoring(99)) == [code]


def test_a_sole_recipient_gets_a_personal_verdict(proxy):
    proxy.tag_all_mail_of("bob@x")
    client = proxy.greeted()
    client.send(MESSAGE, b"<Bob+lists@x>")
    client.send(MESSAGE, b"<bob@x>", b"<carol@x>")
    assert [b"X-Spam-Flag" in delivery.data for delivery in proxy.sink.messages] == [True, False]


def test_one_log_line_without_content(proxy, caplog):
    caplog.set_level(logging.DEBUG)
    client = proxy.greeted()
    client.code(b"XFORWARD ADDR=192.0.2.1 IDENT=4F2A1")
    client.envelope(sender=b'<"a verdict=spam\x1b"@x>')
    client.data(b"Subject: secret\r\n\r\nsecret\r\n")
    client.reply()
    (record,) = caplog.records
    line = record.getMessage()
    assert f"id={record.fields['id']}".encode() in proxy.sink.messages[0].data
    assert " verdict=ham score=-10.0 reason=model disposition=delivered size=27 " in line
    assert line.endswith(
        r'queue_id=4F2A1 client=192.0.2.1 sender="\"a verdict=spam\x1b\"@x" '
        'recipients=bob@example.test reply="250 2.0.0 Ok: queued as 1"'
    )
    assert "secret" not in line


def test_clients_that_follow_each_other_share_a_next_hop_connection(proxy, monkeypatch):
    monkeypatch.setattr("nbfilter.protocols.next_hop.KEEP_IDLE_SECONDS", 600)
    monkeypatch.setattr("socket.getfqdn", None)  # It would ask the DNS for every client.
    for number in range(3):
        with proxy.greeted() as client:
            assert client.send() == [250]
            if number == 2:
                monkeypatch.setattr("nbfilter.protocols.next_hop.KEEP_IDLE_SECONDS", 0.01)
        wait_for(lambda: not proxy.admission.connections)
    wait_for(lambda: proxy.sink.commands[-1] == b"QUIT")
    assert sum(command.startswith(b"EHLO") for command in proxy.sink.commands) == 1


def test_unix_sockets_on_both_sides_and_no_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def send():
        with smtplib.LMTP(str(tmp_path / "in"), local_hostname="client.test") as client:
            client.sendmail("a@x", ["b@x"], MESSAGE)

    async def serve(sock):
        decider = Decider(None, Index.empty(), Thresholds(), Rulebook())
        backend = Backend(decider, Limits(), Observer())
        listener = Listener(listen="unix:in", next_hop="unix:out", protocol="lmtp")
        server = await worker.listen(sock, listener, backend)
        await server.get_loop().run_in_executor(None, send)
        server.close()
        await backend.admission.drain()

    with Sink(path="out", lmtp=True) as sink, socket.socket(socket.AF_UNIX) as sock:
        sock.bind("in")
        uvloop.run(serve(sock))
    assert b"verdict=unscored" in sink.messages[0].data
