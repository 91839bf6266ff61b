"""A page's text, sorted into what is seen and what is hidden."""

import re
from collections.abc import Iterable
from typing import NamedTuple, cast
from urllib.parse import unquote

import turbohtml
from turbohtml import Element, Node, Text, TokenType

from nbfilter.mail import charsets
from nbfilter.mail.html import generated
from nbfilter.mail.html.backdrops import MAX_BACKDROPS, Backdrops
from nbfilter.mail.html.budget import Budget, TooCostlyError
from nbfilter.mail.html.cascade import SCREENS, Cascade
from nbfilter.mail.html.look import BLOCKS, Look

# Their content is not text of the page, seen or hidden.
_NO_TEXT = frozenset((
    "head", "style", "script", "title", "template", "noembed", "noframes", "video",
    "audio", "datalist", "rp", "img", "desc", "metadata",
))  # fmt: skip
_DISPLAYABLE = frozenset(("head", "title", "style", "script"))
_WITHOUT_TEXT = ",".join(_NO_TEXT)
_LAYOUT = ("td", "tr")
_BLANK = Look()
_SOURCE_CODE = frozenset(("style", "script", "title"))
# As browsers read an address: any slashes may follow the scheme, and a user name may come first.
_HOST = re.compile(r"[\0- ]*(?:(?:https?|ftp):|[/\\]{2})[/\\]*(?:[^/\\?#]*@)?([^/\\?#: ]+)", re.I)
_MAX_ANCHORS = 60
# Release 1.0 read these as small letters, and the fingerprints of its marks rest on that.
_ACCENTED_CAPITAL = re.compile(rb"&[A-Z](?:acute|grave|circ|uml|tilde|cedil|ring|slash|caron|Elig)")
_CHARSET = re.compile(r"""charset ?= ?(?:["']|&quot;)? ?([\w.:-]{1,40})""", re.I | re.ASCII)
_MAX_HEAD_BYTES = 4096


class Page(NamedTuple):
    visible: str
    hidden: str
    anchors: list[tuple[str, str]]
    """The visible text of each link that has any, and the host that it leads to."""


def read_page(html: bytes, budget: Budget) -> Page:
    """Takes UTF-8. Of a page that is past the budget all text counts as visible."""
    try:
        budget.spend_on_tags(html.count(b"<"))
        html = _ACCENTED_CAPITAL.sub(lambda entity: entity[0].lower(), html)
        document = turbohtml.parse(
            html, encoding="utf-8", positions=False, allow_declarative_shadow_roots=False
        )
        return _read(Cascade(document, len(html), budget))
    except (TooCostlyError, RecursionError):
        return Page(_all_text(html.decode(errors="replace")), "", [])


def declared_charset(html: bytes) -> bytes:
    """The label in a `meta` element, if there is one that the page could be written in."""
    head = turbohtml.parse(html[:_MAX_HEAD_BYTES].decode("latin-1"), positions=False)
    meta = head.select_one("meta[charset], meta[http-equiv=content-type i][content*=charset i]")
    label = found[1].encode() if meta and (found := _CHARSET.search(meta.html)) else b""
    codec = charsets.lookup(label)
    return label if codec and charsets.keeps_ascii(codec) else b""


def _read(cascade: Cascade) -> Page:
    for element in cascade.widgets:
        element.text = _text_within(element, cascade.budget)
    walk = _Walk(cascade)
    hidden = walk.run()
    if walk.has_faint_text and walk.find_underlays():
        hidden = walk.run(only=hidden)
    for screen in SCREENS[1:]:
        if hidden and cascade.turn_to(screen):
            hidden = walk.run(only=hidden)
    for node in hidden:
        if type(node) is Element:
            node.remove(_WITHOUT_TEXT)
    return Page("".join(walk.pieces), " ".join([node.text for node in hidden]), walk.anchors)


