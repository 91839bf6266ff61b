from unittest.mock import Mock

import pytest
import turbohtml
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.mail.html.budget import MAX_TAGS, Budget
from nbfilter.mail.html.page import read_page
from nbfilter.mail.html.skim import skim
from tests.mail.tricks import TRICKS


def words(html):
    page = read_page(html.encode(), Budget())
    return tuple(" ".join(text.lower().split()) for text in (page.visible, page.hidden))


@pytest.mark.parametrize(
    ("html", "visible"),
    [
        ("V<b>ia</b>g<!-- <p> -->ra", "viagra"),
        ("one<BR>two</p><td>three", "one two three"),
        ("<head><title>t</title><style>p > a {}</style></head>text<script>if (a<b) c", "text"),
        ("caf&eacute;&nbsp;&amp;&#x41;&#66", "café &ab"),
        ("1 < 2", "1 < 2"),
        ("<!-->shown", "shown"),
        ("<style-x>shown", "shown"),
        ('<div title="a hidden gem">one <div title="display:none">two', "one two"),
        ('<p style="overflow: hidden">text</p>', "text"),
        ("text<a href=", "text"),
        ("write display:none or hidden in CSS", "write display:none or hidden in css"),
        ('<img style="display:none">text', "text"),
        ('<td style="font-size:0px"><div style="font-size:14px">text</div></td>', "text"),
        ('<p style="font-size:0.9em">text</p>', "text"),
        ('<table><td bgcolor="#000"><font color="#ffffff">text</font>', "text"),
    ],
)
def test_visible_text(html, visible):
    assert words(html) == (visible, "")


@pytest.mark.parametrize(
    "opening",
    [
        '<div style="color:red; DISPLAY: none">',
        '<div style="visibility:hidden">',
        '<div style="opacity:0;">',
        '<div style="font-size:1px">',
        '<div style="color:#FFF">',
        "<div hidden>",
    ],
)
def test_hidden_text_is_set_apart(opening):
    assert words(f"buy {opening}a <div>long</div> novel</div> now") == ("buy now", "a long novel")


def test_a_hidden_paragraph_ends_at_the_next():
    assert words("<p hidden>novel<p>pills") == ("pills", "novel")


# Each puts a page past the budget.
JUNK = {
    "tags": "<b></b>" * MAX_TAGS,
    "rules": "<style>" + "a{top:0}" * 20_000 + "</style>",
    "variables": f"<i style='--a:{'var(--a)' * 100};color:var(--a)'></i>",
}
NOVEL = " ".join(["novel"] * 30)


@pytest.mark.parametrize("junk", JUNK)
@pytest.mark.parametrize(
    "filler",
    [
        "<div hidden><p>a <b>novel</b></p></div>",
        '<div style="color:red; DISPLAY: none"><div>a</div> novel</div>',
        '<span style="font-size:0">a<br>novel</span>',
        '<p style="opacity:0">a novel</p>',
    ],
)
def test_past_the_budget_plainly_hidden_text_stays_hidden(junk, filler):
    assert words(f"{JUNK[junk]}{filler}pi<b>ll</b>s") == ("pills", "a novel")


@pytest.mark.parametrize(
    "filler",
    [
        f'<p style="color:white">{NOVEL}</p>',
        f"<style>.n{{display:none}}</style><p class=n>{NOVEL}</p>",
        f"<style>a{{display:block!important}}</style><p style=display:none>{NOVEL}</p>",
    ],
)
def test_past_the_budget_text_that_may_be_hidden_comes_last(filler):
    assert words(f"{JUNK['variables']}{filler}pills") == (f"pills {NOVEL}", "")


@pytest.mark.parametrize(
    "html",
    ["<svg><style/><text>pitch</text></svg>", "<svg><text><font hidden/>pitch", *TRICKS],
)
def test_past_the_budget_no_visible_text_is_lost(html):
    assert "pitch" in "".join(skim(html)[0].split())


@pytest.mark.parametrize(
    "html", ["<input value=pitch>", "<iframe srcdoc='<b>pitch'>", "<style>p:after{content:'pitch'}"]
)
def test_past_the_budget_generated_text_is_read(html):
    assert skim(html)[0].split() == ["pitch"]


@pytest.mark.parametrize("opening", [b"", b"<template>"])
def test_the_parser_is_not_given_all_of_a_page_that_is_too_deep(opening, monkeypatch):
    parse = Mock(wraps=turbohtml.parse)
    monkeypatch.setattr(turbohtml, "parse", parse)
    html = opening + b"<div>" * 600 + b"<br>x" * 9000
    read_page(html, Budget())
    assert max(len(call.args[0]) for call in parse.call_args_list) < len(html) / 5


def test_a_page_of_ten_thousand_tags_is_within_the_budget():
    assert words("pills" + "<br>" * 10_000 + "<font color=white>novel") == ("pills", "novel")


def test_a_large_newsletter_is_within_the_budget():
    rules = "".join(f".c{n} td{{color:#{n:03};padding:0}}" for n in range(150))
    row = '<tr class=c{0}><td style="font-size:14px;margin:{0}px"><a href=//a>item</a></td></tr>'
    page = f"<style>{rules}</style><p hidden>preview</p><table>" + "".join(
        map(row.format, range(200))
    )
    assert words(page)[1] == "preview"


def test_many_positioned_boxes_of_one_style_are_within_the_budget():
    box = '<p style="position:absolute;left:-9999px;top:0;width:1px;height:1px;margin:0">novel</p>'
    assert words('pills<p style="color:#fff">novel</p>' + box * 1300)[0] == "pills"


def test_a_huge_entity():
    assert words("&#" + "9" * 5000 + "; end")[0].endswith(" end")


TAGS = ["<b>", "</b>", "<span class='a'>", "</span>", "<!-- x -->", "<o:p>", "<style>a{}</style>"]


@given(st.lists(st.sampled_from([*TAGS, "a", "b", "é"])))
def test_inline_markup_vanishes_without_a_space(pieces):
    assert words("".join(pieces)) == ("".join(p for p in pieces if p not in TAGS), "")


def test_deeply_nested_rules_do_not_bring_out_hidden_text():
    """Not among the tricks, as Chromium hangs on it."""
    sheet = "p{display:none}a{" + "&&&&&&&&&{" * 6
    assert words(f"<style>{sheet}</style>pills<p>novel") == ("pills", "novel")
