"""SPF, DKIM and DMARC, against the real nsd."""

import asyncio
import base64

import nacl.signing
import pytest
import spf
from dkim.canonicalization import Relaxed, Simple
from hypothesis import given
from hypothesis import strategies as st

from harness.dns import NameServer, Resolver, domain, signed, txt
from harness.mail import message
from harness.servers import free_port
from nbfilter.decide.checks import resolver, signatures
from nbfilter.decide.checks.checker import Checker
from nbfilter.mail.authentication import LENIENT, identity, site_checks, vouchers, with_own
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.values import Envelope

OWN, OTHER, EVIL = "192.0.2.1", "192.0.2.50", "192.0.2.66"
LETTER = message("Dear Bob,\n\nyour  statement is ready. \n", sender="info@bank.example")
SIGNED = signed(LETTER, "bank.example")


async def results(checker, raw, client=OTHER, sender="info@bank.example", helo="mail.test"):
    checker = Checker(checker.address) if hasattr(checker, "address") else checker
    envelope = Envelope(["bob@example.com"], sender, peer=(client, helo))
    return (await checker.check(raw, read_excerpt(raw), envelope))[0]


async def found(checker, raw, *args):
    own = await results(checker, raw, *args)
    return identity(site_checks(with_own(read_excerpt(raw).checks, own), ["mx.test"]))


@pytest.fixture
def brief_wait(monkeypatch):
    monkeypatch.setattr(resolver, "WAIT_SECONDS", 0.5)


@pytest.mark.parametrize(
    ("author", "client", "sender", "right"),
    [
        ("bank", OWN, "a@bank.example", "verified"),
        ("bank", "IPv6:2001:db8::1", "a@BANK.example", "verified"),
        ("bank", "::ffff:192.0.2.1", "a@bank.example", "verified"),
        ("bank", OWN, "a@mail.bank.example", "verified"),
        ("bank", OTHER, "a@bank.example", "failed"),
        ("bank", EVIL, "a@evil.example", "failed"),
        ("bank", EVIL, '"a@bank.example"@evil.example', "failed"),
        ("bank", EVIL, "", "failed"),
        ("bank", OWN, "", "verified"),  # Its greeting has no SPF record.
        ("bank", EVIL, "a@" + "x" * 70 + ".bank.example", "failed"),
        ("new.bank", EVIL, "a@evil.example", "failed"),
        ("strict", OWN, "a@mail.strict.example", "failed"),
        ("spf", OWN, "a@spf.example", "verified"),
        ("spf", OTHER, "a@spf.example", "failed"),
        ("spf", OTHER, '"a@b"@spf.example', "failed"),
        ("macros", OWN, "a@macros.example", "unknown"),
        ("spf", OWN, "a@mail.spf.example", "unknown"),
        ("new.spf", OWN, "a@spf.example", "verified"),
        ("hosted", "192.0.2.7", "a@hosted.example", "verified"),
        ("hosted", OWN, "a@hosted.example", "verified"),
        ("hosted", OTHER, "a@hosted.example", "failed"),
        ("old", "2001:db8::1", "a@old.example", "verified"),  # Its MX hosts lack IPv6.
        ("loop", OTHER, "a@loop.example", "unknown"),
        ("nothing", OTHER, "a@nothing.example", "unknown"),
        ("bank", "127.0.0.1", "a@bank.example", "unknown"),
        ("bank", "10.1.2.3", "a@bank.example", "unknown"),
        ("bank", OTHER, None, "unknown"),
        # The site may rewrite senders to any of its domains. So does a forwarder.
        ("bank", OWN, "SRS0=ab=CD=bank.example=a@example.com", "verified"),
        ("bank", OWN, "SRS0=ab=CD=bank.example=a@srs.example", "verified"),
        ("bank", EVIL, "SRS0=ab=CD=bank.example=a@evil.example", "failed"),
        ("spf", EVIL, "SRS0=ab=CD=spf.example=a@evil.example", "unknown"),
        ("evil", EVIL, "SRS0=ab=CD=spf.example=a@evil.example", "verified"),
    ],
)
async def test_spf_and_dmarc(name_server, author, client, sender, right):
    raw = message(sender=f"info@{author}.example")
    assert await found(name_server, raw, client, sender) == right


