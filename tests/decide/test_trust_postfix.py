"""The main stories of trust, through the real Postfix and name server, with the milter."""

import re
import shutil
from contextlib import ExitStack

import pytest

from harness.daemon import Daemon
from harness.dns import NameServer, domain, signed
from harness.mail import ham, message, spam
from harness.postfix import Postfix
from harness.servers import free_port, wait_for
from harness.sink import Sink
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets
from tests.checks.test_servers import ANY_CLIENT
from tests.decide.test_trust import BANK, BOSS, CITING, DOMAINS, ELSEWHERE, LIST, OWN, TALK

BOB, CAROL = "bob@example.test", "carol@example.test"


class Site:
    def __init__(self, stack, db, dns):
        self.dns = dns and stack.enter_context(NameServer(*(domain(one, OWN) for one in DOMAINS)))
        address = self.dns.address if dns else "off"
        self.daemon = stack.enter_context(Daemon(db, dns=address, protocol="milter"))
        self.sink = stack.enter_context(Sink())
        main = ANY_CLIENT + snippets.milter(Listener(listen=self.daemon.address, protocol="milter"))
        self.postfix = stack.enter_context(Postfix(main, relay=self.sink.port))

    def send(self, raw, client=OWN, sender=BANK, to=BOB, login="[UNAVAILABLE]"):
        count = len(self.sink.messages) + 1
        with self.postfix.connect() as smtp:
            smtp.ehlo()
            assert (
                smtp.docmd("XCLIENT", f"ADDR={client} NAME=[UNAVAILABLE] LOGIN={login}")[0] == 220
            )
            smtp.ehlo("mail.test")
            smtp.sendmail(sender, [to], re.sub(rb"\r?\n", b"\r\n", raw))
        return self.sink.wait(count, self.postfix.log)[-1].data

    def outcome(self, *args, **options):
        stamp = re.search(rb"verdict=(\w+).*?reason=(\w+)", self.send(*args, **options), re.S)
        return "tagged" if stamp[1] == b"spam" else "arrives", stamp[2].decode()

    def run(self, *args, input=b""):
        """Returns once the workers know of it."""
        probe = f"{free_port()}@probe.example"
        assert self.daemon.run(*args, input=input).returncode == 0
        assert self.daemon.run("block", probe).returncode == 0
        wait_for(lambda: self.outcome(ham(1, sender=probe))[1] == "blocked")


@pytest.fixture(scope="module", params=[False, True], ids=["dns off", "dns on"])
def site(request, _trained, tmp_path_factory):
    with ExitStack() as stack:
        db = shutil.copy(_trained, tmp_path_factory.mktemp("site") / "model.db")
        yield Site(stack, db, request.param)


def test_a_junked_forgery_and_a_rescue_each_hold_for_their_own_sender(site):
    forgery = site.send(ham(1000, sender=BANK), ELSEWHERE)
    site.run("mark", "spam", "--user", BOB, "-", input=forgery)
    assert site.outcome(ham(1000, sender=BANK), ELSEWHERE) == ("tagged", "marked")
    assert site.outcome(ham(1001, sender=BANK)) == ("arrives", "model")

    site.run("mark", "ham", "--user", BOB, "-", input=site.send(spam(1000, sender=BANK)))
    assert site.outcome(spam(1000, sender=BANK)) == ("arrives", "marked")
    assert site.outcome(spam(1001, sender=BANK)) == ("arrives", "record")
    for number in (1000, 1001):
        assert site.outcome(spam(number, sender=BANK), "198.51.100.9") == ("tagged", "model")


def test_a_letter_lets_in_its_answer_and_its_bounce_until_the_sender_is_junked(site):
    letter = message(sender=CAROL, To=BOSS, Message_ID="<1@example.com>")
    site.send(letter, sender=BOB, to=BOSS, login=BOB)
    answer = spam(1002, sender=BOSS, **CITING)
    bounce = spam(1003, sender="mailer-daemon@firm.example") + b"\n" + letter
    site.run("status")
    verified = ("arrives", "reply") if site.dns else ("tagged", "model")
    assert site.outcome(bounce, sender="") == verified
    assert site.outcome(bounce, ELSEWHERE, sender="") == ("tagged", "model")
    assert site.outcome(answer, sender=BOSS) == verified
    assert site.outcome(answer, sender=BOSS, to=CAROL) == ("tagged", "model")
    site.run("mark", "spam", "--user", BOB, "-", input=site.send(answer, sender=BOSS))
    assert site.outcome(spam(1004, sender=BOSS, **CITING), sender=BOSS)[0] == "tagged"


def test_a_list_is_allowed_only_if_it_is_verified(site):
    site.run("allow", TALK)
    post = spam(1005, sender="ann@example.net", **LIST)
    real = site.outcome(signed(post, "lists.example"), sender="talk-bounces@lists.example")
    assert real == (("arrives", "allowed") if site.dns else ("tagged", "model"))
    assert site.outcome(post, ELSEWHERE, "talk-bounces@lists.example") == ("tagged", "model")
