"""Asking this host's Dovecot: for its settings, and for every user's mail in any format."""

import json
import os
import pwd
import re
import shutil
import socket
import subprocess
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from nbfilter.batches import batched
from nbfilter.errors import ConfigError, SourceError
from nbfilter.mailboxes.files import MAX_MESSAGE_BYTES
from nbfilter.mailboxes.folders import VIEWS, Item, Role, role_in

Place = tuple[str, ...]
"""The blocks around a setting, outermost first: `("namespace inbox", "mailbox Junk")`."""

SCHEME = "dovecot:"
COMMANDS = ("user", "fetch", "mailbox metadata get")
"""All that `sync` and `digest` ask. None changes any mail."""
SYNC_SOCKET = "login/nbfilter-sync"
"""In Dovecot's `base_dir`. The settings that we print add it, for a `sync` that is not root."""

_ROOT_SOCKET = "doveadm-server"
_BASE_DIR = "/run/dovecot"
_TIMEOUT_SECONDS = 600
_FETCH_MESSAGES = 500
_PEOPLE = range(1000, 60_000)
_SEE_LOG = "Dovecot's log has the cause"
# \1 itself goes first when escaping and last when unescaping.
_ESCAPES = ((b"\1", b"\0011"), (b"\0", b"\0010"), (b"\t", b"\1t"), (b"\r", b"\1r"), (b"\n", b"\1n"))


class Folder(NamedTuple):
    place: Place
    name: str
    """In full, with the namespace's prefix."""
    attributes: frozenset[str]
    """In lower case."""
    auto: str


class Site(NamedTuple):
    """The settings that differ from Dovecot's defaults."""

    version: str
    """Such as `2.3`."""
    file: str = ""
    """The config file; empty if nothing is known of the site."""
    blocks: dict[Place, dict[str, str]] = {}  # noqa: RUF012

    def block(self, *place: str) -> dict[str, str]:
        return self.blocks.get(place, {})

    def words(self, *place: str) -> list[str]:
        """Of the list with the last name. 2.4 shows a list on one line, or as a block."""
        listed = self.block(*place[:-1]).get(place[-1], "").replace(",", " ").split()
        return listed + [word for word, value in self.block(*place).items() if value == "yes"]

    @property
    def prefix(self) -> str:
        """Before the names of a user's own folders, such as `INBOX.`."""
        inboxes = (block for block in self.blocks.values() if block.get("inbox") == "yes")
        return next(inboxes, {}).get("prefix", "")

    def mailboxes(self) -> Iterator[Folder]:
        """Those that are declared for every user."""
        for place, block in self.blocks.items():
            if place and place[-1].startswith("mailbox "):
                space = self.block(*place[:-1])
                if space.get("type", "private") == "private":
                    name = block.get("name") or _unquoted(place[-1].partition(" ")[2])
                    attributes = frozenset(block.get("special_use", "").lower().split())
                    auto = block.get("auto", "no")
                    yield Folder(place, space.get("prefix", "") + name, attributes, auto)


def read_site(config_file: str = "") -> Site:
    """Of the given config file, or else of Dovecot's usual one."""
    text = doveconf(config_file, "-n")
    if not (heading := re.match(r"# (\d+\.\d+)[^:\n]*: (.*)", text)):
        raise ConfigError("doveconf does not name its version; use Dovecot 2.3 or 2.4")
    blocks: dict[Place, dict[str, str]] = {}
    place: Place = ()
    for line in map(str.strip, text.split("\n")):
        if setting := re.fullmatch(r"([^\s#]+) =\s*(.*)", line):
            blocks.setdefault(place, {})[setting[1]] = _unquoted(setting[2])
        elif line.endswith("{"):
            place = (*place, line[:-1].strip())
        elif line == "}":
            place = place[:-1]
    return Site(heading[1], heading[2], blocks)


