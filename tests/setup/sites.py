"""Private mail servers for `setup` and `doctor` to look at. Nothing here names the host's own."""

import json
import re
import shutil
from contextlib import ExitStack

from harness.cli import run
from harness.daemon import Daemon
from harness.postfix import Postfix
from harness.servers import free_port, public_folder
from nbfilter.mailboxes.dovecot import share_spool
from nbfilter.setup import programs
from nbfilter.setup.changes import settle

SHOWQ = "# master.cf\nshowq unix n - n - - showq\n# main.cf\n"


class Site(ExitStack):
    """`config` is for Postfix. Nothing is started, and nbfilter's config names no listener."""

    def __init__(self, model_path, config="", *, dovecot=None, relay=None, settings=""):
        super().__init__()
        self.postfix, self.dovecot = Postfix(SHOWQ + config, relay=relay), dovecot
        self.state = public_folder()
        shutil.copy(model_path, self.state / "model.db")
        self.daemon = Daemon(self.state / "model.db")
        self.config_file = self.daemon.config_file
        self.callback(self.daemon.close)
        for folder in self.state, *self._folders():
            self.callback(shutil.rmtree, folder, ignore_errors=True)
        self.configure(settings)
        if dovecot:
            share_spool(self.state / "spool", "nogroup")  # Or setup would add a group to this host.

    def configure(self, settings):
        lines = [f'db = "{self.daemon.db}"', settings, "[setup]"]
        lines.append(f'postfix_config = "{self.postfix.folder}"')
        if self.dovecot:
            lines += ["[feedback]", f'dovecot_config = "{self.dovecot.config}"']
        else:
            lines.append('leave_alone = ["dovecot"]')
        self.config_file.write_text("\n".join([*lines, ""]))

    def run(self, *args, input=None, status=0):
        result = run("--config", self.config_file, *args, input=input)
        assert result.exit_code == status, result.output
        return result.output

    def files(self):
        """All config, by path."""
        found = {}
        for folder in self.config_file.parent, *self._folders():
            paths = [*folder.iterdir(), *folder.glob("nbfilter/**/*"), *folder.glob("conf.d/*")]
            found |= {p: p.read_bytes() for p in paths if p.is_file() and p.name != "log"}
        return found

    def postconf(self, *args):
        output = programs.run("postconf", "-c", self.postfix.folder, *args)
        for name in ("main.cf", "master.cf"):
            settle(self.postfix.folder / name)
        return output.strip()

    def _folders(self):
        return [server.folder for server in (self.postfix, self.dovecot) if server]


def listener(**keys):
    """A table for the config. A milter on a free port, unless the keys say otherwise."""
    keys = {"protocol": "milter", "listen": f"127.0.0.1:{free_port()}"} | keys
    return "[[listener]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items())


def lines_of(output, state):
    """Doctor's lines of one state, without their remedies."""
    return "\n".join(re.findall(rf"(?m)^{state} +(.*)", output))
