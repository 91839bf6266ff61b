"""What each kind of listener knows of the envelope."""

import pytest

from harness.daemon import Daemon
from harness.exim import Exim
from harness.listening import Listening, scoring
from harness.mail import logged_in, message, spam
from harness.milter import MilterClient
from harness.proxy import Proxy
from harness.servers import wait_for
from nbfilter.decide.lists import parse_entry
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets

LETTER = logged_in(b"From: bob@x\r\nMessage-ID: <1@x>\r\n\r\n%d points\r\n")


@pytest.mark.parametrize(
    ("sender", "points", "reply", "remembered"),
    [
        (b"<bob@x>", 0, None, 1),
        (b"<>", 0, None, 0),
        (b"<bob@x>", 9, None, 0),
        (b"<bob@x>", 0, b"554 No", 0),
    ],
)
def test_only_a_letter_that_went_out_makes_correspondents(sender, points, reply, remembered):
    letters = []
    with Proxy(filter_authenticated=True) as proxy:
        proxy.backend.remember = letters.append
        if reply:
            proxy.sink.answers[b"DATA"] = reply
        client = proxy.greeted()
        client.envelope(b"<ann@y>", sender=sender)
        client.data(LETTER % points)
        client.reply()
    assert len(letters) == remembered


def test_the_milter_takes_no_received_line_for_a_login():
    with Listening("milter", reject=True) as milter, MilterClient(milter.port) as client:
        assert client.negotiate().send(LETTER % 20)[0][1].startswith(b"550")


@pytest.mark.parametrize(("trial", "login"), [(True, b""), (False, b"al")])
def test_the_milter_does_not_refuse_large_mail_that_it_is_to_leave_alone(trial, login):
    with (
        Listening("milter", {"message_bytes": 100}, trial=trial, reject=True) as milter,
        MilterClient(milter.port) as client,
    ):
        assert client.negotiate().send(scoring(20) + b"x" * 200, login=login) == [(b"a", b"")]


def test_a_trial_never_refuses():
    with Proxy(trial=True, reject=True) as proxy:
        assert proxy.greeted().send(scoring(99)) == [250]


@pytest.mark.parametrize(("attributes", "believed"), [(b"ADDR=192.0.2.1", 0), (b"IDENT=4F2A1", 1)])
def test_the_proxy_before_postfixs_milters_believes_no_pass(attributes, believed):
    with Proxy() as proxy:
        proxy.authserv_ids = ("mx",)
        client = proxy.greeted()
        client.ask(b"XFORWARD " + attributes)
        client.send(scoring(0, b"Authentication-Results: mx; dmarc=pass\r\nFrom: a@a.test\r\n"))
    assert len(proxy.scored[0].checks) == believed


def test_exim_names_the_recipients_and_the_login(model, model_path):
    model.lists.add([parse_entry("allow", "@example.net", "bob@b.test")])
    policy = '[[policy]]\nrecipient = "pop@b.test"\nreject = 900\nkeep_in_inbox = true'
    with (
        Daemon(model_path, config=policy, protocol="spamd", reject=True, allow_tell=True) as daemon,
        Exim(snippets.exim(Listener(listen=daemon.address))) as exim,
        Exim(snippets.exim(Listener(listen=daemon.address, trial=True))) as on_trial,
    ):

        def fate(*recipients, raw=None):
            _, queued = exim.send(raw or spam(1000), recipients=recipients)
            return "refused" if not queued else "junk" if b"YES" in queued else "inbox"

        assert fate("eve@b.test") == fate('"bob@b.test:"@b.test') == "refused"
        assert fate("Bob+x@b.test") == fate("eve@b.test", "bob@b.test") == "inbox"
        assert fate("eve@b.test", "postmaster@b.test") == "junk"
        assert fate("pop@b.test") == "inbox"

        letter = message(sender="carol@b.test", To="ann@example.net", Message_ID="<1@b.test>")
        assert b"X-Nbfilter" not in exim.send(letter, "o'eve@b.test", sender="carol@b.test")[1]
        answer = spam(1000, sender="ann@example.net", In_Reply_To="<1@b.test>")
        wait_for(lambda: fate("o'eve@b.test", raw=answer) != "refused", daemon.log)
        assert fate("carol@b.test", raw=answer) == "refused"

        queued = on_trial.send(b"X-Spam-Status: No\nX-Nbfilter: forged\n" + spam(1000))[1]
        assert (queued.count(b"X-Spam"), queued.count(b"X-Nbfilter")) == (1, 1)


@pytest.mark.parametrize(("named", "users"), [(b"", []), (b"(Authenticated sender: al) ", ["al"])])
def test_on_the_way_to_a_mailbox_only_a_named_login_makes_correspondents(named, users):
    letters = []
    with Proxy(protocol="lmtp") as proxy:
        proxy.backend.remember = letters.append
        client = proxy.greeted()
        client.envelope(b"<ann@y>", sender=b"<bob@x>")
        client.data(LETTER.replace(b"by mx", named + b"by mx") % 0)
        client.reply()
    assert [letter.user for letter in letters] == users
