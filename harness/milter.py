"""The mail server's side of the milter protocol, as Postfix speaks it."""

import re
import socket
import struct

# Postfix 3.7's offer: every action and every option of version 6.
ALL_ACTIONS, ALL_OPTIONS = 0x1FF, 0x1FFFFF
SENDER = "alice@example.org"


def frame(command, data=b""):
    return struct.pack("!I", len(data) + 1) + command + data


def strings(*texts):
    return b"".join(text + b"\0" for text in texts)


def offer(version=6, actions=ALL_ACTIONS, options=ALL_OPTIONS):
    return frame(b"O", struct.pack("!III", version, actions, options))


def envelope(recipients=(b"bob@example.test",), login=b""):
    """From MAIL to DATA."""
    macros = strings(b"{auth_authen}", login) if login else b""
    mail = frame(b"D", b"M" + macros) + frame(b"M", strings(b"<%b>" % SENDER.encode(), b"SIZE=1"))
    return mail + b"".join(frame(b"R", strings(b"<%b>" % to)) for to in recipients) + frame(b"T")


def split(raw):
    """The header fields, as (name, all after the colon), and the body with CRLF line ends."""
    raw = re.sub(rb"\r?\n", b"\n", raw)
    fields, position = [], 0
    field = re.compile(rb"([!-9;-~]+)[ \t]*:([^\n]*(?:\n[ \t][^\n]*)*)\n?")
    while match := field.match(raw, position):
        fields.append((match[1], match[2].partition(b"\0")[0]))
        position = match.end()
    return fields, raw[position:].removeprefix(b"\n").replace(b"\n", b"\r\n")


def content(raw, queue_id=b"4F2A1"):
    """From the first header to the end of the message."""
    fields, body = split(raw)
    macros = strings(b"i", queue_id)
    frames = [frame(b"D", b"L" + macros) + frame(b"L", strings(*field)) for field in fields]
    frames += [frame(b"B", body[at : at + 65535]) for at in range(0, len(body), 65535)]
    return b"".join(frames) + frame(b"D", b"E" + macros) + frame(b"E")


def frames(data):
    """(command, data) of each frame."""
    found = []
    while data:
        end = 4 + int.from_bytes(data[:4])
        found.append((data[4:5], data[5:end]))
        data = data[end:]
    return found


def apply(fields, answer):
    """The header fields once the edits in `answer` are made."""
    fields = list(fields)
    for command, data in answer:
        if command in b"im":
            index, (name, value, _) = int.from_bytes(data[:4]), data[4:].split(b"\0")
            if command == b"i":
                fields.insert(index, (name, value))
            else:
                at = [i for i, (n, _) in enumerate(fields) if n.lower() == name.lower()][index - 1]
                fields[at : at + 1] = [(name, value)] * bool(value)
    return fields


class MilterClient:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self._input = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._input.close()
        self.socket.close()

    def ask(self, data):
        """The frames up to and including a decision; fewer if the connection is closed."""
        answer = []
        try:
            self.socket.sendall(data)
            while length := self._input.read(4):
                answer += frames(length + self._input.read(int.from_bytes(length)))
                if answer[-1][0] not in b"im-":
                    break
        except ConnectionError:
            pass
        return answer

    def negotiate(self):
        assert self.ask(offer())[0][0] == b"O"
        return self

    def send(self, raw, **details):
        answer = self.ask(envelope(**details))
        return self.ask(content(raw)) if answer == [(b"c", b"")] else answer
