"""Plain, blocking connections to a host and port or to a Unix socket, for commands."""

import smtplib
import socket

from nbfilter.values import Address


def connect(address: Address, timeout: float) -> socket.socket:
    if isinstance(address, tuple):
        return socket.create_connection(address, timeout)
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(timeout)
        sock.connect(address)
    except OSError:
        sock.close()
        raise
    return sock


class MailClient(smtplib.SMTP):
    """smtplib has Unix sockets for LMTP only."""

    def __init__(self, address: Address, lmtp: bool, timeout: float) -> None:
        self._address = address
        self.ehlo_msg = "lhlo" if lmtp else "ehlo"
        # The name is for verifying a certificate; _get_socket decides where to connect.
        host = address[0] if isinstance(address, tuple) else "localhost"
        super().__init__(host, 1, socket.gethostname(), timeout)

    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        return connect(self._address, timeout)
