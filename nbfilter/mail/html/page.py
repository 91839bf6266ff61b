"""The walk over a page, which sorts its text into what is seen and what is hidden."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

import turbohtml
from turbohtml import Document, Element, Node, Text, TokenType

from nbfilter.mail import charsets
from nbfilter.mail.html import css
from nbfilter.mail.html.budget import Budget, TooCostlyError
from nbfilter.mail.html.cascade import SCREENS, Cascade
from nbfilter.mail.html.look import BLOCKS, Look

# Their content is not text of the page, seen or hidden.
_NO_TEXT = frozenset(
    [
        "head",
        "style",
        "script",
        "title",
        "template",
        "noembed",
        "noframes",
        "iframe",
        "video",
        "audio",
        "datalist",
        "rp",
        "img",
        "desc",
        "metadata",
    ]
)
_SOURCE_CODE = frozenset(("style", "script", "title"))
# As browsers read an address: any slashes may follow the scheme, and a user name may come first.
_HOST = re.compile(r"[\0- ]*(?:(?:https?|ftp):|[/\\]{2})[/\\]*(?:[^/\\?#]*@)?([^/\\?#: ]+)", re.I)
_VARIABLE = re.compile(r"var\( ?(--[^ ,()]+) ?(?:,([^()]*(?:\([^()]*\))?) ?)?\)")
_MAX_VARIABLE_DEPTH = 4
# Release 1.0 read these as small letters, and the fingerprints of its marks rest on that.
_ACCENTED_CAPITAL = re.compile(rb"&[A-Z](?:acute|grave|circ|uml|tilde|cedil|ring|slash|caron|Elig)")
_CHARSET = re.compile(r"""charset ?= ?(?:["']|&quot;)? ?([\w.:-]{1,40})""", re.I | re.ASCII)
_MAX_HEAD_BYTES = 4096


class Page(NamedTuple):
    visible: str
    hidden: str
    anchors: list[tuple[str, str]]
    """The visible text of each link, and the host that it leads to."""


def read_page(html: bytes, budget: Budget) -> Page:
    """Takes UTF-8. Of a page that is past the budget all text counts as visible."""
    try:
        tags = html.count(b"<")
        budget.spend_on_tags(tags)
        html = _ACCENTED_CAPITAL.sub(lambda entity: entity[0].lower(), html)
        document = turbohtml.parse(
            html, encoding="utf-8", positions=False, allow_declarative_shadow_roots=False
        )
        return _read(document, Cascade(document, tags, budget), budget)
    except (TooCostlyError, RecursionError):
        return Page(_all_text(html.decode(errors="replace")), "", [])


def declared_charset(html: bytes) -> bytes:
    """The label in a `meta` element, if there is one that the page could be written in."""
    head = turbohtml.parse(html[:_MAX_HEAD_BYTES].decode("latin-1"), positions=False)
    meta = head.select_one("meta[charset], meta[http-equiv=content-type i][content*=charset i]")
    label = found[1].encode() if meta and (found := _CHARSET.search(meta.html)) else b""
    codec = charsets.lookup(label)
    return label if codec and charsets.keeps_ascii(codec) else b""


def _read(document: Document, cascade: Cascade, budget: Budget) -> Page:
    budget.spend(int(document.xpath("count(//*)")))  # type: ignore[arg-type]
    walk = _Walk(cascade, budget)
    tried = [cascade.rules_on(SCREENS[0])]
    hidden = walk.run(document, cascade.declarations(tried[0]))
    for screen in SCREENS[1:]:
        if hidden and (rules := cascade.rules_on(screen)) not in tried:
            tried.append(rules)
            hidden = walk.run(document, cascade.declarations(rules), _with_ancestors(hidden))
    return Page("".join(walk.pieces), " ".join([node.data for node in hidden]), walk.anchors)


def _with_ancestors(nodes: Iterable[Node]) -> set[Node]:
    found: set[Node] = set()
    for start in nodes:
        node: Node | None = start
        while node is not None and node not in found:
            found.add(node)
            node = node.parent
    return found


class _Walk:
    def __init__(self, cascade: Cascade, budget: Budget) -> None:
        self._quirks, self._defaults, self._budget = cascade.quirks, cascade.defaults, budget
        self._blank = Look()
        self._styles: dict[str, css.Style] = {}
        self._steps: dict[tuple[Look, str, str], tuple[Look, bool]] = {}
        self._variables: dict[Look, dict[str, str]] = {}
        self.pieces: list[str] = []
        self.anchors: list[tuple[str, str]] = []

    def run(
        self, document: Document, declared: dict[Element, str], only: set[Node] | None = None
    ) -> list[Text]:
        """Adds the text that is seen to `pieces`, and returns the rest."""
        self._declared, self._only = declared, only
        self._hidden: list[Text] = []
        self._visit(document, self._blank)
        return self._hidden

    def _visit(self, parent: Iterable[Node], look: Look) -> None:
        pieces = self.pieces
        for node in parent if self._only is None else self._among(parent, self._only):
            if type(node) is Text:
                if look.shown:
                    pieces.append(node.data)
                    continue
                if not node.data.isspace():
                    self._hidden.append(node)
                if look.takes_room:
                    pieces.append(" ")
            elif type(node) is Element and (tag := node.tag) not in _NO_TEXT:
                style = node.attr("style") or ""
                if node in self._declared:
                    style = self._declared[node] + style
                if tag in self._defaults:
                    style = self._defaults[tag] + style
                if style:
                    step = look, tag, style
                    inner, is_block = self._steps.get(step) or self._step(step)
                else:
                    inner, is_block = look, tag in BLOCKS and not look.removed
                if is_block:
                    pieces.append(" ")
                start = len(pieces)
                self._visit(node, inner)
                if tag == "a":
                    self._add_anchor(node, start)
                if is_block:
                    pieces.append(" ")

    def _among(self, parent: Iterable[Node], only: set[Node]) -> Iterable[Node]:
        for node in parent:
            if node in only:
                yield node
            else:
                self.pieces.append(" ")

    def _step(self, step: tuple[Look, str, str]) -> tuple[Look, bool]:
        """The look inside an element, and whether the element parts the words around it."""
        look, tag, declarations = step
        if (style := self._styles.get(declarations)) is None:
            self._budget.spend_on_css(declarations)
            style = self._styles[declarations] = css.style(declarations, self._quirks)
        variables = self._variables.get(look)
        if "--" in declarations:
            own = {name: value for name, value in style.items() if name.startswith("--")}
            variables = (variables or {}) | own
            self._budget.spend(len(variables) // 10)
            style = css.style(self._substitute(declarations, variables), self._quirks)
        self._budget.spend(3 + len(style) * 2)
        inner = look.inside(tag, style)
        if variables:
            self._variables[inner] = variables
        display = style.get("display", "inline-")
        is_block = tag in BLOCKS if "inline-" in display else display not in ("inline", "contents")
        self._steps[step] = found = inner, (is_block or tag == "br") and not inner.removed
        return found

    def _substitute(self, declarations: str, variables: dict[str, str]) -> str:
        def value_of(use: re.Match[str]) -> str:
            value = variables.get(use[1]) or use[2] or "unset"
            self._budget.spend_on_css(value)
            return value

        declarations = declarations.lower()
        for _ in range(_MAX_VARIABLE_DEPTH):
            self._budget.spend_on_css(declarations)
            declarations, count = _VARIABLE.subn(value_of, declarations)
            if not count:
                break
        return declarations

    def _add_anchor(self, link: Element, start: int) -> None:
        target = (link.attr("href") or "").replace("\n", "").replace("\r", "").replace("\t", "")
        if host := _HOST.match(target):
            text = "".join(self.pieces[start : start + 50])[:2000]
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
