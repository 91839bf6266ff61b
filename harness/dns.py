"""Debian's nsd on loopback as the whole of DNS, and mail that is signed with keys which it serves.

with NameServer(domain("bank.example", "192.0.2.1")) as server:
    with Daemon(model_path, dns=server.address) as daemon:
        daemon.send(received(signed(raw, "bank.example"), "192.0.2.1"), sender=...)
"""

import base64
import re
import socket
import subprocess
import threading
from contextlib import suppress
from functools import cache

import dkim
import dns.message
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from harness.servers import PrivateServer, free_port, program_for_root, public_folder, wait_for

_CONFIG = """\
server:
  ip-address: {host}@{port}
  username: ""
  database: ""
  zonesdir: {folder}
  logfile: {folder}/log
  pidfile: ""
  zonelistfile: {folder}/zones
  xfrdfile: ""
  xfrdir: {folder}
  rrl-ratelimit: 0
remote-control:
  control-enable: no
zone:
  name: "."
  zonefile: root
"""
_ROOT = "$TTL {ttl}\n. SOA ns.test. root.test. 1 3600 3600 3600 {ttl}\n. NS ns.test.\n"


class NameServer(PrivateServer):
    """Each of `zones` is lines of a zone file. No other name exists."""

    def __init__(self, *zones, ttl=300, host="127.0.0.1", port=None):
        self._nsd = program_for_root("nsd")
        self.host, self.port = host, port or free_port()
        self.address = f"{host}:{self.port}"
        self.folder = public_folder()
        (self.folder / "root").write_text(_ROOT.format(ttl=ttl) + "\n".join(zones) + "\n")
        (self.folder / "config").write_text(_CONFIG.format(**vars(self)))
        (self.folder / "log").touch()

    def __enter__(self):
        return self._start([self._nsd, "-d", "-c", self.folder / "config"], self.port, self.host)


class ListServer(PrivateServer):
    """Debian's rbldnsd. `lists` has the lines of each `ZONE:TYPE`."""

    def __init__(self, lists):
        self.host, self.port = "127.0.0.1", free_port()
        self._command = [program_for_root("rbldnsd"), "-n", "-b", f"{self.host}/{self.port}"]
        self.folder = public_folder()
        for number, (name, lines) in enumerate(lists.items()):
            (self.folder / str(number)).write_text(lines + "\n")
            self._command.append(f"{name}:{self.folder}/{number}")

    def __enter__(self):
        with (self.folder / "log").open("wb") as log:
            self._master = subprocess.Popen(self._command, stdout=log, stderr=log)
        wait_for(lambda: "started" in self.log() or self._master.poll() is not None)
        assert self._master.poll() is None, self.log()
        return self


class Resolver:
    """Stands before name servers, notes what is `asked`, and can be slow or deaf.

    `delay` gives the seconds for a name, or None to drop the question. `route` gives its server.
    """

    def __init__(self, server, delay=lambda name: 0, route=None):
        self.asked, self.delay = [], delay
        self._route = route or (lambda name: server)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", free_port()))
        self.address = "{}:{}".format(*self._socket.getsockname())
        self._thread = threading.Thread(target=self._listen, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()

    def _listen(self):
        while (packet := self._socket.recvfrom(4096))[0]:
            name = dns.message.from_wire(packet[0]).question[0].name.to_text(True)
            self.asked.append(name)
            if (seconds := self.delay(name)) is not None:
                timer = threading.Timer(seconds, self._pass_on, (self._route(name), *packet))
                timer.daemon = True
                timer.start()

    def _pass_on(self, server, question, client):
        with socket.socket(type=socket.SOCK_DGRAM) as upstream, suppress(OSError):
            upstream.settimeout(5)
            upstream.sendto(question, (server.host, server.port))
            self._socket.sendto(upstream.recv(65535), client)


def txt(name, text):
    strings = " ".join(f'"{text[at : at + 255]}"' for at in range(0, len(text), 255))
    return f"{name}. TXT {strings}\n"


def domain(name, *servers, dmarc="p=reject", rest="-all"):
    """A DKIM key for `signed`, SPF if there are `servers`, and DMARC unless that is None."""
    spf = " ".join(["v=spf1", *(f"ip{6 if ':' in one else 4}:{one}" for one in servers), rest])
    return (
        txt(f"s._domainkey.{name}", key_record())
        + (txt(name, spf) if servers else "")
        + (txt(f"_dmarc.{name}", f"v=DMARC1; {dmarc}") if dmarc else "")
    )


def signed(raw, domain, selector="s", **options):
    """With CRLF line ends. `options` are those of `dkim.sign`."""
    raw = re.sub(rb"\r?\n", b"\r\n", raw)
    options.setdefault("canonicalize", (b"relaxed", b"relaxed"))
    key = options.pop("privkey", None) or private_key()
    return dkim.sign(raw, selector.encode(), domain.encode(), key, **options) + raw


def received(raw, client, helo="mail.test", by="mx.test"):
    """Below the line that Postfix adds for this client."""
    line = f"Received: from {helo} (unknown [{client}])\r\n\tby {by} (Postfix) with ESMTP id 1\r\n"
    return line.encode() + re.sub(rb"\r?\n", b"\r\n", raw)


@cache
def _key():
    return rsa.generate_private_key(65537, 2048)


@cache
def private_key():
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return _key().private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


def key_record():
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    public = _key().public_key().public_bytes(serialization.Encoding.DER, form)
    return f"v=DKIM1; p={base64.b64encode(public).decode()}"
