"""The settings of this host's Dovecot, as its own `doveconf` reads them."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from nbfilter.errors import ConfigError

Place = tuple[str, ...]
"""The blocks around a setting, outermost first: `("namespace inbox", "mailbox Junk")`."""


class Mailbox(NamedTuple):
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

    def mailboxes(self) -> Iterator[Mailbox]:
        """Those that are declared for every user."""
        for place, block in self.blocks.items():
            if place and place[-1].startswith("mailbox "):
                space = self.block(*place[:-1])
                if space.get("type", "private") == "private":
                    name = block.get("name") or _unquoted(place[-1].partition(" ")[2])
                    attributes = frozenset(block.get("special_use", "").lower().split())
                    auto = block.get("auto", "no")
                    yield Mailbox(place, space.get("prefix", "") + name, attributes, auto)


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
