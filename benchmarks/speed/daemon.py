"""nbfilter's daemon with all four protocols, and the next hops that it relays to."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.peers.processes import HOST, PATIENCE, free_port, program, server
from benchmarks.speed.bench import Site
from benchmarks.speed.meter import Cost
from nbfilter.store.log.entry import Search
from nbfilter.store.log.reader import MessageLog

LISTENER = """
[[listener]]
protocol = "{protocol}"
listen = "{host}:{port}"
next_hop = "{host}:{next_hop}"
"""


class Daemon(NamedTuple):
    pid: int
    ports: dict[str, int]
    """By protocol."""
    next_hop: int
    site: Site

    def with_its_log(self, work: Callable[[], Cost]) -> Cost:
        """Returns only once the work's messages are in the log, as that costs CPU too."""
        before, cost = self._logged(), work()
        deadline = time.monotonic() + PATIENCE
        while self._logged() < before + cost.messages:
            if time.monotonic() > deadline:
                raise click.ClickException("nbfilter did not log all mail, so its figures are void")
            time.sleep(0.05)
        return cost

    def _logged(self) -> int:
        with MessageLog.open(str(self.site.db)) as log:
            return next((entry.number for entry in log.search(Search(), 1)), 0)


@contextmanager
def running(site: Site, dns: str = "off") -> Iterator[Daemon]:
    with _sink(site.folder) as smtp_sink, _sink(site.folder, "-L") as lmtp_sink:
        ports = {protocol: free_port() for protocol in ("smtp", "lmtp", "milter", "spamd")}
        listeners = ""
        for protocol, port in ports.items():
            hop = lmtp_sink if protocol == "lmtp" else smtp_sink
            listeners += LISTENER.format(protocol=protocol, host=HOST, port=port, next_hop=hop)
        site.configure(listeners, dns)
        log = site.folder / "log"
        with server(site.command("serve"), ports["smtp"], log) as pid:
            _wait_until_ready(log)
            yield Daemon(pid, ports, smtp_sink, site)
        site.configure()
    if b"verdict=unscored" in log.read_bytes():
        raise click.ClickException("nbfilter passed mail unscored, so its figures are void")


@contextmanager
def _sink(folder: Path, *options: str) -> Iterator[int]:
    port = free_port()
    command = [program("smtp-sink"), "-u", "nobody", *options, f"{HOST}:{port}", "128"]
    with server(command, port, folder / f"sink-{port}.log"):
        yield port


def _wait_until_ready(log: Path) -> None:
    deadline = time.monotonic() + PATIENCE
    while b"ready with" not in log.read_bytes():
        if time.monotonic() > deadline:
            raise click.ClickException(f"nbfilter did not get ready:\n{log.read_text()}")
        time.sleep(0.05)
