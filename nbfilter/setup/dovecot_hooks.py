"""For `doctor`: whether a user's move in Dovecot can reach the spool."""

import grp
import os
import pwd
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from nbfilter.errors import ConfigError, SourceError
from nbfilter.mailboxes.doveadm import Doveadm, find_socket
from nbfilter.mailboxes.doveconf import Site, read_site
from nbfilter.mailboxes.dovecot import HOOK
from nbfilter.mailboxes.dovecot_settings import MARKS_GROUP, not_in_force, pipe_folder
from nbfilter.setup.diagnosis import Diagnosis

_USERS_ASKED = 50
_AGAIN = "run `nbfilter config dovecot --install` again, as the manual's page on Dovecot shows"


class Writer(NamedTuple):
    """Whom Dovecot runs the hook as."""

    uid: int
    gid: int


def examine_hooks(spool: Path, config_file: str = "") -> Iterator[Diagnosis]:
    try:
        site = read_site(config_file)
    except ConfigError:
        site = Site("")
    if not (folder := _scripts_folder(site)):
        with suppress(OSError):
            yield from _closed_to_its_group(spool)
        return
    hook = pipe_folder(site, folder) / HOOK
    if not (folder / "mark.sieve").exists():
        yield Diagnosis("warn", "dovecot", "its scripts are of an earlier release", _AGAIN)
    elif lost := not_in_force(site, folder):
        text = f"moves teach nothing, as our value of {lost[0]} is not in force"
        yield Diagnosis("FAIL", "dovecot", text, f"{_AGAIN}; Dovecot must read that file last")
        return
    if not hook.exists() or f"file={shlex.quote(str(spool))}/" not in hook.read_text():
        yield Diagnosis("FAIL", "dovecot", f"{hook} does not write to {spool}", _AGAIN)
    elif os.geteuid():
        yield Diagnosis("warn", "dovecot", "cannot try the spool as Dovecot", "run doctor as root")
    else:
        yield from _try_writers(site, spool, config_file)


def _scripts_folder(site: Site) -> Path | None:
    values = (value for block in site.blocks.values() for value in block.values())
    folders = (Path(value.removeprefix("file:")).parent for value in values if "/" in value)
    ours = ("nbfilter-doveadm", f"bin/{HOOK}")
    return next((f for f in folders if any(os.path.isfile(f / name) for name in ours)), None)


def _closed_to_its_group(spool: Path) -> Iterator[Diagnosis]:
    """Without Dovecot's settings, a spool of another group still shows that it is shared."""
    own, state = spool.stat(), spool.parent.stat()
    if own.st_gid != state.st_gid and not (own.st_mode & 0o030 == 0o030 and state.st_mode & 0o001):
        yield Diagnosis("FAIL", "dovecot", f"Dovecot cannot write to {spool}", _AGAIN)


def _try_writers(site: Site, spool: Path, config_file: str) -> Iterator[Diagnosis]:
    lent = set(site.words("mail_access_groups"))
    groups = [g.gr_gid for g in grp.getgrall() if lent & {g.gr_name, str(g.gr_gid)}]
    writers = _writers(site, config_file)
    for uid, gid in writers:
        test = ["test", "-w", str(spool), "-a", "-x", str(spool)]
        if subprocess.run(test, user=uid, group=gid, extra_groups=groups, cwd="/").returncode:
            group = MARKS_GROUP if len(writers) > 1 else _group_name(gid)
            text = f"Dovecot cannot write to {spool} as user {uid} in group {gid}: marks are lost"
            yield Diagnosis("FAIL", "dovecot", text, f"{_AGAIN}, with `--group {group}`")
            return
    if writers:
        yield Diagnosis("ok", "dovecot", "users' moves can reach the spool")
    else:
        text = "cannot tell which user it reads mail as, to try the spool"
        yield Diagnosis("warn", "dovecot", text, "start Dovecot, or set mail_uid and mail_gid")


def _writers(site: Site, config_file: str) -> set[Writer]:
    """As Dovecot answers for its first users, or else as its settings say."""
    usual = {name: site.block().get(f"mail_{name}", "") for name in Writer._fields}
    for place, block in site.blocks.items():
        if place and place[0].startswith("userdb"):
            text = " ".join(f"{name}={value}" for name, value in block.items())
            usual |= dict(re.findall(r"\b([ug]id)(?::default)?=(\S+)", text))
    entries = [usual]
    with suppress(SourceError), closing(Doveadm(find_socket(config_file))) as doveadm:
        entries = [usual | doveadm.entry(login) for login in doveadm.logins()[:_USERS_ASKED]]
    writers = set()
    for entry in entries or [usual]:
        with suppress(KeyError):
            uid = entry["uid"]
            user = int(uid) if uid.isdigit() else pwd.getpwnam(uid).pw_uid
            writers.add(Writer(user, _gid(entry["gid"])))
    return writers


def _gid(group: str) -> int:
    return int(group) if group.isdigit() else grp.getgrnam(group).gr_gid


def _group_name(gid: int) -> str:
    return next((group.gr_name for group in grp.getgrall() if group.gr_gid == gid), str(gid))
