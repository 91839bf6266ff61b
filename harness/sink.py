"""A next hop that keeps what it is sent, and misbehaves on request."""

import contextlib
import re
import socket
import socketserver
import threading
from typing import NamedTuple

from harness.servers import wait_for

EXTENSIONS = (
    "PIPELINING",
    "SIZE 100000000",
    "8BITMIME",
    "SMTPUTF8",
    "DSN",
    "ENHANCEDSTATUSCODES",
    "XFORWARD NAME ADDR PROTO HELO SOURCE PORT IDENT",
)
HANG_UP = b"(hang up)"
SILENCE = b"(silence)"


class Delivery(NamedTuple):
    mail: bytes
    """The argument after `MAIL FROM:`, as it came."""
    recipients: list[bytes]
    data: bytes
    wire: bytes
    """The data before dots were unstuffed."""
    xforward: list[bytes]


class Sink:
    """`with Sink() as sink`, on `sink.port` or a Unix `path`; `sink.address` is for a config.

    `sink.answers` maps the start of a command to a reply, HANG_UP, SILENCE or a function that
    returns one. The end of data is `b"."`, or in LMTP `b".<recipient>"`; the greeting `b"220"`.
    """

    def __init__(self, *, lmtp=False, extensions=EXTENSIONS, port=0, path=None, tls=None):
        self.lmtp, self.extensions, self.tls = lmtp, extensions, tls
        self.answers = {}
        self.messages = []
        self.commands = []
        self.connections = []
        self._server = (_Unix if path else _Tcp)(str(path or "") or ("127.0.0.1", port), _Session)
        self._server.sink = self
        self.port = None if path else self._server.server_address[1]
        self.address = f"unix:{path}" if path else f"127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.hang_up()

    def hang_up(self):
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def wait(self, count, explain=lambda: ""):
        """All deliveries, once there are at least `count`."""
        wait_for(lambda: len(self.messages) >= count, explain)
        return list(self.messages)


class _Tcp(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024


class _Unix(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True


class _Session(socketserver.BaseRequestHandler):
    def handle(self):
        self.sink = self.server.sink
        if self.sink.port:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sink.connections.append(self.request)
        self.lines = self.request.makefile("rb")
        self.mail, self.recipients, self.xforward = None, [], []
        try:
            self.say(self.choose(b"220", b"220 sink.test"))
            while line := self.lines.readline():
                self.sink.commands.append(line := line.removesuffix(b"\r\n"))
                self.obey(line)
        except OSError:
            pass
        finally:
            self.sink.connections.remove(self.request)
            self.lines.close()
            self.request.close()

    def choose(self, line, usual):
        for start, reply in list(self.sink.answers.items()):
            if line.startswith(start):
                return (reply() if callable(reply) else reply) or usual
        return usual

    def say(self, reply):
        if reply == SILENCE:
            self.lines.read()
        if reply in (HANG_UP, SILENCE):
            raise ConnectionAbortedError
        self.request.sendall(reply + b"\r\n")

    def obey(self, line):
        verb, argument = line[:4].upper(), line.partition(b":")[2]
        reply = self.choose(line, self.usual_reply(verb))
        if reply.startswith(b"2"):
            if verb == b"MAIL":
                self.mail = argument
            elif verb == b"RCPT":
                self.recipients.append(argument)
            elif verb == b"XFOR":
                self.xforward += line.split()[1:]
            elif verb == b"RSET":
                self.mail, self.recipients, self.xforward = None, [], []
        self.say(reply)
        if reply.startswith(b"354"):
            self.receive()
        elif verb == b"STAR" and reply.startswith(b"220"):
            secured = self.sink.tls.wrap_socket(self.request, server_side=True)
            self.sink.connections[self.sink.connections.index(self.request)] = secured
            self.request, self.lines = secured, secured.makefile("rb")
        elif verb == b"QUIT":
            raise ConnectionAbortedError

    def usual_reply(self, verb):
        if verb == (b"LHLO" if self.sink.lmtp else b"EHLO"):
            offer = ["sink.test", *self.sink.extensions, *["STARTTLS"] * bool(self.sink.tls)]
            return "".join(f"250-{line}\r\n" for line in offer).encode() + b"250 HELP"
        if verb == b"MAIL":
            return b"250 2.1.0 Ok" if self.mail is None else b"503 5.5.1 Nested MAIL"
        if verb == b"RCPT":
            return b"503 5.5.1 Need MAIL" if self.mail is None else b"250 2.1.5 Ok"
        if verb == b"DATA":
            return b"354 Go on" if self.recipients else b"554 5.5.1 No valid recipients"
        if verb == b"STAR" and self.sink.tls:
            return b"220 2.0.0 Go on"
        if verb == b"QUIT":
            return b"221 2.0.0 Bye"
        return b"250 2.0.0 Ok" if verb in (b"XFOR", b"RSET", b"NOOP") else b"500 5.5.2 What?"

    def receive(self):
        # As lenient as the worst of servers: a dot after a bare LF ends the message too.
        lines = []
        while (line := self.lines.readline()) not in (b".\r\n", b".\n"):
            if not line:
                raise ConnectionAbortedError
            lines.append(line)
        wire = b"".join(lines)
        ends = [b"." + to for to in self.recipients] if self.sink.lmtp else [b"."]
        queued = b"250 2.0.0 Ok: queued as %d" % (len(self.sink.messages) + 1)
        replies = [self.choose(end, queued) for end in ends]
        outcomes = replies if self.sink.lmtp else replies * len(self.recipients)
        if taken := [to for to, r in zip(self.recipients, outcomes, strict=True) if r[:1] == b"2"]:
            data = re.sub(rb"\n\.", b"\n", b"\n" + wire)[1:]
            self.sink.messages.append(Delivery(self.mail, taken, data, wire, self.xforward))
        self.mail, self.recipients, self.xforward = None, [], []
        for reply in replies:
            self.say(reply)
