"""Where aliases are kept: in any table that Postfix's `postmap` can ask, or in text files."""

import logging
import os
import pwd
import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nbfilter.errors import NbfilterError

LIST_ITEM = re.compile(r"(?:\$?\{(?:[^{}]|\{[^{}]*\})*\}|[^\s,{}])+")
"""Of a list in Postfix's config, where braces hold an item together."""

_SECONDS = 60
_PARAMETERS = (
    "virtual_alias_maps alias_maps virtual_mailbox_maps mydestination myorigin local_transport"
)
# Postfix shows these the whole address only.
_PATTERNS = ("regexp:", "pcre:", "tcp:", "socketmap:", "randmap:")
_COMMENT = re.compile(r"^[ \t]*#.*", re.M)
_CONTINUATION = re.compile(r"\s*\n[ \t]+")
_ENTRY = re.compile(r'^("[^"\n]+"|[^\s":]+)[ \t]*(:?)[ \t]*(.*)', re.M)

log = logging.getLogger("nbfilter")


class TableError(NbfilterError):
    pass


class FileTable(dict[str, str]):
    """The entries of files that are in the form of virtual(5), or of aliases(5)."""


class PostfixTable(NamedTuple):
    folder: str
    name: str
    """With its type, such as `pgsql:/etc/postfix/aliases.cf`."""

    @property
    def is_pattern(self) -> bool:
        return self.name.startswith(_PATTERNS)

    def find(self, keys: Collection[str], user: str = "", group: str = "") -> dict[str, str]:
        """Root can ask as `user`, who is then also in `group`."""
        # Only Postfix may use its proxymap service, so the table is opened directly.
        command = ["postmap", "-c", self.folder, "-q", "-", re.sub(r"\bproxy:", "", self.name)]
        lines = "".join(f"{key}\n" for key in keys if key.isprintable())
        found = (line.partition("\t") for line in _run(command, lines, user, group).split("\n"))
        return {key: value for key, _, value in found if key in keys}


Table = FileTable | PostfixTable


class Tables(NamedTuple):
    virtual: Sequence[Table]
    local: Sequence[Table]
    """Postfix asks these after the virtual ones, and only for its local domains."""
    local_domains: Sequence[Table]
    origin: str
    """The domain of names that have none."""
    mailboxes: Sequence[Table] = ()

    @property
    def in_postfix(self) -> list[PostfixTable]:
        every = (*self.virtual, *self.local, *self.local_domains, *self.mailboxes)
        return list(dict.fromkeys(one for one in every if isinstance(one, PostfixTable)))

    def files(self) -> Iterator[str]:
        """Those that Postfix's tables name, and those that `postmap` may have made of them."""
        for table in self.in_postfix:
            for path in re.findall(r":(/[^\s,}]+)", table.name):
                yield from (path, f"{path}.db")


def find_tables(folder: str, files: Sequence[str], domain: str) -> Tables:
    """`folder` is that of Postfix's main.cf, if it is to be asked. Raises TableError."""
    virtual, local = _read(files)
    if not folder:
        return Tables([virtual], [local], [FileTable({domain: ""})], domain)
    # Given no value, postconf still prints a line for it.
    lines = _run(["postconf", "-c", folder, "-xh", *_PARAMETERS.split()]).split("\n")
    virtuals, aliases, mailboxes, destinations, origins, transports = (
        LIST_ITEM.findall(line) for line in lines[:6]
    )

    def tables(names: Sequence[str]) -> list[PostfixTable]:
        return [PostfixTable(folder, name) for name in names if ":" in name]

    is_local = "".join(transports).partition(":")[0] == "local"
    destinations = _spelled_out(destinations) if is_local else []
    return Tables(
        [*tables(virtuals), virtual],
        [*tables(aliases if is_local else []), local],
        [FileTable({one.lower(): "" for one in ["", *destinations]}), *tables(destinations)],
        "".join(_spelled_out(origins)[:1]).lower(),
        tables(mailboxes),
    )


def _spelled_out(items: Sequence[str]) -> list[str]:
    """A path stands for the words in its file."""
    texts = (_COMMENT.sub("", _text(one)) if one.startswith("/") else one for one in items)
    return [word for text in texts for word in LIST_ITEM.findall(text)]


def _read(files: Sequence[str]) -> tuple[FileTable, FileTable]:
    virtual, local = FileTable(), FileTable()
    for text in map(_text, files):
        for name, colon, rest in _ENTRY.findall(_CONTINUATION.sub(" ", _COMMENT.sub("", text))):
            (local if colon else virtual).setdefault(name.strip('"').lower(), rest)
    return virtual, local


def _text(file: str) -> str:
    try:
        return Path(file).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        log.warning("cannot read %s, for aliases: %s", file, error.strerror)
        return ""


def _run(command: list[str], lines: str = "", user: str = "", group: str = "") -> str:
    identity: dict[str, Any] = {}
    if user:
        gid = pwd.getpwnam(user).pw_gid
        groups = [*os.getgrouplist(user, gid), *([group] if group else [])]
        identity = {"user": user, "group": gid, "extra_groups": groups}
    try:
        done = subprocess.run(
            command,
            input=lines,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={"PATH": f"{os.environ.get('PATH', '')}:/usr/local/sbin:/usr/sbin"},
            cwd="/",
            timeout=_SECONDS,
            **identity,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TableError(f"cannot run {command[0]}: {error}") from None
    # `postmap` also ends with 1 when it has found nothing.
    if done.returncode not in (0, 1) or " fatal: " in done.stderr:
        raise TableError(done.stderr.strip().partition("\n")[0] or f"{command[0]} was stopped")
    return str(done.stdout)