async def test_networks_are_read_as_the_library_reads_them():
    terms = """ip4:192.0.2.0/24 ip4:192.0.2.9/24 ip4:192.0.3.0/24 -ip4:192.0.2.1 ip4:10.0.0.0/0
        ip4:10.0.0.0/33 ip4:10.0.0.0/08 ip4:10.0.0.256 ip4:010.0.0.1 ip4:10.0.0.0/255.0.0.0 ip4:::1
        ip6:::/1 ip6:2001:db8::/32 ip6:2001:db9::/32 ip6:10.0.0.1 ip6:2001:::1 ip6:::1/129"""
    records = {f"n{n}.example": f"v=spf1 {term} ~all" for n, term in enumerate(terms.split())}
    with NameServer(*(txt(*record) for record in records.items())) as server:
        for client in (OWN, "2001:db8::1"):
            for name, record in records.items():
                right = spf.query(client, f"a@{name}", "mail.test").check(record)[0]
                ours = await results(server, message(sender=f"a@{name}"), client, f"a@{name}")
                assert ours[0] == f"spf_{right}_aligned", record


async def test_a_bounce_is_checked_by_the_greeting(name_server):
    assert await found(name_server, LETTER, OWN, "", "Mail.Bank.example") == "verified"


async def test_a_lenient_policy_is_told_from_a_firm_one(name_server):
    for author, is_lenient in (("lax", True), ("new.lax", False), ("bank", False)):
        own = await results(name_server, message(sender=f"a@{author}.example"))
        assert "dmarc_fail_aligned" in own and (LENIENT in own) == is_lenient


SIMPLE = signed(LETTER, "bank.example", canonicalize=(b"simple", b"simple"))
PART = signed(LETTER, "bank.example", length=True)
OTHERS = signed(LETTER, "evil.example").removesuffix(LETTER.replace(b"\n", b"\r\n"))
CLAIMS = b"Received-SPF: pass\r\nAuthentication-Results: mx.test; dmarc=pass\r\n"
SIGNATURES = {
    "whole": (SIGNED, "verified"),
    "simple": (SIMPLE, "verified"),
    "stored with LF": (b"From a Sat\n" + SIMPLE.replace(b"\r\n", b"\n"), "verified"),
    "other spaces": (SIGNED.replace(b"your  ", b"your\t") + b"\r\n", "verified"),
    "under others": (OTHERS * 10 + SIGNED, "verified"),
    "by a subdomain": (signed(LETTER, "mail.bank.example"), "verified"),
    "all of a given length": (PART, "verified"),
    "more than its length": (PART + b"Pay here.\r\n", "unknown"),
    "sha-1": (signed(LETTER, "bank.example", signature_algorithm=b"rsa-sha1"), "unknown"),
    "other text": (SIGNED.replace(b"ready", b"due"), "failed"),
    "other subject": (SIGNED.replace(b"Hello", b"Pay"), "failed"),
    "second subject": (b"Subject: Pay\r\n" + SIGNED, "failed"),
    "second author": (b"From: a@evil.example\r\n" + SIGNED, "failed"),
    "by a stranger": (signed(LETTER, "evil.example"), "failed"),
    "no such key": (signed(LETTER, "bank.example", "gone"), "failed"),
    "no name": (signed(LETTER, "bank.example", "x" * 70), "failed"),
    "only claims": (CLAIMS + LETTER, "failed"),
    "spaces": (SIGNED + b" " * 2**21 + b"x", "failed"),
    "folds": (SIGNED.replace(b" b=", b" b=" + b"\r\n " * 150 + b"!"), "failed"),
}


@pytest.mark.parametrize("name", SIGNATURES)
async def test_signatures(name_server, name):
    raw, right = SIGNATURES[name]
    assert await found(name_server, raw) == right


