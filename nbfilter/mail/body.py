"""What the parts of a message hold, as far as one budget of bytes reaches."""

import re

from nbfilter.mail.html import html_text
from nbfilter.mail.mime import Part

# Enough for the pictures that pages carry inline, ahead of their text.
MAX_SOURCE_BYTES = 600 * 1024

_LINK_HOST = re.compile(rb"://(?:[^\s/@\"'<>]{0,100}@)?([\w.-]{1,100})")
_HTML_TYPES = (b"text/html", b"application/xhtml+xml")


class Body:
    def __init__(self, raw: bytes, parts: list[Part]) -> None:
        self.visible: list[bytes] = []
        self.hidden: list[bytes] = []
        self.hosts: list[bytes] = []
        self.kinds: list[bytes] = []
        self.sources: list[bytes] = []
        """Each text part in UTF-8, markup and all."""
        self.attachments: list[Part] = []
        shown = set()
        bytes_left = MAX_SOURCE_BYTES
        # Readers are shown the HTML form, so a plain form beside it must not crowd it out.
        for part in sorted(parts, key=_reading_order) if len(parts) > 1 else parts:
            self.kinds.append(part.media_type)
            if extension := part.extension:
                self.kinds.append(extension)
            is_html = part.media_type in _HTML_TYPES or extension in (b".htm", b".html")
            if not (is_html or part.media_type.startswith(b"text/")):
                self.attachments.append(part)
                continue
            # One part may not spend it all: the next could be the real message.
            allowance = bytes_left * 2 // 3
            source = part.text(raw, allowance)
            if len(parts) > 1:  # Not counting CRs, which depend on how the message was stored.
                bytes_left -= min(len(source) - source.count(b"\r"), allowance)
            self.sources.append(source)
            if part.alternative_of not in shown:
                text = self._read(source, is_html)
                if part.alternative_of and text and not text.isspace():
                    shown.add(part.alternative_of)

    def _read(self, source: bytes, is_html: bool) -> bytes:
        self.hosts += _LINK_HOST.findall(source)
        if is_html:
            source, hidden = html_text(source)
            self.hidden.append(hidden)
        self.visible.append(source)
        return source


def _reading_order(part: Part) -> tuple[bool, int, bool, int]:
    """Attachments last. Of alternatives, HTML and then the last, as mail programs prefer."""
    attached = b"attachment" in part.fields.get(b"content-disposition", b"")[:20].lower()
    is_other = part.media_type not in _HTML_TYPES
    return (
        attached and not part.alternative_of,
        part.alternative_of or part.start,
        is_other,
        -part.start,
    )
