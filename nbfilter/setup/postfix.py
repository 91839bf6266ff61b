"""This host's Postfix as its own tools show it, with its filters and its tables of aliases."""

import json
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from nbfilter.config import Config, SetupSettings
from nbfilter.daemon.health import StatusFile
from nbfilter.decide.aliases import LIST_ITEM, TableError, find_tables
from nbfilter.errors import SetupError
from nbfilter.protocols.settings import Listener, is_loopback
from nbfilter.setup import programs
from nbfilter.setup.changes import read
from nbfilter.setup.programs import greeting

FILTERS = ("smtpd_proxy_filter", "content_filter")
DELIVERIES = ("virtual_transport", "mailbox_transport", "local_transport")

_SUBMISSION = ("submission", "submissions", "smtps", "465", "587")

# 11332 is rspamd's port.
_RSPAMD = re.compile(r"rspamd|:11332\b", re.I)
_RSPAMD_VERDICTS = ("reject", "add_header", "rewrite_subject", "quarantine", "discard")
_SPAM_FILTER = re.compile(r"spam|amavis|mimedefang|bogofilter|:11332\b", re.I)


class Service(NamedTuple):
    """An entry of master.cf."""

    key: str
    """Such as `smtp/inet`."""
    chroot: bool
    command: str
    options: dict[str, str]
    """Its `-o` settings, with `$name` expanded."""

    @property
    def address(self) -> tuple[str, str]:
        """The host, which may be empty, and the port of an inet service."""
        host, _, port = self.key.rpartition("/")[0].rpartition(":")
        return host.strip("[]"), port

    @property
    def is_inner(self) -> bool:
        """It takes mail back from a filter, so it must not send it to one."""
        is_local = self.key.endswith("/unix") or is_loopback(self.address[0])
        is_unfiltered = "" in map(self.options.get, FILTERS)
        return self.command == "smtpd" and is_local and is_unfiltered

    @property
    def is_entrance(self) -> bool:
        """It takes mail from strangers."""
        return self.command == "smtpd" and not self.is_inner and self.address[1] not in _SUBMISSION


class Route(NamedTuple):
    """A setting that sends mail to a listener."""

    parameter: str
    value: str
    service: Service | None
    """The smtpd for which it holds; None for a transport."""


class Postfix:
    """Settings are read once. After a change, make a new one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def find(cls, settings: SetupSettings) -> "Postfix | None":
        if "postfix" in settings.leave_alone:
            return None
        if settings.postfix_config:
            return cls(Path(settings.postfix_config))
        with suppress(SetupError):
            return cls(Path(programs.run("postconf", "-h", "config_directory").strip()))
        return None

    def run(self, program: str, *arguments: object) -> str:
        return programs.run(program, "-c", self.folder, *arguments)

    def listed(self, *flags: str) -> dict[str, str]:
        lines = self.run("postconf", *flags).split("\n")
        pairs = (line.partition(" =") for line in lines if line)
        return {name: value.strip() for name, _, value in pairs}

    @cached_property
    def settings(self) -> dict[str, str]:
        return self.listed("-x")

    @cached_property
    def services(self) -> list[Service]:
        fields, options = self.listed("-F"), self.listed("-Px")
        # Before compatibility level 1, a dash meant a chroot.
        confined = ("y", "-") if self.settings["compatibility_level"] == "0" else ("y",)
        return [
            Service(
                key,
                fields[f"{key}/chroot"] in confined,
                fields[f"{key}/command"].split()[0],
                {n.rpartition("/")[2]: v for n, v in options.items() if n.startswith(f"{key}/")},
            )
            for key in (name.removesuffix("/type") for name in fields if name.endswith("/type"))
        ]

    @property
    def entrances(self) -> list[Service]:
        return [service for service in self.services if service.is_entrance]

    def value(self, name: str, service: Service | None = None) -> str:
        return (service.options if service else {}).get(name, self.settings.get(name, ""))

    def overrides(self, option: str, service: Service) -> bool:
        return option in self.value("receive_override_options", service)

    def milters(self, service: Service) -> list[str]:
        is_off = self.overrides("no_milters", service)
        return [] if is_off else words(self.value("smtpd_milters", service))

    @property
    def domain(self) -> str:
        """That of local users' addresses. Debian lets `myorigin` name a file that holds it."""
        origin = self.value("myorigin")
        with suppress(OSError, IndexError):
            return Path(origin).read_text().split()[0] if origin.startswith("/") else origin
        return self.value("myhostname")

    def finds(self, key: str, *parameters: str) -> bool:
        """Whether one of their tables has the key."""
        tables = [one.removeprefix("proxy:") for p in parameters for one in words(self.value(p))]
        return any(programs.succeeds("postmap", "-c", self.folder, "-q", key, t) for t in tables)

    @property
    def loopback(self) -> str:
        return "[::1]" if self.value("inet_protocols") == "ipv6" else "127.0.0.1"

    @property
    def front_door(self) -> tuple[str, int]:
        """Where a client on this host reaches the smtpd, or postscreen, that strangers do."""
        doors = (s for s in self.services if s.is_entrance or s.command == "postscreen")
        host, port = next((s.address for s in doors if s.key.endswith("/inet")), ("", "smtp"))
        interface = [*words(self.value("inet_interfaces")), "all"][0]
        host = host or (self.loopback if interface in ("all", "loopback-only") else interface)
        return host.strip("[]"), int(port) if port.isdecimal() else socket.getservbyname(port)

    def routes(self, listener: Listener) -> Iterator[Route]:
        found = [Route(name, self.value(name), None) for name in DELIVERIES]
        for service in self.entrances:
            found += [Route(name, self.value(name, service), service) for name in FILTERS]
            found += [Route("smtpd_milters", word, service) for word in self.milters(service)]
        for route in found:
            is_milter = route.parameter == "smtpd_milters"
            if is_milter == (listener.protocol == "milter") and self.names(route.value, listener):
                yield route

    def names(self, text: str, listener: Listener) -> bool:
        """Whether a milter, a transport or a reason for a delay has the listener's address."""
        address = listener.reached_at
        if isinstance(address, str):
            path = address.removeprefix(self.value("queue_directory") + "/")
            return bool(re.search(rf"[:/\[]{re.escape(path)}(?![\w./-])", text))
        host, port = address
        hosts = ("127.0.0.1", "::1", "localhost") if is_loopback(host) else ()
        either = "|".join(map(re.escape, (host, *hosts)))
        return bool(re.search(rf"(?<![\w.])(?:{either})(?:\]|\[[\w.:]+\])?:{port}\b", text))

    def queue(self) -> Iterator[dict[str, Any]]:
        return map(json.loads, self.run("postqueue", "-j").split("\n")[:-1])

    def is_running(self) -> bool:
        master = Path(self.value("daemon_directory"), "master")
        # Unlike `postfix status`, this logs nothing. It succeeds if no master holds the lock.
        return not programs.succeeds(str(master), "-c", self.folder, "-t")


