"""nbfilter's LMTP proxy before the real Dovecot, set up as docs/servers.md says."""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import nbfilter
from harness.cli import run
from harness.daemon import Daemon
from harness.dovecot import Dovecot
from harness.servers import program_for_root, public_folder
from nbfilter.values import Selection


class MailServer(NamedTuple):
    daemon: Daemon
    dovecot: Dovecot

    def marks(self, user):
        with nbfilter.open(self.daemon.db) as model:
            return list(model.history(Selection(user=user, source="imapsieve")))


def connect(dovecot, state, *options, config=()):
    """Run the two commands of docs/servers.md, before Dovecot starts. Return what was printed."""
    scripts = dovecot.folder / "nbfilter"
    options = ["--install", "--group", "nogroup", "--dir", str(scripts), *options]
    config = config or ["--db", str(state / "model.db")]
    installed = run(*config, "config", "dovecot", "--dovecot-config", str(dovecot.config), *options)
    assert installed.exit_code == 0, installed.output
    dovecot.configure(installed.stdout)
    subprocess.run([program_for_root("sievec"), "-c", dovecot.config, scripts], check=True)
    return installed.stdout


@contextmanager
def mail_server(model_path, users, *, config="", extra=""):
    dovecot = Dovecot(users, extra=extra, sieve="")
    with ExitStack() as stack:
        folder = public_folder()
        stack.callback(shutil.rmtree, folder)
        state = folder / "state"
        state.mkdir(mode=0o750)
        shutil.copy(model_path, state / "model.db")
        daemon = Daemon(state / "model.db", config=config, protocol="lmtp")
        connect(dovecot, state, config=["--config", str(daemon.config_file)])
        stack.enter_context(dovecot)
        daemon.configure(config, next_hop=f"127.0.0.1:{dovecot.lmtp_port}")
        yield MailServer(stack.enter_context(daemon), dovecot)


def move_all(imap, source, target):
    imap.select(source)
    status, _ = imap.uid("MOVE", "1:*", target)
    assert status == "OK"