def _text_within(element: Element, budget: Budget) -> str:
    if element.tag == "input":
        text = generated.label(element)
    elif text := element.attr("srcdoc") or "":
        budget.spend(200 + len(text) // 10)
        text = read_page(text.encode(), budget).visible
    return text and f" {text} "


class _Walk:
    def __init__(self, cascade: Cascade) -> None:
        self._cascade = cascade
        self.pieces: list[str] = []
        self.anchors: list[tuple[str, str]] = []
        self._hidden: list[Node] = []
        self.has_faint_text = False
        self._blank = _BLANK
        self._is_past_first_line = False
        self._past_first_line: dict[Node, bool] = {}

    def find_underlays(self) -> bool:
        """Whether positioned boxes paint anything. Later runs take that into account."""
        cascade = self._cascade
        looks: dict[Node, Look] = {cascade.document: _BLANK}
        every: Backdrops = ()
        lowered: Backdrops = ()
        for element in cascade.positioned():
            cascade.budget.spend(5)
            style = cascade.style_of(element)
            paint = self._look_inside(element, looks).underlay(element.tag, style)
            every = tuple(dict.fromkeys(every + paint))[:MAX_BACKDROPS]
            if style.get("z-index", "").startswith("-"):  # Below even the text in the flow.
                lowered = tuple(dict.fromkeys(lowered + paint))[:MAX_BACKDROPS]
        if every:
            self._blank = Look(underlays=every, backdrops=lowered)
        return bool(every)

    def run(self, only: list[Node] | None = None) -> list[Node]:
        """Adds the text that is seen to `pieces`, and returns the texts and elements left."""
        self._hidden = []
        if only is None:
            self._visit(self._cascade.document, _BLANK)
        looks: dict[Node, Look] = {self._cascade.document: self._blank}
        for node in only or ():
            self._cascade.budget.spend(5)
            self.pieces.append(" ")
            self._visit([node], self._look_inside(cast(Element, node.parent), looks))
        return self._hidden

    def _visit(self, nodes: Iterable[Node], look: Look) -> None:
        pieces = self.pieces
        for node in nodes:
            if type(node) is Text:
                if look.shown or (look.lines and look.lines[self._line_of(node)]):
                    pieces.append(node.data)
                    continue
                if not node.data.isspace():
                    self._hidden.append(node)
                    self.has_faint_text |= look.takes_room and look.visible
                if look.takes_room:
                    pieces.append(" ")
            elif type(node) is Element and (
                (tag := node.tag) not in _NO_TEXT
                or (tag in _DISPLAYABLE and self._cascade.is_displayed(node))
            ):
                if tag in _LAYOUT and not any(node.stripped_strings):
                    pieces.append(" ")  # Many hold only a picture or a gap, and need no styles.
                    continue
                inner, is_block = self._cascade.step(look, node, tag) or (look, tag in BLOCKS)
                if is_block:
                    pieces.append(" ")
                    self._is_past_first_line = tag == "br"
                if inner.is_final:
                    self._hidden.append(node)
                    pieces.append(" " * inner.takes_room)
                    continue
                start = len(pieces)
                self._visit(node, inner)
                if tag == "a" and len(self.anchors) < _MAX_ANCHORS:
                    self._add_anchor(node, start)
                if is_block:
                    pieces.append(" ")
                    self._is_past_first_line = True

    def _line_of(self, text: Text) -> bool:
        """Later runs leave out the line breaks, so the first run's answer is kept."""
        return self._past_first_line.setdefault(text, self._is_past_first_line)

    def _look_inside(self, element: Element, looks: dict[Node, Look]) -> Look:
        if element not in looks:
            outer = self._look_inside(cast(Element, element.parent), looks)
            step = self._cascade.step(outer, element, element.tag)
            looks[element] = step[0] if step else outer
        return looks[element]

    def _add_anchor(self, link: Element, start: int) -> None:
        text = "".join(self.pieces[start : start + 50])[:2000].strip()
        target = link.attr("href") or ""
        if not target.isprintable():  # Browsers drop tabs and line ends.
            target = re.sub("[\t\r\n]", "", target)
        if text and (host := _HOST.match(target)):
            self.anchors.append((text, unquote(host[1][:200]).lower()))


def _all_text(html: str) -> str:
    """Without a tree, and so in linear time."""
    pieces, is_code = [], False
    for token in turbohtml.tokenize(html):
        if (tag := token.tag) is None:
            if token.type is TokenType.TEXT and not is_code:
                pieces.append(token.data or "")
        else:
            is_code = tag in _SOURCE_CODE and token.type is TokenType.START_TAG
            if tag in BLOCKS:
                pieces.append(" ")
    return "".join(pieces)
