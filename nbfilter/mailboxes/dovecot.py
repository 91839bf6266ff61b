"""The Sieve scripts and the hook that connect Dovecot, filled in for one site."""

import grp
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from nbfilter.errors import ConfigError
from nbfilter.mailboxes.doveadm import COMMANDS
from nbfilter.mailboxes.doveconf import Site
from nbfilter.mailboxes.dovecot_settings import FOLDER, pipe_folder, quoted
from nbfilter.mailboxes.folders import NAMES
from nbfilter.ownership import owner_of

HOOK = "nbfilter-mark"
_SERVERS = ("/usr/lib/dovecot", "/usr/libexec/dovecot", "/usr/local/libexec/dovecot")


class Script(NamedTuple):
    path: Path
    text: str
    mode: int


def scripts(
    site: Site, spool: Path, folder: Path = FOLDER, junk: Sequence[str] = (), domain: str = ""
) -> list[Script]:
    """`junk` has the full names of Junk folders that Dovecot and the usual names do not tell."""
    libexec = (site.block().get("libexec_dir", ""), *_SERVERS)
    servers = [f"{each}/doveadm-server" for each in libexec if each]
    allowed = [f"/{name}=yes" for name in COMMANDS]
    if site.version == "2.3":
        allowed = [f"={','.join(COMMANDS)}"]
    values = {
        "SPOOL": shlex.quote(str(spool)),
        "DOMAIN": f"@{domain}" if domain else "",
        "FILE": _filing(site, junk),
        "TO_JUNK": _is_junk("${to}", junk),
        "FROM_JUNK": _is_junk("${from}", junk),
        "TO_SILENT": _is_silent(site, "${to}", junk),
        "SERVER": shlex.quote(next(filter(os.path.exists, servers), servers[0])),
        "ALLOWED": " ".join(
            f"-o {shlex.quote(f'doveadm_allowed_commands{one}')}" for one in allowed
        ),
    }
    paths = [folder / name for name in ("junk.sieve", "mark.sieve", "nbfilter-doveadm")]
    return [
        Script(path, _filled(path.name, values), 0o644 if path.suffix else 0o755)
        for path in (*paths, pipe_folder(site, folder) / HOOK)
    ]


def install(scripts: Iterable[Script]) -> None:
    for path, text, mode in scripts:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        path.write_text(text, encoding="utf-8")
        path.chmod(mode)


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
    owner = owner_of(spool)
    with ExitStack() as opened:
        with owner.acting():
            state = os.open(spool.parent, os.O_RDONLY | os.O_DIRECTORY)
            opened.callback(os.close, state)
            # This fails unless the folder is that user's, and not one that a link leads to.
            os.fchmod(state, (status := os.fstat(state)).st_mode | 0o001)
            with suppress(FileExistsError):
                os.mkdir(spool.name, 0o700, dir_fd=state)
            marks = os.open(spool.name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=state)
            opened.callback(os.close, marks)
        os.fchown(marks, status.st_uid, gid)
        os.fchmod(marks, 0o730)


def _filled(name: str, values: dict[str, str]) -> str:
    template = (files("nbfilter.mailboxes") / "dovecot_files" / name).read_text(encoding="utf-8")
    return re.sub("@([A-Z_]+)@", lambda match: values[match[1]], template)


def _filing(site: Site, junk: Sequence[str]) -> str:
    """The first Junk folder that the user has; failing that, a new one."""
    declared = [box for box in site.mailboxes() if "\\junk" in box.attributes]
    # Of the many names that some sites declare, the one that they create is the main one.
    created = [box.name for box in declared if box.auto != "no"]
    usual = [site.prefix + name for name in ("Junk", "Spam")]
    names = [box.name for box in declared]
    new = quoted([*junk, *created, *(name for name in usual if name in names), *names, *usual][0])

    def into(name: str) -> tuple[str, str]:
        return f"mailboxexists {quoted(name)}", quoted(name)

    choices = [
        *map(into, dict.fromkeys([*junk, *created])),
        ('specialuse_exists "\\\\Junk"', f':specialuse "\\\\Junk" {new}'),
        *map(into, usual),
    ]
    branches = " els".join(f"if {test} {{\n    fileinto {to};\n  }}" for test, to in choices)
    return f"  {branches} else {{\n    fileinto :create {new};\n  }}"


def _is_junk(mailbox: str, junk: Sequence[str]) -> str:
    """By attribute or, if it has none, by the last part of its name."""
    others = _has_attribute(mailbox, "Trash", "Drafts", "Sent", "Archive")
    named = _contains([f".{mailbox}|", f"/{mailbox}|"], [*junk, *NAMES["junk"]], ".{}|", "/{}|")
    return f"anyof ({_has_attribute(mailbox, 'Junk')}, allof ({named}, not {others}))"


def _is_silent(site: Site, mailbox: str, junk: Sequence[str]) -> str:
    """By attribute, or by any part of its name: Sieve cannot ask for a parent's attribute."""
    silent = {"\\junk", "\\trash", "\\drafts", "\\sent"}
    names = [*junk, *(box.name for box in site.mailboxes() if box.attributes & silent)]
    names += [*NAMES["trash"], *NAMES["junk"], *NAMES["drafts"], *NAMES["sent"]]
    named = _contains([f".{mailbox}.", f"/{mailbox}/"], names, ".{}.", "/{}/")
    return f"anyof ({_has_attribute(mailbox, 'Trash', 'Drafts', 'Sent')}, {named})"


def _has_attribute(mailbox: str, *attributes: str) -> str:
    tests = (f'specialuse_exists "{mailbox}" "\\\\{attribute}"' for attribute in attributes)
    return f"anyof ({', '.join(tests)})"


def _contains(texts: list[str], names: list[str], *forms: str) -> str:
    """Sieve can ignore the case of ASCII letters only, so the others are spelled each way."""
    names = [name.replace(" ", gap) for name in names for gap in (" -_" if name.isascii() else " ")]
    names += [name.replace("_", "") for name in names]
    spellings = {
        spelling.encode().lower(): spelling
        for name in names
        for spelling in (name, name.capitalize(), name.title(), name.upper())
    }
    keys = ",\n    ".join(
        ", ".join(quoted(form.format(name)) for form in forms) for name in spellings.values()
    )
    # Dovecot 2.3 compares strings by letter case unless it is told otherwise.
    test = f'string :comparator "i;ascii-casemap" :contains [{", ".join(map(quoted, texts))}]'
    return f"{test} [\n    {keys}\n  ]"
