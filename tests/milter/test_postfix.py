"""The real Postfix and the real daemon, joined by the line that the docs show."""

import re
import smtplib
from contextlib import ExitStack

import pytest

from harness.daemon import Daemon
from harness.mail import ham, spam
from harness.manual import examples
from harness.postfix import Postfix
from harness.servers import free_port
from harness.sink import Sink
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets

_, STRICT, LENIENT = examples("servers.md", "The milter")
FORGED = b"X-Spam-Flag: YES\nx-spam-STATUS : Yes,\n\tscore=99\nX-SPAM-FLAG:NO\nX-Nbfilter: x\n" * 3


def crlf(raw):
    return raw.replace(b"\n", b"\r\n")


@pytest.fixture
def start(model_path):
    with ExitStack() as stack:

        def start(extra="", **serve):
            sink = stack.enter_context(Sink())
            daemon = stack.enter_context(Daemon(model_path, protocol="milter", **serve))
            config = snippets.milter(Listener(listen=daemon.address)) + extra
            return daemon, stack.enter_context(Postfix(config, relay=sink.port)), sink

        yield start


def test_the_docs_show_the_snippet():
    assert snippets.milter(Listener(listen="127.0.0.1:10030")) == STRICT


@pytest.mark.parametrize(
    ("listen", "milter"),
    [
        ("[::1]:25", "inet:[::1]:25"),
        ("unix:/run/milter", "unix:/run/milter"),
        ("unix:/var/spool/postfix/nbfilter/milter", "unix:nbfilter/milter"),
    ],
)
def test_other_addresses(listen, milter):
    assert snippets.milter(Listener(listen=listen)).endswith(f"smtpd_milters = {milter}\n")


def test_only_our_headers_change(start):
    daemon, postfix, sink = start()
    original = ham(1000) + b".dot\n\xff" + b"long " * 190 + b"\nmore text\n" * 20_000
    postfix.send(FORGED + original)
    ours, _, rest = sink.wait(1, postfix.log)[0].data.partition(b"Received: from client")
    names = re.findall(rb"(?m)^([\w-]+):", ours)
    assert names == [b"X-Spam-Status", b"X-Spam-Level", b"X-Nbfilter"]
    assert ours.startswith(b"X-Spam-Status: No, ")
    assert re.split(rb"\r\n(?!\t)", rest, maxsplit=1)[1] == crlf(original)
    (queue_id,) = postfix.wait_for_log(r"(\w+): client=")
    daemon.wait_for_log(f"queue_id={queue_id} client=127.0.0.1 sender=alice@example.org")
    assert f"milter on {daemon.address} answers" in daemon.run("doctor").stdout.decode()


def test_spam_is_tagged(start):
    _, postfix, sink = start(subject_tag="[SPAM]")
    postfix.send(spam(1000))
    postfix.send(re.sub(rb"(?m)^Subject:.*\n", b"", spam(1001)))
    for delivery in sink.wait(2, postfix.log):
        assert delivery.data.startswith(b"X-Spam-Flag: YES\r\nX-Spam-Status: Yes, ")
        assert re.findall(rb"(?m)^Subject: (\S+)", delivery.data) == [b"[SPAM]"]


def test_rejections_and_aborts_leave_the_connection_usable(start):
    daemon, postfix, sink = start(reject=True, config="[limits]\nmessage_bytes = 100_000")
    with postfix.connect() as client:
        client.sendmail("a@example.org", ["first@example.test"], crlf(ham(1000)))
        for raw, reply in [
            (spam(1000), "550, b'5.7.1"),
            (ham(1) + b"x\n" * 50_000, "552, b'5.3.4"),
        ]:
            with pytest.raises(smtplib.SMTPDataError, match=reply):
                client.sendmail("a@example.org", ["never@example.test"], crlf(raw))
        client.mail("a@example.org")
        client.rcpt("never@example.test")
        client.rset()
        client.sendmail("a@example.org", ["last@example.test"], crlf(ham(1001)))
    delivered = sorted(delivery.recipients[0][:6] for delivery in sink.wait(2, postfix.log))
    assert delivered == [b"<first", b"<last@"]
    daemon.wait_for_log("recipients=last@example.test\n")
    assert "warning" not in postfix.log()


@pytest.mark.parametrize("filtered", [False, True])
def test_mail_from_users_who_logged_in(start, filtered):
    xclient = "smtpd_authorized_xclient_hosts = 127.0.0.1"
    _, postfix, sink = start(xclient, filter_authenticated=filtered)
    with postfix.connect() as client:
        assert client.docmd("XCLIENT LOGIN=alice")[0] == 220
        for n in (1000, 1001):
            client.sendmail("alice@example.test", ["bob@example.test"], crlf(spam(n)))
    assert [b"X-Spam-" in delivery.data for delivery in sink.wait(2)] == [filtered] * 2


def test_the_oldest_protocol_version(start):
    _, postfix, sink = start("milter_protocol = 2", subject_tag="[SPAM]")
    postfix.send(FORGED + spam(1000))
    data = sink.wait(1, postfix.log)[0].data
    assert re.findall(rb"(?im)^x-spam-flag:.*\r", data) == [b"X-Spam-Flag: YES\r"]
    assert b"\r\nSubject: [SPAM] " in data


def test_while_nbfilter_is_down_mail_waits_or_passes():
    listen = f"127.0.0.1:{free_port()}"
    with Postfix(snippets.milter(Listener(listen=listen))) as postfix:
        with pytest.raises(smtplib.SMTPResponseException) as refusal:
            postfix.send(ham(1000))
        assert refusal.value.smtp_code in (421, 451), "it depends on Postfix's version"
    lenient = LENIENT.replace("127.0.0.1:10030", listen)
    with Sink() as sink, Postfix(lenient, relay=sink.port) as postfix:
        postfix.send(ham(1000))
        assert sink.wait(1, postfix.log)[0].data.endswith(crlf(ham(1000)))
