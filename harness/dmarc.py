"""The real OpenDKIM and OpenDMARC, set up by docs/senders.md, with a name server of their own."""

import base64
import random
import re
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import dkim
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from harness.servers import free_port, is_listening, program_for_root, wait_for

GUIDE = (Path(__file__).parents[1] / "docs/senders.md").read_text()
AUTHSERV_ID = "mx.example.com"
STRANGER = ("127.0.0.9", 0)
"""A client's address. Both programs take 127.0.0.1 for the site itself."""


class Checkers(NamedTuple):
    main_cf: str
    """Names port 10030 for nbfilter."""
    key: bytes

    def signed(self, raw, domain):
        raw = re.sub(rb"\r?\n", b"\r\n", raw)
        return dkim.sign(raw, b"s", domain.encode(), self.key) + raw


@contextmanager
def checkers(folder, domains):
    """Each of `domains` has a DKIM key and a DMARC record. No other name exists."""
    programs = {name: program_for_root(name) for name in ("opendkim", "opendmarc", "unshare")}
    key = rsa.generate_private_key(65537, 1024)
    public = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    record = f"v=DKIM1; p={base64.b64encode(public).decode()}"
    (folder / "keys").write_text("".join(f"s._domainkey.{d} {record}\n" for d in domains))
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (folder / "key").write_bytes(private)
    extra = {
        "opendkim": f"TestPublicKeys {folder}/keys\nRequireSafeKeys no\n"
        f"Domain example.test\nSelector s\nKeyFile {folder}/key\n",
        "opendmarc": "",
    }
    main_cf = _block("main.cf")
    with ExitStack() as stack:
        server = stack.enter_context(
            _name_server({f"_dmarc.{d}": "v=DMARC1; p=none" for d in domains})
        )
        (folder / "resolv.conf").write_text(f"nameserver {server}\n")
        for name, shown in (("opendkim", "8891"), ("opendmarc", "8893")):
            port = free_port()
            main_cf = main_cf.replace(shown, str(port))
            config = _block(f"/etc/{name}.conf").replace(shown, str(port))
            (folder / name).write_text(f"{config}{extra[name]}Background no\n")
            # OpenDMARC asks the system's resolver, so each gets a mount namespace of its own.
            script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
            command = [programs[name], "-x" if name == "opendkim" else "-c", folder / name]
            process = subprocess.Popen(
                [
                    programs["unshare"],
                    "--mount",
                    "sh",
                    "-c",
                    script,
                    folder / "resolv.conf",
                    *command,
                ]
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            wait_for(lambda: process.poll() is not None or is_listening(port))  # noqa: B023
            assert process.poll() is None, f"{name} did not start"
        yield Checkers(main_cf, private)


def _block(file):
    return re.search(rf"```\n(# {file}.*?)```", GUIDE, re.S)[1]


@contextmanager
def _name_server(texts):
    """Gives TXT records, on port 53 of a loopback address that is its own."""
    address = "127.53.{}.{}".format(*random.SystemRandom().choices(range(1, 255), k=2))

    def serve():
        while (asked := sock.recvfrom(512))[0]:
            sock.sendto(_answer(asked[0], texts), asked[1])

    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind((address, 53))
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield address
        finally:
            sock.sendto(b"", (address, 53))
            thread.join()


def _answer(query, texts):
    labels, at = [], 12
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size].decode().lower())
        at += 1 + size
    question = query[12 : at + 5]
    if not (text := texts.get(".".join(labels), "").encode()):
        return query[:2] + b"\x85\x83\0\1\0\0\0\0\0\0" + question
    record = b"\xc0\x0c\0\x10\0\1\0\0\0\0\0%c%c%b" % (len(text) + 1, len(text), text)
    return query[:2] + b"\x85\x80\0\1\0\1\0\0\0\0" + question + record
