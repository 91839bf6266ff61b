from unittest.mock import Mock

import pytest
import turbohtml
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.mail.html import MAX_SHEET_CHARACTERS, MAX_TAGS, PageReader


def words(html):
    page = PageReader().read(html.encode())
    return tuple(" ".join(text.lower().split()) for text in (page.visible, page.hidden))


@pytest.mark.parametrize(
    ("html", "visible"),
    [
        ("V<b>ia</b>g<!-- <p> -->r<?x?>a", "viagra"),
        ("one<BR>two</p><td>three", "one two three"),
        ("<head><title>t</title><style>p > a {}</style></head>text<script>if (a<b) c", "text"),
        ("caf&eacute;&nbsp;&amp;&#x41;&#66", "café &ab"),
        ("1 < 2", "1 < 2"),
        ("<!-->shown", "shown"),
        ("<style-x>shown", "shown"),
        ('<div title="a hidden gem">one <div title="display:none">two', "one two"),
        ("text<a href=", "text"),
        ("write display:none or hidden in CSS", "write display:none or hidden in css"),
        ('<img style="display:none">text', "text"),
        ("<input type=SUBMIT value=one><input type=hidden value=x><input value=two>", "one two"),
        ("<template>x</template><noscript>text</noscript>", "text"),
        ("<svg><desc>x</desc><text><![CDATA[text]]></text></svg>", "text"),
    ],
)
def test_visible_text(html, visible):
    assert words(html) == (visible, "")


HIDING_STYLES = [
    "color:red; DISPLAY : NONE",
    "display:/* */none",
    "display&colon;&#110;one",
    "display:none !important;font-family:'a;b'",
    "font-size:1px",
    "font-size:0.0em",
    "font-size:0.00001vw",
    "font:0/0 serif",
    "max-height:0;overflow:hidden",
    "height:2px;overflow-y:hidden;padding:0",
    "color:#FFF",
    "color:#fefefe;background:transparent",
    "color:snow",
    "color:rgb(1, 2, 3);background-color:rgb(1, 2, 3)",
]
SHOWING_STYLES = [
    # Gmail or Outlook ignores these.
    "visibility:hidden",
    "position:absolute;left:-9999px",
    "transform:scale(0)",
    "clip-path:inset(50%)",
    "opacity:0",
    "color:transparent",
    # These hide nothing anywhere.
    "display:none;display:block",
    "display:none;all:initial",
    r"display:none;dis\70 lay:block",
    "xdisplay:none",
    "display:\vnone",
    "display:&nbsp;none",
    "/* ;display:none; */",
    "font-family:'a;display:none;'",
    "x:(;display:none;)",
    "overflow:hidden",
    "max-height:0",
    "height:0;padding-bottom:50px;overflow:hidden",
    "height:0;min-height:30px;overflow:hidden",
    "height:0;overflow:hidden;display:inline",
    "font-size:.9em",
    "font-size:-1px",
    "font-size:1",
    "font:0",
    "font:1px 1",
    "font:1px inherit",
    "font-size:1px/2",
    "display:none !no",
    "display:none" + " " * 200 + "x",
    "font-size:1px;zoom:16",
    "color:#fff;background:#000",
    "color:#fff;background:linear-gradient(red,blue)",
    "color:#fff;background:#fff url(a.png)",
    "color:#fff;text-shadow:0 0 1px #000",
    "color:#fff;color:#000",
    "background:#000",
]
HIDING_SHEETS = [
    ".n{display:none}",
    "<!-- b, DIV.n { DISPLAY: none } -->",
    "/* a */ #m{font-size:0}",
    "@font-face{src:url(a;b)}.n{display:none",
    ".n{height:0}div{overflow:hidden}",
    ".n{color:navy}div{background:navy}",
    ".n{display:none}@media (max-width:600px){.other{display:block!important}}",
    ".n{display:none}[data-x]{display:block}.n a:hover{display:block}",
]
SHOWING_SHEETS = [
    "/* .n{display:none} */",
    "\xa0.n{display:none}",
    "\v.n{display:none}",
    ".N{display:none}",
    ".n:hover{display:none}",
    ".n::after{display:none}",
    ".n,:nonsense{display:none}",
    ".n,{display:none}",
    "a{};.n{display:none}",
    "a{}}.n{display:none}",
    "a{b:(}.n{display:none}",
    "a{b:'}.n{display:none}'}",
    "body{display:none}",
    ".n{display:none}.n{display:block}",
    ".n{display:none}body>[class]{display:block}",
    ".n{display:none}:not(a,b){display:block}",
    r".n{display:none}.\6e{display:block}",
    ".n{display:none;@media screen{display:block}}",
    ".n{display:none}.n{b{color:red}display:block}",
    ".n{font-size:0}.n::first-line{font-size:16px}",
    ".n{color:#fff}body{background:#000}",
    "@media print{.n{display:none}}",
    # Parts for a desktop, for a phone and for dark mode.
    "@media (max-width:600px){.n{display:none}}",
    ".n{display:none}@media only screen and (max-width:30em){div[class=n]{display:block}}",
    ".n{color:#fff}@media (prefers-color-scheme:dark){*{background:#000}}",
]
WITH_FILLER = [
    *(f'pitch<div style="{style}">fil<b>ler</b></div>' for style in HIDING_STYLES),
    *(f"<style>{sheet}</style>pitch<div class='m n' id=m>filler</div>" for sheet in HIDING_SHEETS),
    '<div><span style="display:none">filler</div>pitch',
    '<p style="display:none">filler<p>pitch',
    '<table style="display:none">pitch<tr><td>filler</table>',
    'pitch<div style="display:none"><b style="display:block;color:#fff">filler</b></div>',
    '<style>div{display:block}</style>pitch<div style="display:none">filler</div>',
    'pi<div style="display:none">filler</div>tch',
    'pi<span style="font-size:0"> filler </span>tch',
    '<div style="font-size:0">filler<p style="font-size:14px">pitch</div>',
    '<div style="font-size:0">filler<font size=2>pitch</font></div>',
    '<div style="font-size:0">filler<table><td>pitch</table></div>',
    '<font color=white>filler<a href="#">pitch</a></font>',
    '<p style="color:#fff">filler<b style="background:#000">pitch</b>',
    "<table bgcolor=navy><td><font color=white>pitch</font><font color=000080>filler</table>",
]
WITHOUT_FILLER = [
    *(f'<div style="{style}">pitch</div>' for style in SHOWING_STYLES),
    *(f"<style>{sheet}</style><div class=n>pitch</div>" for sheet in SHOWING_SHEETS),
    "<div hidden>pitch</div>",
    '<span style="height:0;overflow:hidden">pitch</span>',
    '<table><td style="height:0;overflow:hidden">pitch</table>',
    '<style>.n{display:block!important}</style><div class=n style="display:none">pitch</div>',
    '<style>.n{display:none}</style><div class=n style="display:block">pitch</div>',
    "<style media=print>p{display:none}</style><style type=x>p{display:none}</style><p>pitch",
    "<p>pitch<style>p{display:none}</style>",
    '<p style="display:none">pitch<style>p{display:block!important}</style>',
    "<table background=a.png><td><font color=white>pitch</table>",
    "<body bgcolor=black><font color=white>pitch",
    "<body bgcolor=black><font color=black>pitch",
    "<div bgcolor=black><font color=black>pitch",
    '<div style="" style="display:none">pitch</div>',
    '<style>[STYLE]{display:block!important}</style><p style="display:none">pitch',
]


