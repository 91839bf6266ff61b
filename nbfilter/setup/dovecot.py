"""Putting nbfilter into Dovecot's config and taking it out."""

import os
import re
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from nbfilter.config import Config
from nbfilter.errors import SetupError
from nbfilter.mailboxes.doveadm import SCHEME, Site, doveconf, read_site
from nbfilter.mailboxes.dovecot import (
    FILE,
    FOLDER,
    MARKS_GROUP,
    VERSIONS,
    not_in_force,
    scripts,
    share_spool,
    snippet,
)
from nbfilter.mailboxes.spool import spool_path
from nbfilter.setup import programs
from nbfilter.setup.changes import FileEdit, Stage, changed, read
from nbfilter.setup.postfix import Postfix
from nbfilter.setup.postfix_edits import LMTP_SOCKET

_LAST_FILE = "nbfilter.conf"
_HEADING = "# From `nbfilter setup`. Run it again when you change Dovecot's Sieve settings.\n"
_LMTP = """\
# Postfix hands over local users' mail here, so that Sieve can file spam.
service lmtp {{
  unix_listener {socket} {{
    mode = 0600
    user = {user}
  }}
}}
protocol lmtp {{
  auth_username_format = {bare_name}
}}
"""


class Dovecot:
    def __init__(self, config_file: str) -> None:
        self.site = read_site(config_file)
        self.file = Path(self.site.file)
        self.folder = self.file.with_name(FOLDER.name)
        """That of our scripts."""

    @classmethod
    def find(cls, config: Config) -> "Dovecot | None":
        named = config.feedback.dovecot_config
        if "dovecot" in config.setup.leave_alone or not (named or programs.find("doveconf")):
            return None
        return cls(named)

    @property
    def obstacle(self) -> str:
        if self.site.version not in VERSIONS:
            return f"version {self.site.version} is not one of {' and '.join(VERSIONS)}"
        return "" if programs.find("sievec") else "it lacks the package dovecot-sieve"

    @property
    def has_system_users(self) -> bool:
        """And no others."""
        text = self._userdbs()
        is_passwd = re.search(r"^userdb passwd |driver = passwd\n", text)
        return bool(is_passwd) and "\nuserdb" not in text

    def reads_what_postfix_writes(self, postfix: Postfix) -> bool:
        """Whether a system user's inbox is the same place for both."""
        settings = self.site.block()
        keys = ("mail_location", "mail_inbox_path", "mail_path")
        place = next(filter(None, map(settings.get, keys)), "")
        place = re.sub(r"%h\b|%\{home\}", "~", re.sub(r"%[un]\b|%\{user[^}]*\}", "USER", place))
        inbox = re.sub(r"^.*:INBOX=|^\w+:", "", place).partition(":")[0]
        in_home = postfix.value("home_mailbox")
        written = f"~/{in_home}" if in_home else f"{postfix.value('mail_spool_directory')}/USER"
        return Path(inbox) == Path(written)

    def setting(self, name: str) -> str:
        """Also one that has its default value."""
        return doveconf(str(self.file), "-h", name).strip()

    def doveadm(self, *arguments: str) -> str:
        return programs.run("doveadm", "-c", self.file, *arguments)

    def speaks_lmtp(self) -> bool:
        return bool(re.search(r"\blmtp\b(?! = no)", doveconf(str(self.file), "protocols")))

    def is_running(self) -> bool:
        try:
            os.kill(int(read(Path(self.setting("base_dir"), "master.pid")) or ""), 0)
        except (OSError, ValueError):
            return False
        return True

    def sync_source(self) -> str:
        """Dovecot itself or, if it cannot list its users, the tree that holds their mail."""
        is_static = re.search(r"(?m)^userdb static |driver = static$", self._userdbs())
        listing = ("doveadm", "-c", str(self.file), "user", "*")
        if not is_static and (not self.is_running() or programs.succeeds(*listing)):
            return SCHEME
        settings = self.site.block()
        places = [settings.get(name, "") for name in ("mail_location", "mail_path", "mail_home")]
        trees = re.findall(r"(?:^|[\s:=])(/[\w./-]+)/%", " ".join([*places, self._userdbs()]))
        return next((tree for tree in trees if os.path.isdir(tree)), "")

    def users(self) -> list[str]:
        """Empty if it cannot list them."""
        with suppress(SetupError):
            return self.doveadm("user", "*").lower().split()
        return []

    def _userdbs(self) -> str:
        """From the text, because 2.3 gives them no names to tell them apart."""
        return "\n".join(re.findall(r"(?ms)^userdb\b.*?^\}", doveconf(str(self.file), "-n")))

    def settings_file(self) -> Path:
        """It must be read last, because in 2.3 a later setting replaces an earlier one."""
        usual, last = self.file.with_name("conf.d") / FILE.name, self.file.with_name(_LAST_FILE)
        for path in (usual, last):
            if path.exists():
                return path
        text = read(self.file) or ""
        includes = list(re.finditer(r"(?m)^!include(_try)? \S*conf\.d/\*\.conf\s*$", text))
        if not includes or any(path.name > usual.name for path in usual.parent.glob("*.conf")):
            return last
        for line in map(str.strip, text[includes[-1].end() :].splitlines()):
            name = line.removeprefix("!include_try ")
            if line and line[0] != "#" and (name == line or (self.file.parent / name).exists()):
                return last
        return usual

    def connecting(self, config: Config, filing: bool, lmtp_for: Postfix | None) -> Stage:
        spool, path = spool_path(config.state_dir), self.settings_file()
        group = _marks_group(spool)
        site = self._site_without(path)
        text = snippet(site, self.folder, group, config.daemon_user, filing)
        text = re.sub(r"\A(#.*\n)+", _HEADING, text)
        text += self._lmtp_settings(lmtp_for) if lmtp_for else ""
        stage = Stage("Dovecot", back=self.put_in_force)
        for script in scripts(site, spool, self.folder, (), config.feedback.domain):
            stage.changes += changed(*script)
        stage.changes += changed(path, text)
        main, include = read(self.file) or "", f"!include_try {_LAST_FILE}\n"
        if path.name == _LAST_FILE and include.strip() not in main:
            stage.changes += changed(self.file, main + "\n" * (not main.endswith("\n")) + include)
        if not _is_shared(spool):
            stage.actions.append(f"Let the group {group}, lent to Dovecot, add marks to {spool}.")

        def forward() -> None:
            if group == MARKS_GROUP and not programs.succeeds("getent", "group", group):
                programs.run("groupadd", "--system", group)
            share_spool(spool, group)
            if not self._uses_our_scripts() or not_in_force(read_site(str(self.file)), self.folder):
                raise SetupError(f"a later file replaces settings in {path}; include that one last")
            self.put_in_force()

        stage.forward = forward
        return stage

    def disconnecting(self, changes: list[FileEdit], wholly: bool) -> Stage:
        def forward() -> None:
            if wholly and self._uses_our_scripts():
                raise SetupError(f"Dovecot's own settings name {self.folder}; take those out")
            self.put_in_force()

        return Stage("Dovecot", changes, [], forward, self.put_in_force)

    def our_files(self) -> list[Path]:
        """Whether setup wrote them or `config dovecot --install`."""
        written = [script.path for script in scripts(self.site, Path(), self.folder)]
        paths = dict.fromkeys([self.settings_file(), *written, *self.folder.glob("*.sieve")])
        return [path for path in paths if path.exists()]

    def put_in_force(self) -> None:
        doveconf(str(self.file), "-n")
        for compiled in self.folder.glob("*.svbin"):
            compiled.unlink()
        for folder in (self.folder / "bin", self.folder):
            with suppress(OSError):
                folder.rmdir()
        if self._uses_our_scripts():
            for script in sorted(self.folder.glob("*.sieve")):
                programs.run("sievec", "-c", self.file, script)
                script.with_suffix(".svbin").chmod(0o644)
        if self.is_running():
            self.doveadm("reload")
            time.sleep(programs.RELOAD_SECONDS)

    def _site_without(self, ours: Path) -> Site:
        """Our settings repeat the site's lists, and would hide any later change to them."""
        if not ours.exists():
            return self.site
        with TemporaryDirectory() as scratch:
            for folder in dict.fromkeys([self.file.parent, ours.parent]):
                mirror = scratch / folder.relative_to(self.file.parent)
                mirror.mkdir(exist_ok=True)
                for path in set(folder.iterdir()) - {ours, ours.parent, self.file}:
                    (mirror / path.name).symlink_to(path)
            (scratch / ours.relative_to(self.file.parent)).touch()
            copy = shutil.copy(self.file, scratch)
            return read_site(copy)._replace(file=self.site.file)

    def _uses_our_scripts(self) -> bool:
        settings = doveconf(str(self.file), "-n")
        return bool(re.search(rf"{re.escape(str(self.folder))}/\S+\.sieve", settings))

    def _lmtp_settings(self, postfix: Postfix) -> str:
        return _LMTP.format(
            socket=Path(postfix.value("queue_directory"), LMTP_SOCKET),
            user=postfix.value("mail_owner"),
            bare_name="%Ln" if self.site.version == "2.3" else "%{user | username | lower}",
        )


def _is_shared(spool: Path) -> bool:
    return spool.is_dir() and bool(spool.stat().st_mode & stat.S_IWGRP)


def _marks_group(spool: Path) -> str:
    """A site that has chosen a group keeps it."""
    return spool.group() if _is_shared(spool) else MARKS_GROUP
