import base64
import email.policy
import quopri
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.mail import GTUBE, message
from nbfilter.mail import mime
from nbfilter.mail.excerpt import MAX_TEXT_BYTES, read_excerpt
from nbfilter.mail.headers import first_value, header_end
from nbfilter.mail.html import PageReader
from nbfilter.mail.stamp import Stamp
from tests.mail.costly import COSTLY

TEXT = "Grüße aus Köln,\nFrom here the café is close. " + "A long line of words. " * 9
# Single letters in a row are joined on purpose, be they spaced or dotted.
WORDS = st.lists(st.text("abcéß日本=-.", min_size=2, max_size=6), min_size=1, max_size=30)


def encoded(body, encoding="8bit", content_type="text/plain; charset=utf-8"):
    head = message("", Content_Type=content_type, Content_Transfer_Encoding=encoding)
    return head[:-1] + body


def multipart(*parts, kind="mixed"):
    body = "".join(f"--b\nContent-Type: {type}\n\n{text}\n" for type, text in parts)
    return message(body + "--b--", Content_Type=f'multipart/{kind}; boundary="b"')


PLAIN = encoded(TEXT.encode())
SAME_MESSAGE = {
    "crlf": PLAIN.replace(b"\n", b"\r\n"),
    "byte order mark": b"\xef\xbb\xbf" + PLAIN,
    "mbox": b"From a@example.org Sat Jan  2 12:00:00 2027\n"
    + PLAIN.replace(b"\nFrom here", b"\n>From here")
    + b"\n\n",
    "base64": encoded(base64.encodebytes(TEXT.encode()), "BASE64 "),
    "quoted-printable": encoded(quopri.encodestring(TEXT.encode()), "quoted-printable"),
    "padded soft breaks": encoded(
        quopri.encodestring(TEXT.encode()).replace(b"=\n", b"= \n"), "quoted-printable"
    ),
    "latin-1": encoded(TEXT.encode("latin-1"), content_type="text/plain; charset=ISO-8859-1"),
    "utf-16": encoded(
        base64.encodebytes(TEXT.encode("utf-16")), "base64", "text/plain; charset=utf-16"
    ),
    "delivered": b"Delivered-To: bob@example.com\n"
    b"Received: from mx.example.com ([192.0.2.1])\n\tby imap.example.com with LMTP\n" + PLAIN,
    "mailbox state": b"Status: RO\nX-Keywords: Junk\nX-Mozilla-Status: 0001\n" + PLAIN,
    "other filters": b"X-Spam-Score: 99\nX-Bogosity: Spam\nX-Rspamd-Action: reject\n" + PLAIN,
    "our headers and tag": Stamp((("X-Spam-Flag", "YES"),), "[SPAM]").on(PLAIN),
    "letter case of names": PLAIN.replace(b"Subject:", b"SUBJECT:").replace(b"To:", b"to:"),
    "encoded subject": PLAIN.replace(b"Subject: Hello", b"Subject: =?utf-8?B?SGVsbG8=?="),
}


@pytest.mark.parametrize("form", SAME_MESSAGE)
def test_one_message_gives_one_sample_however_it_is_kept(form):
    assert read_excerpt(SAME_MESSAGE[form]) == read_excerpt(PLAIN)


def test_the_key_covers_more_of_the_body_than_is_scored():
    first, second = (read_excerpt(message("word " * 3000 + end)) for end in ("one", "two"))
    assert first.text == second.text
    assert first.key != second.key


@pytest.mark.parametrize("padding", ["word " * 3000, "語" * 9000 + " "], ids=["words", "no spaces"])
def test_the_ending_of_a_long_message_is_not_kept(padding):
    assert "pills" not in repr(read_excerpt(message(padding + "cheap pills")))


def test_the_key_covers_attachments_and_the_sample_does_not():
    first, second = (read_excerpt(multipart(("application/pdf", text))) for text in ("one", "two"))
    assert first.key != second.key
    assert first._replace(key=b"") == second._replace(key=b"")


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (b"SGVsbG8gd29ybGQ", b"Hello world"),
        (b"SGVsbG8=\nIHdvcmxk", b"Hello world"),
        (b"SGVs!bG8g*d29ybGQ=", b"Hello world"),
        (b"SGVsbG8gd29ybGQh\n-- \nList footer", b"Hello world!"),
        (b"SGVsbG8gd29ybGQhx", b"Hello world!"),
    ],
)
def test_imperfect_base64(body, text):
    assert read_excerpt(encoded(body, "base64")).text == text


@pytest.mark.parametrize("charset", ["default", "idna", "hex", "\0", "x" * 5000])
def test_a_useless_charset_means_utf8(charset):
    raw = encoded("café".encode(), content_type=f"text/plain; charset={charset}")
    assert read_excerpt(raw).text.decode() == "café"


def test_gbk_labelled_gb2312():
    raw = encoded("朱镕基".encode("gbk"), content_type="text/plain; charset=gb2312")
    assert read_excerpt(raw).text.decode() == "朱镕基"


def test_a_character_split_between_encoded_words():
    raw = message(subject="=?utf-8?Q?caf=C3?=\n =?UTF-8?Q?=A9_au?= lait")
    assert first_value(raw, "Subject") == "café au lait"


def test_a_boundary_that_never_occurs_hides_nothing():
    assert (
        read_excerpt(message("pills", Content_Type="multipart/mixed; boundary=x")).text == b"pills"
    )


