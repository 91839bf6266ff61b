"""What a mail program shows of a message's parts."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from nbfilter.mail import decoding, mime
from nbfilter.mail.decoding import size_without_cr, to_lf
from nbfilter.mail.mime import Part
from nbfilter.mail.spacing import first_words

if TYPE_CHECKING:  # These are slow to import, and plain mail needs neither.
    from nbfilter.mail.attachments import Content
    from nbfilter.mail.html import PageReader

MAX_SOURCE_BYTES = 600 * 1024
# Comments and inline pictures may fill a page's room. So one such page is read again without them.
MAX_LONG_PAGE_BYTES = 4 * 1024 * 1024
_FILLER = re.compile(rb"<!(?=--).*?(?:-->|\Z)|;base64,[A-Za-z0-9+/=%\s]*+(?=[\"')>])", re.S)

# A message with less text than this says little, so what it has attached is read.
LITTLE_TEXT_BYTES = 600
MAX_OPENED = 3
ONLY_A_SCRIPT = b"page_with_a_script_and_no_text"

GTUBE = b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

_LINK_HOST = re.compile(rb"://(?:[^\s/@\"'<>]{0,100}+@)?([\w.-]{1,100})")
# A part is known by its type or, as when it is opened from a file, by its extension.
_HTML = frozenset(b"text/html application/xhtml+xml .htm .html .shtml .xhtml .xht".split())
_DRAWING = frozenset(b"image/svg+xml .svg".split())
_CALENDAR = frozenset(b"text/calendar text/x-vcalendar application/ics .ics .vcs".split())
_TO_OPEN = frozenset(
    b"application/pdf application/x-pdf .pdf application/zip application/x-zip-compressed .zip "
    b"application/ms-tnef application/vnd.ms-tnef .dat".split()
)
_ENDS_A_TAG = re.compile(rb"</[a-zA-Z]+>|<br")
_SCRIPT = re.compile(rb"<(?:\w{1,20}:)?script|[\s/\"']on(?:load|error)\s*=", re.I)

Opener = Callable[[Part], list["Content"] | None]

# Of an invitation (RFC 5545):
_FOLD = re.compile(rb"\r?\n[ \t]")
_PROPERTY = re.compile(
    rb"\n(?:summary|description|location|url|comment|x-alt-desc)"
    rb"""(?:;(?:[^":\n]|"[^"\n]*"){0,500})?:([^\r\n]+)""",
    re.I,
)
_ORGANIZER = re.compile(rb"""\norganizer[^\n]{0,500}?;cn=(?:"([^"\r\n]+)|([^;:\r\n]+))""", re.I)
# Each value may be a page to parse. Those past this many are read as one.
_MAX_VALUES = 50


def open_attachment(part: Part) -> list["Content"]:
    """Waits for another process, which may take seconds."""
    from nbfilter.mail.attachments import CLIENT

    return CLIENT.read(memoryview(part.raw)[part.start : part.end], part.encoding)


class Body:
    """It reads as far as one budget of bytes reaches."""

    def __init__(self, message: Part, opener: Opener | None) -> None:
        self.visible: list[str] = []
        self.hidden: list[str] = []
        self.hosts: list[bytes] = []
        self.anchors: list[tuple[str, str]] = []
        self.kinds: list[bytes] = []
        self.has_gtube = False
        self._bytes_left = MAX_SOURCE_BYTES
        self._pages: PageReader | None = None
        self._has_read_on = False
        parts = mime.Walk().leaves(message)
        self._is_only_part = len(parts) == 1
        self._chosen_forms: dict[int, int] = {}
        self._unopened: list[Part] = []
        for part in parts if self._is_only_part else _in_reading_order(parts):
            self._add(part)
        if self._unopened and opener and self._says_little():
            self._is_only_part = False
            for part in self._unopened[:MAX_OPENED]:
                for content in opener(part) or ():
                    self._add_content(*content)

    def _says_little(self) -> bool:
        return len(first_words(" ".join(self.visible))) < LITTLE_TEXT_BYTES

    def _add(self, part: Part) -> None:
        kinds = [part.media_type, *filter(None, [part.extension])]
        self.kinds += kinds
        if not _TO_OPEN.isdisjoint(kinds):
            self._unopened.append(part)
        if not _CALENDAR.isdisjoint(kinds):
            self._read_invitation(self._source(part))
        elif not _DRAWING.isdisjoint(kinds):
            # A logo says nothing, and its namespaces are not links.
            if self._read_page(source := self._source(part, is_page=True)):
                self.hosts += _LINK_HOST.findall(source)
            else:
                self._note_script(source)
        elif (is_page := not _HTML.isdisjoint(kinds)) or part.media_type.startswith(b"text/"):
            chosen = self._chosen_forms.get(part.alternative_of, part.form)
            if chosen != part.form and not part.is_attachment:
                self.has_gtube |= part.raw.find(GTUBE, part.start, part.end) >= 0
            elif not self._read(source := self._source(part, is_page), is_page):
                if is_page and (part.is_attachment or part.extension):
                    self._note_script(source)
            elif part.alternative_of:
                self._chosen_forms.setdefault(part.alternative_of, part.form)

    def _add_content(self, kind: str, data: bytes) -> None:
        source = self._source(Part(b"", {}, data, 0, len(data)), is_page := kind == "page")
        if kind == "links":
            self.hosts += _LINK_HOST.findall(source)
        elif not self._read(source, is_page) and is_page:
            self._note_script(source)

    def _note_script(self, source: bytes) -> None:
        """For an attached page without text. Its script may write the pitch, or fetch it."""
        if _SCRIPT.search(source):
            self.kinds.insert(0, ONLY_A_SCRIPT)

    def _source(self, part: Part, is_page: bool = False) -> bytes:
        """The content in UTF-8, markup and all."""
        # One part may not spend it all: the next could be the real message.
        allowance = self._bytes_left * 2 // 3
        data = part.content(allowance)
        if not self._is_only_part:
            self._bytes_left -= size_without_cr(data)
        if is_page and len(data) >= allowance and not self._has_read_on:
            self._has_read_on = True
            data = _FILLER.sub(b"", to_lf(part.content(MAX_LONG_PAGE_BYTES)))[:allowance]
        charset = part.parameter(b"charset").strip(b"'")
        if b"16" in charset or data.startswith((b"\xff\xfe", b"\xfe\xff")):
            data = to_lf(data)  # Where a CR was added in transport, it would misalign UTF-16.
        if is_page and not decoding.lookup(charset[:40]) and _needs_charset(data):
            from nbfilter.mail.html import declared_charset

            charset = declared_charset(data)
        source = decoding.to_utf8(data, charset)
        self.has_gtube |= GTUBE in source
        return source

    def _read(self, source: bytes, is_page: bool) -> bool:
        """Whether it shows any text."""
        self.hosts += _LINK_HOST.findall(source)
        return self._read_page(source) if is_page else self._show(source.decode(errors="replace"))

    def _read_page(self, source: bytes) -> bool:
        from nbfilter.mail.html import PageReader

        self._pages = self._pages or PageReader()
        page = self._pages.read(source)
        if page.hidden:
            self.hidden.append(page.hidden)
        self.anchors += page.anchors
        return self._show(page.visible)

    def _read_invitation(self, source: bytes) -> None:
        for value in _shown_values(source) or [source]:
            self._read(value, is_page=bool(_ENDS_A_TAG.search(value)))

    def _show(self, text: str) -> bool:
        self.visible.append(text)
        return bool(text) and not text.isspace()


def _needs_charset(data: bytes) -> bool:
    return not data.isascii() or b"\x1b" in data  # ISO-2022 shifts by escapes.


def _in_reading_order(parts: list[Part]) -> list[Part]:
    """Attachments last. Of alternatives, HTML and then the last, as mail programs prefer."""
    with_html = {part.form for part in parts if part.media_type in _HTML}
    return sorted(
        parts,
        key=lambda part: (
            part.is_attachment and not part.alternative_of,
            part.alternative_of or part.position,
            part.form not in with_html,
            -part.form,
        ),
    )


def _shown_values(calendar: bytes) -> list[bytes]:
    """The text of each property that is for people, once. Some programs put HTML in any of them."""
    unfolded = _FOLD.sub(b"", calendar)
    names = [quoted or bare for quoted, bare in _ORGANIZER.findall(unfolded)]
    found = list(dict.fromkeys(_PROPERTY.findall(unfolded)))
    values = [
        *found[:_MAX_VALUES],
        b"\n".join(found[_MAX_VALUES:]),
        b"\n".join(dict.fromkeys(names)),
    ]
    return [_unescape(value) for value in values if value]


def _unescape(value: bytes) -> bytes:
    for escaped, plain in ((b"\\\\", b"\0"), (b"\\n", b"\n"), (b"\\N", b"\n"), (b"\\", b"")):
        value = value.replace(escaped, plain)
    return value.replace(b"\0", b"\\")
