"""One client for each protocol. Mail is encoded beforehand, so that latency is the server's."""

# mypy: allow-untyped-calls

import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import click

from benchmarks.peers.processes import HOST, PATIENCE
from benchmarks.speed import meter
from benchmarks.speed.bench import USER
from harness import milter, spamd

Send = Callable[[bytes], object]


class Client(NamedTuple):
    encode: Callable[[bytes], bytes]
    session: Callable[[], AbstractContextManager[Send]]

    def send_all(self, raws: Sequence[bytes]) -> meter.Cost:
        encoded = list(map(self.encode, raws))
        with self.session() as send:
            return meter.of_calls(send, encoded)


def connecting_each_time(send: Send, encode: Callable[[bytes], bytes] = bytes) -> Client:
    return Client(encode, lambda: nullcontext(send))


def smtp_kept(port: int, hello: bytes = b"EHLO") -> Client:
    return Client(_dot_stuffed, partial(_smtp_session, port, hello))


def smtp_fresh(port: int) -> Client:
    def send(data: bytes) -> None:
        with _smtp_session(port, b"EHLO") as transact:
            transact(data)

    return connecting_each_time(send, _dot_stuffed)


def milter_fresh(
    port: int, peer: tuple[str, str] | None = None, expected: bytes = b"X-Spam-Status"
) -> Client:
    """`peer` is the name and address of the mail server's own client."""
    offer, envelope = milter.offer(), milter.envelope([USER.encode()])
    if peer:
        name, address = map(str.encode, peer)
        connect = milter.frame(b"C", milter.strings(name) + b"4\0\0" + milter.strings(address))
        envelope = connect + milter.frame(b"H", milter.strings(name)) + envelope

    def send(content: bytes) -> None:
        with milter.MilterClient(port) as client:
            client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            client.ask(offer)
            client.ask(envelope)
            answer = client.ask(content)
            _expect(any(expected in data for _, data in answer), answer)

    return connecting_each_time(send, milter.content)


def spamd_check(port: int) -> Client:
    def send(request: bytes) -> None:
        answer = spamd.ask(port, request)
        _expect(b"\r\nSpam: " in answer, answer)

    return connecting_each_time(send, lambda raw: spamd.request("CHECK", raw, f"User: {USER}"))


@contextmanager
def _smtp_session(port: int, hello: bytes) -> Iterator[Send]:
    connection = socket.create_connection((HOST, port), PATIENCE)
    with connection, closing(connection.makefile("rb")) as replies:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

        def say(data: bytes, code: bytes = b"250") -> None:
            connection.sendall(data)
            while (reply := replies.readline())[3:4] == b"-":
                pass
            _expect(reply.startswith(code), reply)

        def transact(data: bytes) -> None:
            say(b"MAIL FROM:<ann@example.org>\r\n")
            say(b"RCPT TO:<%b>\r\n" % USER.encode())
            say(b"DATA\r\n", b"354")
            say(data)

        say(b"", b"220")
        say(hello + b" client.example\r\n")
        yield transact
        say(b"QUIT\r\n", b"221")


def _dot_stuffed(raw: bytes) -> bytes:
    lines = re.sub(rb"(?m)^\.", b"..", raw).removesuffix(b"\n")
    return lines.replace(b"\n", b"\r\n") + b"\r\n.\r\n"


def _expect(holds: bool, answer: object) -> None:
    if not holds:
        raise click.ClickException(f"a server gave the unexpected answer {answer!r}")