async def test_ed25519_and_keys_that_are_no_good():
    key = nacl.signing.SigningKey.generate()
    public = base64.b64encode(bytes(key.verify_key)).decode()
    records = {"ed": f"k=ed25519; p={public}", "revoked": "p=", "junk": "p=AAAA", "text": "hello"}
    zone = [txt(f"{name}._domainkey.bank.example", text) for name, text in records.items()]
    options = {"privkey": base64.b64encode(bytes(key)), "signature_algorithm": b"ed25519-sha256"}
    with NameServer(domain("bank.example"), *zone) as server:
        for name in records:
            raw = signed(LETTER, "bank.example", name, **options)
            assert await found(server, raw) == ("verified" if name == "ed" else "failed")


async def test_a_list_vouches_for_a_post_whose_author_fails(name_server):
    post = b"List-Id: <talk.lists.example>\r\n" + SIGNED + b"-- \r\nThe footer.\r\n"
    own = await results(name_server, signed(post, "lists.example"), EVIL, "a@evil.example")
    assert identity(set(own)) == "failed"
    assert vouchers(own) == {"lists.example", "evil.example"}


@given(st.lists(st.sampled_from([b"a", b" ", b"\t", b"\r\n", b"b\r"]), max_size=30))
def test_the_body_is_hashed_as_the_library_does(pieces):
    body = b"".join(pieces) + b"\r\n"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(signatures, "_PIECE_BYTES", 3)
        patch.setattr(signatures, "_USUAL_RUNS", 2)
        for form in (Simple, Relaxed):
            right = signatures.hashlib.sha256(form.canonicalize_body(body)).digest()
            assert asyncio.run(signatures.body_hash(body, 0, form is Relaxed, "sha256")) == right


@pytest.mark.parametrize("deaf_to", ["bank", "_dmarc", "_domainkey"])
async def test_no_answer_is_never_a_failure(name_server, brief_wait, deaf_to):
    with Resolver(name_server, lambda name: None if deaf_to in name else 0) as slow:
        assert await results(slow, SIGNED + b"More.\r\n") == ("no_answer",)


async def test_a_dead_name_server_is_no_failure(brief_wait):
    assert await results(Checker(f"127.0.0.1:{free_port()}"), LETTER) == ("no_answer",)


async def test_a_forgers_own_slow_domain_does_not_help(name_server, brief_wait):
    raw = signed(b"List-Id: <evil.example>\r\n" + LETTER, "evil.example")
    with Resolver(name_server, lambda name: None if "evil" in name else 0) as slow:
        assert await found(slow, raw, EVIL, "a@evil.example") == "failed"


async def test_look_ups_are_bounded(name_server):
    raw = LETTER
    for number in range(10):
        raw = SIGNED[: SIGNED.index(b"From:")].replace(b"s=s", b"s=k%d" % number) + raw
    with Resolver(name_server) as noting:
        assert await found(noting, raw, OTHER, "a@many.example") == "failed"
    assert sum("many" in name for name in noting.asked) == 40
    assert sum("_domainkey" in name for name in noting.asked) == 4


async def test_answers_are_shared_and_kept_for_their_ttl(name_server, monkeypatch):
    with Resolver(name_server) as noting:
        checker = Checker(noting.address)
        raw = signed(LETTER, "bank.example", "gone")
        await asyncio.gather(*(results(checker, raw) for _ in range(5)))
        await results(checker, raw)
        assert len(noting.asked) == 3
        now = resolver.time.monotonic
        monkeypatch.setattr(resolver, "time", type("Later", (), {"monotonic": lambda: now() + 301}))
        await results(checker, raw)
        assert len(noting.asked) == 6


async def test_the_cache_has_a_size(name_server, monkeypatch):
    monkeypatch.setattr(resolver, "CACHE_BYTES", 2000)
    with Resolver(name_server) as noting:
        asking = resolver.Resolver(noting.address)
        for name in "abacadaeb":
            assert await asking.ask((f"{name}.example", "A")) == ()
    assert "".join(name[0] for name in noting.asked) == "abcdeb"
