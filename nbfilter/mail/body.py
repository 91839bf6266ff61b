"""What a mail program shows of a message's parts, as far as one budget of bytes reaches."""

import re

from nbfilter.mail import charsets, invitation, long_page, mime
from nbfilter.mail.html.budget import Budget
from nbfilter.mail.line_ends import to_lf
from nbfilter.mail.mime import Part

# Enough for the pictures that pages carry inline, ahead of their text.
MAX_SOURCE_BYTES = 600 * 1024

GTUBE = b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

_LINK_HOST = re.compile(rb"://(?:[^\s/@\"'<>]{0,100}+@)?([\w.-]{1,100})")
# A part is known by its type or, as when it is opened from a file, by its extension.
_HTML = frozenset(b"text/html application/xhtml+xml .htm .html .shtml .xhtml .xht".split())
_DRAWING = frozenset(b"image/svg+xml .svg".split())
_CALENDAR = frozenset(b"text/calendar text/x-vcalendar application/ics .ics .vcs".split())
_ENDS_A_TAG = re.compile(rb"</[a-zA-Z]+>|<br")


class Body:
    def __init__(self, message: Part) -> None:
        self.visible: list[str] = []
        self.hidden: list[str] = []
        self.hosts: list[bytes] = []
        self.anchors: list[tuple[str, str]] = []
        self.kinds: list[bytes] = []
        self.has_gtube = False
        self._bytes_left = MAX_SOURCE_BYTES
        self._budget = Budget()
        self._has_read_on = False
        parts = mime.ReadingWalk().leaves(message)
        self._is_only_part = len(parts) == 1
        self._chosen_forms: dict[int, int] = {}
        for part in parts if self._is_only_part else _in_reading_order(parts):
            self._add(part)

    def _add(self, part: Part) -> None:
        kinds = [part.media_type, *filter(None, [part.extension])]
        self.kinds += kinds
        if not _CALENDAR.isdisjoint(kinds):
            self._read_invitation(self._source(part))
        elif not _DRAWING.isdisjoint(kinds):
            # A logo says nothing, and its namespaces are not links.
            if self._read_page(source := self._source(part, is_page=True)):
                self.hosts += _LINK_HOST.findall(source)
        elif (is_page := not _HTML.isdisjoint(kinds)) or part.media_type.startswith(b"text/"):
            chosen = self._chosen_forms.get(part.alternative_of, part.form)
            if chosen != part.form and not part.is_attachment:
                self.has_gtube |= part.raw.find(GTUBE, part.start, part.end) >= 0
            elif self._read(self._source(part, is_page), is_page) and part.alternative_of:
                self._chosen_forms.setdefault(part.alternative_of, part.form)

    def _source(self, part: Part, is_page: bool = False) -> bytes:
        """The content in UTF-8, markup and all."""
        # One part may not spend it all: the next could be the real message.
        allowance = self._bytes_left * 2 // 3
        data = part.content(allowance)
        if not self._is_only_part:  # Not counting CRs, which depend on how the message was stored.
            self._bytes_left -= len(data) - data.count(b"\r")
        if is_page and len(data) >= allowance and not self._has_read_on:
            self._has_read_on = True
            data = long_page.shortened(to_lf(part.content(long_page.MAX_BYTES)), allowance)
        charset = part.parameter(b"charset").strip(b"'")
        if b"16" in charset or data.startswith((b"\xff\xfe", b"\xfe\xff")):
            data = to_lf(data)  # Where a CR was added in transport, it would misalign UTF-16.
        if is_page and not charsets.lookup(charset[:40]) and _needs_charset(data):
            from nbfilter.mail.html.page import declared_charset

            charset = declared_charset(data)
        source = charsets.to_utf8(data, charset)
        self.has_gtube |= GTUBE in source
        return source

    def _read(self, source: bytes, is_page: bool) -> bool:
        """Whether it shows any text."""
        self.hosts += _LINK_HOST.findall(source)
        return self._read_page(source) if is_page else self._show(source.decode(errors="replace"))

    def _read_page(self, source: bytes) -> bool:
        from nbfilter.mail.html.page import read_page  # Slow to import, and plain mail needs none.

        page = read_page(source, self._budget)
        if page.hidden:
            self.hidden.append(page.hidden)
        self.anchors += page.anchors
        return self._show(page.visible)

    def _read_invitation(self, source: bytes) -> None:
        for value in invitation.shown_values(source) or [source]:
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
