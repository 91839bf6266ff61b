"""One table of cases, through every way in."""

import re
import shutil
import smtplib

import pytest

import nbfilter
from harness import milter, spamd
from harness.attachments import pdf, with_files, zipped
from harness.cli import run
from harness.daemon import Daemon
from harness.mail import GTUBE, checked, ham, logged_in, message, spam
from harness.servers import free_port
from harness.sink import Sink
from nbfilter import config
from nbfilter.decide.correspondents import read_letter
from nbfilter.decide.lists import parse_entry
from nbfilter.mail.stamp import Stamp
from nbfilter.settings import ModelSettings

BOB, CAROL, POP = "bob@example.com", "carol@example.com", "pop@example.com"
SETTINGS = """
[site]
authserv_ids = ["mx.test"]
server_names = ["mx.test"]
[[policy]]
recipient = "@strict.example"
tag = -100.0
subject_tag = "[JUNK]"
[[policy]]
recipient = "pop@example.com"
keep_in_inbox = true
subject_tag = "[SPAM]"
[[rule]]
header = "X-Lists"
contains = "spamhaus"
points = 60
"""
ANSWER = {"In_Reply_To": "<letter@example.com>"}
PITCH = spam(1009).decode().partition("\n\n")[2]
INVOICE = spam(1100, sender="billing@vendor.example")

# Message, recipient; verdict, reason.
CASES = {
    "ham": (ham(1001), BOB, "ham", "model"),
    "spam": (spam(1001), BOB, "spam", "model"),
    "in a PDF": (with_files({"a.pdf": pdf(PITCH)}), BOB, "spam", "model"),
    "in a zip": (with_files({"a.zip": zipped({"a.html": PITCH.encode()})}), BOB, "spam", "model"),
    "gtube": (message(GTUBE, sender="a@partner.example"), BOB, "spam", "gtube"),
    "logged in": (logged_in(spam(1002)), BOB, None, None),
    "allowed": (spam(1003, sender="a@eu.partner.example"), BOB, "ham", "allowed"),
    "allowed, forged": (
        checked(spam(1003, sender="a@partner.example"), "fail"),
        BOB,
        "spam",
        "model",
    ),
    "display name": (
        spam(1003, sender='"a@partner.example" <x@example.net>'),
        BOB,
        "spam",
        "model",
    ),
    "blocked": (ham(1004, sender="ex@example.org"), "Bob+x@Example.com", "spam", "blocked"),
    "blocked for another": (ham(1004, sender="ex@example.org"), CAROL, "ham", "model"),
    "rescued": (checked(INVOICE, "pass"), BOB, "ham", "marked"),
    "rescued, but not this copy": (checked(INVOICE, "pass", "evil.test"), BOB, "spam", "model"),
    "next issue": (
        checked(spam(1101, sender="billing@vendor.example"), "pass"),
        BOB,
        "ham",
        "record",
    ),
    "answer": (
        checked(spam(1005, sender="ann@example.net", **ANSWER), "pass"),
        BOB,
        "ham",
        "reply",
    ),
    "unverified answer": (spam(1005, sender="ann@example.net", **ANSWER), BOB, "spam", "model"),
    "stranger's answer": (spam(1005, sender="eve@example.net", **ANSWER), BOB, "spam", "model"),
    "rule": (ham(1006, X_Lists="on SpamHaus"), BOB, "spam", "rule"),
    "policy": (ham(1007), "dan@mail.strict.example", "spam", "model"),
    "inbox": (spam(1008), POP, "spam", "model"),
}


@pytest.fixture(scope="module")
def daemon(_trained, tmp_path_factory):
    path = shutil.copy(_trained, tmp_path_factory.mktemp("routes") / "model.db")
    with nbfilter.open(path, ModelSettings(authserv_ids=("mx.test",))) as model:
        model.lists.add([parse_entry("allow", "@partner.example")])
        model.lists.add([parse_entry("block", "ex@example.org", BOB)])
        model.mark(checked(INVOICE, "pass"), "ham", BOB)
        letter = message(sender=BOB, To="ann@example.net", Message_ID="<letter@example.com>")
        model.correspondents.remember([read_letter(letter)])
    with Sink() as smtp, Sink(lmtp=True) as lmtp:
        ports, tables = {}, ""
        for protocol in ("smtp", "lmtp", "milter", "spamd"):
            for trial in (False, True):
                ports[protocol, trial] = port = free_port()
                tables += (
                    f'[[listener]]\nprotocol = "{protocol}"\nlisten = "127.0.0.1:{port}"\n'
                    f'next_hop = "{(lmtp if protocol == "lmtp" else smtp).address}"\n'
                    f"trial = {str(trial).lower()}\n"
                )
        with Daemon(path, config=SETTINGS + tables) as daemon:
            daemon.ports, daemon.sinks = ports, {"smtp": smtp, "lmtp": lmtp}
            yield daemon


