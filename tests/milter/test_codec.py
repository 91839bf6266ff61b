import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.milter import apply, content, envelope, frame, frames, offer, split, strings
from nbfilter.mail.stamp import Stamp
from nbfilter.protocols import milter_wire as wire
from nbfilter.protocols.milter_wire import (
    MAX_FORGED,
    MAX_FRAME,
    Conversation,
    Message,
    ProtocolError,
    Transaction,
)

RAW = b"From: a@example.org\r\nSubject:\tone\r\n two\r\nEmpty:\r\n\r\n.Body\0\xff\r\n"
OURS = [("X-Spam-Flag", "YES"), ("X-Spam-Level", ""), ("X-Nbfilter", "verdict=spam")]


@pytest.fixture(params=["whole", "byte by byte"])
def talk(request):
    def talk(data, max_message=10_000, is_report=None):
        conversation = Conversation(max_message, is_report)
        step = len(data) if request.param == "whole" else 1
        pieces = [data[at : at + step] for at in range(0, len(data), step)]
        return [event for piece in pieces for event in conversation.feed(piece)]

    return talk


def messages(events):
    return [event for event in events if isinstance(event, Message)]


def test_negotiates_only_what_it_needs(talk):
    # Add and change headers. Skip connect, HELO, end of headers and unknown commands; answer
    # neither MAIL, RCPT, headers nor body; keep leading space.
    assert talk(offer()) == [frame(b"O", struct.pack("!III", 6, 0x11, 0x18F1C0))]


def test_a_message_is_rebuilt_with_its_envelope(talk):
    _, at_data, message = talk(offer() + envelope([b"bob@x", b"eve@x"], b"al") + content(RAW))
    assert at_data is message.envelope
    assert message.envelope == Transaction("4F2A1", "al", "alice@example.org", ["bob@x", "eve@x"])
    assert (message.raw, message.excess) == (RAW, None)


def test_a_server_without_options_has_every_step_answered(talk):
    steps = [
        frame(b"C", b"host\0004\0\x19192.0.2.1\0"),
        frame(b"H", b"host\0"),
        frame(b"U", b"WHAT\0"),
        frame(b"M", b"<>\0"),
        frame(b"R", b"<bob@x>\0"),
        frame(b"L", strings(b"Subject", b"one\r\n two")),
        frame(b"N"),
        frame(b"B", b"first\r\n"),
    ]
    agreed, *replies, message = talk(offer(2, 0x3F, 0) + b"".join(steps) + frame(b"E", b"last\r\n"))
    assert agreed == frame(b"O", struct.pack("!III", 2, 0x11, 0))
    assert replies == [frame(b"c")] * len(steps)
    assert message.raw == b"Subject: one\r\n two\r\n\r\nfirst\r\nlast\r\n"


@pytest.mark.parametrize("ending", [b"A", b"K", b"E"])
def test_nothing_carries_over_to_the_next_message(talk, ending):
    first = envelope([b"eve@x"], b"al") + content(b"X-Spam-Flag: NO\nSubject: old\n\nold\n", b"OLD")
    second = frame(b"M", b"<>\0") + frame(b"L", strings(b"To", b" b")) + frame(b"E")
    events = talk(offer() + first.removesuffix(frame(b"E")) + frame(ending) + second)
    assert events[-1] == Message(Transaction(), b"To: b\r\n\r\n", {}, None, None)


def test_nothing_is_read_after_quit(talk):
    assert len(talk(offer() + frame(b"Q") + b"\xff" * 9)) == 1


def test_the_size_limit_is_exact_and_spares_the_next_message(talk):
    data = offer() + content(RAW + b"x") + content(RAW)
    over, fits = messages(talk(data, max_message=len(RAW)))
    assert (over.raw, over.excess) == (b"", "size")
    assert (fits.raw, fits.excess) == (RAW, None)


@pytest.mark.parametrize(("count", "excess"), [(MAX_FORGED, None), (MAX_FORGED + 1, "size")])
def test_forged_headers_are_limited(talk, count, excess):
    (message,) = messages(talk(offer() + content(b"X-Nbfilter: x\n" * count), 10**6))
    assert message.excess == excess


