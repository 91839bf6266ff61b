"""All text that a mail program shows is read, in whatever form and charset it comes."""

import base64
import binascii
import quopri
from pathlib import Path

import pytest

from harness.mail import GTUBE, message
from nbfilter.bayes.hashing import extract
from nbfilter.mail import mime
from nbfilter.mail.excerpt import read_excerpt

CASES = Path(__file__).parent / "cases"


def part(content_type, content, encoding="8bit"):
    content = content.encode() if isinstance(content, str) else content
    if encoding == "x-uuencode":
        lines = (binascii.b2a_uu(content[n : n + 45]) for n in range(0, len(content), 45))
        content = b"begin 644 a\n" + b"".join(lines) + b"`\nend\n"
    encode = {"base64": base64.encodebytes, "quoted-printable": quopri.encodestring}
    head = f"Content-Type: {content_type}\nContent-Transfer-Encoding: {encoding}\n\n"
    return head.encode() + encode.get(encoding, bytes)(content)


def multipart(kind, *parts):
    line = f"\n--{kind}".encode()
    body = b"".join(line + b"\n" + part for part in parts) + line + b"--\n"
    return part(f"multipart/{kind}; boundary={kind}", body)


def text_of(raw):
    return read_excerpt(raw).text.decode()


@pytest.mark.parametrize("case", sorted(CASES.iterdir()), ids=lambda case: case.name)
def test_a_case_reads_like_its_plainer_twin(case):
    tricky, twin = (read_excerpt((case / f"{n}.eml").read_bytes()) for n in ("message", "twin"))
    # The invitation's twin greets twice.
    assert twin.text.removeprefix(b"You are invited. ").endswith(tricky.text)
    assert (tricky.hidden_text, tricky.links) == (twin.hidden_text, twin.links)
    assert b"Congratulations! You have been" in tricky.text or "Привет".encode() in tricky.text


@pytest.mark.parametrize("encoding", ["8bit", "base64", "quoted-printable", "x-uuencode"])
@pytest.mark.parametrize(
    "content_type",
    ["message/rfc822", "message/global", "application/octet-stream; name=A.EML", "a/b; name=a.mht"],
)
def test_an_attached_message(content_type, encoding):
    page = part("text/html; charset=latin1", "<p>café</p>".encode("latin-1"), "base64")
    inner = b"From a@example.org\nSubject: =?utf-8?q?cheap?=\n" + multipart("related", page)
    raw = multipart("mixed", part("text/plain", "See"), part(content_type, inner, encoding))
    assert text_of(raw) == text_of(raw.replace(b"\n", b"\r\n")) == "See cheap café"


def test_the_parts_of_a_digest_are_messages():
    inner = part("text/plain", "pills", "base64")
    raw = multipart("digest", b"\n" + inner)
    assert text_of(raw) == "pills"
    assert mime.attached_messages(raw) == [inner]


EVENT = (
    "BEGIN:VEVENT\nUID:1\nsummary;LANGUAGE=en:One\\, two\n"
    'DESCRIPTION;ALTREP="cid:a;b":th\n ree\\n<b>fo</b>ur\nLOCATION:five\nEND:VEVENT\n'
)


@pytest.mark.parametrize("content_type", ["text/calendar", "application/ics", "a/b; name=a.ics"])
def test_an_invitation_is_read_beside_the_other_forms(content_type):
    forms = part("text/html", "Hello"), part(content_type, EVENT, "base64")
    assert text_of(multipart("alternative", *forms)) == "Hello One, two three four five"


@pytest.mark.parametrize(
    "content_type", ["image/svg+xml", "a/b; name=a.svg", "a/b; name*=a%2Eshtml", "a/b; name=a.htm."]
)
def test_a_page_or_a_drawing_as_an_attachment(content_type):
    drawing = (
        '<?xml version="1.0"?><svg><title/><a href="http://a.example"><text>Pay</text></a></svg>'
    )
    excerpt = read_excerpt(multipart("mixed", part(content_type, drawing, "base64")))
    assert (excerpt.text, excerpt.links) == (b"Pay", b"a.example")


