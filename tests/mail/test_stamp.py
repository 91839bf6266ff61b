import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.mail.stamp import Stamp, check_subject_tag
from nbfilter.values import Decision, Result

OURS = Stamp((("X-Nbfilter", "ours"),))


def headers_for(result, action):
    return list(Stamp.of(Decision(result, action, (), "", 5.0, ""), "a1").headers)


def test_headers_of_spam():
    assert headers_for(Result("spam", 0.99931, 12.34, "model"), "tag") == [
        ("X-Spam-Flag", "YES"),
        ("X-Spam-Status", "Yes, score=12.3 required=5.0"),
        ("X-Spam-Level", "*" * 12),
        ("X-Nbfilter", "verdict=spam; probability=0.9993; reason=model; id=a1"),
    ]


@pytest.mark.parametrize(
    ("verdict", "score", "shown"), [("unsure", 4.99, "4.9"), ("unscored", 30, "0.0")]
)
def test_no_header_of_other_mail_reads_as_spam(verdict, score, shown):
    headers = dict(headers_for(Result(verdict, 0.5, score, "model"), "pass"))
    assert "X-Spam-Flag" not in headers
    assert headers["X-Spam-Status"] == f"No, score={shown} required=5.0"
    assert len(headers["X-Spam-Level"]) < 5


def test_forged_copies_go_in_any_case_and_folding():
    raw = (
        b"x-SPAM-flag : YES\r\nA: 1\r\nX-Spam-Level: ***\r\n\t***\r\nbroken line\r\n"
        b"X-Spam-Status: Yes\r\nX-Spam-Flags: other\r\n\r\nX-Spam-Flag: in the body\r\n"
    )
    assert OURS.on(raw) == (
        b"X-Nbfilter: ours\r\nA: 1\r\nbroken line\r\n"
        b"X-Spam-Flags: other\r\n\r\nX-Spam-Flag: in the body\r\n"
    )


@pytest.mark.parametrize(
    "first", [b"From a@example.org Sat Jan  2\n", b" stray\n", b"\xef\xbb\xbf"]
)
def test_what_must_come_first_stays_first(first):
    assert OURS.on(first + b"A: 1\n\n") == first + b"X-Nbfilter: ours\nA: 1\n\n"


@pytest.mark.parametrize(
    ("header", "tagged"),
    [
        (b"subject: Hi\n", b"subject: [SPAM] Hi\n"),
        (b"Subject: [SPAM] Hi\n", b"Subject: [SPAM] Hi\n"),
        (b"A: 1\n", b"Subject: [SPAM]\nA: 1\n"),
    ],
)
def test_subject_tag(header, tagged):
    body = b"\nSubject: in the body\n"
    assert Stamp((), "[SPAM]").on(header + body) == tagged + body


def test_only_tags_that_learning_ignores_are_allowed():
    check_subject_tag("***JUNK***")
    for tag in ("[SPAM]\nBcc: x", "Warning"):
        with pytest.raises(ValueError, match="must be the word SPAM or JUNK"):
            check_subject_tag(tag)


@given(st.binary())
def test_nothing_else_changes(rest):
    raw = b"A: 1\n" + rest
    assert OURS.on(raw) == b"X-Nbfilter: ours\n" + raw
