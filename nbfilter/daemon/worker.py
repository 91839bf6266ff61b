"""A process that serves every listener. It scores from memory and never opens the store."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import uvloop

from nbfilter.bayes.snapshot import Snapshot
from nbfilter.config import Config
from nbfilter.daemon import channels
from nbfilter.daemon.channels import send_batches
from nbfilter.daemon.children import accept_sigterm
from nbfilter.daemon.health import Row
from nbfilter.daemon.observer import WorkerObserver
from nbfilter.decide.checks.checker import Checker
from nbfilter.decide.decide import Decider
from nbfilter.decide.index import Index
from nbfilter.decide.scorer import Scorer
from nbfilter.mailboxes.spool import ReportAddresses, Spool, spool_path
from nbfilter.protocols.backend import Backend
from nbfilter.protocols.milter import MilterSession
from nbfilter.protocols.settings import Listener
from nbfilter.protocols.smtp import Proxy, Service
from nbfilter.protocols.spamd import SpamdSession

HEARTBEAT = 0.5


class Worker:
    def __init__(
        self,
        config: Config,
        row: Row,
        channel: socket.socket,
        to_keeper: socket.socket,
        to_recorder: socket.socket,
    ) -> None:
        self._config = config
        self._row = row
        self._channel = channel
        self._observer = WorkerObserver(row, config, to_recorder)
        self._model_file: int | None = None
        unscored = Decider(None, Index.empty(), config.thresholds, config.rulebook)
        self._backend = Backend(unscored, config.limits, self._observer)
        if config.rulebook.aliases.are_possible:
            self._backend.aliases = config.rulebook.aliases
        self._backend.spool = Spool(spool_path(config.state_dir)).drop
        self._backend.remember = lambda letter: row.add(
            ("fault", "dropped"), send_batches(to_keeper, [msgspec.msgpack.encode(letter)])
        )
        if config.dns != "off":
            self._backend.checker = Checker(
                config.dns, config.site.gateways, config.dnslist, lambda how: row.add(("dns", how))
            )
        if config.feedback.spam_addresses or config.feedback.ham_addresses:
            self._backend.reports = ReportAddresses(config.feedback)

    def run(self, bound: Sequence[tuple[Listener, socket.socket]]) -> None:
        uvloop.run(self._serve(bound))

    async def _serve(self, bound: Sequence[tuple[Listener, socket.socket]]) -> None:
        loop = asyncio.get_running_loop()
        stop = asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        self._take_model()
        loop.add_reader(self._channel, self._take_model)
        servers = [await listen(sock, listener, self._backend) for listener, sock in bound]
        self._beat()
        accept_sigterm()
        await stop.wait()
        for server in servers:
            server.close()
        await self._backend.admission.drain()
        self._observer.flush()

    def _take_model(self) -> None:
        while (parcel := channels.receive_parcel(self._channel)) and parcel.files:
            try:
                self._backend.decider = self._decider(*parcel.files)
            finally:
                parcel.close()

    def _decider(self, model_fd: int, index_fd: int, news_fd: int) -> Decider:
        config, scorer = self._config, self._backend.decider.scorer
        news = msgspec.msgpack.decode(channels.view(news_fd)[:], type=channels.News)
        # A file that is still mapped keeps its number and its content.
        if (model_file := os.fstat(model_fd).st_ino) != self._model_file:
            settings = config.model.with_authserv_ids(news.authserv_ids)
            scorer = Scorer(Snapshot.load(channels.view(model_fd)), settings)
            self._model_file = model_file
        index = Index(channels.view(index_fd), news.recent_rows)
        decider = Decider(scorer, index, config.thresholds, config.rulebook)
        decider.secret = news.secret
        return decider

    def _beat(self) -> None:
        self._row["heartbeat"] = time.monotonic()
        self._row["connections"] = len(self._backend.admission.connections)
        self._row["buffered"] = self._backend.admission.buffered
        asyncio.get_running_loop().call_later(HEARTBEAT, self._beat)


async def listen(sock: socket.socket, listener: Listener, backend: Backend) -> asyncio.Server:
    """To stop, close the server and then await `backend.admission.drain()`."""
    factory: Callable[[], asyncio.BaseProtocol]
    if listener.relays:
        factory = partial(Proxy, Service.of(listener, backend))
    else:
        session = MilterSession if listener.protocol == "milter" else SpamdSession
        factory = partial(session, listener, backend)
    # Unlike create_unix_server, this leaves a socket's file to whoever bound it.
    return await asyncio.get_running_loop().create_server(
        factory, sock=sock, backlog=socket.SOMAXCONN
    )
