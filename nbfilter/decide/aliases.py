"""The mailboxes behind an address, found as virtual(5) and aliases(5) describe.

They are kept in any table that Postfix's `postmap` can ask, or in text files.

Only LMTP is told the mailbox. Elsewhere a user's own verdicts would not hold for their aliases.
An address that cannot be looked up stands for itself, and so never for another person.
"""

import logging
import os
import pwd
import re
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from nbfilter.errors import NbfilterError
from nbfilter.values import printable, user_id

# An address that leads to more names than this is a mailing list, and is judged as itself.
MAX_NAMES = 30
# For how many seconds an answer holds. A change to a file ends that at once.
LIFETIME = 60

_TOKEN = re.compile(r'\([^()]*\)|,|(?::include:\s*)?(?:"[^"]*"|[^\s,"(])+')
_NEVER_SPLIT = re.compile(r"postmaster|mailer-daemon|double-bounce|owner-.*|.+-request")
# Stands for the readers behind a command or an included list, who are not known.
_OTHERS = ""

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

Mailboxes = dict[str, list[str]]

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


AliasTable = FileTable | PostfixTable


class AliasTables(NamedTuple):
    virtual: Sequence[AliasTable]
    local: Sequence[AliasTable]
    """Postfix asks these after the virtual ones, and only for its local domains."""
    local_domains: Sequence[AliasTable]
    origin: str
    """The domain of names that have none."""
    mailboxes: Sequence[AliasTable] = ()

    @property
    def in_postfix(self) -> list[PostfixTable]:
        every = (*self.virtual, *self.local, *self.local_domains, *self.mailboxes)
        return list(dict.fromkeys(one for one in every if isinstance(one, PostfixTable)))

    def files(self) -> Iterator[str]:
        """Those that Postfix's tables name, and those that `postmap` may have made of them."""
        for table in self.in_postfix:
            for path in re.findall(r":(/[^\s,}]+)", table.name):
                yield from (path, f"{path}.db")


class Aliases:
    """Any thread may use it. Names are as `user_id` gives them."""

    def __init__(self, postfix: str, files: Sequence[str], delimiters: str, domain: str) -> None:
        self.are_possible = bool(postfix or files or delimiters.strip("+"))
        self._postfix, self._files = postfix, files
        self._delimiters, self._domain = delimiters, domain.lower()
        self._lock = threading.Lock()
        self._search: _Search | None = None

    def at_hand(self, users: Collection[str]) -> Mailboxes | None:
        """What `look_up` would give, unless it would have to read a table."""
        if not self.are_possible:
            return {user: [user] for user in users}
        search = self._search
        if search and search.is_current() and all(user in search.found for user in users):
            return {user: search.found[user] for user in users}
        return None

    def look_up(self, users: Collection[str], strict: bool = False) -> Mailboxes:
        """It may wait for a database. Many users at once take little longer than one.

        With `strict`, a table that fails now raises TableError.
        """
        if (found := self.at_hand(users)) is not None:
            return found
        with self._lock:
            search = None
            try:
                search = self._current()
                search.add(users)
            except TableError as error:
                if strict:
                    raise TableError(f"cannot look up aliases: {error}") from None
                log.warning("cannot look up aliases: %s", printable(str(error)))
            found = search.found if search else {}
            # A failure is remembered too, so that it does not delay every message.
            return {user: found.setdefault(user, [user]) for user in users}

    def leading_to(self, mailbox: str) -> list[str]:
        """Its aliases in files. Postfix's tables cannot be listed."""
        tables = find_tables("", self._files, self._domain)
        keys = (k for one in (*tables.virtual, *tables.local) for k in one if "+" not in k)
        names = {user_id(key, self._domain) for key in keys if not key.startswith("@")}
        return sorted(name for name, found in self.look_up(names).items() if mailbox in found)

    def _current(self) -> "_Search":
        if not (self._search and self._search.is_current()):
            files = [*self._files, *([f"{self._postfix}/main.cf"] if self._postfix else [])]
            versions = {file: _version(file) for file in files}
            tables = find_tables(self._postfix, self._files, self._domain)
            versions |= {file: _version(file) for file in tables.files()}
            self._search = _Search(tables, versions, self._delimiters, self._domain)
        return self._search


shared = cache(Aliases)
"""One for each set of arguments, so that all parts of a process share the answers."""