def test_attached_messages_and_attached_html_are_read():
    inner = message("words", subject="inner").decode()
    raw = multipart(("message/rfc822", inner), ("application/x; name=a.HTM", "<p>page</p>"))
    excerpt = read_excerpt(raw)
    assert excerpt.text == b"inner words page"
    assert b".htm" in excerpt.parts
    assert mime.attached_messages(raw) == [inner.encode()]


def test_a_plain_alternative_counts_only_where_the_html_has_no_text():
    for html, text in (("<p>pills</p>", b"pills"), ("<img src=x>", b"a novel")):
        raw = multipart(("text/plain", "a novel"), ("text/html", html), kind="alternative")
        assert read_excerpt(raw).text == text


@pytest.mark.parametrize("padding", ["\n" * 50_000, "\u200c\xa0" * 10_000, "\u200c " * 10_000])
def test_padding_does_not_crowd_out_the_text(padding):
    assert read_excerpt(message(padding + "pills")).text == b"pills"


NOVEL = "novel " * 1000
DECOYS = {
    "an earlier alternative": multipart(
        ("text/html", NOVEL), ("text/html", "pills"), kind="alternative"
    ),
    "an attachment first": multipart(
        ("text/plain\nContent-Disposition: attachment", NOVEL), ("text/plain", "pills")
    ),
    "near delimiters": multipart(("image/gif", "--bx\n" * 500), ("text/plain", "pills")),
    "a near parameter": multipart(("text/plain; xcharset=utf-16", "pills")),
    "a boundary in pieces": message(
        "--ab\nContent-Transfer-Encoding: base64\n\ncGlsbHM=\n--ab--",
        Content_Type="multipart/mixed; boundary*0=a; boundary*1=b",
    ),
    "a comment on the encoding": encoded(b"pills", "7bit (base64)"),
    "one long word": message("x" * 7000 + " pills"),
}


@pytest.mark.parametrize("name", DECOYS)
def test_decoys_do_not_hide_the_text(name):
    assert b"pills" in read_excerpt(DECOYS[name]).text[:200]


def test_an_inline_picture_does_not_crowd_out_the_text():
    page = f'<img src="data:image/png;base64,{"A" * 300_000}">pills'
    assert read_excerpt(message(page, Content_Type="text/html")).text == b"pills"


def test_unencoded_utf16_reads_the_same_with_either_line_end():
    raw = encoded("one\ntwo".encode("utf-16le"), "binary", "text/plain; charset=utf-16le")
    assert read_excerpt(raw.replace(b"\n", b"\r\n")).text == read_excerpt(raw).text == b"one two"


def test_links_give_their_real_hosts():
    raw = message("http://bank.example@Evil.example/x https://b.example:81/?a=1 http://b.example")
    assert read_excerpt(raw).links == b"evil.example b.example"


def test_links_give_their_visible_text_and_their_target():
    page = (
        r'<a href=" HTTPS:\\bank.example@%45vil.example:81\x">'
        "www.<b>bank</b>.example<i style=display:none>x</i></a>"
        '<a href="ht&#10;tp://b.example">b.example</a><a href="mailto:a@b.example">a@b.example</a>'
        '<a href="http://c.example"><img src=x></a>'
    )
    anchors = PageReader().read(page.encode()).anchors
    assert anchors == [("www.bank.example", "evil.example"), ("b.example", "b.example")]


def test_gtube_is_found_when_encoded_and_past_the_scored_text():
    body = base64.encodebytes(("word " * 3000 + GTUBE).encode())
    assert read_excerpt(encoded(body, "base64")).gtube
    assert not read_excerpt(PLAIN).gtube


@pytest.mark.parametrize("name", COSTLY)
def test_costly_input_gives_a_bounded_sample(name):
    excerpt = read_excerpt(COSTLY[name]())
    assert len(excerpt.text) <= MAX_TEXT_BYTES
    assert len(repr(excerpt)) < 4 * MAX_TEXT_BYTES
    assert b"pills" in excerpt.text or "pills" in excerpt.subject


@given(
    st.lists(WORDS, min_size=1, max_size=4), WORDS, st.sampled_from(["base64", "quoted-printable"])
)
def test_agrees_with_the_standard_library(parts, subject, encoding):
    built = EmailMessage(email.policy.SMTP)
    built["Subject"] = " ".join(subject[:5])
    built.set_content(" ".join(parts[0]), cte=encoding)
    for words in parts[1:]:
        built.add_attachment(b"\0\1", maintype="image", subtype="png")
        built.add_attachment(" ".join(words), cte=encoding)
    raw = built.as_bytes()
    parsed = email.message_from_bytes(raw, policy=email.policy.default)
    texts = [p.get_content() for p in parsed.walk() if p.get_content_maintype() == "text"]
    excerpt = read_excerpt(raw)
    assert excerpt.text.decode().split() == " ".join(texts).split()
    assert excerpt.subject.split() == parsed["Subject"].split()


PIECES = [
    b"Content-Type: multipart/mixed; boundary=b\n", b"Content-Type: text/html; charset=utf-7\n",
    b"Content-Type: message/rfc822\n", b"Content-Transfer-Encoding: base64\n", b"\n", b"\n--b\n",
    b"\n--b--\n", b"Subject: ", b"Date: 1 Jan 99999 00:00 +9999", b"From: ", b"=?utf-7?q?+2AA-?=",
    b"<", b">", b"&#xd800;", b" ",
]  # fmt: skip


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=8), max_size=30).map(b"".join))
def test_any_bytes_give_a_sample(raw):
    assert 0 <= header_end(raw) <= len(raw)
    excerpt = read_excerpt(raw)
    assert len(excerpt.key) == 16
    assert b"\xff" not in b"".join([excerpt.text, excerpt.links, *excerpt.fields.values()])
