import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.spamd import request
from nbfilter.protocols import spamd as codec
from nbfilter.protocols.spamd import Refusal, Request, RequestReader, Status

RAW = b"Subject: hi\r\n\r\nBody\0\xff\r\n"
ZLIB = b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\n"


def read_in_steps(data, step, limit=1000):
    reader = RequestReader(limit)
    for at in range(0, len(data), step):
        if found := reader.feed(data[at : at + step]):
            return found
    return reader.finish()


@pytest.fixture(params=[10**9, 1], ids=["whole", "byte by byte"])
def read(request):
    return lambda data, **limit: read_in_steps(data, request.param, **limit)


@pytest.mark.parametrize("method", codec.METHODS[1:])
def test_each_method(read, method):
    found = read(request(method, RAW, "User: Bob@x", version="1.2"))
    assert (found.method, found.version, found.user, found.raw) == (method, "1.2", "Bob@x", RAW)


@pytest.mark.parametrize(
    "data",
    [
        request("CHECK", RAW, compress=True),
        request("CHECK", RAW) + b"\r\n",
        b"CHECK SPAMC/1.4\r\n\r\n" + RAW,
        b"CHECK SPAMC/1.5\nCONTENT-LENGTH:%d \nOther: x\n\n%b" % (len(RAW), RAW),
        ZLIB + zlib.compress(RAW) + b"\r\n",
    ],
)
def test_ways_to_send_one_message(read, data):
    assert read(data, limit=100).raw == RAW


@pytest.mark.parametrize("data", [b"PING SPAMC/1.2\r\n", b"PING SPAMC/1.5\r\n\r\n"])
def test_ping_needs_no_more_input(data):
    assert RequestReader(1).feed(data).method == "PING"


def test_a_length_ends_the_message_without_a_half_close():
    assert RequestReader(100).feed(request("CHECK", RAW)).raw == RAW
    assert RequestReader(100).feed(request("CHECK")).raw == b""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", "unknown request"),
        (b"SKIP SPAMC/1.5\r\n\r\n", "unknown request"),
        (b"\r\n\r\n", "unknown request"),
        (b"x" * 9000, "headers exceed"),
        (request("CHECK", RAW, "User: " + "x" * 9000), "headers exceed"),
        (request("CHECK", RAW, "no colon"), "malformed"),
        (request("CHECK", RAW, "content-length: 1"), "repeated"),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", "not a number"),
        ("CHECK SPAMC/1.5\r\nContent-length: ²\r\n\r\n".encode(), "not a number"),
        (b"CHECK SPAMC/1.5\r\nContent-length: %b\r\n\r\n" % (b"9" * 5000), "not a number"),
        (request("CHECK", RAW, "Compress: gzip"), "only compression"),
        (request("CHECK", RAW, "Compress: zlib"), "damaged"),
        (ZLIB + zlib.compress(RAW)[:-1], "compressed message was cut short"),
        (request("CHECK", RAW)[:-1], "request was cut short"),
        (b"CHECK SPAMC/1.5\r\n", "request was cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_requests(read, data, cause):
    with pytest.raises(Refusal, match=cause) as refusal:
        read(data)
    assert refusal.value.response().startswith(b"SPAMD/1.0 76 EX_PROTOCOL ")


@pytest.mark.parametrize(
    "encode",
    [
        lambda raw: request("CHECK", raw),
        lambda raw: request("CHECK", raw, compress=True),
        lambda raw: b"CHECK SPAMC/1.5\r\n\r\n" + raw,
    ],
)
def test_the_size_limit_is_exact(read, encode):
    assert read(encode(b"x" * 1000)).raw == b"x" * 1000
    with pytest.raises(Refusal) as refusal:
        read(encode(b"x" * 1001))
    assert refusal.value.status == Status.EX_DATAERR


def test_a_large_length_is_refused_before_the_message():
    with pytest.raises(Refusal, match="exceeds 10 bytes"):
        RequestReader(10).feed(b"CHECK SPAMC/1.5\r\nContent-length: 11\r\n\r\n")


def test_compressed_input_that_expands_to_nothing_is_limited_too(read):
    with pytest.raises(Refusal, match="exceeds"):
        read(ZLIB + b"\x78\x9c" + b"\0\0\0\xff\xff" * 300)


def test_a_bomb_is_not_expanded():
    bomb = request("CHECK", bytes(30_000_000), compress=True)
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match="exceeds"):
            RequestReader(100_000).feed(bomb)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@given(st.binary(), st.booleans(), st.integers(1, 50))
def test_any_message_arrives_as_sent(raw, compress, step):
    assert read_in_steps(request("PROCESS", raw, compress=compress), step, 10**6).raw == raw


PIECES = [b"\r\n", b"\n", b"\r", b":", b"3", b"Content-length: ", b"Compress: zlib", b"User: x"]


@given(st.lists(st.sampled_from([*PIECES, zlib.compress(b"abc")])), st.integers(1, 9))
def test_how_input_is_cut_does_not_matter(pieces, step):
    def outcome(step):
        try:
            return read_in_steps(b"CHECK SPAMC/1.5\r\n" + b"".join(pieces), step, 30)
        except Refusal as refusal:
            return refusal.response()

    assert outcome(step) == outcome(10**9)


@pytest.mark.parametrize(
    ("headers", "label"),
    [
        ({"message-class": "spam", "set": "local"}, "spam"),
        ({"message-class": "spam", "set": "local, remote"}, "spam"),
        ({"message-class": "Ham", "set": "local", "remove": "remote"}, "ham"),
        ({"remove": "local"}, None),
    ],
)
def test_what_tell_asks(headers, label):
    assert codec.label_told(Request("TELL", "1.5", headers, RAW)) == label


@pytest.mark.parametrize(
    "headers",
    [
        {"set": "local"},
        {"message-class": "eggs", "set": "local"},
        {"message-class": "spam", "set": "remote"},
        {"message-class": "spam", "set": "local", "remove": "local"},
    ],
)
def test_an_unclear_tell_is_refused(headers):
    with pytest.raises(Refusal):
        codec.label_told(Request("TELL", "1.5", headers, RAW))


@pytest.mark.parametrize(("version", "length"), [("1.2", b""), ("1.5", b"Content-length: 2\r\n")])
def test_a_report_has_a_length_from_version_1_3(version, length):
    response = codec.verdict_response(Request("REPORT", version, {}, b""), True, 6.0, 5.0, b"ok")
    assert response == b"SPAMD/1.1 0 EX_OK\r\n%bSpam: True ; 6.0 / 5.0\r\n\r\nok" % length
