from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.decide.checks.spf import FIELDS, envelope_sender, find_client
from nbfilter.mail.headers import FieldFinder
from nbfilter.values import Envelope

REAL, CLAIMED, GATEWAY = "192.0.2.1", "192.0.2.99", "198.51.100.25"


def hop(address, protocol="ESMTP"):
    return f"from h.test (n.test [{address}])\n\tby mx.test (Postfix) with {protocol} id 1"


def client(*lines, peer=None, gateways=()):
    fields = [(b"received", f" {line}".encode()) for line in lines]
    found = find_client(fields, Envelope(peer=peer), [*map(ip_network, gateways)])
    return found and (str(found.address), found.helo)


@pytest.mark.parametrize(
    ("line", "helo"),
    [
        (f"from h.test (unknown [{REAL}])", "h.test"),
        (f"from [{CLAIMED}] (n.test [{REAL}])", f"[{CLAIMED}]"),
        (f'from h.test (n.test [{REAL}])\n\t(Client CN "x [{CLAIMED}] helo=y")', "h.test"),
        (f"from h.test (root@n.test [{REAL}] (may be forged))", "h.test"),
        (f"from h.test ([{REAL}])", "h.test"),
        (f"from n.test ([{REAL}]:4321 helo=h.test)", "h.test"),
        (f"from [{REAL}] (port=4321 helo=h.test)", "h.test"),
        (f"from [{REAL}] (helo=[{CLAIMED}])", f"[{CLAIMED}]"),
        (f"from [{REAL}] (port=4321 helo=[{CLAIMED}])", f"[{CLAIMED}]"),
        (f"from [{REAL}]", f"[{REAL}]"),
        (f"from h.test ({REAL})", "h.test"),
    ],
)
def test_the_lines_of_postfix_sendmail_exim_and_exchange(line, helo):
    assert client(f"{line}\n\tby mx.test with esmtp id 1", hop(CLAIMED)) == (REAL, helo)


@pytest.mark.parametrize(
    ("lines", "gateways", "right"),
    [
        ([hop("IPv6:2001:db8::1")], [], "2001:db8::1"),
        ([hop("::1", "LMTP"), hop(REAL), hop(CLAIMED)], [], REAL),
        ([hop(GATEWAY), hop(REAL)], [], GATEWAY),
        ([hop(GATEWAY), hop(REAL), hop(CLAIMED)], [GATEWAY], REAL),
        ([hop(GATEWAY), hop("127.0.0.1"), hop(REAL)], ["198.51.100.0/24"], REAL),
        ([hop(REAL), hop(GATEWAY), hop(CLAIMED)], [GATEWAY], REAL),
        ([hop(GATEWAY), hop(REAL, "ESMTPSA"), hop(CLAIMED)], [GATEWAY], None),
        ([hop(GATEWAY), "by gw.test (Postfix, from userid 33)", hop(CLAIMED)], [GATEWAY], None),
        ([hop("172.17.0.1"), hop(CLAIMED)], [], None),
        ([f"from imap.test ({GATEWAY}) by pc with IMAP4-SSL", hop(REAL)], [], None),
        ([hop(REAL) + ' for <" by x with LMTP "@y>', hop(CLAIMED)], [], REAL),
    ],
)
def test_only_the_lines_of_our_server_and_its_gateways_count(lines, gateways, right):
    assert client(*lines, gateways=gateways) == (right and (right, "h.test"))


def test_the_servers_own_word_comes_before_any_line():
    assert client(hop(CLAIMED), peer=(REAL, "a")) == (REAL, "a")
    assert client(hop(CLAIMED), peer=("", "")) is None
    assert client(hop(REAL), peer=(GATEWAY, "a"), gateways=[GATEWAY]) == (REAL, "h.test")


@given(st.lists(st.sampled_from([*"[]() =\t", CLAIMED, "helo=", " by x with LMTP "]), max_size=12))
def test_nothing_after_the_address_names_another(pieces):
    for start in (f"from h (n [{REAL}]) (CN ", f"from [{REAL}] (helo=h ident="):
        line = f"{start}{''.join(pieces)}) by mx.test with ESMTP id 1"
        assert client(line, hop(CLAIMED))[0] == REAL


@pytest.mark.parametrize(
    ("head", "right"),
    [
        ("Return-Path: <a@b.test>\n", "a@b.test"),
        ("From a@b.test Sat\nX-Envelope-From: <a@b.test>\n", "a@b.test"),
        ("From MAILER-DAEMON Sat\n", ""),
        ("", None),
    ],
)
def test_the_envelope_sender_stands_above_our_line(head, right):
    raw = f"{head}Received: {hop(REAL)}\nReturn-Path: <forged@c.test>\n\nHi\n".encode()
    assert envelope_sender(raw, FieldFinder(FIELDS).find_all(raw), Envelope()) == right
