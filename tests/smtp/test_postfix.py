"""The real daemon between the real Postfix and Dovecot, set up by docs/servers.md itself."""

import base64
import re
import smtplib
import subprocess
import tomllib
from contextlib import contextmanager, suppress

import dkim
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import nbfilter
from harness.cli import run
from harness.daemon import Daemon
from harness.dovecot import Dovecot, version
from harness.mail import GTUBE, ham, message, spam
from harness.manual import examples
from harness.postfix import Postfix
from harness.servers import free_port, is_listening, program_for_root, wait_for
from harness.sink import Sink

BEFORE, AFTER, LMTP = "Before the queue", "After the queue", "Between Postfix and Dovecot"
BOB, CAROL, FULL = "bob@example.test", "carol@example.test", "full@example.test"


def blocks(title):
    """A section's code blocks: a diagram, our settings, Postfix's, and any more."""
    return examples("servers.md", title)


def with_ports(text, ours, next_hop):
    return re.sub("1002[56]", lambda port: str(ours if port[0] == "10025" else next_hop), text)


@contextmanager
def site(title, model_path, next_hop=None, main=""):
    _, settings, config, *_ = blocks(title)
    next_hop = next_hop or free_port()
    serve = tomllib.loads(settings)["serve"]
    with (
        Sink() as sink,
        Daemon(model_path, next_hop=f"127.0.0.1:{next_hop}", **serve) as daemon,
        Postfix(main + with_ports(config, daemon.port, next_hop), relay=sink.port) as postfix,
    ):
        yield postfix, daemon, sink


@pytest.mark.parametrize(
    ("title", "position"), [(BEFORE, "before-queue"), (AFTER, "after-queue"), (LMTP, "lmtp")]
)
def test_the_guide_shows_what_config_prints(title, position):
    assert run("config", "postfix", "--position", position).stdout == blocks(title)[2]


def pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def signed(raw):
    """The signed message, and a function that verifies it."""
    key = rsa.generate_private_key(65537, 2048)
    public = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    record = b"v=DKIM1; k=rsa; p=" + base64.b64encode(public)
    raw = raw.replace(b"\n", b"\r\n")
    signature = dkim.sign(raw, b"s", b"example.org", pem(key), canonicalize=(b"simple", b"simple"))
    return signature + raw, lambda copy: dkim.verify(copy, dnsfunc=lambda *_, **__: record)


@pytest.mark.parametrize("title", [BEFORE, AFTER])
def test_mail_arrives_once_tagged_and_intact(title, model_path):
    raw, verifies = signed(
        "From: a@example.org\nSubject:  =?utf-8?q?Gr=C3=BC=C3=9Fe?=\n\t and  more\n"
        "MIME-Version: 1.0\nContent-Type: text/plain; charset=utf-8\n"
        "Content-Transfer-Encoding: 8bit\n\nGrüße \n.\n..\n\n\n".encode()
    )
    with site(title, model_path) as (postfix, daemon, sink):
        postfix.send(b"X-Spam-Flag: YES\n" + ham(1000), [BOB, CAROL])
        (first,) = sink.wait(1, postfix.log)
        assert b"X-Nbfilter: verdict=ham" in first.data and b"X-Spam-Flag" not in first.data
        assert len(first.recipients) == 2

        with postfix.connect() as client:
            options = ["SMTPUTF8", "BODY=8BITMIME", "RET=HDRS", "ENVID=e1"]
            client.sendmail("jürgen@example.org", BOB, raw, options, ["NOTIFY=DELAY"])
        second = sink.wait(2, postfix.log)[1]
        assert b"X-Nbfilter" in second.data and verifies(second.data)
        assert not verifies(second.data + b"altered\r\n")
        assert {b"SMTPUTF8", b"RET=HDRS", b"ENVID=e1"} <= set(second.mail.split())
        assert b"NOTIFY=DELAY" in second.recipients[0]

        if title == BEFORE:
            for sure in (spam(1000), message(body=GTUBE)):
                with pytest.raises(smtplib.SMTPDataError, match=r"550.*refused as spam"):
                    postfix.send(sure)
            postfix.wait_for_log(r"proxy-accept: END-OF-MESSAGE: 250 2.0.0 Ok: queued as \w+")
            assert len(sink.messages) == 2
        else:
            postfix.send(spam(1000))
            assert b"X-Spam-Flag: YES" in sink.wait(3, postfix.log)[2].data
            daemon.wait_for_log("queue_id=", 3)
        postfix.wait_for_log(r"filtered/smtpd.*orig_client=")
        assert not re.search("warning|status=(bounced|deferred)", postfix.log())


