"""Mail made to cost the reader as much as it can. Each holds the word `pills`."""

import base64

from harness.mail import message
from nbfilter.mail.html import MAX_TAGS

_TAGS = MAX_TAGS - 10


def _multipart(parts):
    body = "".join(f"--b\nContent-Type: {type}\n\n{text}\n" for type, text in parts)
    return message(body + "--b--", Content_Type="multipart/mixed; boundary=b")


def _page(html):
    return message("<p>pills</p>" + html, Content_Type="text/html")


def _sheet(css, body="<i class=a>x</i>" * 2000):
    return _page(f"<style>{css}</style>{body}")


def _each(template, count):
    return "".join(template.replace("#N", str(number)) for number in range(count))


def _nested(depth):
    levels = _each("Content-Type: multipart/mixed; boundary=b#N\n\n--b#N\n", depth)
    return b"Subject: pills\n" + levels.encode() + b"\npills"


def _encoded_within_itself(depth):
    raw = message("pills " * 200_000)
    for _ in range(depth):
        head = message(
            "", "pills", Content_Type="message/rfc822", Content_Transfer_Encoding="base64"
        )
        raw = head + base64.encodebytes(raw)
    return raw


_DEEP = "<div>" * 500 + "<i>x</i>" * 4000
_PAST_THE_DEPTH = "<div>" * 520 + "<p>" + _each("<b a=#N>", 20) + "<p>x" * (_TAGS - 600)
_DARK = "@media (prefers-color-scheme:dark){i{color:#fff}}@media (max-width:500px){i{color:snow}}"