def doveconf(config_file: str, *arguments: str) -> str:
    if not (program := shutil.which("doveconf", path=f"{os.environ.get('PATH', '')}:/usr/bin")):
        raise ConfigError("there is no doveconf on this host; run this where Dovecot is")
    command = [program, *(["-c", config_file] if config_file else []), *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise ConfigError(f"cannot read Dovecot's settings ({cause}); run as root, or mend them")
    return done.stdout


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch('".*"', text) else text


class RefusedError(SourceError):
    """Dovecot answered, but with a failure."""


class Doveadm:
    """Dovecot's doveadm socket, where one connection serves all users.

    A command is a line of fields. Its answer is a line of fields, and then `+` or `-` on another.
    This connects when it is first asked, and again after a failure.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._socket: socket.socket | None = None
        self._buffer = bytearray()
        self.attributes: dict[str, frozenset[str]] = {}
        """SPECIAL-USE by folder, which is the same for all users who have none of their own."""

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        self._buffer.clear()

    def logins(self, mask: str = "*") -> list[str]:
        """Without the host's own accounts, which a `passwd` userdb lists too."""
        try:
            logins = sorted(set(self._json(mask)["userList"]))
        except RefusedError:
            raise SourceError(
                f"Dovecot cannot list its users ({_SEE_LOG}): give it a userdb that can, such as "
                f"one with iterate_query, or name each user as {SCHEME}LOGIN"
            ) from None
        own = {
            account.pw_name: account.pw_dir
            for account in pwd.getpwall()
            if account.pw_uid not in _PEOPLE and account.pw_shell.endswith(("nologin", "false"))
        }
        return [one for one in logins if one not in own or self.entry(one).get("home") != own[one]]

    def entry(self, login: str) -> dict[str, str]:
        """What the userdb says of a user.

        Ask before reading any mail: 2.3 then keeps the last user's uid, and may look up no other.
        """
        try:
            entry: dict[str, str] = next(iter(self._json(login).values()))
        except RefusedError:
            raise RefusedError(f"Dovecot does not know the user {login}; check the name") from None
        return entry

    def rows(self, login: str, width: int, *command: str) -> Iterator[list[bytes]]:
        """Read all rows, or close the iterator, before asking anything else."""
        finished = False
        try:
            self._send("", login, *command)
            row: list[bytes] = []
            for field in self._line():
                if len(row) == width:
                    yield row
                    row = []
                row.append(field)
            status = b"".join(self._line())
            finished = True
        except OSError as error:
            cause = error.strerror or error
            raise SourceError(f"Dovecot stopped answering at {self.path}: {cause}") from None
        finally:
            if not finished:
                self.close()
        if status != b"+":
            raise RefusedError(f"Dovecot cannot read all the mail of {login}; {_SEE_LOG}")
        if len(row) == width and row != [b""]:
            yield row

    def _json(self, argument: str) -> Any:
        text = b"".join(field for (field,) in self.rows("", 1, "user", "--", argument))
        try:
            return json.loads(text.decode(errors="replace"))
        except ValueError:
            raise RefusedError("Dovecot's answer is not JSON") from None

    def _send(self, *fields: str) -> None:
        connection = self._socket or self._connect()
        connection.sendall(b"\t".join(_escaped(os.fsencode(field)) for field in fields) + b"\n")

    def _connect(self) -> socket.socket:
        self._socket = connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_TIMEOUT_SECONDS)
        try:
            connection.connect(self.path)
            connection.sendall(b"VERSION\tdoveadm-server\t1\t0\n")
            greeting = b"".join(self._line())
        except OSError as error:
            raise SourceError(
                f"cannot reach Dovecot at {self.path}: {error.strerror or error}; start Dovecot, "
                "and run as root or by nbfilter-sync.service"
            ) from None
        if greeting != b"+":
            raise SourceError(f"{self.path} wants a login; name a doveadm socket of mode 0600")
        return connection

    def _line(self) -> Iterator[bytes]:
        """Field by field, since one line can hold a whole folder."""
        buffer, searched = self._buffer, 0
        while True:
            end = buffer.find(b"\n", searched)
            last = end if end >= 0 else buffer.rfind(b"\t", searched)
            if last >= 0:
                fields = bytes(buffer[:last]).split(b"\t")
                del buffer[: last + 1]
                yield from (_unescaped(field) if b"\1" in field else field for field in fields)
                if end >= 0:
                    return
            del buffer[MAX_MESSAGE_BYTES:]
            searched = len(buffer)
            if not (self._socket and (received := self._socket.recv(1 << 18))):
                raise ConnectionError(f"it hung up; {_SEE_LOG}")
            buffer += received


