"""A site with the real Postfix, Dovecot, OpenDKIM and OpenDMARC, and a milter that rejects."""

import re
import shutil
import smtplib
from contextlib import ExitStack

import pytest

import nbfilter
from harness.daemon import Daemon
from harness.dmarc import AUTHSERV_ID, STRANGER, checkers
from harness.dovecot import PASSWORD, Dovecot
from harness.mail import checked, ham, message, spam
from harness.mail_server import connect, move_all
from harness.postfix import Postfix
from harness.servers import PATIENCE, free_port, public_folder, wait_for
from harness.sink import Sink

NAMES = ("partner", "answer", "boss", "rescue", "forged", "sender", "postmaster", "other")
DOMAINS = ("partner.example", "firm.example", "example.org")
USERS = {name: f"{name}@example.test" for name in NAMES}
NBFILTER = """
[site]
authserv_ids = ["{id}"]
[[listener]]
protocol = "milter"
listen = "127.0.0.1:{milter}"
reject = true
[[listener]]
protocol = "lmtp"
listen = "127.0.0.1:{lmtp}"
next_hop = "127.0.0.1:{dovecot}"
"""
POSTFIX = """
virtual_mailbox_domains = example.test
virtual_transport = lmtp:inet:127.0.0.1:{lmtp}
smtpd_sasl_auth_enable = yes
smtpd_sasl_type = dovecot
smtpd_sasl_path = {auth}
smtpd_relay_restrictions = permit_sasl_authenticated, reject_unauth_destination
"""


class Site:
    def __init__(self, stack, trained):
        folder = public_folder()
        stack.callback(shutil.rmtree, folder)
        (folder / "state").mkdir(mode=0o750)
        db = shutil.copy(trained, folder / "state/model.db")
        milter, lmtp, auth = free_port(), free_port(), folder / "auth"
        listener = f"service auth {{\n  unix_listener {auth} {{\n    user = postfix\n  }}\n}}\n"
        self.dovecot = Dovecot(USERS.values(), extra=listener, sieve="")
        ports = {"milter": milter, "lmtp": lmtp, "dovecot": self.dovecot.lmtp_port}
        self.daemon = Daemon(db, config=NBFILTER.format(id=AUTHSERV_ID, **ports))
        connect(self.dovecot, folder / "state", config=["--config", str(self.daemon.config_file)])
        self.checkers = stack.enter_context(checkers(folder, DOMAINS))
        main = self.checkers.main_cf.replace("10030", str(milter))
        self.outside = stack.enter_context(Sink())
        self.postfix = Postfix(main + POSTFIX.format(lmtp=lmtp, auth=auth), relay=self.outside.port)
        for server in (self.dovecot, self.daemon, self.postfix):
            stack.enter_context(server)

    def send(self, raw, *to, login=None):
        with smtplib.SMTP("127.0.0.1", self.postfix.port, "a.test", PATIENCE, STRANGER) as client:
            if login:
                client.login(login, PASSWORD)
            client.sendmail(login or "a@example.net", to, re.sub(rb"\r?\n", b"\r\n", raw))

    def fate(self, raw, user, *others, login=None):
        """The folder in which it arrives, or `refused`."""

        def counts():
            return {box: len(self.dovecot.messages(user, box)) for box in ("INBOX", "Junk")}

        before = counts()
        try:
            self.send(raw, user, *others, login=login)
        except smtplib.SMTPDataError as error:
            assert error.smtp_code == 550
            return "refused"
        grown = wait_for(
            lambda: [b for b, n in counts().items() if n > before[b]], self.postfix.log
        )
        return grown[0]

    def move(self, user, source, target):
        """All the mail in that folder. Returns once the workers know."""
        count = len(self.dovecot.messages(user, source)) + self.daemon.metric("spooled_marks_total")
        with self.dovecot.imap(user) as imap:
            move_all(imap, source, target)
        wait_for(lambda: self.daemon.metric("spooled_marks_total") >= count, self.daemon.log)
        self.catch_up()

    def catch_up(self):
        """An entry that is made now reaches the workers no sooner than all earlier changes."""
        sender = f"{free_port()}@probe.example"
        assert self.daemon.run("allow", sender).returncode == 0
        wait_for(lambda: self.fate(spam(1900, sender=sender), USERS["other"]) == "INBOX")


@pytest.fixture(scope="module")
def site(_trained):
    with ExitStack() as stack:
        yield Site(stack, _trained)


