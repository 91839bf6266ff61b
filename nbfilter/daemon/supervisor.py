"""The first process. It holds the sockets and the model, and keeps its children running."""

import gc
import logging
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from nbfilter.config import Config
from nbfilter.daemon import channels, health, logs
from nbfilter.daemon.children import Child
from nbfilter.daemon.health import FITTER, KEEPER, RECORDER, ROWS, SUPERVISOR, SharedCounters
from nbfilter.daemon.sockets import Sockets, activated_sockets, name_of
from nbfilter.daemon.worker import Worker
from nbfilter.errors import ConfigError, NbfilterError, StoreError
from nbfilter.protocols.next_hop import next_hop_context
from nbfilter.protocols.smtp import server_context

log = logging.getLogger("nbfilter")

MOST_DEFAULT_WORKERS = 8
# In seconds:
TICK, IDLE_TICK = 0.1, 0.5
IDLE_AFTER = 15  # Without a signal or a new model. It is longer than any pause before a restart.
FIRST_MODEL_WAIT = 20
DRAIN_GRACE = 100
KEEPER_GRACE = 5
WORKER_SILENCE = 60
KEEPER_SILENCE = 900


def check_listeners(config: Config) -> None:
    """Raises ConfigError where a worker would fail to start."""
    for listener in config.listeners:
        server_context(listener)
        next_hop_context(listener)