@pytest.mark.parametrize("title", [BEFORE, AFTER])
def test_mail_is_deferred_while_the_next_hop_is_down(title, model_path):
    with site(title, model_path) as (postfix, daemon, sink):
        daemon.configure(next_hop=f"127.0.0.1:{free_port()}")
        daemon.stop()
        daemon.start()
        if title == BEFORE:
            with pytest.raises(smtplib.SMTPDataError, match="451"):
                postfix.send(ham(1000))
        else:
            postfix.send(ham(1000))
            postfix.wait_for_log("status=deferred.*Next hop unavailable")
        assert sink.messages == []


def test_postfix_to_dovecot(model_path):
    listener, [sieve] = blocks(LMTP)[-1], blocks("Where spam is filed")
    port = free_port()
    extra = with_ports(listener, None, port)
    if version() != "2.3":
        extra = extra.replace("address =", "listen =")  # As the guide says.
    # The alias makes Bob a repeated recipient.
    main = (
        "virtual_mailbox_domains = example.test\n"
        f"virtual_alias_maps = inline:{{ {{ robert@example.test = {BOB} }} }}\n"
    )
    with (
        Dovecot([BOB, CAROL], full=[FULL], extra=extra, sieve=sieve) as dovecot,
        site(LMTP, model_path, port, main) as (postfix, daemon, _),
    ):
        postfix.send(spam(1000), [BOB, "unknown@example.test", FULL, "robert@example.test"])
        outcomes = postfix.wait_for_log(r"to=<(\w+)@example.test>.*dsn=(\S+),", 4)
        assert sorted(outcomes) == [
            ("bob", "2.0.0"),
            ("bob", "2.0.0"),
            ("full", "5.2.2"),
            ("unknown", "5.1.1"),
        ]
        assert b"X-Nbfilter: verdict=spam" in dovecot.wait(1, BOB, "Junk")[0]
        assert dovecot.messages(BOB) == []

        with daemon.connect() as client:
            client.ehlo()
            for _ in range(2):
                client.docmd("MAIL FROM:<a@example.org> SIZE=10 RET=FULL SMTPUTF8")
                everyone = [CAROL, "unknown@example.test", FULL, CAROL]
                codes = [client.rcpt(to, ["NOTIFY=NEVER"])[0] for to in everyone]
                assert codes == [250, 550, 250, 250]
                replies = [client.data(ham(1001)), client.getreply(), client.getreply()]
                assert [code for code, _ in replies] == [250, 552, 250]
            assert client.docmd("VRFY x")[0] == 252
        assert dovecot.messages(CAROL) and not dovecot.messages(CAROL, "Junk")


def test_two_mailboxes_that_disagree(model_path):
    newsletter = ham(1002)
    marked = run("--db", str(model_path), "mark", "spam", "--user", BOB, "-", input=newsletter)
    assert marked.exit_code == 0, marked.output
    main = "virtual_mailbox_domains = example.test\n"
    with (
        Dovecot([BOB, CAROL]) as dovecot,
        site(LMTP, model_path, dovecot.lmtp_port, main) as (postfix, _, _),
    ):
        postfix.send(newsletter, [CAROL, "Bob+news@example.test"])
        postfix.wait_for_log("status=sent", 2)
        folders = [(user, box) for user in (BOB, CAROL) for box in ("INBOX", "Junk")]
        assert [len(dovecot.messages(*folder)) for folder in folders] == [0, 1, 1, 0]


