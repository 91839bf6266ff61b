"""The real Exim, run from unpacked packages because it cannot be installed beside Postfix.

apt-get download exim4-daemon-heavy libidn12 libmariadb3 libspf2-2 libnss-wrapper
for package in *.deb; do dpkg -x "$package" FOLDER; done
export NBFILTER_TEST_EXIM=FOLDER
"""

import os
import re
import shutil
import subprocess
from base64 import b64encode
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.servers import PATIENCE, public_folder

NOBODY = 65534

CONFIG = """\
primary_hostname = mx.example.test
spool_directory = {folder}
log_file_path = {folder}/%slog
keep_environment =
queue_only
# Or else it would ask the machine's resolver for the keys of signed mail.
acl_smtp_rcpt = accept control = dkim_disable_verify
acl_smtp_data = data
{main}
begin acl
data:
{acl}
  accept
begin authenticators
plain:
  driver = plaintext
  public_name = PLAIN
  server_condition = yes
  server_set_id = $auth2
"""


class Exim:
    """`with Exim(config) as exim`. As in the docs, an empty line parts main section and ACL."""

    def __init__(self, config):
        if not os.environ.get("NBFILTER_TEST_EXIM"):
            pytest.skip("NBFILTER_TEST_EXIM is not set: see harness/exim.py")
        if os.geteuid() != 0:
            pytest.skip("only root can start a private Exim")
        root = Path(os.environ["NBFILTER_TEST_EXIM"]).absolute()
        self.folder = public_folder()
        os.chown(self.folder, NOBODY, NOBODY)
        main, _, acl = config.partition("\n\n")
        files = {
            "config": CONFIG.format(folder=self.folder, main=main, acl=acl),
            # Exim insists on its own user, which only installing the package would create.
            "passwd": f"root:x:0:0::/:/bin/sh\nDebian-exim:x:{NOBODY}:{NOBODY}::/:/bin/false\n",
            "group": f"root:x:0:\nDebian-exim:x:{NOBODY}:\n",
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o644)
        self._command = [root / "usr/sbin/exim4", "-C", self.folder / "config"]
        self._environment = {
            "LD_LIBRARY_PATH": ":".join({str(p.parent) for p in root.glob("**/lib*.so*")}),
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_PASSWD": str(self.folder / "passwd"),
            "NSS_WRAPPER_GROUP": str(self.folder / "group"),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)

    def _run(self, *args):
        done = subprocess.run(
            [*self._command, *args],
            env=self._environment,
            capture_output=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextmanager
    def session(self, login=None, client=None):
        """A function that does what `send` does, for several messages on one connection."""
        address, helo = client or (None, "a.test")
        command = [*self._command, "-bs", *(["-oMa", address] if address else [])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=self._environment, **pipes) as exim:

            def ask(text):
                exim.stdin.write(text)
                exim.stdin.flush()
                while (line := exim.stdout.readline())[3:4] == b"-":
                    pass
                return line.decode().strip()

            def send(raw, recipients=("b@b.test",), sender="a@a.test"):
                named = [f"RCPT TO:<{recipient}>".encode() for recipient in recipients]
                for command in (f"MAIL FROM:<{sender}>".encode(), *named, b"DATA"):
                    ask(command + b"\r\n")
                reply = ask(re.sub(rb"(?m)^\.", b"..", raw).replace(b"\n", b"\r\n") + b".\r\n")
                queued = reply.partition("250 OK id=")[2]
                return reply, self._run("-Mvc", queued) if queued else None

            greeting = f"EHLO {helo}\r\n".encode()
            auth = [b"AUTH PLAIN %b\r\n" % b64encode(f"\0{login}\0x".encode())] if login else []
            for text in (b"", greeting, *auth):
                ask(text)
            yield send
            ask(b"QUIT\r\n")

    def send(self, raw, login=None, client=None, **envelope):
        """The SMTP reply to the message, and the message as it was queued, if it was.

        `client` is an address and a greeting.
        """
        with self.session(login, client) as send:
            return send(raw, **envelope)
