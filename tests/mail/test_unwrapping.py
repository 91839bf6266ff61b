from email.message import EmailMessage
from pathlib import Path

import pytest

from harness.mail import spam
from harness.spamassassin import through_spamassassin
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mail.stamp import Stamp
from nbfilter.mail.unwrapping import read_original, unwrap
from nbfilter.values import Decision, Result

DATE = "Tue, 03 Mar 2026 10:00:00 +0000"
ORIGINAL = spam(1, Date=DATE, sender="dana@example.net", subject="Offer")
WRAPPER = (Path(__file__).parent / "report-wrapper.eml").read_bytes()


def around(*raws, subtype="mixed", **headers):
    outer = EmailMessage()
    for name, value in ({"From": "filter@example.com", "Subject": "Note"} | headers).items():
        outer[name.replace("_", "-")] = value
    outer.set_content("See the attachment.")
    for raw in raws:
        outer.add_attachment(raw, "application", "octet-stream", filename="message.eml")
    return bytes(outer).replace(b"multipart/mixed", f"multipart/{subtype}".encode())


@pytest.mark.parametrize("report_safe", [1, 2])
def test_the_real_spamassassins_wrappers(report_safe):
    settings = f"report_safe {report_safe}\nrewrite_header Subject SPAM(_SCORE_):"
    once = through_spamassassin([ORIGINAL, around(ORIGINAL)], settings)
    assert b"x-spam-type=original" in once[0]
    for tagged, raw in zip(once, [ORIGINAL, around(ORIGINAL)], strict=True):
        assert read_original(tagged).text == read_excerpt(raw).text
    assert read_original(once[0].replace(b"\n", b"\r\n")) == read_excerpt(ORIGINAL)
    delivery = b"Return-Path: <bounce@example.net>\n"
    assert read_original(delivery + once[0]) == read_excerpt(delivery + ORIGINAL)


@pytest.mark.parametrize(
    "headers",
    [
        {"Message_ID": "<1@mail.example>"},
        {"From": "Dana <dana@example.net>", "Date": DATE},
        {"X_Spam_Flag": "YES", "Subject": "Held as spam: Offer"},
    ],
)
def test_other_filters_wrappers(headers):
    assert unwrap(around(ORIGINAL, **headers)) == ORIGINAL
    assert unwrap(around(around(ORIGINAL, **headers), **headers)) == ORIGINAL


@pytest.mark.parametrize(
    "raw",
    [
        ORIGINAL,
        around(ORIGINAL, Subject="Fwd: Offer", Message_ID="<2@mail.example>"),
        around(ORIGINAL, From="dana@example.net"),
        around(ORIGINAL, X_Spam_Flag="YES"),
        around(ORIGINAL, spam(2), Message_ID="<1@mail.example>"),
        around(ORIGINAL, subtype="report", X_Spam_Flag="YES", Subject="Undelivered: Offer"),
    ],
)
def test_forwards_digests_and_bounces_are_messages_of_their_own(raw):
    assert unwrap(raw) == raw


def test_a_wrapper_that_a_stranger_sent_us_is_the_message():
    def delivered(raw, action):
        decision = Decision(Result("ham", 0.1, 1.0, "model"), action, (), "", 5.0, "")
        return Stamp.of(decision, "1").on(raw)

    original = unwrap(WRAPPER)
    assert original.startswith(b"From: Dana Reed")
    sent = b"Received: from x (x.example.net [11.22.33.44]) by mx.example.com\n" + WRAPPER
    assert unwrap(delivered(sent, "pass")) == delivered(sent, "pass")
    for raw in (sent, delivered(sent, "note"), delivered(WRAPPER, "pass")):
        assert unwrap(raw) == original