def test_tls_both_ways_with_the_config_that_is_printed(model_path, tmp_path):
    authority, cert, ca = trustme.CA(), tmp_path / "cert.pem", tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(cert)
    addresses = {"listen": f"localhost:{free_port()}", "next_hop": f"localhost:{free_port()}"}
    serve = tomllib.loads(blocks("A filter on another host")[0])["serve"] | addresses
    serve |= {"tls_cert": cert, "tls_key": cert, "next_hop_ca": ca}
    serve["trusted_networks"] = ["127.0.0.1"]
    main = f"smtp_tls_CAfile = {ca}\nsmtpd_tls_chain_files = {cert}\n"
    with Sink() as sink, Daemon(model_path, **serve) as daemon:
        config = daemon.run("config", "postfix").stdout.decode()
        assert "level=secure" in config and "level=encrypt" in config
        with Postfix(main + config, relay=sink.port) as postfix:
            postfix.send(ham(1000))
            (delivery,) = sink.wait(1, lambda: postfix.log() + daemon.log())
    assert b"with ESMTPS" in delivery.data and b"verdict=ham" in delivery.data


@pytest.mark.parametrize("serve", [{}, {"protocol": "lmtp", "next_hop_protocol": "smtp"}])
def test_unix_sockets_with_the_config_that_is_printed(model_path, serve):
    spool = "/var/spool/postfix"
    sockets = {"listen": "unix:{}/public/in", "next_hop": "unix:{}/public/back"}
    daemon = Daemon(model_path, socket_group="postfix", **serve)
    daemon.configure(**{key: value.format(spool) for key, value in sockets.items()})
    config = daemon.run("config", "postfix").stdout.decode()
    with Sink() as sink, Postfix(config, relay=sink.port) as postfix:
        spool = postfix.folder / "queue"
        daemon.configure(**{key: value.format(spool) for key, value in sockets.items()})
        with daemon:
            wait_for((spool / "public/back").exists)
            postfix.send(ham(1000))
            assert b"verdict=ham" in sink.wait(1, postfix.log)[0].data


FOR_OUTGOING_MAIL = """\
smtp_tls_wrappermode = yes
smtp_tls_security_level = encrypt
smtp_tls_policy_maps = static:encrypt
smtp_header_checks = regexp:{ {/^X-Mailer:/ IGNORE} }
smtp_mime_header_checks = regexp:{ {/^Content-Type:/ IGNORE} }
smtp_nested_header_checks = regexp:{ {/^X-Inner:/ IGNORE} }
smtp_body_checks = regexp:{ {/^secret/ IGNORE} }
smtp_bind_address = 127.0.0.9
smtp_reply_filter = regexp:{ {/^354/ 554 No} }
smtp_delivery_status_filter = regexp:{ {/^4(.*)/ 5$$1} }
smtp_discard_ehlo_keywords = 8BITMIME, XFORWARD
smtp_never_send_ehlo = yes
smtp_fallback_relay = [127.0.0.1]:1
"""


def test_the_transport_inherits_nothing_that_is_meant_for_outgoing_mail(model_path):
    raw = (
        b"X-Mailer: Mutt\r\nMIME-Version: 1.0\r\nContent-Type: message/rfc822\r\n\r\n"
        b"X-Inner: kept\r\nContent-Transfer-Encoding: 8bit\r\n\r\nsecret \xc3\xbc\r\n"
    )
    _, _, config = blocks(AFTER)
    with (
        Sink() as sink,
        Daemon(model_path, next_hop=sink.address, trusted_networks=["127.0.0.1"]) as daemon,
        Postfix(FOR_OUTGOING_MAIL + with_ports(config, daemon.port, free_port())) as postfix,
    ):
        postfix.send(raw, options=["BODY=8BITMIME"])
        (delivery,) = sink.wait(1, postfix.log)
        assert delivery.data.endswith(raw) and delivery.xforward
        daemon.stop()
        postfix.send(raw)
        assert postfix.wait_for_log(r"status=(\w+)", 2) == ["sent", "deferred"]
        assert "127.0.0.1]:1:" not in postfix.log() and "warning" not in postfix.log()


