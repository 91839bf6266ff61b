import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.mail.addresses import addresses, plain_author
from nbfilter.mail.authentication import identity, login_in, site_checks
from nbfilter.mail.excerpt import read_excerpt

PASS = "mx.test; dmarc=pass header.from=partner.example"


def identity_of(*results, sender="Ann <ann@partner.example>"):
    head = "".join(f"Authentication-Results: {result}\n" for result in results)
    raw = f"{head}From: {sender}\n\nHello.\n".encode()
    stored, scored = read_excerpt(raw), read_excerpt(raw, False, ["mx.test"])
    [found] = {identity(site_checks(excerpt.checks, ["mx.test"])) for excerpt in (stored, scored)}
    return found


@pytest.mark.parametrize(
    "results",
    [
        [PASS],
        ["MX.Test 1; DMARC = Pass (p=reject; dis=none) Header . From = Partner.Example."],
        ['(a (nested; \\) one)) "mx.test" (x);\n\tdkim/1=pass (good) header.d="partner.example"'],
        ["mx.test; dkim=fail header.d=x.test; dkim=pass header.b=a/b= header.i=@partner.example"],
        [
            "mx.test; dmarc=none header.from=partner.example",
            "mx.test; spf=pass smtp.mailfrom=b@partner.example",
        ],
        ["other.test; dmarc=fail header.from=partner.example", "mx.test; none", PASS],
        ["mx.test; spf=fail smtp.mailfrom=partner.example; dkim=pass header.d=partner.example"],
    ],
)
def test_verified(results):
    assert identity_of(*results) == "verified"


@pytest.mark.parametrize(
    "result",
    [
        PASS.replace("mx.test", "mx.test.evil.example"),
        PASS.replace("mx.test", "evil.example (mx.test)"),
        "dmarc=pass header.from=partner.example; mx.test",
        "mx.test; dkim=pass header.d=evilpartner.example",
        "mx.test; dkim=pass header.d=example",
        "mx.test; dkim=pass header.d=evil.example header.i=@partner.example",
        "mx.test; dkim=fail header.d=partner.example",
        "mx.test; spf=none (; dmarc=pass header.from=partner.example) smtp.mailfrom=x.example",
        'mx.test; spf=pass smtp.mailfrom="a; dmarc=pass header.from=partner.example "@x.example',
        'mx.test; dkim=pass reason="header.d=partner.example" header.d=evil.example',
        'mx.test; spf=pass smtp.mailfrom="a@partner.example"@evil.example',
        "mx.test; arc=pass (i=1 dmarc=pass header.from=partner.example)",
        "mx.test; dmarc=temperror header.from=partner.example",
        "",
    ],
)
def test_unknown(result):
    assert identity_of(result) == "unknown"


@pytest.mark.parametrize(
    "results",
    [
        [PASS.replace("pass", "fail"), PASS],
        [PASS, PASS.replace("pass", "fail")],
        [PASS.replace("partner", "evil")],
        ["mx.test;" + " dkim=pass header.d=evil.example;" * 60 + " dmarc=fail"],
        ["mx.test; spf=fail smtp.mailfrom=a@partner.example"],
        [PASS.replace("pass", "fail"), *(f"x{n}.test; spf=none" for n in range(500))],
    ],
)
def test_failed(results):
    assert identity_of(*results) == "failed"


def test_a_pass_that_the_site_contradicts_is_forged():
    forged = f"{PASS}; spf=pass smtp.mailfrom=partner.example"
    assert identity_of(PASS.replace("pass", "none"), forged) == "unknown"


def test_a_second_author_fails_whatever_passed():
    for second in (", eve@partner.example", "\nFrom: eve@partner.example"):
        assert identity_of(PASS, sender="ann@partner.example" + second) == "failed"


@pytest.mark.parametrize(
    "sender",
    [
        "Smith, Ann <ann@partner.example>",
        "Ann\nFrom: ann@partner.example",
        "<> <ann@partner.example>",
        "[Ann <ann@partner.example>",
        "ann@partner.example x",
        "ann@partner.example\N{NO-BREAK SPACE}",
        "ann@\N{KELVIN SIGN}.partner.example",
        "ann@x..partner.example",
        f"{'x' * 2100} <ann@partner.example>",
    ],
)
def test_a_from_field_that_may_escape_the_checks_fails_unless_it_is_verified(sender):
    assert identity_of(sender=sender) == "failed"
    assert identity_of("mx.test; dkim=pass header.d=partner.example", sender=sender) == "verified"
    excerpt = read_excerpt(f"From: {sender}\n\n".encode())
    assert identity(site_checks(excerpt.checks, [])) == "unknown"


