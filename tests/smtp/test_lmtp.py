"""One reply for each accepted recipient, in order, on every path."""

import pytest

from harness.proxy import MESSAGE, Proxy, unstamped
from harness.sink import HANG_UP, SILENCE, Sink
from nbfilter.protocols.settings import Limits

BOB, CAROL, FULL, UNKNOWN = b"<bob@x>", b"<carol@x>", b"<full@x>", b"<unknown@x>"


@pytest.fixture(params=[["PIPELINING"], []], ids=["pipelining", "lockstep"])
def proxy(request):
    with Proxy("lmtp", sink=Sink(lmtp=True, extensions=request.param)) as running:
        running.sink.answers = {b"RCPT TO:" + UNKNOWN: b"550 Unknown", b"." + FULL: b"552 Full"}
        yield running


def copies(proxy):
    return [(each.recipients, b"X-Spam-Flag" in each.data) for each in proxy.sink.messages]


def test_good_unknown_over_quota_and_repeated_recipients(proxy):
    client = proxy.greeted()
    for _ in range(2):
        assert client.send(MESSAGE, BOB, UNKNOWN, FULL, BOB) == [250, 552, 250]
    assert client.is_in_step()
    assert copies(proxy) == [([BOB, BOB], False)] * 2


def test_recipients_who_disagree_each_get_their_own_verdict(proxy):
    proxy.tag_all_mail_of("bob@x", "full@x")
    client = proxy.greeted()
    for _ in range(2):
        codes = client.send(MESSAGE, BOB, UNKNOWN, FULL, CAROL, b"<Bob+a@x>")
        assert codes == [250, 552, 250, 250]
    assert client.is_in_step()
    assert copies(proxy) == [([BOB, b"<Bob+a@x>"], True), ([CAROL], False)] * 2
    assert {unstamped(delivery.data) for delivery in proxy.sink.messages} == {MESSAGE}


@pytest.mark.parametrize(
    ("stage", "answer", "codes", "arrived"),
    [
        (b"RCPT TO:" + BOB, b"452 Not now", [452, 250], [([CAROL], False)]),
        (b"RCPT TO:" + BOB, HANG_UP, [451, 250], [([CAROL], False)]),
        (b"." + BOB, HANG_UP, [451, 250], [([CAROL], False)]),
        (b"." + CAROL, HANG_UP, [250, 451], [([BOB], True)]),
        (b"MAIL", b"550 No", [451, 451], []),
        (b"DATA", b"452 Not now", [452, 452], []),
    ],
)
def test_one_copy_fails(proxy, stage, answer, codes, arrived):
    proxy.tag_all_mail_of("bob@x")
    client = proxy.greeted()
    client.envelope(BOB, CAROL)
    proxy.sink.answers[stage] = answer
    client.data()
    assert client.codes(2) == codes
    assert client.is_in_step()
    assert copies(proxy) == arrived


def test_replies_that_came_before_the_next_hop_failed_still_count(proxy):
    proxy.sink.answers[b"." + CAROL] = HANG_UP
    client = proxy.greeted()
    assert client.send(MESSAGE, BOB, FULL, CAROL, b"<dave@x>") == [250, 552, 451, 451]
    assert client.is_in_step()


def test_data_without_an_accepted_recipient(proxy):
    client = proxy.greeted()
    assert client.envelope(UNKNOWN) == [550]
    assert client.code(b"DATA") == 503
    assert client.is_in_step()


def test_lmtp_to_smtp():
    with Proxy("lmtp", next_hop_protocol="smtp") as proxy:
        proxy.tag_all_mail_of("bob@x")
        assert proxy.greeted().send(MESSAGE, CAROL, BOB, FULL) == [250] * 3
    assert copies(proxy) == [([CAROL, FULL], False), ([BOB], True)]


def test_smtp_to_lmtp_takes_one_recipient_at_a_time():
    with Proxy("smtp", next_hop_protocol="lmtp") as proxy:
        proxy.sink.answers[b"." + FULL] = b"552 Full"
        client = proxy.greeted()
        assert client.envelope(BOB, FULL) == [250, 452]
        client.data()
        assert client.codes(1) == [250]
        assert client.send(MESSAGE, FULL) == [552]
    assert copies(proxy) == [([BOB], False)]


@pytest.mark.parametrize(("protocol", "greeting"), [("lmtp", b"EHLO x"), ("smtp", b"LHLO x")])
def test_the_other_protocols_greeting_defers_mail(protocol, greeting):
    with Proxy(protocol) as proxy:
        client = proxy.connect()
        client.reply()
        assert client.code(greeting) == 421


def test_a_stalled_next_hop_is_not_waited_for_once_for_each_copy(proxy):
    proxy.tag_all_mail_of("bob@x", "carol@x")
    client = proxy.greeted()
    client.envelope(BOB, CAROL, b"<dave@x>")
    proxy.sink.answers[b"MAIL"] = SILENCE
    proxy.admission.limits = Limits(next_hop_seconds=0.1)
    client.data()
    assert client.codes(3) == [451] * 3
    assert proxy.faults == ["next_hop"]