def of_size(size):
    raw = ham(1000).replace(b"\n", b"\r\n")
    lines, rest = divmod(size - len(raw) - 2, 50)
    return raw + (b"x" * 48 + b"\r\n") * lines + b"x" * rest + b"\r\n"


def test_a_message_of_the_size_that_is_offered_fits_the_next_hop(model_path):
    with (
        Postfix("message_size_limit = 50000\n") as postfix,
        Daemon(model_path, next_hop=f"127.0.0.1:{postfix.port}") as daemon,
        daemon.connect() as client,
    ):
        client.ehlo()
        size = int(client.esmtp_features["size"])
        assert size > 45_000
        client.sendmail("a@example.org", BOB, of_size(size))


def test_what_the_queue_took_is_never_too_big_after_the_filter(model_path):
    with site(AFTER, model_path, main="message_size_limit = 50000\n") as (postfix, _, sink):
        for size in range(50_000, 0, -100):
            with suppress(smtplib.SMTPDataError):
                postfix.send(of_size(size))
                break
        assert postfix.wait_for_log(r"status=(\w+)")[0] == "sent"
        assert sink.wait(1, postfix.log)[0].data.endswith(of_size(size))


def test_a_dkim_signer_does_not_sign_a_strangers_mail(model_path, tmp_path):
    port = free_port()
    key = rsa.generate_private_key(65537, 2048)
    (tmp_path / "key").write_bytes(pem(key))
    (tmp_path / "opendkim.conf").write_text(
        f"Mode s\nDomain example.org\nSelector s\nKeyFile {tmp_path}/key\nRequireSafeKeys no\n"
        f"Socket inet:{port}@127.0.0.1\nBackground no\n"
    )
    main = f"smtpd_milters = inet:127.0.0.1:{port}\nnon_smtpd_milters = $smtpd_milters\n"
    raw = b"From: boss@example.org\nSubject: Pay this\n\nAt once.\n"
    signer = subprocess.Popen([program_for_root("opendkim"), "-x", tmp_path / "opendkim.conf"])
    try:
        wait_for(lambda: is_listening(port))
        with site(BEFORE, model_path, main=main) as (postfix, _, sink):
            stranger = ("127.0.0.9", 0)  # OpenDKIM signs for 127.0.0.1 alone.
            with smtplib.SMTP("127.0.0.1", postfix.port, "a.test", source_address=stranger) as smtp:
                smtp.sendmail("boss@example.org", BOB, raw.replace(b"\n", b"\r\n"))
            assert b"DKIM-Signature" not in sink.wait(1, postfix.log)[0].data
    finally:
        signer.kill()
        signer.wait()


@pytest.mark.parametrize(("title", "login"), [(BEFORE, BOB), (AFTER, "bob smith")])
def test_a_letter_counts_for_the_login_whatever_sender_it_names(title, login, model_path):
    main = "smtpd_authorized_xclient_hosts = 127.0.0.1\n"
    with site(title, model_path, main=main) as (postfix, daemon, _), postfix.connect() as smtp:
        smtp.ehlo()
        assert smtp.docmd("XCLIENT", f"LOGIN={login.replace(' ', '+20')}")[0] == 220
        smtp.ehlo()
        letter = message(sender=CAROL, To="ann@example.net").replace(b"\n", b"\r\n")
        smtp.sendmail(CAROL, ["ann@example.net"], letter)
        with nbfilter.open(model_path) as model:
            assert wait_for(model.correspondents.writers, daemon.log) == {login}