class Notifier:
    """The daemon's side of sd_notify(3). It does nothing unless a service manager listens."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._watchdog = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
        self._fed = 0.0

    def send(self, *assignments: str) -> None:
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with suppress(OSError), socket.socket(socket.AF_UNIX, kind) as sender:
                sender.sendto("\n".join(assignments).encode(), self._address)

    def feed_watchdog(self) -> None:
        now = time.monotonic()
        if self._watchdog and now - self._fed > self._watchdog / 4:
            self._fed = now
            self.send("WATCHDOG=1")


class WorkerChild(Child):
    def __init__(self, counters: SharedCounters, number: int) -> None:
        super().__init__("worker")
        self.number = number
        self.row = counters.row(number)
        self.channel: socket.socket | None = None
        self.has_model = False
        """Whether it was sent the newest one."""


class Supervisor:
    def __init__(self, read_config: Callable[[], Config]) -> None:
        self._read_config = read_config
        self._config = read_config()
        self._notifier = Notifier()
        self._sockets = Sockets(activated_sockets())
        self._counters = SharedCounters()
        self._row = self._counters.row(SUPERVISOR)
        self._status = health.StatusFile(self._config.state_dir)
        self._row["last_message"] = (self._status.read() or health.Health()).last_message or 0
        self._workers: list[WorkerChild] = []
        self._keeper = Child("keeper")
        self._recorder = Child("recorder")
        self._fitter = Child("fitter")
        self._monitor = Child("monitor")
        self._helpers = self._keeper, self._recorder, self._fitter, self._monitor
        self._from_keeper, self._keeper_end = channels.parcel_channel()
        self._from_keeper.setblocking(False)
        self._to_keeper, self._letters = channels.batch_channel()
        self._to_recorder, self._entries = channels.batch_channel()
        self._model = channels.Parcel()
        self._heard_keeper = False
        self._announced = False
        self._stopping = False
        self._reload_asked = False
        self._woken = time.monotonic()
        self._wakeup, wakeup_end = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(wakeup_end, warn_on_full_buffer=False)

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT. Raises NbfilterError if it cannot begin."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, self._on_signal)
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        logs.configure(self._config.serve.log_format)
        self._apply(self._config)
        try:
            self._await_first_model()
            while not self._stopping:
                if self._reload_asked:
                    self._reload()
                self._start_children()
                self._tick()
                self._announce()
                self._status.update(self._counters)
            log.info("stopping once the transactions under way are finished")
        finally:
            self._shut_down()

    def _on_signal(self, number: int, _: object) -> None:
        self._reload_asked |= number == signal.SIGHUP
        self._stopping |= number in (signal.SIGTERM, signal.SIGINT)

    def _apply(self, config: Config) -> None:
        """Put a config in force, with new workers, or raise and change nothing."""
        check_listeners(config)
        count = config.serve.workers or min(len(os.sched_getaffinity(0)), MOST_DEFAULT_WORKERS)
        free = sorted(set(range(FITTER + 1, ROWS)) - {worker.number for worker in self._workers})
        if len(free) < count:
            raise ConfigError("too many workers are still finishing; try again in a minute")
        self._sockets.arrange(config.listeners, config.serve.metrics)
        self._config = config
        logs.configure(config.serve.log_format)
        self._retire_workers()
        self._workers += [WorkerChild(self._counters, number) for number in free[:count]]
        self._row["workers_wanted"] = count
        self._stop_helpers()
        self._announced = False
        # Or else the collector's bookkeeping would copy shared pages into every child.
        gc.freeze()

    def _reload(self) -> None:
        self._reload_asked = False
        try:
            config = self._read_config()
            if (config.db, config.state_dir) != (self._config.db, self._config.state_dir):
                raise ConfigError("a change of db or state_dir needs a restart")
            self._apply(config)
        except Exception as error:
            # Another error's text could quote a password.
            cause = error if isinstance(error, NbfilterError) else type(error).__name__
            log.error("not reloaded, so the old config stays in force: %s", cause)
            self._row["reload_failed"] = 1
        else:
            log.info("reloaded the config")
            self._row["reload_failed"] = 0

    def _await_first_model(self) -> None:
        """Clients wait meanwhile, so that a restart lets no mail by unscored."""
        deadline = time.monotonic() + FIRST_MODEL_WAIT
        self._counters.row(KEEPER)["model_confirmed"] = time.time()
        while not (self._heard_keeper or self._stopping) and time.monotonic() < deadline:
            self._keeper.start_if_due(self._keep)
            self._tick()
        self._heard_keeper = True

    def _tick(self) -> None:
        pause = IDLE_TICK if time.monotonic() > self._woken + IDLE_AFTER else TICK
        if select.select([self._wakeup, self._from_keeper.fileno()], [], [], pause)[0]:
            self._woken = time.monotonic()
            with suppress(BlockingIOError):
                os.read(self._wakeup, 4096)
            self._hear_keeper()
        self._watch_children()
        for worker in self._workers:
            self._send_model(worker)
        self._notifier.feed_watchdog()

    def _hear_keeper(self) -> None:
        while parcel := channels.receive_parcel(self._from_keeper):
            if parcel.files:
                self._model.close()
                self._model = parcel
                for worker in self._workers:
                    worker.has_model = False
            elif parcel.refusal and not (self._heard_keeper or self._stopping):
                raise StoreError(parcel.refusal)
            self._heard_keeper = True

    def _send_model(self, worker: WorkerChild) -> None:
        if worker.channel and self._model.files and not worker.has_model:
            # A busy worker gets it at a later tick, and a dead one is about to be replaced.
            with suppress(OSError):
                channels.send_parcel(worker.channel, self._model)
                worker.has_model = True

    def _watch_children(self) -> None:
        for child in (*self._workers, *self._helpers):
            if child.reap():
                self._row.add("restarts")
        now = time.monotonic()
        for worker in self._workers:
            if not worker.pid:
                worker.row["heartbeat"] = worker.row["connections"] = worker.row["buffered"] = 0
                if worker.channel:
                    worker.channel.close()
                    worker.channel = None
            elif now - max(worker.started, worker.row["heartbeat"]) > WORKER_SILENCE:
                worker.kill("is stuck")
        for child, number in ((self._keeper, KEEPER), (self._recorder, RECORDER)):
            beat = max(child.started, self._counters.row(number)["heartbeat"])
            if child.pid and now - beat > KEEPER_SILENCE:
                child.kill("is stuck")
        self._workers = [worker for worker in self._workers if worker.pid or not worker.retired]
        self._row["workers"] = sum(not w.retired and w.row["heartbeat"] > 0 for w in self._workers)

    def _start_children(self) -> None:
        self._keeper.start_if_due(self._keep)
        for worker in self._workers:
            if worker.due:
                self._start_worker(worker)
        self._recorder.start_if_due(self._record)
        self._fitter.start_if_due(self._fit)
        if self._config.serve.metrics:
            self._monitor.start_if_due(self._answer_scrapes)

    # Each helper imports its own code, so that workers carry no database driver.

    def _keep(self) -> None:
        from nbfilter.daemon.keeper import Keeper

        self._let_go([])
        keeper = Keeper(self._config, self._counters, self._keeper_end, self._letters)
        keeper.run(not self._heard_keeper)

    def _record(self) -> None:
        from nbfilter.daemon.recorder import Recorder

        self._let_go([])
        Recorder(self._config, self._counters, self._entries).run()

    def _fit(self) -> None:
        from nbfilter.daemon.fitter import keep_fitting

        self._let_go([])
        keep_fitting(self._config, self._counters.row(FITTER))

    def _answer_scrapes(self) -> None:
        from nbfilter.daemon.monitor import serve

        self._let_go([metrics := self._config.serve.metrics])
        serve(self._sockets[metrics], self._counters)

    def _stop_helpers(self) -> None:
        for child in self._helpers:
            child.stop(KEEPER_GRACE)

    def _start_worker(self, worker: WorkerChild) -> None:
        def work() -> None:
            listeners = self._config.listeners
            self._let_go([listener.listen for listener in listeners])
            bound = [(listener, self._sockets[listener.listen]) for listener in listeners]
            Worker(self._config, worker.row, its_end, self._to_keeper, self._to_recorder).run(bound)

        worker.channel, its_end = channels.parcel_channel()
        with its_end:
            worker.channel.setblocking(False)
            its_end.setblocking(False)
            worker.has_model = False
            self._send_model(worker)
            worker.start(work)

    def _let_go(self, but_listens: Sequence[str]) -> None:
        """In a child: close what would otherwise keep a port or an old model in use."""
        self._sockets.keep_only(but_listens)
        self._model.close()

    def _announce(self) -> None:
        if self._announced or self._row["workers"] < self._row["workers_wanted"]:
            return
        self._announced = True
        for listener in self._config.listeners:
            name = name_of(self._sockets[listener.listen])
            relay = f", next hop {listener.next_hop}" if listener.relays else ""
            mode = "on trial" if listener.trial else "rejecting" if listener.reject else "tagging"
            log.info("listening on %s (%s, %s%s)", name, listener.protocol, mode, relay)
        if metrics := self._config.serve.metrics:
            log.info("metrics on %s", name_of(self._sockets[metrics]))
        self._status.update(self._counters, at_once=True)
        count = self._row["workers"]
        log.info("ready with %d %s", count, "worker" if count == 1 else "workers")
        self._notifier.send("READY=1")

    def _retire_workers(self) -> None:
        for worker in self._workers:
            worker.retired = True
            worker.stop(DRAIN_GRACE)

    def _shut_down(self) -> None:
        self._stopping = True
        self._notifier.send("STOPPING=1")
        self._sockets.close()
        self._retire_workers()
        while self._workers:
            self._tick()
        if self._announced:
            self._status.update(self._counters, at_once=True)
        # Just after a reload, the old recorder may have stopped listening before the last entries.
        while self._recorder.is_stopping:
            self._tick()
        self._recorder.start_if_due(self._record)
        # These go last, to store the workers' final counts and log entries.
        self._stop_helpers()
        while any(child.pid for child in self._helpers):
            self._tick()