def by_every_route(daemon, raw, user, trial=False):
    """The message as each route passes it on."""
    crlf = raw.replace(b"\n", b"\r\n")
    passed = {}
    for protocol, client in (("smtp", smtplib.SMTP), ("lmtp", smtplib.LMTP)):
        with client("127.0.0.1", daemon.ports[protocol, trial], "client.test") as connection:
            connection.sendmail("alice@example.org", [user], crlf)
        passed[protocol] = daemon.sinks[protocol].messages[-1].data

    login = b"ann" * raw.startswith(b"Received")
    with milter.MilterClient(daemon.ports["milter", trial]) as client:
        answer = client.negotiate().send(raw, recipients=[user.encode()], login=login)
    fields, body = milter.split(raw)
    head = b"".join(b"%b:%b\n" % field for field in milter.apply(fields, answer))
    passed["milter"] = head + b"\n" + body

    request = spamd.request("PROCESS", raw, f"User: {user}")
    passed["spamd"] = spamd.ask(daemon.ports["spamd", trial], request).split(b"\r\n\r\n", 1)[1]

    words = ["--config", daemon.config_file, "filter", "--user", user, *["--trial"] * trial]
    passed["filter"] = run(*words, input=raw).stdout_bytes

    settings = config.load(daemon.config_file, {})
    with nbfilter.open(daemon.db, rulebook=settings.rulebook) as model:
        decision = model.decide(raw, model.decider().envelope(raw, user)._replace(trial=trial))
        assert model.classify(raw, user) == decision.result
    passed["library"] = Stamp.of(decision, "0").on(raw)
    return {
        route: re.sub(rb"; id=\w+", b"", data.replace(b"\r\n", b"\n"))
        for route, data in passed.items()
    }


@pytest.mark.parametrize("case", CASES)
def test_every_route_decides_alike(daemon, case):
    raw, user, verdict, reason = CASES[case]
    raw = raw.replace(b"From: ", b"Return-Path: <alice@example.org>\nFrom: ", 1)
    passed = by_every_route(daemon, raw, user)
    assert passed == dict.fromkeys(passed, one := passed["library"])
    if verdict is None:
        assert one == raw
    else:
        assert re.search(rf"verdict={verdict};.* reason={reason}\b".encode(), one), one[:300]
        assert (b"X-Spam-Flag: YES" in one) == (verdict == "spam" and user != POP)
        assert (b"X-Spam-Status: Yes" in one) == (b"X-Spam-Flag: YES" in one)
        assert (b"Subject: [" in one) == (case in ("policy", "inbox"))


def test_a_trial_adds_one_header_and_keeps_the_old_filters(daemon):
    theirs = b"X-Spam-Flag: YES\nX-Spam-Status: Yes, score=9\n" + spam(1001)
    passed = by_every_route(daemon, b"X-Nbfilter: verdict=ham\n" + theirs, "d@strict.example", True)
    for data in passed.values():
        ours, _, rest = data.partition(b"\n")
        assert rest == theirs
        assert re.fullmatch(rb"X-Nbfilter: verdict=spam;.*; mode=trial", ours)


def test_explain_shows_each_step(daemon):
    raw = checked(spam(1003, sender="a@partner.example", X_Lists="spamhaus"), "fail")
    words = ["--config", daemon.config_file, "explain", "--user", "d@strict.example", "-"]
    steps = run(*words, input=raw).stdout.split("\n\n")[0].splitlines()[2:]
    assert [line.split()[1] for line in steps] == [
        "policy",
        "model",
        "sender",
        "rule",
        "dmarc",
        "sender",
    ]
    assert "allow @partner.example for the site does not cover" in steps[-1]
