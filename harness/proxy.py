"""The SMTP or LMTP proxy before a sink, and a client that sends exactly what it is told."""

import re
import socket
from contextlib import ExitStack

from harness.listening import Listening
from harness.servers import PATIENCE
from harness.sink import Sink
from nbfilter.decide.settings import Policy

MESSAGE = b"Subject: hi\r\n\r\nHello.\r\n"

_OURS = re.compile(
    rb"\A(?:X-Spam-Flag: YES\r\n)?X-Spam-Status: .*\r\nX-Spam-Level:.*\r\nX-Nbfilter: .*\r\n"
)


def unstamped(data):
    """The message below our headers, which must be there."""
    assert _OURS.match(data), data[:300]
    return _OURS.sub(b"", data)


class Proxy(Listening):
    """A message scores what its `N points` say, or else -10."""

    def __init__(self, protocol="smtp", *, sink=None, **settings):
        self.sink = sink or Sink(lmtp=settings.get("next_hop_protocol", protocol) == "lmtp")
        self._clients = ExitStack()
        super().__init__(protocol, **{"next_hop": self.sink.address} | settings)

    def tag_all_mail_of(self, *users):
        """Each by a threshold of their own, so that their copies differ."""
        policies = [Policy(user, tag=-20 - number) for number, user in enumerate(users)]
        self.configure(policies=policies)

    def points(self, excerpt):
        said = re.search(rb"([-\d.]+) points", excerpt.text)
        return float(said[1]) if said else -10.0

    def __enter__(self):
        self.sink.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        self._clients.close()
        try:
            super().__exit__()
        finally:
            self.sink.__exit__()

    def connect(self):
        sock = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        return self._clients.enter_context(Client(sock, self.listener.protocol == "lmtp"))

    def greeted(self):
        return self.connect().greet()


class Client:
    def __init__(self, sock, lmtp=False):
        self.sock, self.lmtp = sock, lmtp
        self._lines = sock.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._lines.close()
        self.sock.close()

    def reply(self):
        """Empty once the server has closed the connection."""
        reply = line = self._lines.readline()
        while line[3:4] == b"-":
            reply += (line := self._lines.readline())
        return reply

    def codes(self, count):
        return [int(self.reply()[:3]) for _ in range(count)]

    def ask(self, line):
        self.sock.sendall(line + b"\r\n")
        return self.reply()

    def code(self, line):
        return int(self.ask(line)[:3])

    def hello(self):
        return self.ask(b"LHLO client.test" if self.lmtp else b"EHLO client.test")

    def greet(self):
        assert self.codes(1) == [220]
        self.offer = self.hello()
        assert self.offer.startswith(b"250"), self.offer
        return self

    def secure(self, context):
        """After the 220 to STARTTLS."""
        self._lines.close()
        self.sock = context.wrap_socket(self.sock, server_hostname="localhost")
        self._lines = self.sock.makefile("rb")

    def envelope(self, *recipients, sender=b"<alice@example.org>"):
        """The codes of the replies to RCPT."""
        assert self.code(b"MAIL FROM:" + sender) == 250
        return [self.code(b"RCPT TO:" + to) for to in recipients or [b"<bob@example.test>"]]

    def data(self, wire=MESSAGE):
        """`wire` is sent as it is, and then the final dot."""
        assert self.code(b"DATA") == 354
        self.sock.sendall(wire + b".\r\n")

    def send(self, wire=MESSAGE, *recipients):
        """The codes of the replies after the dot."""
        accepted = self.envelope(*recipients).count(250)
        self.data(wire)
        return self.codes(accepted if self.lmtp else 1)

    def is_in_step(self):
        """No reply too many is on its way."""
        return self.ask(b"VRFY x").startswith(b"252")
