"""A private instance of the real Dovecot, 2.3 or 2.4, with LMTP, IMAP, Sieve and quotas."""

import imaplib
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from functools import cache

from harness.servers import (
    PATIENCE,
    PrivateServer,
    free_port,
    is_listening,
    program_for_root,
    public_folder,
    wait_for,
)

PASSWORD = "secret"

FILE_SPAM = """\
require ["fileinto", "mailbox"];
if header :is "X-Spam-Flag" "YES" {
  fileinto :create "Junk";
}
"""

CONFIG = """\
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
hostname = imap.example.test
protocols = imap lmtp
listen = 127.0.0.1
ssl = no
auth_failure_delay = 0
mail_fsync = never
postmaster_address = postmaster@example.test
namespace inbox {{
  inbox = yes
{mailboxes}}}
service anvil {{
  chroot =
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap_port}
  }}
  inet_listener imaps {{
    port = 0
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
"""

OF_VERSION = {
    "2.3": """\
disable_plaintext_auth = no
mail_location = maildir:~/Maildir
mail_plugins = quota {plugins}
passdb {{
  driver = passwd-file
  args = {folder}/users
}}
userdb {{
  driver = passwd-file
  args = {folder}/users
  default_fields = uid=nobody gid=nogroup home={folder}/home/%u
}}
protocol lmtp {{
  mail_plugins = $mail_plugins sieve
}}
plugin {{
  quota = maildir
  quota_grace = 0
  sieve_before = {folder}/sieve/before.sieve
}}
""",
    "2.4": """\
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
auth_allow_cleartext = yes
mail_driver = maildir
mail_home = {folder}/home/%{{user}}
mail_path = ~/Maildir
mail_uid = nobody
mail_gid = nogroup
mail_plugins = quota {plugins}
passdb passwd-file {{
  passwd_file_path = {folder}/users
}}
userdb passwd-file {{
  passwd_file_path = {folder}/users
}}
protocol lmtp {{
  mail_plugins {{
    sieve = yes
  }}
}}
quota_storage_grace = 0
quota user {{
}}
sieve_script site {{
  type = before
  path = {folder}/sieve/before.sieve
}}
sieve_script personal {{
  path = ~/sieve
  active_path = ~/.dovecot.sieve
}}
""",
}
OVER_QUOTA = {"2.3": "userdb_quota_rule=*:bytes=1", "2.4": "userdb_quota_storage_size=1B"}

MAILBOX = "  mailbox {0} {{\n    auto = create\n    special_use = \\{0}\n  }}\n"


@cache
def version():
    return subprocess.check_output([program_for_root("dovecot"), "--version"], text=True)[:3]


class Dovecot(PrivateServer):
    """`with Dovecot(["bob@example.test"]) as dovecot`, on `lmtp_port` and `imap_port`.

    Mail belongs to the user `nobody`. The users in `full` are over quota. `extra` is appended to
    dovecot.conf, and `sieve` runs for every delivery. Files may be added to `folder` before `with`.
    `userdb` has settings for single users.
    """

    def __init__(self, users, *, full=(), extra="", sieve=FILE_SPAM, plugins="", userdb=None):
        self._program = program_for_root("dovecot")
        self.folder = public_folder()
        self.imap_port, self.lmtp_port = free_port(), free_port()
        self.config = self.folder / "dovecot.conf"
        mailboxes = "".join(map(MAILBOX.format, ("Junk", "Trash", "Archive", "Sent")))
        self.socket = self.folder / "run/doveadm-server"
        config = OF_VERSION[version()] + CONFIG
        self.config.write_text(config.format(**vars(self), mailboxes=mailboxes, plugins=plugins))
        self.configure(extra)
        quotas = dict.fromkeys(users, "") | dict.fromkeys(full, OVER_QUOTA[version()])
        for user, fields in (userdb or {}).items():
            quotas[user] = " ".join(f"userdb_{name}={value}" for name, value in fields.items())
        (self.folder / "users").write_text(
            "".join(f"{user}:{{PLAIN}}{PASSWORD}::::::{rule}\n" for user, rule in quotas.items())
        )
        for name in ("home", "sieve"):
            (self.folder / name).mkdir()
            shutil.chown(self.folder / name, "nobody")
        (self.folder / "sieve/before.sieve").write_text(sieve)
        (self.folder / "log").touch()

    def configure(self, settings):
        self.config.write_text(self.config.read_text() + settings)

    def __enter__(self):
        self._start([self._program, "-F", "-c", self.config], self.lmtp_port, process_group=0)
        wait_for(lambda: is_listening(self.imap_port), self.log)  # It binds one after the other.
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):  # Asked to stop, it would first sleep for a second.
            os.killpg(self.pid, signal.SIGKILL)
        super().__exit__()

    def maildir(self, user):
        return self.folder / "home" / user / "Maildir"

    def messages(self, user, mailbox="INBOX"):
        """What is on disk, oldest first."""
        folder = self.maildir(user) / ("" if mailbox == "INBOX" else f".{mailbox}")
        files = [*folder.glob("new/*"), *folder.glob("cur/*")]
        return [file.read_bytes() for file in sorted(files, key=lambda f: f.stat().st_mtime_ns)]

    def wait(self, count, user, mailbox="INBOX"):
        wait_for(lambda: len(self.messages(user, mailbox)) >= count, self.log)
        return self.messages(user, mailbox)

    def imap(self, user):
        client = imaplib.IMAP4("127.0.0.1", self.imap_port, timeout=PATIENCE)
        client.login(user, PASSWORD)
        return client
