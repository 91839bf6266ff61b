"""What works on this host's mail: nbfilter, another spam filter, and OpenDKIM."""

import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nbfilter.config import Config
from nbfilter.daemon.health import StatusFile
from nbfilter.frontends.settings import Listener
from nbfilter.setup.changes import read
from nbfilter.setup.postfix import FILTERS, Postfix
from nbfilter.setup.probes import greeting

OPENDKIM_CONFIG = Path("/etc/opendkim.conf")

# 11332 is rspamd's port.
_SPAM_FILTER = re.compile(r"spam|amavis|mimedefang|bogofilter|:11332\b", re.I)


def connected(postfix: Postfix, config: Config) -> Iterator[Listener]:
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
        if is_filter and not postfix.names(value, ours):
            return f"{name} = {value}"
    procmail = read(Path("/etc/procmailrc")) if "procmail" in found[0][1] else ""
    return "/etc/procmailrc" if re.search(r"(?m)^\s*\|.*spam", procmail or "") else ""


class Verifier(NamedTuple):
    authserv_id: str
    removes_forgeries: bool
    """Only then can a header with that name be believed."""


def verifier(postfix: Postfix) -> Verifier | None:
    """OpenDKIM, if it verifies all incoming mail. By default OpenDMARC uses the same name."""
    pairs = re.findall(r"(?m)^[ \t]*(\w+)[ \t]+([^#\s]+)", read(OPENDKIM_CONFIG) or "")
    settings = {name.lower(): value for name, value in pairs}
    # From inet:8891@localhost or local:/run/opendkim/opendkim.sock.
    end = re.split("[:/]", settings.get("socket", "").partition("@")[0])[-1]
    is_opendkim = re.compile(rf"[:/]{re.escape(end)}(?![\w.])")
    lists = [postfix.milters(service) for service in postfix.entrances]
    sees_all = end and lists and all(any(map(is_opendkim.search, milters)) for milters in lists)
    if not sees_all or "v" not in settings.get("mode", "sv"):
        return None
    name = settings.get("authservid", postfix.value("myhostname"))
    # OpenDKIM reads only the first letter of a truth value.
    removes = settings.get("removearall", "no")[0] in "yYtT1"
    has_exceptions = bool({"removearfrom", "keepauthresults", "peerlist"} & settings.keys())
    return Verifier(
        socket.gethostname() if name == "HOSTNAME" else name, removes and not has_exceptions
    )
