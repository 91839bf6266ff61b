"""Entries for the message log, made as a worker makes them."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from nbfilter.daemon.observer import entry_of
from nbfilter.protocols.backend import Backend, Observer
from nbfilter.protocols.settings import Limits
from nbfilter.store.log.entry import LogSettings
from nbfilter.store.log.reader import MessageLog
from nbfilter.store.log.writer import LogWriter
from nbfilter.values import Envelope


def entry(model, raw, to=("bob@example.com",), keep="spam", trial=False, **changes):
    backend = Backend(model.decider(), Limits(), Observer())
    judging = backend.judge(raw, Envelope(to, "bounces@relay.test", trial=trial))
    with ThreadPoolExecutor() as thread:  # The caller's own thread may be running a loop.
        judgement = thread.submit(asyncio.run, judging).result()
    return replace(entry_of(time.time(), judgement, "delivered", {}, LogSettings(keep)), **changes)


def log(location, *entries):
    with MessageLog.open(str(location), create=True) as opened:
        LogWriter(opened).add(entries)
    return [one.id for one in entries]