COSTLY = {
    "angle brackets": lambda: _page("<" * 5_000_000),
    "nested parts": lambda: _nested(5000),
    "many parts": lambda: _multipart([("text/plain", "pills")] * 300_000),
    "many pages": lambda: _multipart([("text/html", "pills" + "<b>x" * 700)] * 300),
    "many pages without a charset": lambda: _multipart(
        [("text/html", "pills é" + "<li><b>" * 600)] * 300
    ),
    "many parameters": lambda: _multipart(
        [("text/plain" + "; name*1=charset" * 300, "pills")] * 300
    ),
    "many header lines": lambda: b"Subject: pills\n" + b"X: y\n" * 200_000 + b"\nbody",
    "encoded-word openers": lambda: message("", subject="pills " + "=?a?b?" * 70_000),
    "blank lines": lambda: message("pills" + "\n" * 10_000_000),
    "spaced-out letters": lambda: message("pills " + "a b c d  xx " * 100_000),
    "invisible letters": lambda: message("pills " + "\u200b " * 300_000),
    "encoded messages": lambda: _encoded_within_itself(8),
    "uuencoded lines": lambda: message(
        "\n!  " * 900_000, "pills", Content_Transfer_Encoding="x-uuencode"
    ),
    "calendar parameters": lambda: message(
        "pills" + '\nURL;"' * 30_000 + "\nURL;" + "a" * 200_000, Content_Type="text/calendar"
    ),
    "many calendars": lambda: _multipart(
        [("text/calendar", _each("\nURL:pills#N<br>", 100))] * 300
    ),
    "list items in depth": lambda: _page("<div>" * (_TAGS // 2) + "<li>" * (_TAGS // 2)),
    "misnested tags": lambda: _page("<b>" + "<div>" * (_TAGS // 2) + "</b>" * (_TAGS // 2)),
    "reopened tags": lambda: _page(
        "<p>" + _each(f"<b style='{'a:b;' * 99}#N'>", 400) + "<p>x" * 9000
    ),
    "reopened tags in depth": lambda: _page(_PAST_THE_DEPTH),
    "the same in a template": lambda: _page("<template>" + _PAST_THE_DEPTH),
    "too many tags": lambda: _page("<div>" * 30_000 + "<li>x" * 50_000),
    "nested tables": lambda: _page("<table><td>" * 120 + "<i></i>" * 5000 + "x"),
    "nested links": lambda: _page("<a href=//a><table><td>" * 100 + "x" * 300_000),
    "many styles": lambda: _page(_each("<i style='top:#Npx;position:fixed'>x</i>", 5000)),
    "many colours": lambda: _page(
        _each("<font color=x#N style=color:hsl(#N,9%,9%)>x</font>", 5000)
    ),
    "many declarations": lambda: _page(f"<i style='{_each('font:#N a;', 40_000)}'>x"),
    "many calculations": lambda: _page(
        _each(f"<i style=font-size:{'(' * 90}#N{')' * 90}>x</i>", 2000)
    ),
    "variables within variables": lambda: _page(
        f"<i style='--a:{'var(--a)' * 100};color:var(--a)'>x"
    ),
    "many rules": lambda: _sheet(_each(".a#N{color:red}", 20_000)),
    "rules that match everything": lambda: _sheet(_each("*{top:#N}", 5000)),
    "a long list of selectors": lambda: _sheet("a," * 190_000 + "a{color:red}"),
    "many queries": lambda: _sheet(_each("@media (width:#Npx){a{b:c}}", 9000)),
    "a long query": lambda: _sheet(f"@media {'(width:1px),' * 30_000}{{a{{b:c}}}}"),
    "far-reaching selectors": lambda: _sheet(_each(":has(* * p#N){color:red}", 500), _DEEP),
    "long selectors": lambda: _sheet(_each(f"p#N {'* ~ * ' * 40}{{color:red}}", 500), _DEEP),
    "inherited selectors": lambda: _sheet(_each(":lang(x#N),:dir(rtl){color:red}", 500), _DEEP),
    "selectors that climb": lambda: _sheet(_each("p#N div div>* i{color:red}", 2000), _DEEP),
    "long attributes": lambda: _sheet(
        _each("[a*=xx#N i]{color:red}", 3000), f"<i a={'x' * 300_000}>"
    ),
    "long classes": lambda: _sheet(_each(".a#N{color:red}", 4000), f"<i class='{'a ' * 150_000}'>"),
    "a long style, reopened": lambda: _page(f"<p><b style='{'a' * 200_000}'>" + "<p>x" * 5000),
    "a long link, reopened": lambda: _page(f"<p><a href='{'a' * 200_000}'>" + "<p>x" * 5000),
    "a long colour, reopened": lambda: _page(f"<p><font color='{'a' * 200_000}'>" + "<p>x" * 5000),
    "a long class, reopened": lambda: _sheet(
        ".a{color:red}", f"<p><b class='{'a' * 200_000}'>" + "<p>x" * 5000
    ),
    "colour names": lambda: _page(f"<i style='{_each('color:rgb(#N,0,0);', 2000)}'>x"),
    "many attributes, reopened": lambda: _page(f"<p><b {_each('a#N ', 50_000)}>" + "<p>x" * 5000),
    "a long class above": lambda: _sheet(
        _each(".b#N i{color:red}", 20), f"<p class='{'a ' * 150_000}'>" + "<i>x</i>" * 4000
    ),
    "open brackets": lambda: _sheet("(" * 100_000 + ",[" * 50_000 + "{color:red}" + "(/" * 90_000),
    "nested rules": lambda: _sheet(("a{" + "&&&&&&&&&{" * 7 + "}" * 8) * 500),
    "many layers": lambda: _sheet(_each("@layer a.b.c#N{i{color:red!important}}", 3000)),
    "generated text": lambda: _sheet(f"*::before{{content:'{'x ' * 3000}'}}"),
    "frames in frames": lambda: _page("<iframe srcdoc='<iframe srcdoc=x>'></iframe>" * 3000),
    "many boxes": lambda: _page(
        "<i style=color:#fff>x</i>" + _each("<p style=position:fixed;inset:0;background:##N>", 999)
    ),
    "endless pictures": lambda: _page(";base64," * 60_000 + "A" * 5_000_000),
    "many false spaces": lambda: _page('<i style="' + "\v;" * 190_000 + '">x'),
    "many strings": lambda: _sheet("''" * 200_000),
    "many strings in a style": lambda: _page('<i style="' + "';'" * 130_000 + '">x'),
    "misnested tags, then short ones": lambda: _multipart(
        [
            ("text/html", "pills<b>" + "<div>" * (_TAGS // 2) + "</b>" * (_TAGS // 2)),
            ("text/html", "<p>x" * 100_000),
            ("text/html", "<p a>" * 100_000),
        ]
    ),
    "many hidden tags": lambda: _multipart([("text/html", "pills" + "<p hidden>x" * 40_000)] * 3),
    "many fields": lambda: _multipart([("text/html", "pills" + "<input>" * 60_000)] * 3),
    "many small sheets": lambda: _page(_each("<style>i{top:#N}</style>", 4900) + "<i>x"),
    "many tiny sizes": lambda: _page("<i style='" + "top:0;" * 60_000 + "'>x"),
    "many hidden letters": lambda: _sheet(
        _each(".a#N,i{top:0}", 5000), _each("<i class=a#N style=color:#fff;font:#N>x", 400) * 30
    ),
    "many faint words": lambda: _sheet("i{color:#fff}", _each("<i class=a#N>x</i>", _TAGS // 2)),
    "many faint paragraphs": lambda: _sheet("p{color:#fff}", _each("<p id=a#N>x", _TAGS)),
    "many selectors in one rule": lambda: _sheet(
        _each(".a#N,", 9000) + f"i{{display:none;{'color:red;' * 3000}}}",
        _each("<i class=a#N>x</i>", 9000),
    ),
    "selectors left open": lambda: _sheet(
        "i{display:none}" + " a[" * 15_000 + " a(" * 15_000 + "{}"
    ),
    "brackets in selectors": lambda: _sheet("i{display:none}" + ("(x a)" * 199 + " b{}") * 100),
    "many comments": lambda: _page("x<!---->" * _TAGS),
    "sizes on every screen": lambda: _sheet("i{height:0;color:white}" + _DARK),
    "hidden on every screen": lambda: _sheet("i{color:white}" + _DARK, _DEEP),
}
