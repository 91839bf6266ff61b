"""rspamd with its stock Bayes classifier on Redis: alone, or with all its stock rules.

Both run in the Debian root that RSPAMD_ROOT names, or else in this host's own.
"""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

import click

from benchmarks.mail import Mail
from benchmarks.peers.processes import HOST, PATIENCE, Command, free_port, program, server

CUTOFFS = (0.05, 0.95)
"""Bayes gives no verdict, but past these it deems a message to be ham or spam already."""

_BAYES_ALONE = """
options {{
    filters = ""; hs_cache_dir = "/mnt/";
    url_tld = "/usr/share/publicsuffix/public_suffix_list.dat";
}}
logging {{ type = "console"; level = "notice"; }}
actions {{ reject = 15; add_header = 6; }}
redis {{ servers = "{host}:{redis_port}"; timeout = {patience}s; }}
worker "controller" {{
    bind_socket = "{host}:{port}"; secure_ip = "{host}"; count = 1; task_timeout = {patience}s;
}}
group "statistics" {{ .include "$CONFDIR/scores.d/statistics_group.conf" }}
.include "$CONFDIR/statistic.conf"
"""

# It is spared some work: one process does all, it logs one line a message, only Bayes has Redis,
# and it does not ask for its makers' fuzzy hashes, which are out of reach.
_STOCK_RULES = {
    "rspamd.conf": """
.include "$CONFDIR/common.conf"
options {{
    .include "$CONFDIR/options.inc"
    .include(priority=1, duplicate=merge) "$LOCAL_CONFDIR/local.d/options.inc"
}}
lang_detection {{ .include "$CONFDIR/lang_detection.inc" }}
logging {{ type = "console"; level = "notice"; }}
worker "controller" {{ bind_socket = "{host}:{port}"; secure_ip = "{host}"; count = 1; }}
""",
    "local.d/options.inc": 'hs_cache_dir = "/mnt/"; dns {{ nameserver = ["{dns}"]; }}',
    "local.d/classifier-bayes.conf": 'servers = "{host}:{redis_port}"; timeout = {patience}s;',
    "local.d/fuzzy_check.conf": "enabled = false;",
}

_IN_ROOT = """
[ "$0" = / ] || { mount --rbind /dev "$0/dev" && mount --rbind /proc "$0/proc"; } || exit
mount --bind "$1" "$0/mnt" && shift && exec chroot "$0" "$@"
"""


class Bayes(NamedTuple):
    points: float
    probability: float


class Rspamd(NamedTuple):
    port: int
    pids: list[int]

    def train(self, mails: Sequence[Mail]) -> None:
        for mail in mails:
            status, reply = self._post(f"/learn{mail.label}", mail.raw)
            # It declines mail that is short, already learned or already judged right.
            if status >= 500:
                raise click.ClickException(f"rspamd failed to learn: {reply!r}")

    def check(self, raw: bytes) -> Bayes | None:
        """None if it has no opinion, as before it has learned 200 messages of each class."""
        symbols = self.symbols(raw, {})
        for name, sign in (("BAYES_SPAM", 1), ("BAYES_HAM", -1)):
            if symbol := symbols.get(name):
                # The percentage is how far the probability lies from a half, towards this class.
                percent = float(symbol["options"][0].rstrip("%"))
                return Bayes(symbol["score"], 0.5 + sign * percent / 200)
        return None

    def symbols(self, raw: bytes, envelope: Mapping[str, str]) -> dict[str, Any]:
        """`envelope` is in its HTTP headers, such as IP, Helo, From and Rcpt."""
        return dict(json.loads(self._post("/checkv2", raw, envelope)[1])["symbols"])

    def _post(self, path: str, raw: bytes, headers: Mapping[str, str] = {}) -> tuple[int, bytes]:
        with closing(HTTPConnection(HOST, self.port, timeout=PATIENCE)) as connection:
            connection.request("POST", path, raw, headers)
            response = connection.getresponse()
            return response.status, response.read()


def version() -> str:
    command = [program("chroot"), _root(), "dpkg-query", "-Wf=${Version}", "rspamd"]
    return subprocess.check_output(command, text=True).partition("-")[0]


@contextmanager
def running(folder: Path, cache: Path, dns: str = "") -> Iterator[Rspamd]:
    """With the stock rules if it has a name server, as `dns`.

    `folder` lies in `cache`. Instances that share that compile their patterns only once.
    """
    if not Path(_root(), "usr/bin/rspamd").exists():
        raise click.ClickException(f"there is no rspamd in {_root()}; see docs/benchmarks.md")

    def in_root(*command: str | Path) -> Command:
        return [program("unshare"), "--mount", "sh", "-c", _IN_ROOT, _root(), cache, *command]

    inside, redis_port = "/mnt" / folder.relative_to(cache), free_port()
    redis = ["redis-server", "--bind", HOST, "--port", str(redis_port), "--save", ""]
    with server(in_root(*redis, "--dir", inside), redis_port, folder / "redis.log") as redis_pid:
        port = free_port()
        values = {"port": port, "redis_port": redis_port, "dns": dns}
        (folder / "local.d").mkdir()
        for name, text in (_STOCK_RULES if dns else {"rspamd.conf": _BAYES_ALONE}).items():
            (folder / name).write_text(text.format(host=HOST, patience=PATIENCE, **values))
        private = [f"--var={name}={inside}" for name in ("DBDIR", "RUNDIR", "LOCAL_CONFDIR")]
        command = ["rspamd", "--no-fork", "--insecure", f"--config={inside}/rspamd.conf", *private]
        with server(in_root(*command), port, folder / "rspamd.log") as pid:
            yield Rspamd(port, [pid, redis_pid])


def _root() -> str:
    return os.path.abspath(os.environ.get("RSPAMD_ROOT", "/"))