class _Search:
    """What the tables have said since one moment."""

    def __init__(
        self, tables: AliasTables, versions: dict[str, object], delimiters: str, domain: str
    ) -> None:
        self.found: Mailboxes = {}
        self._tables, self._versions, self._domain = tables, versions, domain
        self._detail = re.compile(f"[+{re.escape(delimiters)}]")
        self._ends = time.monotonic() + LIFETIME
        self._answers: dict[tuple[PostfixTable, str], str | None] = {}
        self._unasked: dict[PostfixTable, set[str]] = defaultdict(set)

    def is_current(self) -> bool:
        return time.monotonic() < self._ends and all(
            _version(file) == version for file, version in self._versions.items()
        )

    def add(self, users: Collection[str]) -> None:
        """Each round follows the aliases as far as is known, and then asks each table once."""
        while True:
            self._unasked.clear()
            found = {user: self._expand(user) for user in users if user not in self.found}
            if not self._unasked:
                return self.found.update(found)
            for table, keys in self._unasked.items():
                answers = table.find(keys)
                self._answers |= {(table, key): answers.get(key) for key in keys}

    def _expand(self, user: str) -> list[str]:
        # Each step is a name, and whether it has got as far as local delivery.
        steps, found = [(user, False)] * bool(user), []
        for name, is_local in steps:  # It grows.
            targets = self._targets(name, self._entry(name, is_local))
            is_end = not targets or name in targets or self._plain(name) in targets
            if (is_end and is_local) or _OTHERS in targets:
                found.append(self._mailbox(name))
            # Only mail for another domain goes back from local delivery to the virtual aliases.
            onward = [(one, is_local and self._is_local(one)) for one in targets if one]
            steps += dict.fromkeys(
                step for step in ([(name, True)] if is_end else onward) if step not in steps
            )
            if len(dict(steps)) > MAX_NAMES:
                return [user]
        return list(dict.fromkeys(found)) or [user]

    def _entry(self, name: str, is_local: bool) -> str:
        """Each key is tried in all tables before the next key is."""
        addresses, domain = [name, self._plain(name)], name.partition("@")[2]
        has_bare = self._is_local(name) or (domain == self._tables.origin and not is_local)
        bare = [one.partition("@")[0] for one in addresses if has_bare]
        for key in dict.fromkeys([*addresses, *bare, f"@{domain}"]):
            for table in self._tables.local if is_local else self._tables.virtual:
                is_shown = isinstance(table, FileTable) or (
                    key in bare if is_local else key == name or not table.is_pattern
                )
                if is_shown and (entry := self._value(table, key)) is not None:
                    return entry
        return ""

    def _targets(self, name: str, entry: str) -> list[str]:
        targets = []
        for token in _tokens(entry):
            if token.startswith(("|", ":")):
                targets.append(_OTHERS)
            elif token and not token.startswith("/"):  # A file has no verdicts.
                address = name.partition("@")[0] * token.startswith("@") + token.lower()
                targets.append(user_id(address.removesuffix("@localhost"), self._tables.origin))
        return targets[:MAX_NAMES]

    def _mailbox(self, name: str) -> str:
        """`mary-ann@` may have a mailbox. A local user has one mailbox in all local domains."""
        plain = self._plain(name)
        if plain != name and self._has(self._tables.mailboxes, name):
            return name
        if self._domain and self._is_local(name) and self._is_local(f"@{self._domain}"):
            return user_id(plain.partition("@")[0], self._domain)
        return plain

    def _plain(self, name: str) -> str:
        local_part, at, domain = name.partition("@")
        if _NEVER_SPLIT.fullmatch(local_part):
            return name
        return (self._detail.split(local_part)[0] or local_part) + at + domain

    def _is_local(self, name: str) -> bool:
        return self._has(self._tables.local_domains, name.partition("@")[2])

    def _has(self, tables: Sequence[AliasTable], key: str) -> bool:
        return any(self._value(table, key) is not None for table in tables)

    def _value(self, table: AliasTable, key: str) -> str | None:
        if isinstance(table, FileTable):
            return table.get(key)
        if (table, key) not in self._answers:
            self._unasked[table].add(key)
        return self._answers.get((table, key))


def _tokens(entry: str) -> Iterator[str]:
    """Its addresses, commands and files, without comments and display names."""
    for _, group in groupby(_TOKEN.findall(entry), ",".__eq__):
        tokens = [token for token in group if token[0] not in ",("]
        for token in [token for token in tokens if token[0] == "<"] or tokens:
            yield token.replace('"', "").strip("<>\\")


def _version(file: str) -> object:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size


def find_tables(folder: str, files: Sequence[str], domain: str) -> AliasTables:
    """`folder` is that of Postfix's main.cf, if it is to be asked. Raises TableError."""
    virtual, local = _read(files)
    if not folder:
        return AliasTables([virtual], [local], [FileTable({domain: ""})], domain)
    # Given no value, postconf still prints a line for it.
    lines = _run(["postconf", "-c", folder, "-xh", *_PARAMETERS.split()]).split("\n")
    virtuals, aliases, mailboxes, destinations, origins, transports = (
        LIST_ITEM.findall(line) for line in lines[:6]
    )

    def tables(names: Sequence[str]) -> list[PostfixTable]:
        return [PostfixTable(folder, name) for name in names if ":" in name]

    is_local = "".join(transports).partition(":")[0] == "local"
    destinations = _spelled_out(destinations) if is_local else []
    return AliasTables(
        [*tables(virtuals), virtual],
        [*tables(aliases if is_local else []), local],
        [FileTable({one.lower(): "" for one in ["", *destinations]}), *tables(destinations)],
        "".join(_spelled_out(origins)[:1]).lower(),
        tables(mailboxes),
    )


def _spelled_out(items: Sequence[str]) -> list[str]:
    """A path stands for the names in its file."""
    texts = (_COMMENT.sub("", _text(one)) if one.startswith("/") else one for one in items)
    return [token for text in texts for token in LIST_ITEM.findall(text)]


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