class DovecotAccount:
    def __init__(self, doveadm: Doveadm, login: str) -> None:
        self.login = login
        self._doveadm = doveadm
        self._has_own_attributes = any("special_use" in key for key in doveadm.entry(login))

    def items(self, skip: Container[Role | None]) -> Iterator[Item]:
        return self._items(skip, "all")

    def with_header(self, name: str, text: str, since: float) -> Iterator[Item]:
        return self._items((), "since", str(int(since)), "header", name, text)

    def move_to_inbox(self, item: Item) -> None:
        box, uid = item.handle.split()
        try:
            list(
                self._doveadm.rows(self.login, 1, "move", "INBOX", "mailbox-guid", box, "uid", uid)
            )
        except RefusedError:
            raise SourceError(
                f"Dovecot did not move the mail of {self.login} ({_SEE_LOG}); run this as root"
            ) from None

    def _items(self, skip: Container[Role | None], *query: str) -> Iterator[Item]:
        attributes = {} if self._has_own_attributes else self._doveadm.attributes
        fields = "mailbox mailbox-guid uid flags date.received.unixtime"
        # A virtual folder's mail is listed under the folder that really holds it.
        folders: dict[bytes, list[list[bytes]]] = defaultdict(list)
        for row in self._doveadm.rows(self.login, 5, "fetch", fields, *query):
            folders[row[0]].append(row)
        for name, rows in folders.items():
            folder = name.decode(errors="replace")
            self._look_up(folder, attributes)
            role = role_in(folder, attributes)
            if role not in skip and not attributes[folder] & VIEWS:
                for _, box, uid, flags, arrived in rows:
                    # The time tells messages apart if Dovecot ever numbers a folder afresh.
                    handle = f"{box.decode()} {int(uid)}"
                    id = f"{handle} {int(arrived)}"
                    yield Item(folder, role, id, handle, _flags(flags), int(arrived))

    def fetch(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]:
        return self._fetch(items, "text")

    def glance(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]:
        return self._fetch(items, "hdr size.virtual")

    def _fetch(self, items: Sequence[Item], fields: str) -> Iterator[tuple[Item, bytes]]:
        boxes: dict[str, dict[bytes, Item]] = defaultdict(dict)
        for item in items:
            box, uid = item.handle.split()
            boxes[box][uid.encode()] = item
        for box, by_uid in boxes.items():
            for uids in batched(by_uid, _FETCH_MESSAGES):
                yield from self._portion(box, {uid: by_uid[uid] for uid in uids}, fields)

    def _portion(
        self, box: str, wanted: dict[bytes, Item], fields: str
    ) -> Iterator[tuple[Item, bytes]]:
        """A message that Dovecot cannot read comes out empty, and does not stop the others."""
        alone = len(wanted) == 1
        query = (f"uid {fields} uid", "mailbox-guid", box, "uid", b",".join(wanted).decode())
        try:
            for uid, *content, again in self._doveadm.rows(
                self.login, len(query[0].split()), "fetch", *query
            ):
                # Dovecot leaves out a field that fails, which shifts all that follow.
                if uid == again and uid in wanted and content[0]:
                    yield wanted.pop(uid), b"".join(content)
        except RefusedError:
            for uid, item in wanted.items():
                yield from [(item, b"")] if alone else self._portion(box, {uid: item}, fields)

    def _look_up(self, folder: str, attributes: dict[str, frozenset[str]]) -> None:
        """Add the attributes of a folder and of its parents."""
        for part in re.finditer("[^./]+", folder):
            if (name := folder[: part.end()]) not in attributes:
                query = ("mailbox metadata get", "--", name, "/private/specialuse")
                # A parent may be no folder at all, for this user.
                with suppress(*[] if name == folder else [RefusedError]):
                    found = b" ".join(row[0] for row in self._doveadm.rows(self.login, 1, *query))
                    attributes[name] = _flags(found)
        attributes.setdefault(folder, frozenset())


def find_accounts(
    doveadm: Doveadm, source: str, fail: Callable[[SourceError], None]
) -> list[DovecotAccount]:
    """`dovecot:[LOGIN][/SOCKET]`, where the login may hold `*`."""
    name = source.removeprefix(SCHEME).partition("/")[0]
    if not (logins := [name] if name and "*" not in name else doveadm.logins(name or "*")):
        raise SourceError(f"Dovecot lists no user for {source}; check its userdb")
    found = []
    with closing(doveadm):  # It would be idle while other sources are read.
        for login in logins:
            try:
                found.append(DovecotAccount(doveadm, login))
            except RefusedError as error:
                fail(error)
    return found


def find_socket(config_file: str = "") -> str:
    base = _BASE_DIR
    # The timer's sandbox hides the keys that doveconf wants to read.
    with suppress(*[] if config_file and os.geteuid() == 0 else [ConfigError]):
        base = doveconf(config_file, "-h", "base_dir").strip()
    return os.path.join(base, SYNC_SOCKET if os.geteuid() else _ROOT_SOCKET)


@lru_cache(maxsize=256)
def _flags(text: bytes) -> frozenset[str]:
    return frozenset(text.decode(errors="replace").lower().split())


def _escaped(field: bytes) -> bytes:
    for plain, escape in _ESCAPES:
        field = field.replace(plain, escape)
    return field


def _unescaped(field: bytes) -> bytes:
    for plain, escape in reversed(_ESCAPES):
        field = field.replace(escape, plain)
    return field


def socket_in(sources: Sequence[str], config_file: str) -> str:
    """The first that a source such as `dovecot:/SOCKET` names, or else this host's usual one."""
    named = (one[one.find("/") :] for one in sources if one.startswith(SCHEME) and "/" in one)
    return next(named, "") or find_socket(config_file)


def move_to_inbox(
    socket: str, user: str, domain: str, id: str, since: float
) -> tuple[bool, list[str]]:
    """Give a tagged message back. Returns whether it left Junk, and the folders that had it.

    `domain` is that of plain logins.
    """
    for login in dict.fromkeys([user, user.removesuffix(f"@{domain.lower()}")]):
        with closing(Doveadm(socket)) as doveadm:
            try:
                account = DovecotAccount(doveadm, login)
            except RefusedError:
                continue
            if copies := list(account.with_header("X-Nbfilter", f"id={id}", since)):
                junk = [item for item in copies if item.role == "junk"]
                for item in junk:
                    account.move_to_inbox(item)
                return bool(junk), [item.folder for item in copies]
    return False, []
