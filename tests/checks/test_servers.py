"""The daemon's checks behind the real Postfix and Exim, and beside OpenDKIM and OpenDMARC."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from harness.cli import run
from harness.daemon import Daemon
from harness.dmarc import AUTHSERV_ID, checkers
from harness.dns import Resolver, received, signed
from harness.exim import Exim
from harness.mail import checked, ham, spam
from harness.postfix import Postfix
from harness.servers import free_port, public_folder, wait_for
from harness.sink import Sink
from harness.spamd import ask, request
from nbfilter.mail.authentication import identity, site_checks
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets

OWN, OTHER, GATEWAY = "192.0.2.1", "192.0.2.50", "198.51.100.25"
SITE = f'[site]\nauthserv_ids = ["mx.test"]\ngateways = ["{GATEWAY}"]\n'
# XCLIENT lets a test on loopback be any client.
ANY_CLIENT = "smtpd_authorized_xclient_hosts = 127.0.0.1\nmynetworks = 0.0.0.0/0\n"


def stories():
    """Spam from two allowed domains: the message, client, envelope sender, finding and verdict."""
    for name in ("bank.example", "spf.example"):
        offer, sender = spam(1001, sender=f"sales@{name}"), f"bounces@{name}"
        forged = b"Received-SPF: pass\n" + checked(received(offer, OWN), "pass")
        yield offer, OWN, sender, "verified", "ham"
        yield signed(offer, name), OTHER, sender, "verified", "ham"
        yield forged, OTHER, sender, "failed", "spam"
        yield received(offer, OWN), GATEWAY, sender, "verified", "ham"
        yield received(forged, OTHER), GATEWAY, sender, "failed", "spam"
    bounce = spam(1001, sender="mailer-daemon@bank.example")
    yield bounce, OWN, "", "verified", "ham"
    yield bounce, OTHER, "", "failed", "spam"


def outcome(delivered):
    found = re.search(rb"(?m)^X-Nbfilter: verdict=(\w+).* sender=(\w+)", delivered)
    return found[2].decode(), found[1].decode()


def through(postfix, sink, raw, client, sender):
    count = len(sink.messages) + 1
    with postfix.connect() as smtp:
        smtp.ehlo()
        assert smtp.docmd("XCLIENT", f"ADDR={client} NAME=[UNAVAILABLE]")[0] == 220
        smtp.ehlo("mail.bank.example")
        smtp.sendmail(sender, ["bob@example.test"], re.sub(rb"\r?\n", b"\r\n", raw))
    return sink.wait(count, postfix.log)[-1].data


@pytest.fixture
def allowing(model_path):
    assert run("--db", model_path, "allow", "@bank.example", "@spf.example").exit_code == 0
    return model_path


@contextmanager
def behind_postfix(model_path, dns, position):
    with ExitStack() as stack:
        sink = stack.enter_context(Sink(lmtp=position == "lmtp"))
        serve = {"protocol": position} if "queue" not in position else {"position": position}
        serve["next_hop"] = sink.address if position == "lmtp" else f"127.0.0.1:{free_port()}"
        daemon = stack.enter_context(Daemon(model_path, dns=dns, config=SITE, **serve))
        listener = Listener(listen=daemon.address, **serve)
        main = snippets.milter(listener) if position == "milter" else snippets.postfix(listener)
        if position == "lmtp":  # Without XFORWARD, which the other positions have.
            main = f"virtual_transport = lmtp:inet:{daemon.address}\n"
            main += "virtual_mailbox_domains = example.test\n"
        yield stack.enter_context(Postfix(ANY_CLIENT + main, relay=sink.port)), sink


@pytest.mark.parametrize("position", ["milter", "before-queue", "after-queue", "lmtp"])
def test_behind_postfix(allowing, name_server, position):
    with behind_postfix(allowing, name_server.address, position) as site:
        for raw, client, sender, *right in stories():
            assert outcome(through(*site, raw, client, sender)) == tuple(right)


def test_behind_exim(allowing, name_server):
    with (
        Daemon(allowing, dns=name_server.address, config=SITE, protocol="spamd") as daemon,
        Exim(snippets.exim(Listener(listen=daemon.address))) as exim,
    ):
        for raw, client, sender, *right in stories():
            raw = raw.replace(b"\r\n", b"\n")
            _, queued = exim.send(raw, client=(client, "mail.bank.example"), sender=sender)
            assert outcome(queued) == tuple(right)


def process(daemon, raw, client, sender="a@bank.example"):
    raw = f"Return-Path: <{sender}>\r\n".encode() + received(raw, client)
    return ask(daemon.port, request("PROCESS", raw)).partition(b"\r\n\r\n")[2]


def test_other_servers_results_count_only_where_we_have_no_client(model_path, name_server):
    raw = checked(ham(1001, sender="a@nothing.example"), "pass")
    with Daemon(model_path, dns=name_server.address, config=SITE, protocol="spamd") as daemon:
        assert outcome(process(daemon, raw, OTHER))[0] == "unknown"
        assert outcome(process(daemon, raw, "10.0.0.5"))[0] == "verified"


def test_the_checks_are_explained_counted_and_weighed(model_path, name_server):
    with Daemon(model_path, dns=name_server.address, protocol="spamd") as daemon:

        def explained(author, client):
            stamped = process(daemon, ham(1001, sender=author), client, author)
            id = re.search(rb"id=(\w+)", stamped)[1].decode()
            return wait_for(lambda: daemon.run("explain", "--id", id).stdout.decode())

        assert "is verified: its domain names the server" in explained("a@bank.example", OWN)
        firm, lenient = explained("a@bank.example", OTHER), explained("a@lax.example", OTHER)
        assert "failed the checks: its domain forbids the server that sent it (SPF)" in firm
        assert "DMARC failed" in firm
        assert "failed the checks" in lenient and "DMARC failed" not in lenient
        assert daemon.metric("senders_total", finding="failed") == 2
        assert daemon.metric("dns_lookups_total", outcome="answered") == 4
        assert daemon.metric("dns_lookups_total", outcome="cached") == 2
        said = " ".join(daemon.run("doctor").stdout.decode().split())
        assert f"{name_server.address} answers" in said


def test_mail_flows_while_dns_is_slow(model_path, name_server):
    with (
        Resolver(name_server, lambda name: 0 if "bank" in name else None) as slow,
        Sink() as sink,
        Daemon(model_path, dns=slow.address, next_hop=sink.address, reject=True) as daemon,
        ThreadPoolExecutor() as threads,
    ):
        doctor = threads.submit(daemon.run, "doctor")
        raw = received(ham(1001, sender="a@lax.example"), OTHER)
        waiting = threads.submit(daemon.send, raw, sender="a@lax.example")
        wait_for(lambda: "lax.example" in slow.asked)
        daemon.send(received(ham(1002, sender="a@bank.example"), OWN), sender="a@bank.example")
        waiting.result()
        assert [outcome(one.data) for one in sink.messages] == [
            ("verified", "ham"),
            ("unknown", "ham"),
        ]
        assert daemon.metric("senders_total", finding="no_answer") == 1
        assert "gives no answer" in " ".join(doctor.result().stdout.decode().split())


def journeys():
    """Mail of each domain, signed in each way, as it comes directly, forwarded or altered."""
    changes = [
        lambda raw: raw,
        lambda raw: b"X-Forwarded-To: bob@example.test\r\n" + raw + b"\r\n",
        lambda raw: raw.replace(b"Subject: ", b"Subject:  "),
        lambda raw: raw.replace(b"Subject: ", b"Subject: [talk] "),
        lambda raw: raw + b"-- \r\nA footer.\r\n",
    ]
    for name in ("bank.example", "lax.example", "strict.example", "spf.example"):
        raw = ham(1001, sender=f"ann@{name}")
        copies = [raw, signed(raw, "evil.example"), signed(raw, f"mail.{name}")]
        for form in (b"simple", b"relaxed"):
            copies += [change(signed(raw, name, canonicalize=(form, form))) for change in changes]
        for copy in copies:
            yield copy, OTHER, f"ann@{name}"
            yield copy, "192.0.2.30", "owner@lists.example"
        yield raw, OWN, f"ann@{name}"
        yield raw, OWN, f"ann@mail.{name}"


def test_opendkim_and_opendmarc_find_the_same(model_path, zone):
    signers = re.findall(r"s\._domainkey\.(\S+)\.", zone)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder := public_folder())
        theirs = stack.enter_context(checkers(folder, signers, zone))
        daemon = stack.enter_context(Daemon(model_path, dns=theirs.dns, protocol="milter"))
        sink = stack.enter_context(Sink())
        main = ANY_CLIENT + theirs.main_cf.replace("10030", str(daemon.port))
        postfix = stack.enter_context(Postfix(main, relay=sink.port))
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda journey: through(postfix, sink, *journey), journeys()))
        delivered = [one.data for one in sink.wait(112, postfix.log)]
    ours = [outcome(raw)[0] for raw in delivered]
    assert ours == [
        identity(site_checks(read_excerpt(raw).checks, [AUTHSERV_ID])) for raw in delivered
    ]
    assert set(ours) == {"verified", "failed", "unknown"}
