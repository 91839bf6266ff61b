"""The replies of an SMTP or LMTP server. A reply is its lines as bytes, each ending in CRLF."""

import re

MAX_REPLY_BYTES = 32 * 1024

_LINE = re.compile(rb"[2-5]\d\d(?:[ -].*)?")
_PLAIN_REPLY = re.compile(rb"[2-5]\d\d [^\r\n\0]{0,1000}\r\n")


class MalformedReply(ValueError):
    pass


class ReplyParser:
    """Takes the wire in chunks of any size."""

    def __init__(self) -> None:
        self._line = b""
        self._reply = b""

    @property
    def is_midway(self) -> bool:
        return bool(self._line or self._reply)

    def feed(self, chunk: bytes) -> list[bytes]:
        """The replies that are now complete."""
        if not (self._line or self._reply) and _PLAIN_REPLY.fullmatch(chunk):
            return [chunk]
        replies = []
        *lines, self._line = (self._line + chunk).split(b"\n")
        for line in lines:
            self._check_size(line)
            line = line.removesuffix(b"\r").replace(b"\r", b" ").replace(b"\0", b" ")
            if not _LINE.fullmatch(line) or not line.startswith(self._reply[:3]):
                raise MalformedReply(f"{line[:60]!r} is not a reply")
            self._reply += line + b"\r\n"
            if line[3:4] != b"-":
                replies.append(self._reply)
                self._reply = b""
        self._check_size(self._line)
        return replies

    def _check_size(self, line: bytes) -> None:
        if len(self._reply) + len(line) > MAX_REPLY_BYTES:
            raise MalformedReply("a reply is too long")


def is_success(reply: bytes) -> bool:
    return reply[:1] == b"2"


def extensions(ehlo_reply: bytes) -> dict[str, str]:
    """Keywords and their parameters, in upper case."""
    lines = ehlo_reply.upper().decode("ascii", "replace").split("\r\n")[1:-1]
    offers = (line[4:].partition(" ") for line in lines)
    return {keyword: parameters for keyword, _, parameters in offers}


def summary(reply: bytes) -> str:
    """The last line, for the log."""
    return reply[:-2].rpartition(b"\n")[2].decode("utf-8", "replace")