def test_a_partner_is_never_junked_and_a_forged_pass_earns_nothing(site):
    user, offer = USERS["partner"], spam(1001, sender="sales@partner.example")
    signed = site.checkers.signed(offer, "partner.example")
    assert site.fate(signed, user) == "refused"
    assert f"client={STRANGER[0]}" in site.daemon.log()
    assert site.daemon.run("allow", "@partner.example").returncode == 0
    site.catch_up()
    assert site.fate(signed, user) == "INBOX"
    claim = f"Authentication-Results: {AUTHSERV_ID}; dkim=pass header.d=partner.example\n".encode()
    for forged in (
        offer,
        checked(offer, "pass", AUTHSERV_ID),
        checked(offer, "pass", "other.example"),
        claim + offer,
        offer.replace(b"From: ", b"From: x, "),
        site.checkers.signed(offer, "firm.example"),
    ):
        assert site.fate(forged, user) == "refused"


def test_a_forged_subdomain_of_an_allowed_domain_fails(site):
    assert site.daemon.run("allow", "@example.org").returncode == 0
    site.catch_up()
    assert site.fate(spam(1012, sender="sales@new.example.org"), USERS["partner"]) != "INBOX"


def test_a_forged_pass_does_not_verify_a_domain_without_dmarc(site):
    claim = f"Authentication-Results: {AUTHSERV_ID}; spf=pass smtp.mailfrom=plain.example\n"
    raw = claim.encode() + ham(1002, sender="a@plain.example")
    assert site.fate(raw, USERS["forged"]) == "INBOX"
    with nbfilter.open(site.daemon.db) as model:
        decider = model.decider()
        assert decider.read(raw).identity == "verified"
        assert decider.read(site.dovecot.messages(USERS["forged"])[0]).identity == "unknown"


def test_the_answer_to_a_users_letter_arrives(site):
    user, ann = USERS["answer"], "ann@firm.example"
    answer, strangers = (
        site.checkers.signed(
            spam(1003, sender=one, In_Reply_To="<question@example.test>"), "firm.example"
        )
        for one in (ann, "eve@firm.example")
    )
    assert site.fate(answer, user) == "refused"
    site.send(message(sender=user, To=ann, Message_ID="<question@example.test>"), ann, login=user)
    assert b"X-Nbfilter" not in site.outside.wait(1, site.postfix.log)[0].data
    wait_for(lambda: site.fate(answer, user) == "INBOX", site.daemon.log)
    assert b"reason=reply" in site.dovecot.messages(user)[-1]
    assert site.fate(strangers, user) == "refused"


def test_an_abuse_report_reaches_postmaster_and_shields_nobody(site):
    assert site.fate(spam(1004), USERS["postmaster"]) == "Junk"
    assert site.fate(spam(1004), USERS["other"], USERS["postmaster"]) == "Junk"


def test_forgeries_in_junk_do_not_harm_the_real_boss(site):
    user, boss = USERS["boss"], "boss@firm.example"
    for number in (1005, 1006):
        assert site.fate(ham(number, sender=boss), user) == "INBOX"
    site.move(user, "INBOX", "Junk")
    assert site.fate(ham(1006, sender=boss), user) == "Junk"
    for number in (1008, 1005):
        assert (
            site.fate(site.checkers.signed(ham(number, sender=boss), "firm.example"), user)
            == "INBOX"
        )


def test_what_a_user_rescued_passes_the_milter_too(site):
    user = USERS["rescue"]
    issues = [
        site.checkers.signed(spam(n, sender="news@firm.example"), "firm.example")
        for n in (1009, 1010)
    ]
    assert site.fate(issues[0], user, USERS["postmaster"]) == "Junk"
    site.move(user, "Junk", "INBOX")
    assert [site.fate(issue, user) for issue in issues] == ["INBOX", "INBOX"]
    assert site.fate(spam(1009, sender="news@firm.example"), user) != "INBOX"


def test_only_a_real_login_is_left_alone(site):
    user = USERS["sender"]
    assert site.fate(spam(1011), user, login=USERS["other"]) == "INBOX"
    assert b"X-Spam" not in site.dovecot.messages(user)[0]
    claim = b"Received: from a (a [192.0.2.1]) by mx.example.test (Postfix) with ESMTPSA id 1\n"
    assert site.fate(claim + spam(1011), user) == "refused"
    assert site.fate(claim + spam(1011), user, USERS["postmaster"]) == "Junk"
