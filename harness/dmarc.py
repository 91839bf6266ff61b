"""The real OpenDKIM and OpenDMARC, set up by the manual, with a name server of their own."""

import random
import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from harness.dns import NameServer, domain, key_record, private_key, signed
from harness.manual import examples
from harness.servers import free_port, is_listening, program_for_root, wait_for

SHOWN = examples("senders.md", "Other servers' results")
AUTHSERV_ID = "mx.example.com"
STRANGER = ("127.0.0.9", 0)
"""A client's address. Both programs take 127.0.0.1 for the site itself."""


class Checkers(NamedTuple):
    main_cf: str
    """Names port 10030 for nbfilter."""
    dns: str
    """The address of their name server."""

    signed = staticmethod(signed)


@contextmanager
def checkers(folder, domains, zone=""):
    """Each of `domains` has a DKIM key and a DMARC record, unless a whole `zone` is given."""
    programs = {name: program_for_root(name) for name in ("opendkim", "opendmarc", "unshare")}
    (folder / "keys").write_text("".join(f"s._domainkey.{d} {key_record()}\n" for d in domains))
    (folder / "key").write_bytes(private_key())
    extra = {
        "opendkim": f"TestPublicKeys {folder}/keys\nRequireSafeKeys no\n"
        f"Domain example.test\nSelector s\nKeyFile {folder}/key\n",
        "opendmarc": "",
    }
    main_cf = _block("main.cf")
    with ExitStack() as stack:
        zone = zone or "".join(domain(name, dmarc="p=none") for name in domains)
        # OpenDMARC knows no port but 53.
        host = "127.53.{}.{}".format(*random.SystemRandom().choices(range(1, 255), k=2))
        server = stack.enter_context(NameServer(zone, host=host, port=53))
        (folder / "resolv.conf").write_text(f"nameserver {host}\n")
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
        yield Checkers(main_cf, server.address)


def _block(file):
    return next(block for block in SHOWN if block.startswith(f"# {file}"))
