"""Short conversations that show whether a listener or a next hop answers. They send no mail."""

import smtplib
import socket
import ssl
import struct
from contextlib import closing, suppress

from nbfilter.daemon.sockets import connect
from nbfilter.frontends.settings import Address, Listener, parse_address

TIMEOUT = 5.0
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class UnexpectedReply(OSError):
    """Something listens, but does not say what it should."""


def probe_listener(listener: Listener) -> None:
    """Raises OSError. A relay's next hop has its own probe, so only the greeting counts here."""
    address = parse_address(listener.listen)
    if isinstance(address, tuple):
        address = _LOOPBACK.get(address[0], address[0]), address[1]
    with connect(address, TIMEOUT) as sock, sock.makefile("rb") as replies:
        if listener.protocol == "milter":
            # Offer version 6, with every action and step; the filter answers with its choice.
            sock.sendall(struct.pack("!IcIII", 13, b"O", 6, 0x1FF, 0x1FFFFF))
            reply = replies.read(17)
            good, goodbye = reply[4:5] == b"O", struct.pack("!Ic", 1, b"Q")
        elif listener.protocol == "spamd":
            sock.sendall(b"PING SPAMC/1.5\r\n\r\n")
            reply = replies.readline(200)
            good, goodbye = b"PONG" in reply, b""
        else:
            reply = replies.readline(200)
            good, goodbye = reply.startswith(b"220"), b"QUIT\r\n"
        if not good:
            raise _unexpected(reply)
        with suppress(OSError):
            sock.sendall(goodbye)


def probe_next_hop(listener: Listener) -> None:
    """Raises OSError."""
    address = parse_address(listener.next_hop)
    lmtp = (listener.next_hop_protocol or listener.protocol) == "lmtp"
    with closing(_Client(address, lmtp)) as client:
        _expect(250, client.ehlo())
        if listener.next_hop_tls:
            client.starttls(context=ssl.create_default_context(cafile=listener.next_hop_ca or None))
        with suppress(OSError):
            client.quit()


class _Client(smtplib.SMTP):
    def __init__(self, address: Address, lmtp: bool) -> None:
        self._address = address
        self.ehlo_msg = "lhlo" if lmtp else "ehlo"
        # The name is for verifying a certificate; _get_socket decides where to connect.
        host = address[0] if isinstance(address, tuple) else "localhost"
        super().__init__(host, 1, local_hostname=socket.gethostname())

    def _get_socket(self, *_: object) -> socket.socket:
        return connect(self._address, TIMEOUT)


def _expect(wanted: int, reply: tuple[int, bytes]) -> None:
    if reply[0] != wanted:
        raise _unexpected(b"%d %s" % reply)


def _unexpected(reply: bytes) -> UnexpectedReply:
    text = reply.decode(errors="replace").strip()
    return UnexpectedReply(f"it said {text!r}" if text else "it closed the connection")
