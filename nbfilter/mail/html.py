"""A page's text, sorted into what is seen and what is hidden. turbohtml builds the tree."""

import re
from typing import NamedTuple, cast
from urllib.parse import unquote

import turbohtml
from turbohtml import Document, Node, XPath

from nbfilter.mail import decoding
from nbfilter.mail.hiding import take_hidden

# For all the pages of one message.
MAX_TAGS = 20_000
MAX_ELEMENTS = 20_000
MAX_SHEET_CHARACTERS = 100_000

_TAGS_PER_TRIAL = 1500
_TOO_DEEP = XPath("/node()" * 500)
_ELEMENTS = XPath("count(//*)")
_ATTRIBUTES = XPath("@*")
_COMMENTS = XPath("//comment() | //processing-instruction()")
# HTML reopens these after a block, each time with a copy of their attributes.
_REOPENED = "a b big code em font i nobr s small strike strong tt u".split()  # noqa: SIM905
_FEW_COPIES = 40
_CHARACTERS_PER_ELEMENT = 100

# All but those that part the words around them. The commonest are named, as that is quicker.
_INLINE = (
    "span,a,tbody,font,b,strong,:not(td,tr,br,div,p,table,li,center,h1,h2,h3,h4,h5,h6,th,html,body,"
    "address,article,aside,blockquote,caption,dd,details,dialog,dir,dl,dt,fieldset,figcaption,"
    "figure,footer,form,header,hr,input,legend,main,menu,nav,ol,option,pre,section,select,summary,"
    "text,textarea,ul)"
)
_WITHOUT_TEXT = "style,script,title,template,iframe,noembed,noframes,svg desc,svg metadata"
# Gmail applies only the sheets in the head.
_APPLIED = (
    "head>:is(:not([media]),[media=all i],[media=screen i]):is(:not([type]),[type='text/css' i])"
)
# In the place of sheets that are cut off, as their rest might show any text.
_ANY_RULE = "*{all:unset!important}"
_LABELLED = ("submit", "button", "reset", "text", "email")
# As browsers read an address: any slashes may follow the scheme, and a user name may come first.
_HOST = re.compile(r"[\0- ]*(?:(?:https?|ftp):|[/\\]{2})[/\\]*(?:[^/\\?#]*@)?([^/\\?#: ]+)", re.I)
_MAX_ANCHORS = 60
_CHARSET = re.compile(r"""charset ?= ?(?:["']|&quot;)? ?([\w.:-]{1,40})""", re.I | re.ASCII)
_MAX_HEAD_BYTES = 4096


class Page(NamedTuple):
    visible: str
    hidden: str
    anchors: list[tuple[str, str]]
    """The visible text of each link that may show an address, and the host that it leads to."""


class PageReader:
    """Reads the pages of one message, as far as the limits that they share."""

    def __init__(self) -> None:
        self._tags, self._elements = MAX_TAGS, MAX_ELEMENTS
        self._sheet_characters = MAX_SHEET_CHARACTERS

    def read(self, html: bytes) -> Page:
        """Takes UTF-8."""
        if self._elements <= 0:
            return Page("", "", [])
        document = self._parse(html)
        sheets = self._sheets(document)
        document.remove(_WITHOUT_TEXT)
        for field in list(document.iter_elements("input")):
            if (field.attr("type") or "text").lower() in _LABELLED:
                field.text = field.attr("value") or field.attr("placeholder") or ""
        hidden = take_hidden(document, sheets)
        anchors = _anchors(document)
        for comment in cast(list[Node], _COMMENTS(document)):
            comment.extract()
        document.strip_tags(_INLINE)
        if root := document.root:
            root.normalize()
        return Page(" ".join(document.strings), hidden, anchors)

    def _parse(self, html: bytes) -> Document:
        """Few tags can make a huge tree, or take quadratic time. So more are tried bit by bit."""
        all_tags = html.count(b"<")

        def parsed(tags: int) -> tuple[Document, int]:
            start = html if tags == all_tags else html[: -len(html.split(b"<", tags + 1)[-1]) - 1]
            document = turbohtml.parse(
                start, encoding="utf-8", positions=False, allow_declarative_shadow_roots=False
            )
            return document, _size(document, len(start))

        most = min(all_tags, self._tags)
        document, size = parsed(tags := min(most, _TAGS_PER_TRIAL))
        while size <= self._elements and tags < most and not _TOO_DEEP(document):
            document, size = parsed(tags := min(most, tags + _TAGS_PER_TRIAL))
        self._tags -= tags
        while size > self._elements and tags:
            self._tags = 0
            document, size = parsed(tags := tags // 2)
        self._elements -= size
        return document

    def _sheets(self, document: Document) -> list[tuple[str, bool]]:
        sheets = []
        for style in document.iter_elements("style"):
            text = style.text[: self._sheet_characters]
            self._sheet_characters -= len(text)
            sheets.append((text, style.matches(_APPLIED)))
        return sheets if self._sheet_characters or not sheets else [(_ANY_RULE, False)]


def _size(document: Document, source_bytes: int) -> int:
    """In elements. Attributes count too, as far as their copies outgrow the page."""
    size = int(cast(float, _ELEMENTS(document)))
    reopened = list(document.iter_elements(_REOPENED)) if size <= MAX_ELEMENTS else []
    copied = -source_bytes
    for element in reopened if len(reopened) > _FEW_COPIES else ():
        copied += len(" ".join(cast(list[str], _ATTRIBUTES(element))))
        if copied > MAX_ELEMENTS * _CHARACTERS_PER_ELEMENT:
            break
    return size + max(copied, 0) // _CHARACTERS_PER_ELEMENT


def declared_charset(html: bytes) -> bytes:
    """The label in a `meta` element, if there is one that the page could be written in."""
    head = turbohtml.parse(html[:_MAX_HEAD_BYTES].decode("latin-1"), positions=False)
    meta = head.select_one("meta[charset], meta[http-equiv=content-type i][content*=charset i]")
    label = found[1].encode() if meta and (found := _CHARSET.search(meta.html)) else b""
    codec = decoding.lookup(label)
    return label if codec and decoding.keeps_ascii(codec) else b""


def _anchors(document: Document) -> list[tuple[str, str]]:
    found = []
    for link in document.iter_elements("a"):
        if "." not in (text := link.text.strip()[:2000]):
            continue
        target = link.attr("href") or ""
        if not target.isprintable():  # Browsers drop tabs and line ends.
            target = re.sub("[\t\r\n]", "", target)
        if host := _HOST.match(target):
            found.append((text, unquote(host[1][:200]).lower()))
            if len(found) == _MAX_ANCHORS:
                break
    return found
