"""A next hop that can be killed: it writes each message to a journal before it says 250."""

import asyncio
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from harness.servers import free_port, is_listening, wait_for

_OUR_HEADERS = re.compile(rb"(?:X-Spam-.*\n)*X-Nbfilter: verdict=(\w+).*\n")


class Arrival(NamedTuple):
    number: int
    verdict: str
    digest: str
    """Of what follows our headers."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class NextHop:
    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"

    def __enter__(self) -> "NextHop":
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def crash(self) -> None:
        self._kill()
        self._start()

    def _start(self) -> None:
        command = [sys.executable, "-m", __spec__.name, str(self._port), str(self._journal)]
        self._process = subprocess.Popen(command, cwd=Path(__file__).parents[1])
        wait_for(lambda: is_listening(self._port))

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def arrivals(self) -> list[Arrival]:
        rows = map(str.split, self._journal.read_text().splitlines())
        return [Arrival(int(number), verdict, found) for number, verdict, found in rows]


async def _serve(port: int, journal: int) -> None:
    async def session(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(b"220 next-hop.test\r\n")
        try:
            while line := await reader.readline():
                reply = b"250 Ok\r\n"
                if line.startswith(b"EHLO"):
                    reply = b"250-next-hop.test\r\n250-PIPELINING\r\n250 8BITMIME\r\n"
                elif line.startswith(b"RCPT"):
                    number = int(line.partition(b"<")[2].partition(b"@")[0])
                elif line.startswith(b"DATA"):
                    writer.write(b"354 Go on\r\n")
                    data = (await reader.readuntil(b"\r\n.\r\n"))[:-3].replace(b"\r\n.", b"\r\n")
                    ours = _OUR_HEADERS.match(data)
                    verdict, rest = (ours[1].decode(), data[ours.end() :]) if ours else ("-", b"")
                    os.write(journal, f"{number} {verdict} {digest(rest)}\n".encode())
                writer.write(reply)
        except (OSError, asyncio.IncompleteReadError):
            pass
        finally:
            writer.close()

    server = await asyncio.start_server(session, "127.0.0.1", port, limit=2**27, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(
        _serve(int(sys.argv[1]), os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_APPEND))
    )
