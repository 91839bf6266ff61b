"""A private instance of the real Postfix."""

import os
import re
import shutil
import smtplib
import subprocess

from harness.servers import (
    PATIENCE,
    PrivateServer,
    free_port,
    program_for_root,
    public_folder,
    wait_for,
)

MAIN = """\
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = {folder}/log
maillog_file_prefixes = {folder}
myhostname = mx.example.test
mydestination =
mynetworks = 127.0.0.0/8
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
alias_maps =
alias_database =
smtp_dns_support_level = disabled
smtp_host_lookup = native
smtpd_peername_lookup = no
local_header_rewrite_clients =
in_flow_delay = 0
recipient_delimiter = +
message_size_limit = 70000000
mailbox_size_limit = 0
default_transport = {default_transport}
"""

MASTER = """\
smtp inet n - n - - smtpd
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
tlsmgr unix - - n 1000? 1 tlsmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
lmtp unix - - n - - lmtp
error unix - - n - - error
retry unix - - n - - error
discard unix - - n - - discard
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""

QUEUES = "active bounce corrupt defer deferred flush hold incoming maildrop private public trace"


class Postfix(PrivateServer):
    """`with Postfix(config, relay=sink.port) as postfix` takes mail on `postfix.port`.

    `config` is as the docs show it: main.cf lines, and master.cf entries after a comment that
    names master.cf (until one that names main.cf). Mail with no other route goes to the port
    `relay`, or is discarded.
    """

    def __init__(self, config="", *, relay=None):
        self._postconf = program_for_root("postconf")
        self.port = free_port()
        self.folder = public_folder()
        transport = f"smtp:[127.0.0.1]:{relay}" if relay else "discard"
        main = MAIN.format(folder=self.folder, default_transport=transport)
        texts = {"main": main, "master": ""}
        file = "main"
        for line in config.splitlines():
            if named := re.match(r"#.*\b(main|master)\.cf", line):
                file = named[1]
            texts[file] += line + "\n"
        own_smtpd = re.search(r"(?m)^smtp\s+inet", texts["master"])
        master = (MASTER.partition("\n")[2] if own_smtpd else MASTER) + texts["master"]
        master = re.sub(r"(?m)^smtp(?=\s+inet)", f"127.0.0.1:{self.port}", master)
        master = re.sub(r"(?m)^(\w\S*(?:[ \t]+\S+){3}[ \t]+)y", r"\1n", master)  # no chroot
        for name, text in (("main.cf", texts["main"]), ("master.cf", master)):
            (self.folder / name).write_text(text)
            os.utime(self.folder / name, (0, 0))  # Postfix waits for a fresh file to settle.
        (self.folder / "log").touch()
        (self.folder / "queue/pid").mkdir(parents=True)
        for name in ["data", *(f"queue/{queue}" for queue in QUEUES.split())]:
            (self.folder / name).mkdir()
            shutil.chown(self.folder / name, "postfix")

    def __enter__(self):
        query = [self._postconf, "-c", self.folder, "-h", "daemon_directory"]
        daemons = subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()
        return self._start([f"{daemons}/master", "-c", self.folder], self.port)

    def wait_for_log(self, pattern, count=1):
        """The matches of a regular expression in the log, once there are at least `count`."""
        wait_for(lambda: len(re.findall(pattern, self.log())) >= count, self.log)
        return re.findall(pattern, self.log())

    def connect(self):
        return smtplib.SMTP("127.0.0.1", self.port, "client.example.test", timeout=PATIENCE)

    def send(self, raw, recipients=("bob@example.test",), sender="alice@example.org", options=()):
        """As `smtplib.SMTP.sendmail`, which raises when the message is refused."""
        with self.connect() as client:
            return client.sendmail(sender, recipients, re.sub(rb"\r?\n", b"\r\n", raw), options)
