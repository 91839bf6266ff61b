"""One run: load, training, and a fault every so many messages."""

import os
import random
import re
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from harness.daemon import Daemon, memory
from harness.load import Load, Tally
from harness.mail import ham, spam
from harness.next_hop import NextHop
from harness.servers import wait_for
from nbfilter.store.log.reader import MessageLog


def _kill_child(daemon: Daemon, role: str) -> None:
    with suppress(ProcessLookupError):
        os.kill(random.choice(wait_for(lambda: daemon.children(role))), signal.SIGKILL)


FAULTS: dict[str, Callable[[Daemon, NextHop], object]] = {
    "worker killed": lambda daemon, _: _kill_child(daemon, "worker"),
    "keeper killed": lambda daemon, _: _kill_child(daemon, "keeper"),
    "recorder killed": lambda daemon, _: _kill_child(daemon, "recorder"),
    "daemon killed": lambda daemon, _: (daemon.kill(), daemon.start()),
    "next hop killed": lambda _, next_hop: next_hop.crash(),
    "daemon restarted": lambda daemon, _: (daemon.stop(), daemon.start()),
    "daemon reloaded": lambda daemon, _: daemon.reload(),
}


class Outcome(NamedTuple):
    tally: Tally
    retries: int
    faults: Counter[str]
    trainings: int
    logged: int
    """Rows in the message log. A kill loses the last few, and a retry adds one."""
    memory: list[tuple[int, int]]
    """Bytes of the workers and of the whole daemon, at ten points after the last fault."""


def run(model: Path, messages: int, connections: int, faults: Sequence[str]) -> Outcome:
    """Faults fall in the first 60% of the mail. The rest shows if processes that live on grow."""
    stormy = messages * 6 // 10
    moments = sorted(random.sample(range(stormy), len(faults)))
    with (
        NextHop(model.with_name("journal")) as next_hop,
        Daemon(model, next_hop=next_hop.address, workers=2) as daemon,
    ):
        load = Load(daemon.port, messages, connections)
        trainer = Trainer(daemon, model.with_name("lessons"), load)

        def reach(moment: int) -> None:
            load.allowed = moment + 5 * connections
            while (done := len(load.acknowledged)) < moment:
                wait_for(lambda: len(load.acknowledged) > done, lambda: daemon.log()[-3000:])

        samples = []
        load.allowed = 0
        load.start()
        trainer.start()
        try:
            for moment, fault in zip(moments, random.sample(faults, len(faults)), strict=True):
                reach(moment)
                FAULTS[fault](daemon, next_hop)
            for tenth in range(1, 11):
                reach(stormy + (messages - stormy) * tenth // 11)
                workers = sum(memory(pid, "Pss") for pid in daemon.children("worker"))
                everyone = [daemon.process.pid, *daemon.children()]
                samples.append((workers, sum(memory(pid, "Pss") for pid in everyone)))
            reach(messages)
        finally:
            load.abandoned = True
            trainer.join()
        if trainer.failure or (bug := re.search(r".* (\w+ failed:|internal:).*", daemon.log())):
            raise RuntimeError(trainer.failure or bug[0])
        tally = load.tally(next_hop.arrivals())
        daemon.stop()
    with MessageLog.open(str(model)) as log:
        logged = sum(1 for _ in log.briefs(0))
    return Outcome(tally, load.retries, Counter(faults), trainer.rounds, logged, samples)


class Trainer(threading.Thread):
    """Runs `nbfilter train` on new mail again and again, while the load lasts."""

    def __init__(self, daemon: Daemon, folder: Path, load: Load) -> None:
        super().__init__()
        self._daemon, self._folder, self._load = daemon, folder, load
        self.rounds = 0
        self.failure = ""

    def run(self) -> None:
        numbers = count(500_000)
        while not (self._load.abandoned or self.failure):
            for make in (ham, spam):
                (self._folder / make.__name__).mkdir(parents=True, exist_ok=True)
                for n in range(10):
                    (self._folder / make.__name__ / f"{n}.eml").write_bytes(make(next(numbers)))
            sources = ["--ham", self._folder / "ham", "--spam", self._folder / "spam"]
            if (done := self._daemon.run("train", *sources)).returncode:
                self.failure = done.stderr.decode()
            self.rounds += 1
            time.sleep(0.5)
