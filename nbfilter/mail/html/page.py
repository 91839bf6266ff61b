"""A page's text, sorted into what is seen and what is hidden."""

import re
from typing import NamedTuple, cast
from urllib.parse import unquote

import turbohtml
from turbohtml import Document, Element, XPath

from nbfilter.mail import charsets
from nbfilter.mail.html import generated
from nbfilter.mail.html.budget import MAX_STEPS, Budget, TooCostlyError
from nbfilter.mail.html.cascade import Cascade
from nbfilter.mail.html.skim import skim
from nbfilter.mail.html.tags import NO_TEXT
from nbfilter.mail.html.walk import Walk

_WITHOUT_TEXT = ",".join(NO_TEXT)
# As browsers read an address: any slashes may follow the scheme, and a user name may come first.
_HOST = re.compile(r"[\0- ]*(?:(?:https?|ftp):|[/\\]{2})[/\\]*(?:[^/\\?#]*@)?([^/\\?#: ]+)", re.I)
_TAGS_PER_TRIAL = 1500
_TOO_DEEP = XPath("/node()" * 400)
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
    """Takes UTF-8."""
    try:
        html = _ACCENTED_CAPITAL.sub(lambda entity: entity[0].lower(), html)
        document = _parse(html, budget)
        return _read(Cascade(document, len(html), budget))
    except (TooCostlyError, RecursionError):
        return Page(*skim(html.decode(errors="replace")), [])


def declared_charset(html: bytes) -> bytes:
    """The label in a `meta` element, if there is one that the page could be written in."""
    head = turbohtml.parse(html[:_MAX_HEAD_BYTES].decode("latin-1"), positions=False)
    meta = head.select_one("meta[charset], meta[http-equiv=content-type i][content*=charset i]")
    label = found[1].encode() if meta and (found := _CHARSET.search(meta.html)) else b""
    codec = charsets.lookup(label)
    return label if codec and charsets.keeps_ascii(codec) else b""


def _parse(html: bytes, budget: Budget) -> Document:
    """Past a depth of 512 the parser takes quadratic time, so a long page is tried bit by bit."""
    budget.spend_on_tags(tags := html.count(b"<"))
    for count in range(_TAGS_PER_TRIAL, tags, _TAGS_PER_TRIAL):
        start = html[: -len(html.split(b"<", count)[-1])]
        trial = _tree(start)
        budget.spend(count + len(start) // 100 + int(cast(float, trial.xpath("count(//*)"))))
        if _TOO_DEEP(trial):
            budget.spend(MAX_STEPS)
    return _tree(html)


def _tree(html: bytes) -> Document:
    return turbohtml.parse(
        html, encoding="utf-8", positions=False, allow_declarative_shadow_roots=False
    )


def _read(cascade: Cascade) -> Page:
    for element in cascade.widgets:
        element.text = _text_within(element, cascade.budget)
    walk = Walk(cascade)
    walk.run()
    for node in walk.hidden:
        if type(node) is Element:
            node.remove(_WITHOUT_TEXT)
    return Page("".join(walk.pieces), " ".join([node.text for node in walk.hidden]), _anchors(walk))


def _text_within(element: Element, budget: Budget) -> str:
    if element.tag == "input":
        text = generated.label(element)
    elif text := element.attr("srcdoc") or "":
        budget.spend(200 + len(text) // 10)
        text = read_page(text.encode(), budget).visible
    return text and f" {text} "


def _anchors(walk: Walk) -> list[tuple[str, str]]:
    found = []
    for link, start, end in walk.links:
        if text := "".join(walk.pieces[start : min(end, start + 50)])[:2000].strip():
            target = link.attr("href") or ""
            if not target.isprintable():  # Browsers drop tabs and line ends.
                target = re.sub("[\t\r\n]", "", target)
            if host := _HOST.match(target):
                found.append((text, unquote(host[1][:200]).lower()))
                if len(found) == _MAX_ANCHORS:
                    break
    return found
