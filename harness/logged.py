"""Entries for the message log, made as a worker makes them."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from nbfilter.daemon.observer import entry_of
from nbfilter.messagelog.log import MessageLog
from nbfilter.messagelog.settings import LogSettings
from nbfilter.protocols.backend import Backend, Observer
from nbfilter.protocols.settings import Limits
from nbfilter.values import Envelope


def entry(model, raw, to=("bob@example.com",), keep="spam", trial=False, **changes):
    backend = Backend(model.decider(), Limits(), Observer())
    judging = backend.judge(raw, Envelope(to, "bounces@relay.test", trial=trial))
    with ThreadPoolExecutor() as thread:  # The caller's own thread may be running a loop.
        judgement = thread.submit(asyncio.run, judging).result()
    return replace(entry_of(time.time(), judgement, "delivered", {}, LogSettings(keep)), **changes)


def log(location, *entries):
    with MessageLog.open(str(location), create=True) as opened:
        opened.writer.add(entries)
    return [one.id for one in entries]