@pytest.mark.parametrize("html", WITH_FILLER)
def test_what_every_mail_program_hides_is_set_apart(html):
    visible, hidden = words(html)
    assert (visible, hidden.replace(" ", "")) == ("pitch", "filler")


@pytest.mark.parametrize("html", WITHOUT_FILLER)
def test_what_some_mail_program_shows_is_visible(html):
    assert words(html) == ("pitch", "")


def test_a_rule_past_the_limit_might_show_any_text():
    font = f"@font-face{{src:url(data:font/woff;base64,{'A' * MAX_SHEET_CHARACTERS})}}"
    html = f'<style>{font}p{{background:#000}}</style><p style="color:#fff">pitch'
    assert words(html) == ("pitch", "")


def test_white_text_leaves_a_gap():
    assert words("buy<font color=white>x</font>now") == ("buy now", "x")


@pytest.mark.parametrize(
    "junk",
    [
        "<br>" * MAX_TAGS,
        "<div>" * 3000,
        "<p>" + "".join(f"<b a={n}>" for n in range(16)) + "<p>&nbsp;" * 2000,
    ],
    ids=["tags", "depth", "copies"],
)
def test_a_page_past_a_limit_is_read_as_far_as_the_limit(junk):
    assert words(f'pitch<p style="display:none">filler</p>{junk}<p>rest') == ("pitch", "filler")


def test_the_pages_of_a_message_share_the_limits():
    reader, page = PageReader(), b"one" + b"<br>" * (MAX_TAGS * 2 // 3) + b"two"
    assert [reader.read(page).visible.split() for _ in range(2)] == [["one", "two"], ["one"]]


@pytest.mark.parametrize("opening", [b"", b"<template>"])
def test_the_parser_is_not_given_all_of_a_page_that_is_too_deep(opening, monkeypatch):
    parse = Mock(wraps=turbohtml.parse)
    monkeypatch.setattr(turbohtml, "parse", parse)
    html = opening + b"<div>" * 600 + b"<br>x" * 9000
    PageReader().read(html)
    assert max(len(call.args[0]) for call in parse.call_args_list) < len(html) / 5


def test_the_deepest_page_is_read():
    page = '<div style="color:#fff">' + "<div>" * 600 + '<b style="color:snow">a</b> novel'
    assert words("pills" + page) == ("pills", "a novel")


def test_a_huge_entity():
    assert words("&#" + "9" * 5000 + "; end")[0].endswith(" end")


TAGS = ["<b>", "</b>", "<span class='a'>", "</span>", "<!-- x -->", "<o:p>", "<style>a{}</style>"]


@given(st.lists(st.sampled_from([*TAGS, "a", "b", "é"])))
def test_inline_markup_vanishes_without_a_space(pieces):
    assert words("".join(pieces)) == ("".join(p for p in pieces if p not in TAGS), "")


CSS = [*"{};:,.#()[]'\\* \n@!", "p", ".n", "display:none", "font-size:0", "color:#fff", "/*", "*/"]


@given(*[st.lists(st.sampled_from(CSS), max_size=12).map("".join)] * 2)
def test_styles_only_sort_text(sheet, style):
    visible, hidden = words(f'<style>{sheet}</style><p class=n>one<i style="{style}">two</i>')
    assert all((word in visible) != (word in hidden) for word in ("one", "two"))
