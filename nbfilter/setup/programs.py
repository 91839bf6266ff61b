"""Talking to this host's programs: their own tools, systemd, and their sockets."""

import os
import shutil
import subprocess
from contextlib import closing, suppress
from pathlib import Path

from nbfilter.config import SYSTEM_CONFIG
from nbfilter.dialing import MailClient, connect
from nbfilter.errors import SetupError
from nbfilter.protocols import milter_wire as wire
from nbfilter.protocols import spamd as codec
from nbfilter.protocols.next_hop import next_hop_context
from nbfilter.protocols.settings import Listener, parse_address
from nbfilter.values import Address

_RUN_SECONDS = 180
RELOAD_SECONDS = 0.5
"""To wait after a reload, since the tools only send a signal."""
_ADMIN_PATH = "/usr/local/sbin:/usr/sbin:/usr/bin"

DAEMON_UNIT = "nbfilter.service"
SYNC_TIMER = "nbfilter-sync.timer"
REPORT_TIMER = "nbfilter-report.timer"
DIGEST_TIMER = "nbfilter-digest.timer"

_PROBE_SECONDS = 5.0
_PROBES = {"milter": wire.PROBE, "spamd": codec.PROBE}


def find(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:{_ADMIN_PATH}")


def run(name: str, *arguments: object) -> str:
    """The program's output. Raises SetupError, with its last words, unless it succeeds."""
    words = [str(argument) for argument in arguments]
    shown = " ".join([name, *words])
    try:
        done = subprocess.run(
            [find(name) or name, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=_RUN_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    else:
        if not done.returncode:
            return done.stdout
        cause = " ".join(done.stderr.strip().splitlines()[-3:]) or f"status {done.returncode}"
    raise SetupError(f"`{shown}` failed: {cause}; mend that and try again")


def succeeds(name: str, *arguments: object) -> bool:
    try:
        run(name, *arguments)
    except SetupError:
        return False
    return True


def passes_test(uid: int, gid: int, groups: list[int], *test: object) -> bool:
    """Runs test(1) as that user, since access lists and the folders on the way count too."""
    command = ["test", *map(str, test)]
    return not subprocess.run(command, user=uid, group=gid, extra_groups=groups, cwd="/").returncode


# nbfilter's own systemd units.


def has_units_for(config_file: Path) -> bool:
    """Whether there are units that would run with this config."""
    is_booted = Path("/run/systemd/system").is_dir()
    return config_file == SYSTEM_CONFIG and is_booted and succeeds("systemctl", "cat", DAEMON_UNIT)


def is_on(unit: str) -> bool:
    return succeeds("systemctl", "is-enabled", unit) and succeeds("systemctl", "is-active", unit)


def turn_on(unit: str) -> None:
    run("systemctl", "enable", "--now", unit)


def turn_off(unit: str) -> None:
    run("systemctl", "disable", unit)
    _control("stop", unit)


def restart_if_running(unit: str) -> None:
    _control("try-restart", unit)


def _control(action: str, unit: str) -> None:
    """Removing the package runs `setup`, and a package must obey the host's policy-rc.d."""
    run(
        "deb-systemd-invoke" if "DPKG_MAINTSCRIPT_NAME" in os.environ else "systemctl", action, unit
    )


# Short conversations that show whether a server answers. They send no mail.


def probe_listener(listener: Listener) -> None:
    """Raises OSError. A relay's next hop has its own probe, so only the greeting counts here."""
    question, answer = _PROBES.get(listener.protocol, (b"", b"220"))
    if not (reply := _first_words(listener.reached_at, question)).startswith(answer):
        raise _unexpected(reply)


def greeting(address: Address) -> str:
    """What an SMTP or LMTP server there says first. Empty if nothing answers."""
    try:
        return _first_words(address).decode(errors="replace")
    except OSError:
        return ""


def probe_next_hop(listener: Listener) -> None:
    """Raises OSError, or ConfigError for `next_hop_ca`."""
    address = parse_address(listener.next_hop)
    with closing(MailClient(address, listener.next_hop_is_lmtp, _PROBE_SECONDS)) as client:
        code, text = client.ehlo()
        if code != 250:
            raise _unexpected(b"%d %s" % (code, text))
        if context := next_hop_context(listener):
            client.starttls(context=context)
        with suppress(OSError):
            client.quit()


def _first_words(address: Address, question: bytes = b"") -> bytes:
    with connect(address, _PROBE_SECONDS) as sock:
        sock.sendall(question)
        return sock.recv(200)


def _unexpected(reply: bytes) -> OSError:
    text = reply.decode(errors="replace").strip()
    return OSError(f"it said {text!r}" if text else "it closed the connection")
