"""From a message's bytes to its Sample.

A sample is the same however the message was stored, encoded or delivered. So it takes only the
fields named here: none that a relay, a mailbox or another filter adds.
"""

import re
from hashlib import sha256

from nbfilter.mail import mime
from nbfilter.mail.dates import parse_date
from nbfilter.mail.headers import FieldFinder, address, decode_value, header_end, header_start
from nbfilter.mail.html import html_text
from nbfilter.mail.stamp import SUBJECT_TAG
from nbfilter.values import Mail, Sample

MAX_SOURCE_BYTES = 192 * 1024
MAX_WORDS = 800
MAX_TEXT_BYTES = 6 * 1024
MAX_HIDDEN_BYTES = 256
MAX_LINKS = 20
MAX_FIELD_BYTES = 400

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

FIELDS = (
    "from", "subject", "to", "cc", "reply-to", "sender", "date", "message-id", "in-reply-to",
    "list-id", "list-unsubscribe", "precedence", "auto-submitted", "organization", "x-mailer",
    "user-agent", "x-priority", "importance", "authentication-results",
)  # fmt: skip

_FINDER = FieldFinder(FIELDS + mime.CONTENT_FIELDS)
_SUBJECT_TAGS = re.compile(rf"(?:{SUBJECT_TAG} ?)+".encode(), re.I)
_LINK_HOST = re.compile(r"://(?:[^\s/@\"'<>]{0,100}@)?([\w.-]{1,100})")
_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
_QUOTED_FROM = re.compile("(?<!>)>+From ")
_HTML_TYPES = (b"text/html", b"application/xhtml+xml")
_KEYED_FIELDS = (b"from", b"date", b"message-id", b"subject")
_KEYED_ATTACHMENT_BYTES = 16 * 1024


def read_sample(mail: Mail, identify: bool = True) -> Sample:
    """Never raises. Without `identify` the key and the date, which scoring needs not, are empty."""
    if isinstance(mail, Sample):
        return mail
    body_start = header_end(mail)
    found = _FINDER.find(mail[header_start(mail) : body_start])
    body = _Body(mail, mime.leaves(mail, found, body_start))
    fields = _decode_fields(found)
    text = _squeeze(" ".join(body.visible), MAX_TEXT_BYTES)
    return Sample(
        fields,
        text,
        _squeeze(" ".join(body.hidden), MAX_HIDDEN_BYTES),
        " ".join(list(dict.fromkeys(body.hosts))[:MAX_LINKS]).lower().encode(),
        b" ".join(dict.fromkeys(body.kinds))[:MAX_FIELD_BYTES],
        body.gtube or GTUBE.encode() in fields.get(b"subject", b""),
        _key(fields, body) if identify else b"",
        address(fields.get(b"from", b"").decode(errors="replace")),
        parse_date(fields.get(b"date", b"")) if identify else None,
    )


class _Body:
    """What the parts hold, as far as one budget of source bytes reaches."""

    def __init__(self, raw: bytes, parts: list[mime.Part]) -> None:
        self.raw = raw
        self.visible: list[str] = []
        self.hidden: list[str] = []
        self.hosts: list[str] = []
        self.kinds: list[bytes] = []
        self.sources: list[str] = []
        self.attachments: list[mime.Part] = []
        self.gtube = False
        self._bytes_left = MAX_SOURCE_BYTES
        self._shown = {0: False}
        # Readers are shown the HTML form, so a plain form beside it must not crowd it out.
        for part in sorted(parts, key=_reading_order) if len(parts) > 1 else parts:
            self._read(part)

    def _read(self, part: mime.Part) -> None:
        self.kinds.append(part.media_type)
        extension = part.extension
        if extension:
            self.kinds.append(extension)
        is_html = part.media_type in _HTML_TYPES or extension in (b".htm", b".html")
        if not is_html and not part.media_type.startswith(b"text/"):
            self.attachments.append(part)
            return
        # One part may not spend it all: the next could be the real message.
        source = part.text(self.raw, self._bytes_left * 2 // 3)
        self._bytes_left -= min(len(source) - source.count("\r"), self._bytes_left * 2 // 3)
        self.sources.append(source)
        self.gtube |= GTUBE in source
        if self._shown.get(part.alternative_of):
            return
        if ">From " in source:
            source = _QUOTED_FROM.sub("From ", source)
        self.hosts += _LINK_HOST.findall(source)
        if is_html:
            source, hidden = html_text(source)
            self.hidden.append(hidden)
        self.visible.append(source)
        if part.alternative_of and source and not source.isspace():
            self._shown[part.alternative_of] = True


def _reading_order(part: mime.Part) -> tuple[int, bool]:
    return part.alternative_of or part.start, part.media_type not in _HTML_TYPES


def _squeeze(text: str, limit: int) -> bytes:
    """Words with one space between them, so that padding spends none of the limit."""
    if not text.isascii():
        text = _INVISIBLE.sub("", text)
    return " ".join(text.split(None, MAX_WORDS)[:MAX_WORDS]).encode(errors="replace")[:limit]


def _decode_fields(found: dict[bytes, bytes]) -> dict[bytes, bytes]:
    fields = {}
    for name, value in found.items():
        if name.startswith(b"content-"):
            continue
        if value.isascii() and b"=?" not in value:
            fields[name] = b" ".join(value.split(None, MAX_FIELD_BYTES))[:MAX_FIELD_BYTES]
        else:
            fields[name] = _squeeze(decode_value(value), MAX_FIELD_BYTES)
    subject = fields.pop(b"subject", b"")
    if tags := _SUBJECT_TAGS.match(subject):
        subject = subject[tags.end() :]
    if subject:
        fields[b"subject"] = subject[: MAX_FIELD_BYTES - 100]  # Leaves room for the tag.
    return fields


def _key(fields: dict[bytes, bytes], body: _Body) -> bytes:
    """Covers the body, as the sender chooses the Message-ID; ignores what mailboxes rewrite."""
    pieces = [fields.get(name, b"") for name in _KEYED_FIELDS]
    pieces += [source.encode(errors="replace") for source in body.sources]
    pieces += [part.content(body.raw, _KEYED_ATTACHMENT_BYTES) for part in body.attachments]
    return sha256(b"\0".join(pieces).translate(None, b" \t\r\n>")).digest()[:16]
