"""One message of each shape that takes its own way to a key."""

_HEAD = (
    b"From: Ann <ann@example.org>\nTo: bob@example.com\nDate: Tue, 3 Mar 2026 10:00:00 +0000\n"
    b"Message-ID: <1@example.org>\n"
)


def _message(subject, content_type, body):
    return b"%bSubject: %b\nContent-Type: %b\n\n%b\n" % (_HEAD, subject, content_type, body)


def _multipart(subtype, *parts):
    body = b"".join(b"--b\nContent-Type: %b\n" % part for part in parts) + b"--b--"
    return _message(b"Parts", b"multipart/%b; boundary=b" % subtype, body)


_BASE64 = b"\nContent-Transfer-Encoding: base64\n\n"

MESSAGES = {
    "plain": _message(b"Lunch", b"text/plain", b"Shall we meet at noon? https://a.example/menu"),
    "tagged": _message(b"[SPAM] =?utf-8?q?Gr=C3=BC=C3=9Fe?=", b"text/plain", b">From here on"),
    "latin": _message(b"Caf\xe9", b"text/plain; charset=iso-8859-1", b"Un caf\xe9 cr\xe8me"),
    "cp932": _message(b"Kana", b"text/plain; charset=cp932", "会議は明日です".encode("cp932")),
    "html": _message(
        b"Offer", b"text/html", b'<p>V<b>ia</b>gra<p style="display:none">minutes &amp; agenda'
    ),
    "meta": _message(b"Meta", b"text/html", b'<meta charset="koi8-r"><p>\xf0\xd2\xc9\xd7\xc5\xd4'),
    "alternative": _multipart(b"alternative", b"text/plain\n\nOne", b"text/html\n\n<p>Two"),
    "attachments": _multipart(
        b"mixed",
        b"text/plain\n\nSee these",
        b"application/pdf; name=a.pdf" + _BASE64 + b"JVBERi0xLjQ=",
        b"image/svg+xml\n\n<svg><text>Pay now</text></svg>",
        b"text/calendar\n\nBEGIN:VEVENT\nSUMMARY:Review\nEND:VEVENT",
    ),
    "forwarded": _multipart(
        b"mixed",
        b"message/rfc822\n\nSubject: Inner\n\nFirst",
        b"message/rfc822" + _BASE64 + b"U3ViamVjdDogSW5uZXIKClNlY29uZAo=",
    ),
}

# Mail that is now read better than release 1.0.0 read it, which must not change its key.
READ_BETTER = {
    "subject": _message(
        b"=?cp932?B?ie+LYw==?= =?iso-2022-jp?B?GyhJMRsoQg==?=", b"text/plain", b"a"
    ),
    "mark": _message(b"Mark", b"text/plain; charset=latin1", b"\xef\xbb\xbfcaf\xc3\xa9"),
    "gb18030": _message(b"Four", b"text/plain; charset=gbk", "\U00020087".encode("gb18030")),
    "parameters": _multipart(
        b"mixed",
        b"application/x; name*=a%2Ehtml\n\n<p>" + b"One " * 5000,
        b"text/plain; charset*=''koi8-r\n\n\xf0",
        b"multipart/mixed; boundary*=''c\n\n--c\n\nTwo\n--c--",
    ),
    "digest": _message(
        b"Digest", b"multipart/digest; boundary=b", b"--b\n\nSubject: s\n\na\n--b--"
    ),
    "file": _multipart(
        b"mixed",
        b"application/x; name=a.eml\n\nSubject: s\n\nOne",
        b"message/rfc822\n\nFrom a@example.org\nSubject: s\n\nTwo",
        b"text/plain\nContent-Transfer-Encoding: x-uuencode\n\nbegin 644 a\n#86)C\nend",
    ),
    "forms": _multipart(
        b"alternative",
        b"text/plain\n\nOne",
        b"multipart/mixed; boundary=c\n\n--c\nContent-Type: text/html\n\nTwo\n--c\n\nThree\n--c--",
    ),
}