@pytest.mark.parametrize(
    "sender",
    [
        "ann@partner.example (Ann Smith)",
        '"Smith, \\"Ann\\"" (Sales)\n <o\'ann+x@partner.example>\r',
        "=?utf-8?q?J=C3=BCrgen?= M. Müller <ann@partner.example>",
        "ann@partner.example <ann@partner.example>",
    ],
)
def test_usual_from_fields_do_not_fail(sender):
    assert identity_of(sender=sender) == "unknown"


@given(st.lists(st.sampled_from([*'()"\\;@<>., ', "<a@b.c>", "D@e.f", '"x"', "(y)"]), max_size=5))
def test_a_plain_author_is_the_only_address(pieces):
    value = "".join(pieces).encode()
    assert not (author := plain_author([value])) or addresses(value) == [author]


def test_an_international_domain_matches_its_ascii_form():
    result = "mx.test; dkim=pass header.d=xn--bcher-kva.example"
    assert identity_of(result, sender="a@news.Bücher.example") == "verified"


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (" Ann <Ann@A.example>\r", ["ann@a.example"]),
        ("ann@a.example (Ann <boss@b.example>)", ["ann@a.example"]),
        ('"boss@b.example, <boss@b.example>" <ann@a.example>', ["ann@a.example"]),
        ("boss@b.example <ann@a.example>", ["ann@a.example"]),
        ("=?utf-8?q?=3Cboss=40b.example=3E?= ann@a.example", ["ann@a.example"]),
        (f'"{"x" * 380} <boss@b.example> {"x" * 99}" <ann@a.example>', ["ann@a.example"]),
        ('"ann"@a.example.', ["ann@a.example"]),
        ('"boss@b.example"@a.example', ['"boss@b.example"@a.example']),
        ("Smith, Ann <ann@a.example>", ["ann@a.example"]),
        (
            "Team: a@a.example,\n B <b@b.example>;, c@c.example",
            ["a@a.example", "b@b.example", "c@c.example"],
        ),
        ('"boss@b.example"', []),
        ("undisclosed-recipients:;", []),
        ("<>", []),
    ],
)
def test_addresses(field, expected):
    assert addresses(field.encode()) == expected


LOGGED_IN = (
    "Received: from pc (unknown [192.0.2.1])\n\t(using TLSv1.3 with cipher X (256/256 bits))\n"
    "\tby mx.test (Postfix) with ESMTPSA id 1\n\tfor <bob@example.test>; Sat, 2 Jan 2027\n"
)
STRANGER = LOGGED_IN.replace("ESMTPSA", "ESMTPS")
DELIVERY = "Return-Path: <a@b>\nReceived: from mx.test ([::1])\n\tby imap.test with LMTP id 2\n"


@pytest.mark.parametrize(
    ("head", "login"),
    [
        (LOGGED_IN, ""),
        (LOGGED_IN.replace("\tby", "\t(Authenticated sender: Ann)\n\tby"), "ann"),
        (DELIVERY + LOGGED_IN, ""),
        ("Received: from [::1] (helo=pc)\n\tby mx.test with esmtpa (Exim 4.96)\n", ""),
        (STRANGER + LOGGED_IN, None),
        (STRANGER.replace("192.0.2.1", "127.0.0.1") + LOGGED_IN, None),
        (DELIVERY + STRANGER + DELIVERY + LOGGED_IN, None),
        (DELIVERY.replace("LMTP", "LMTPA") + STRANGER, None),
        (STRANGER.replace("unknown", "x) by y with ESMTPSA ("), None),
        (STRANGER.replace("pc", f"pc by y with ESMTPSA {'x' * 2000}"), None),
        (STRANGER.replace("<bob", '<" with ESMTPSA "'), None),
        ("Received: by mx.test (Postfix, from userid 33)\n" + LOGGED_IN, None),
        ("Subject: quoted\n\n" + LOGGED_IN, None),
    ],
)
def test_only_the_sites_own_line_tells_of_a_login(head, login):
    for line_end in ("\n", "\r\n"):
        assert login_in(f"{head}From: a@b\n\nHi\n".replace("\n", line_end).encode()) == login


@given(st.text('()"\\;=@<>.,: \tdkim', max_size=60))
def test_no_text_in_a_comment_or_quotes_earns_a_pass(text):
    escaped = "".join("\\" + c if c in '()"\\' else c for c in f"{text}; {PASS}")
    assert (
        identity_of(f'mx.test; spf=none ({escaped}) smtp.mailfrom="{escaped}"@x.test') == "unknown"
    )
    identity_of(f"mx.test; {text}", sender=text)
