"""Each target takes any bytes, and asserts what must hold whatever they are."""

import contextlib
import re
import zlib
from collections.abc import Callable
from typing import TypeVar

from harness.milter import frames
from nbfilter.mail import excerpt
from nbfilter.mail.html import PageReader
from nbfilter.mail.mime import attached_messages
from nbfilter.mail.stamp import OUR_HEADERS, Stamp
from nbfilter.protocols import spamd as spamd_codec
from nbfilter.protocols.milter_wire import Conversation, Message, ProtocolError
from nbfilter.protocols.smtp_wire import (
    END,
    DataDecoder,
    MalformedReply,
    ReplyParser,
    encode,
    extensions,
    parse_party,
    parse_xforward,
    summary,
    xforward_commands,
)

T = TypeVar("T")

# Small, so that inputs reach it.
MAX_MESSAGE = 400
OURS = [("X-Spam-Status", "No"), ("X-Nbfilter", "verdict=ham")]


def _however_cut(read: Callable[[list[bytes]], T], data: bytes) -> T:
    """What `read` makes of the input, which must not depend on the pieces that it arrives in."""
    step = 1 + zlib.crc32(data) % 7 + len(data) // 100
    whole = read([data])
    assert read([data[at : at + step] for at in range(0, len(data), step)]) == whole
    return whole


def milter(data: bytes) -> None:
    def read(pieces: list[bytes]) -> list[str]:
        conversation, seen = Conversation(MAX_MESSAGE, "spam@x".__eq__), []
        try:
            for piece in pieces:
                for event in conversation.feed(piece):
                    seen.append(repr(event))
                    if isinstance(event, Message):
                        _check_edits(conversation, event)
        except ProtocolError as error:
            seen.append(str(error))
        return seen

    _however_cut(read, data)


def _check_edits(conversation: Conversation, message: Message) -> None:
    assert len(message.raw) <= MAX_MESSAGE
    assert bool(message.raw) != bool(message.excess)
    assert message.envelope.login or not message.envelope.reports
    for command, edit in frames(conversation.edits(message, Stamp(OURS, "[SPAM]"))):
        name, value, rest = edit[4:].split(b"\0")
        assert command in (b"i", b"m") and not rest
        if name.lower() == b"subject":
            assert b"[SPAM]" in value
        else:
            assert name.decode().lower() in OUR_HEADERS and bool(value) == (command == b"i")


def spamd(data: bytes) -> None:
    def read(pieces: list[bytes]) -> spamd_codec.Request | None:
        reader = spamd_codec.RequestReader(MAX_MESSAGE)
        try:
            for piece in pieces:
                if request := reader.feed(piece):
                    return request
                assert reader.buffered <= MAX_MESSAGE
            return reader.finish()
        except spamd_codec.Refusal as refusal:
            assert re.fullmatch(rb"SPAMD/1.0 \d\d [ -~]+\r\n", refusal.response())
            return None

    if (request := _however_cut(read, data)) is None or request.method == "PING":
        return
    sent = re.split(rb"\n\r?\n", data, maxsplit=1)[1]
    if "content-length" in request.headers:
        sent = sent[: int(request.headers["content-length"])]
    assert request.raw == (zlib.decompress(sent) if "compress" in request.headers else sent)
    assert len(request.raw) <= MAX_MESSAGE and "\n" not in request.user
    with contextlib.suppress(spamd_codec.Refusal):
        spamd_codec.label_told(request)
    # The client puts its own copy of the body after the answer to HEADERS.
    head = spamd_codec.without_body(request.raw)
    assert Stamp(OURS).on(head) + request.raw[len(head) :] == Stamp(OURS).on(request.raw)


def smtp(data: bytes) -> None:
    _smtp_message(data)
    _smtp_replies(data)
    _smtp_arguments(data.decode("utf-8", "surrogateescape"))


def _smtp_message(data: bytes) -> None:
    def read(pieces: list[bytes]) -> tuple[bytes, bytes | None]:
        decoder, message = DataDecoder(), b""
        for count, piece in enumerate(pieces, 1):
            message += decoder.feed(piece)
            if decoder.rest is not None:
                return message, decoder.rest + b"".join(pieces[count:])
        return b"", None

    text, end, rest = (b"\r\n" + data).partition(b"\r\n.\r\n")
    expected = (text + b"\r\n").replace(b"\r\n.", b"\r\n")[2:], rest
    assert _however_cut(read, data) == (expected if end else (b"", None))
    wire = b"".join(encode(data))
    assert b"".join(encode(data, 16)) == wire
    # No next hop, however lenient, may see the end of the message early.
    assert not re.search(rb"(?:^|[\r\n])\.[\r\n]|(?<!\r)\n", wire)
    relayed, after = read([wire + END])
    assert after == b"" and relayed.translate(None, b"\r\n") == data.translate(None, b"\r\n")
    if data.endswith(b"\n") and not re.search(rb"(?<!\r)\n|\r(?!\n)", data):
        assert relayed == data


