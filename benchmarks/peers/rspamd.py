"""rspamd with its stock Bayes classifier on Redis, and no other rule or module."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.mail import Mail
from benchmarks.peers.processes import HOST, PATIENCE, free_port, program, server

CUTOFFS = (0.05, 0.95)
"""Bayes gives no verdict, but past these it deems a message to be ham or spam already."""

CONFIG = """
options {{
    filters = ""; url_tld = "$SHAREDIR/effective_tld_names.dat"; hs_cache_dir = "{cache}";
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
        symbols = json.loads(self._post("/checkv2", raw)[1])["symbols"]
        for name, sign in (("BAYES_SPAM", 1), ("BAYES_HAM", -1)):
            if symbol := symbols.get(name):
                # The percentage is how far the probability lies from a half, towards this class.
                percent = float(symbol["options"][0].rstrip("%"))
                return Bayes(symbol["score"], 0.5 + sign * percent / 200)
        return None

    def _post(self, path: str, raw: bytes) -> tuple[int, bytes]:
        with closing(HTTPConnection(HOST, self.port, timeout=PATIENCE)) as connection:
            connection.request("POST", path, raw)
            response = connection.getresponse()
            return response.status, response.read()


@contextmanager
def running(folder: Path, cache: Path) -> Iterator[Rspamd]:
    """Instances that share a `cache` compile their patterns once, which takes ten seconds."""
    redis_port = free_port()
    redis = [program("redis-server"), "--bind", HOST, "--port", str(redis_port), "--save", ""]
    with server([*redis, "--dir", folder], redis_port, folder / "redis.log") as redis_pid:
        port, config = free_port(), folder / "rspamd.conf"
        config.write_text(
            CONFIG.format(
                host=HOST, port=port, redis_port=redis_port, patience=PATIENCE, cache=cache
            )
        )
        private = [f"--var={name}={folder}" for name in ("DBDIR", "RUNDIR", "LOCAL_CONFDIR")]
        command = [program("rspamd"), "--no-fork", "--insecure", f"--config={config}", *private]
        with server(command, port, folder / "rspamd.log") as pid:
            yield Rspamd(port, [pid, redis_pid])