def words(text: str) -> list[str]:
    """The items of a list, where braces hold an item together."""
    if LIST_ITEM.sub("", text).strip(", \t"):
        raise SetupError(f"Postfix's list `{text}` is not understood; edit it by hand")
    return LIST_ITEM.findall(text)


def connected_listeners(postfix: Postfix, config: Config) -> Iterator[Listener]:
    """The listeners to which Postfix sends mail."""
    for listener in config.listeners:
        if not any(postfix.routes(listener)):
            continue
        if not listener.relays:
            yield listener
        # spampd and amavis use our default port too.
        elif said := greeting(listener.reached_at):
            if "nbfilter" in said:
                yield listener
        elif StatusFile(config.state_dir).read():
            yield listener


def other_filter(postfix: Postfix, ours: Listener) -> str:
    """The setting that shows one, if there is one."""
    found = [("mailbox_command", postfix.value("mailbox_command"))]
    for service in postfix.entrances:
        found += [("smtpd_milters", milter) for milter in postfix.milters(service)]
        found += [(name, postfix.value(name, service)) for name in FILTERS]
    for name, value in found:
        is_filter = value and (name in FILTERS or _SPAM_FILTER.search(value))
        if is_filter and not postfix.names(value, ours) and not _only_signs(value):
            return f"{name} = {value}"
    procmail = read(Path("/etc/procmailrc")) if "procmail" in found[0][1] else ""
    return "/etc/procmailrc" if re.search(r"(?m)^\s*\|.*spam", procmail or "") else ""


def _only_signs(milter: str) -> bool:
    """Whether it is rspamd, with no score at which it would tag or refuse mail."""
    if _RSPAMD.search(milter):
        with suppress(SetupError, ValueError, KeyError):
            actions = json.loads(programs.run("rspamadm", "configdump", "--json"))["actions"]
            return all(actions.get(name) is None for name in _RSPAMD_VERDICTS)
    return False


def has_alias_tables(postfix: Postfix) -> bool:
    return bool(postfix.value("virtual_alias_maps") or postfix.value("alias_maps"))


def other_delimiters(postfix: Postfix) -> str:
    """Postfix's, if it has any besides `+`."""
    return text if (text := postfix.value("recipient_delimiter")).strip("+") else ""


def lacking_group(postfix: Postfix, config: Config) -> str:
    """Postfix's group, if the daemon's user can ask more tables as a member of it."""
    group, user = postfix.value("mail_owner"), config.daemon_user
    closed = table_failures(postfix, user)
    return group if closed and len(table_failures(postfix, user, group)) < len(closed) else ""


def join_group(config: Config, group: str) -> None:
    programs.run("gpasswd", "--add", config.daemon_user, group)


def leave_group(config: Config, group: str) -> None:
    programs.succeeds("gpasswd", "--delete", config.daemon_user, group)  # It may have left.


def table_failures(postfix: Postfix, user: str, group: str = "") -> dict[str, str]:
    """Why each table that fails does so."""
    try:
        tables = find_tables(str(postfix.folder), (), "").in_postfix
    except TableError as error:
        return {str(postfix.folder): str(error)}
    failures = {}
    for table in tables:
        try:
            table.find([f"postmaster@{postfix.domain}"], user, group)
        except TableError as error:
            failures[table.name] = str(error)
    return failures
