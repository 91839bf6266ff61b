"""A spamd client that sends whatever it is given."""

import socket
import zlib


def request(method, raw=b"", *headers, version="1.5", compress=False):
    if compress:
        raw, headers = zlib.compress(raw), (*headers, "Compress: zlib")
    lines = [f"{method} SPAMC/{version}", *headers, f"Content-length: {len(raw)}", "", ""]
    return "\r\n".join(lines).encode() + raw


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def read_all(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def ask(port, data):
    with connect(port) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return read_all(connection)