def test_a_value_cannot_pose_as_a_header(talk):
    fields = [(b"Subject", b" a\nX-Spam-Flag: b"), (b"To", b" c\nSubject"), (b"subject", b" d")]
    data = b"".join(frame(b"L", strings(*field)) for field in fields)
    (message,) = messages(talk(offer() + data + frame(b"E")))
    assert (message.forged, message.subject) == ({}, fields[0])


def test_a_line_break_in_the_next_name_does_not_join_the_subject(talk):
    data = frame(b"L", strings(b"Subject", b" a")) + frame(b"L", strings(b"X-\nY", b" b"))
    assert talk(offer() + data + frame(b"E"))[-1].subject == (b"Subject", b" a")


def test_report_addresses_need_a_login(talk):
    recipients = [b"spam@x", b"bob@x"]
    _, *replies, stranger = talk(offer() + envelope(recipients), is_report="spam@x".__eq__)
    assert replies == [frame(b"y", b"550 5.7.1 Log in to report mail\0"), frame(b"c")]
    assert (stranger.recipients, stranger.reports) == (["bob@x"], [])
    *_, user = talk(offer() + envelope(recipients, b"al"), is_report="spam@x".__eq__)
    assert (user.recipients, user.reports) == (["bob@x"], ["spam@x"])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"EHLO example.org\r\n", "is the client a milter client"),
        (b"\0\0\0\0", "a frame of 0 bytes"),
        (struct.pack("!I", MAX_FRAME + 1), "a frame of"),
        (frame(b"E"), "before negotiation"),
        (frame(b"O", b"\0\0\0\6"), "short negotiation"),
        (offer(actions=0x01), "does not let filters edit"),
        (offer(version=1), "does not let filters edit"),
        (offer() + frame(b"?"), "unknown command 0x3f"),
        (offer() + frame(b"L", b"Subject\0no end"), "without a name and a value"),
    ],
)
def test_malformed_input_is_an_error(talk, data, cause):
    with pytest.raises(ProtocolError, match=cause):
        talk(data)


NAMES = st.sampled_from([b"X-Spam-Flag", b"x-SPAM-flag", b"X-Nbfilter", b"SUBJECT", b"To"])
VALUES = st.sampled_from([b" a", b" a\n\tb", b" [SPAM] a", b" \xff", b" ", b"a", b"\t a", b""])


@given(st.lists(st.tuples(NAMES, VALUES), min_size=1), st.sampled_from(["", "[SPAM]"]))
def test_edits_give_the_same_header_as_stamping(fields, tag):
    raw = b"".join(b"%b:%b\n" % field for field in fields) + b"\nBody\n"
    conversation = Conversation(10**6)
    (message,) = messages(conversation.feed(offer() + content(raw)))
    edited = apply(fields, frames(conversation.edits(message, Stamp(OURS, tag))))
    assert edited == split(Stamp(OURS, tag).on(raw))[0]


def test_edits_leave_the_space_to_a_server_that_adds_it():
    conversation = Conversation(100)
    data = offer(options=0) + frame(b"L", strings(b"Subject", b"hi")) + frame(b"E")
    (message,) = messages(conversation.feed(data))
    edits = frames(conversation.edits(message, Stamp(OURS[:1], "[SPAM]")))
    assert edits == [(b"m", b"\0\0\0\1Subject\0[SPAM] hi\0"), (b"i", b"\0\0\0\0X-Spam-Flag\0YES\0")]


def outcome(pieces):
    conversation, events = Conversation(40), []
    try:
        for piece in pieces:
            events.extend(repr(event) for event in conversation.feed(piece))
    except ProtocolError as error:
        events.append(str(error))
    return events


FRAMES = st.builds(
    frame,
    st.sampled_from([bytes([command]) for command in b"DCMRTLLLNBBEEAKQ"]),
    st.lists(st.sampled_from([b"M", b"i", b"Subject", b"\0", b"\0", b"\n"])).map(b"".join),
)


@given(st.lists(FRAMES).map(b"".join), st.binary(max_size=8), st.integers(1, 30))
def test_how_input_is_cut_does_not_matter(valid, junk, step):
    data = offer() + valid + junk
    assert outcome(data[at : at + step] for at in range(0, len(data), step)) == outcome([data])


def test_the_probe_is_answered_as_it_expects(talk):
    question, start = wire.PROBE
    assert talk(question, is_report=bool)[0].startswith(start)
