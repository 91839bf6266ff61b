"""A process that serves every listener. It scores from memory and never opens the store."""

import asyncio
import os
import signal
import socket
import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence

import uvloop

from nbfilter.config import Config
from nbfilter.daemon import handover
from nbfilter.daemon.board import SCORING_BOUNDS, Row
from nbfilter.daemon.children import accept_sigterm
from nbfilter.daemon.logs import LineHandler
from nbfilter.feedback.reports import ReportAddresses
from nbfilter.feedback.spool import Spool, spool_path
from nbfilter.frontends import listeners
from nbfilter.frontends.gate import Disposition, Fault, Gate, Judgement, Observer
from nbfilter.frontends.settings import Listener
from nbfilter.scoring.scorer import Scorer

HEARTBEAT = 0.5


class Counting(Observer):
    def __init__(self, row: Row, log: LineHandler) -> None:
        self._row = row
        self._log = log

    def log_line(self, line: str, fields: Mapping[str, object]) -> None:
        # Going through `logging` would cost more than the write.
        self._log.write("info", line, fields)

    def message(self, listener: Listener, judgement: Judgement, disposition: Disposition) -> None:
        row = self._row
        row.add((listener.protocol, judgement.result.verdict, disposition))
        row.add(("reason", judgement.result.reason))
        row.add(("scoring", bisect_left(SCORING_BOUNDS, judgement.seconds)))
        row.add("scoring_seconds", judgement.seconds)
        row.add("bytes", judgement.size)
        row["last_message"] = time.time()

    def fault(self, fault: Fault) -> None:
        self._row.add(("fault", fault))


class Worker:
    def __init__(self, config: Config, row: Row, channel: socket.socket) -> None:
        self._config = config
        self._row = row
        self._channel = channel
        self._gate = Gate(config.thresholds, config.limits, config.serve.subject_tag)
        self._gate.observer = Counting(row, LineHandler(config.serve.log_format))
        self._gate.spool = Spool(spool_path(config.state_dir)).drop
        self._gate.user_of = config.feedback.user
        if config.feedback.spam_addresses or config.feedback.ham_addresses:
            self._gate.reports = ReportAddresses(config.feedback)

    def run(self, bound: Sequence[tuple[Listener, socket.socket]]) -> None:
        uvloop.run(self._serve(bound))

    async def _serve(self, bound: Sequence[tuple[Listener, socket.socket]]) -> None:
        loop = asyncio.get_running_loop()
        stop = asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        self._take_model()
        loop.add_reader(self._channel, self._take_model)
        servers = [await listeners.start(sock, listener, self._gate) for listener, sock in bound]
        self._beat()
        accept_sigterm()
        await stop.wait()
        for server in servers:
            server.close()
        await self._gate.drain()

    def _take_model(self) -> None:
        while (parcel := handover.receive(self._channel)) and parcel.fd is not None:
            try:
                view = handover.view(parcel.fd)
            finally:
                os.close(parcel.fd)
            self._gate.scorer = Scorer.load(view, self._config.model, self._config.thresholds)

    def _beat(self) -> None:
        self._row["heartbeat"] = time.monotonic()
        self._row["connections"] = len(self._gate.connections)
        self._row["buffered"] = self._gate.buffered
        asyncio.get_running_loop().call_later(HEARTBEAT, self._beat)
