"""What works on this host's mail: nbfilter, and another spam filter."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nbfilter.config import Config
from nbfilter.daemon.health import StatusFile
from nbfilter.errors import SetupError
from nbfilter.protocols.settings import Listener
from nbfilter.setup import programs
from nbfilter.setup.changes import read
from nbfilter.setup.postfix import FILTERS, Postfix
from nbfilter.setup.probes import greeting

# 11332 is rspamd's port.
_RSPAMD = re.compile(r"rspamd|:11332\b", re.I)
_RSPAMD_VERDICTS = ("reject", "add_header", "rewrite_subject", "quarantine", "discard")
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