def test_an_invitation_shows_its_organiser_and_every_property():
    padding = "COMMENT:same\n" * 60 + "".join(f"COMMENT:n{n}\n" for n in range(60))
    event = f'BEGIN:VEVENT\n{padding}DESCRIPTION:pitch\nORGANIZER;CN="Pay: now":mailto:a@b\n'
    text = text_of(part("text/calendar", event))
    assert text.startswith("same n0 ")
    assert text.endswith(" n59 pitch Pay: now")


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("bulk", ["<!--{}-->", '<img src="data:image/png;base64,{}">'])
def test_text_after_large_pictures_and_comments(bulk, count):
    page = "one " + bulk.format(("A" * 75 + "\n") * (12_000 // count)) * count + "<p>two"
    raw = part("text/html", page)
    assert text_of(raw) == text_of(raw.replace(b"\n", b"\r\n")) == "one two"


def test_a_logo_adds_no_links():
    logo = part("image/svg+xml", '<svg xmlns="http://www.w3.org/2000/svg"><path/></svg>')
    assert read_excerpt(multipart("related", part("text/html", "Hello"), logo)).links == b""


def test_all_pieces_of_the_chosen_form_are_read():
    pieces = part("text/html", "one"), part("image/png", "x"), part("text/html", "two")
    raw = multipart("alternative", part("text/plain", "plain"), multipart("mixed", *pieces))
    assert text_of(raw) == "one two"


def test_gtube_is_found_in_a_form_that_is_not_read():
    raw = multipart("alternative", part("text/plain", GTUBE), part("text/html", "Hello"))
    assert read_excerpt(raw).gtube


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Get F R E E money", "Get FREE money"),
        ("f r e e  t o  y o u\nn o w", "free to you now"),
        ("f  r  e  e     g  i  f  t", "free gift"),
        ("f\xa0r\xa0e\xa0e", "free"),
        ("f\u200b r e e", "free"),
        ("f\nr\ne\ne\n\ngift", "free gift"),
        ("F.R.E.E v-i-a-g-r-a c_a_s_h", "FREE viagra cash"),
        ("с к и д к а  т у т", "скидка тут"),
        ("a b c, or 1 2 3 4, e.g. - - - - x", "a b c, or 1 2 3 4, e.g. - - - - x"),
        ("F R E E " + "word " * 900, "FREE" + " word" * 799),
    ],
    ids=lambda text: text[:20],
)
def test_spaced_out_letters_are_words(written, read):
    assert text_of(message(written)) == read


def test_a_spaced_out_subject_is_kept_as_written_and_scored_as_a_word():
    spaced, plain = (read_excerpt(message(subject=s)) for s in ("F R E E money", "FREE money"))
    assert spaced.subject == "F R E E money"
    assert extract([spaced]).slots.tolist() == extract([plain]).slots.tolist()


def test_letters_in_cells_are_words():
    assert text_of(part("text/html", "<table><td>F<td>R<td>E<td>E</table>")) == "FREE"


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("cp932", "cp932", "①会議"),
        ("Shift_JIS", "cp932", "①会議"),
        ("cp936", "gbk", "朱镕基"),
        ("gb2312", "gb18030", "𠂇"),
        ("cp949", "cp949", "똠방각하"),
        ("euc-kr", "cp949", "똠방각하"),
        ("cp950", "cp950", "會議"),
        ("ibm850", "cp850", "café"),
        ("iso-2022-jp", "iso2022_jp_ext", "ｶﾀｶﾅ会議"),
        ("ISO-2022-JP-2", "iso2022_jp", "会議"),
        # A byte-order mark outranks the label.
        ("latin1", "utf-8-sig", "café"),
        ("utf-8", "utf-16", "café"),
        # No mail program knows these, so it shows the ASCII.
        *((label, "ascii", "a\\u0041") for label in ("cp037", "utf-32", "unicode_escape", "rot13")),
    ],
)
def test_charsets(label, codec, text):
    assert text_of(part(f"text/plain; charset={label}", text.encode(codec), "base64")) == text
    word = base64.b64encode(text.encode(codec)).decode()
    assert read_excerpt(message(subject=f"=?{label}?b?{word}?=")).subject == text


@pytest.mark.parametrize(
    ("parameter", "head", "codec"),
    [
        ("", "<meta charset=koi8-r>", "koi8-r"),
        ("; charset=unknown", "<META HTTP-EQUIV=Content-Type CONTENT='a; CHARSET=cp932'>", "cp932"),
        ("", "<meta charset='iso-2022-jp'>", "iso2022_jp"),
        ("", "<!-- <meta charset=latin1> --><meta charset=koi8-r>", "koi8-r"),
        ("; charset=cp1251", "<meta charset=koi8-r>", "cp1251"),
        ("", "<meta charset=utf-16>", "utf-8"),
    ],
)
def test_a_meta_charset_counts_where_the_header_names_none(parameter, head, codec):
    assert text_of(part("text/html" + parameter, (head + "Привет").encode(codec))) == "Привет"


@pytest.mark.parametrize(
    "parameters",
    [
        "name*=a%2Eexe",
        "name*=utf-8'en'%C3%A9%2Eexe",
        "name=a.pdf; name*=''a.exe",
        'name*1=".exe"; name*0="a"',
        "name*0*=utf-16le''a%00.%00; name*1*=e%00x%00e%00",
        'name="a\\".exe"',
        'x="; name=a.pdf"; NAME = "=?utf-8?q?a=2Eexe?="',
        "name=a.pdf\nContent-Disposition: attachment;\n filename*=a%2Eexe",
    ],
)
def test_a_file_name_keeps_its_extension(parameters):
    assert read_excerpt(part(f"a/b; {parameters}", "x")).parts == b"a/b .exe"


def test_a_boundary_and_a_charset_in_the_form_of_rfc_2231():
    inner = part("text/plain; charset*=''koi8%2Dr", "Привет".encode("koi8-r"), "base64")
    assert (
        text_of(part("multipart/mixed; boundary*=''%62", b"--b\n" + inner + b"--b--")) == "Привет"
    )