def _smtp_replies(data: bytes) -> None:
    def read(pieces: list[bytes]) -> list[bytes]:
        parser = ReplyParser()
        try:
            return [reply for piece in pieces for reply in parser.feed(piece)]
        except MalformedReply:
            return []

    for reply in _however_cut(read, data):
        assert re.fullmatch(rb"(\d{3}-[^\r\n\0]*\r\n)*\d{3}( [^\r\n\0]*)?\r\n", reply)
        assert len({line[:3] for line in reply.split(b"\r\n")[:-1]}) == 1
        extensions(reply)
        assert "\n" not in summary(reply)


def _smtp_arguments(argument: str) -> None:
    lines = []
    if party := parse_party("FROM:", argument):
        assert party.path in argument and party.declared_size >= 0
        lines.append(party.command("MAIL FROM:", {"SIZE"}))
    if attributes := parse_xforward(argument):
        lines += xforward_commands(attributes, "NAME ADDR HELO")
    for line in lines:
        assert re.fullmatch(rb"[^\r\n\0]+\r\n", line)


def mime(data: bytes) -> None:
    found = excerpt.read_excerpt(data)
    assert len(found.text) <= excerpt.MAX_TEXT_BYTES
    assert len(found.hidden_text) <= excerpt.MAX_HIDDEN_BYTES
    assert all(len(value) <= excerpt.MAX_FIELD_BYTES for value in found.fields.values())
    assert excerpt.read_excerpt(data, identify=False) == found._replace(key=b"", date=None)
    attached_messages(data)
    # A mark must find the message that was scored, after we and then a mailbox have handled it.
    if b"\r" not in data and re.match(rb"([!-9;-~]{1,200}:.*\n([ \t].*\n)*)+\n", data):
        for copy in (Stamp(OURS, "[SPAM]").on(data), data.replace(b"\n", b"\r\n")):
            again = excerpt.read_excerpt(copy)
            assert (again.key, again.fields) == (found.key, found.fields)


def stamp(data: bytes) -> None:
    result = Stamp(OURS).on(data)
    assert Stamp(OURS).on(result) == result
    header = re.split(rb"\n\r?\n", result.removeprefix(b"\xef\xbb\xbf"), maxsplit=1)[0]
    fields = [field.rstrip(b"\r\n") for field in re.split(rb"\n(?![ \t])", header)]
    names = "|".join(OUR_HEADERS).encode()
    ours = [field for field in fields if re.match(rb"(?i)(%b)[ \t]*:" % names, field)]
    assert ours == [f"{name}: {value}".encode() for name, value in OURS]
    assert result.endswith(b"".join(re.split(rb"\n\r?\n", data, maxsplit=1)[1:]))
    if not re.search(rb"(?i)" + names, data):
        # Stray lines that ours must follow get a line end, if they have none.
        restored = re.sub(rb"X-Spam-Status: No\r?\n.*\n", b"", result)
        assert restored in (data, data + b"\n", data + b"\r\n")
    tagged = Stamp(OURS, "[SPAM]").on(data)
    assert 0 < tagged.count(b"[SPAM]") == Stamp(OURS, "[SPAM]").on(tagged).count(b"[SPAM]")


def html(data: bytes) -> None:
    page = PageReader().read(data)
    assert all(host and host == host.lower() for _, host in page.anchors)
    "".join([page.visible, page.hidden, *(host for _, host in page.anchors)]).encode()
    if not re.search(rb"[<&\0]|^\xef\xbb\xbf|^\xff\xfe|^\xfe\xff", data):
        assert (page.visible.split(), page.hidden) == (data.decode(errors="replace").split(), "")
    # Nothing can hide the text that came before it.
    assert PageReader().read(b"seen<br>" + data).visible.split()[0] == "seen"


def css(data: bytes) -> None:
    """The same bytes as a sheet, as an element's style, and as a colour attribute."""
    quoted = data.replace(b'"', b"&quot;")
    sheet = b"<style>%b</style>" % data.replace(b"<", b"")
    page = b'<p class=a id=b><font color="%b">one</font><i style="%b">two</i>' % (quoted, quoted)
    visible, hidden, *_ = PageReader().read(sheet + page)
    # Styles only ever sort text: none is lost, and none is both seen and hidden.
    assert all((word in visible) != (word in hidden) for word in ("one", "two"))


TARGETS = {target.__name__: target for target in (milter, spamd, smtp, mime, stamp, html, css)}
