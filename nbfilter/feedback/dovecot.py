"""Dovecot's settings, Sieve scripts and hook, filled in for one site."""

import grp
import os
import re
import shlex
from importlib.resources import files
from pathlib import Path

from nbfilter.errors import ConfigError
from nbfilter.sources.folders import NAMES

VERSIONS = ("2.3", "2.4")
FOLDER = Path("/etc/dovecot/nbfilter")


def snippet(version: str = "2.3", folder: Path = FOLDER, junk: str = "Junk") -> str:
    heading = (
        f"# Dovecot {version}: file tagged mail in {junk}, and learn from moves in and out of it.\n"
        f"#   nbfilter config dovecot --version {version} --install"
        " > /etc/dovecot/conf.d/95-nbfilter.conf\n"
        # Without -c, sievec asks the running Dovecot, whose old settings lack the extensions.
        f"#   sievec -c /etc/dovecot/dovecot.conf {folder} && doveadm reload\n"
    )
    return heading + _filled(f"{version}.conf", FOLDER=str(folder), JUNK=_quoted(junk))


def install_scripts(folder: Path, spool: Path, junk: str, domain: str) -> None:
    for made in (folder, folder / "bin"):
        made.mkdir(parents=True, exist_ok=True)
        made.chmod(0o755)
    values = {
        "SPOOL": shlex.quote(str(spool)),
        "JUNK": _quoted(junk),
        "DOMAIN": f"@{domain}" if domain else "",
        "NOT_HAM": _not_ham(junk),
    }
    for name in ("junk.sieve", "mark-spam.sieve", "mark-ham.sieve", "bin/nbfilter-mark"):
        path = folder / name
        path.write_text(_filled(path.name, **values), encoding="utf-8")
        path.chmod(0o644 if path.suffix else 0o755)


def share_spool(spool: Path, group: str) -> None:
    """Let the mail user's group add marks, which only the owner of the state folder can list."""
    try:
        gid = grp.getgrnam(group).gr_gid
    except KeyError:
        raise ConfigError(
            f"there is no group {group}: give --group the group that Dovecot's mail runs as"
        ) from None
    if not spool.parent.is_dir():
        raise ConfigError(f"{spool.parent} does not exist: run `nbfilter init` first")
    state = spool.parent.stat()
    spool.mkdir(mode=0o700, exist_ok=True)
    # We are root here, in a folder that the daemon's user can write.
    descriptor = os.open(spool, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.fchown(descriptor, state.st_uid, gid)
        os.fchmod(descriptor, 0o730)
    finally:
        os.close(descriptor)
    spool.parent.chmod(state.st_mode | 0o001)


def _filled(name: str, **values: str) -> str:
    template = (files("nbfilter.feedback") / "dovecot_files" / name).read_text(encoding="utf-8")
    return re.sub("@([A-Z_]+)@", lambda match: values[match[1]], template)


def _not_ham(junk: str) -> str:
    """Each name between either separator. Sieve ignores the case of ASCII letters only."""
    names = ", ".join(NAMES[role] for role in ("trash", "junk", "drafts", "sent")).split(", ")
    capitals = [name.capitalize() for name in names if not name[0].isascii()]
    return ",\n    ".join(
        f"{_quoted(f'.{name}.')}, {_quoted(f'/{name}/')}"
        for name in dict.fromkeys([junk, *names, *capitals])
    )


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
