"""The code without sockets, given input whole and in pieces."""

import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.protocols.smtp_wire import (
    END,
    DataDecoder,
    MalformedReply,
    ReplyParser,
    encode,
    extensions,
    parse_party,
    xforward_commands,
)


def strings_of(*atoms):
    return st.lists(st.sampled_from(atoms), max_size=30).map(atoms[0][:0].join)


tricky = strings_of(b"\r", b"\n", b"\r\n", b".", b"a", b"\0")
sizes = st.integers(1, 12)


def chunks(wire, size):
    return [wire[start : start + size] for start in range(0, len(wire), size)]


def decode(wire, size):
    decoder, message, pieces = DataDecoder(), b"", chunks(wire, size)
    while decoder.rest is None:
        message += decoder.feed(pieces.pop(0))
    return message, decoder.rest + b"".join(pieces)


def decode_line_by_line(wire):
    lines = wire.split(b"\r\n")
    end = lines.index(b".")
    message = b"".join(line.removeprefix(b".") + b"\r\n" for line in lines[:end])
    return message, b"\r\n".join(lines[end + 1 :])


@given(tricky, tricky, sizes | st.just(1000))
def test_decoding_follows_the_rfc_however_the_wire_is_cut(before, after, size):
    wire = before + b"\r\n.\r\n" + after
    assert decode(wire, size) == decode_line_by_line(wire)


@pytest.mark.parametrize("size", [1, 2, 100])
def test_an_empty_message(size):
    assert decode(b".\r\nQUIT\r\n", size) == (b"", b"QUIT\r\n")


@given(tricky, sizes)
def test_no_server_however_lenient_finds_an_end_inside_a_message(message, size):
    wire = b"".join(encode(message, size))
    assert not re.search(rb"[\r\n]\.[\r\n]|(?<!\r)\n", b"\r\n" + wire)
    assert wire == b"".join(encode(message))


@given(tricky, sizes)
def test_only_line_ends_change(message, size):
    expected = re.sub(rb"(?<!\r)\n", b"\r\n", message)
    if expected and not expected.endswith(b"\n"):
        expected += b"\r\n"
    expected = re.sub(rb"\r(?=\.\r)", b"\r\n", expected)
    assert decode(b"".join(encode(message, size)) + END, size) == (expected, b"")


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_replies(size):
    parser = ReplyParser()
    wire = b"250-host\r\n250-size 10\r\n250 DSN\r\n354\r\n550 a\rb\n25"
    found = [reply for chunk in chunks(wire, size) for reply in parser.feed(chunk)]
    assert found == [b"250-host\r\n250-size 10\r\n250 DSN\r\n", b"354\r\n", b"550 a b\r\n"]
    assert parser.is_midway
    assert extensions(found[0]) == {"SIZE": "10", "DSN": ""}


@pytest.mark.parametrize(
    "wire",
    [b"\r\n", b"Ok\r\n", b"2500\r\n", b"650 x\r\n", b"550-x\r\n250 x\r\n", b"250-x\r\n" * 9999],
    ids=lambda wire: repr(wire[:12]),
)
def test_malformed_replies(wire):
    with pytest.raises(MalformedReply):
        ReplyParser().feed(wire)


@given(strings_of(b"250", b"451 x", b"-", b" ", b"\r\n", b"\n", b"\r", b"\0"), sizes)
def test_replies_do_not_depend_on_chunks_and_are_safe_to_pass_on(wire, size):
    def parse(size):
        parser = ReplyParser()
        with suppress(MalformedReply):
            return [reply for chunk in chunks(wire, size) for reply in parser.feed(chunk)]

    assert parse(size) == parse(1000)
    for reply in parse(size) or []:
        assert re.fullmatch(rb"(\d{3}-[^\r\n\0]*\r\n)*\d{3}( [^\r\n\0]*)?\r\n", reply)


@pytest.mark.parametrize(
    ("argument", "forwarded"),
    [
        ("from: <a@b>  size=1\tBODY=8BITMIME", "<a@b> BODY=8BITMIME"),
        ('FROM:<"a> SIZE=1 \\" b"@c> RET=FULL', '<"a> SIZE=1 \\" b"@c>'),
        ("FROM:<a SMTPUTF8 b@c> SMTPUTF8", "<a SMTPUTF8 b@c>"),
        ("FROM:a@b AUTH=<> X-OTHER=1", "a@b X-OTHER=1"),
        ("FROM:<>", "<>"),
    ],
)
def test_only_known_parameters_that_were_not_offered_are_dropped(argument, forwarded):
    party = parse_party("FROM:", argument)
    assert party.command("", {"8BITMIME"}) == forwarded.encode() + b"\r\n"


@given(strings_of("<", ">", '"', "\\", " ", "a", "SIZE=", "9", "²", "\udcff", "\r", "\0"))
def test_an_argument_is_refused_or_keeps_all_but_its_spacing(text):
    party = parse_party("TO:", "TO:" + text)
    assert (party is None) == (not text.strip() or "\r" in text or "\0" in text)
    if party:
        assert party.declared_size >= 0
        line = party.command("", {"SIZE"}).decode("utf-8", "surrogateescape")
        assert line.split() == text.split()


def test_long_xforward_attributes_get_a_command_each():
    attributes = {"NAME": "n" * 255, "HELO": "h" * 255, "IDENT": "1"}
    lines = xforward_commands(attributes, "NAME HELO")
    assert lines == [b"XFORWARD NAME=%b\r\n" % (b"n" * 255), b"XFORWARD HELO=%b\r\n" % (b"h" * 255)]
    assert xforward_commands(attributes, "") == []
