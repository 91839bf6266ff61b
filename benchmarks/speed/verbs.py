"""Every other verb and console page, on a site of a usual size and on one of ten times that."""

import os
import time
from collections.abc import Iterator
from functools import partial

from benchmarks import message_log
from benchmarks.markdown import figure, print_head, print_row
from benchmarks.speed import daemon, made_mail, meter
from benchmarks.speed.bench import USER, Bench, Site
from benchmarks.speed.meter import Cost
from benchmarks.speed.report import Target
from harness.console import Console, wait_for_the_first_check

GROWTH = 10
LOG_ROWS_TO_A_LESSON = 10
LOADS = 3
# How many times the CPU ten times the site may cost. A job is either the same on both sites, such
# as one message or one page of rows, or it goes through all that the site has.
SAME, ALL = 2, 12
TOO_QUICK_TO_COMPARE = 0.05

Timings = Iterator[tuple[str, int, Cost]]


def measure(bench: Bench) -> Iterator[Target]:
    sizes = bench.size, GROWTH * bench.size
    usual, large = (list(_time_site(bench, size)) for size in sizes)
    columns = ("Job", "CPU ms", "At ten times", "Growth", "Peak MB", "At ten times")
    print_head(f"Sites of {sizes[0]:,} and {sizes[1]:,} lessons", "Work", *columns)
    outgrown = 0
    for (name, limit, before), (_, _, after) in zip(usual, large, strict=True):
        growth = after.cpu_each / before.cpu_each
        too_fast = growth > limit and after.cpu_each > TOO_QUICK_TO_COMPARE
        outgrown += too_fast
        print_row(
            f"`{name}`",
            "the same" if limit == SAME else "ten times",
            *(figure(1000 * cost.cpu_each) for cost in (before, after)),
            f"**{figure(growth)}**" if too_fast else figure(growth),
            *(figure(cost.peak_bytes and cost.peak_bytes / 1e6) for cost in (before, after)),
        )
    yield Target("Verbs and pages that grow faster than their job", outgrown, 0)


def _time_site(bench: Bench, size: int) -> Timings:
    site = bench.site_of(size)
    bench.fill(site, size)
    labelled = [(mail.label, mail.raw) for mail in bench.newer]
    message_log.fill_log(site.db, labelled, LOG_ROWS_TO_A_LESSON * size)
    yield from _verbs(bench, site, size)
    yield from _servers(site)
    yield from _pages(site)


def _verbs(bench: Bench, site: Site, size: int) -> Timings:
    mail, backup = bench.newer[0], site.folder / "backup.db"
    logged = message_log.newest_id(site.db, "spam")
    held_out = bench.index((bench.newer * GROWTH)[: size // GROWTH])
    maildir = _maildir(bench, size // GROWTH)
    verbs = {
        "init": (SAME, []),
        "config": (SAME, []),
        "status": (SAME, []),
        "filter": (SAME, []),
        "explain": (SAME, [mail.path]),
        "explain --id": (SAME, [logged]),
        "log --limit": (SAME, ["50"]),
        "log --user": (ALL, ["user7@example.com"]),
        "history --limit": (SAME, ["50"]),
        "history": (ALL, []),
        "allow": (SAME, ["@allowed.example"]),
        "block": (SAME, ["@blocked.example"]),
        "lists": (ALL, []),
        "mark spam --user": (SAME, [USER, mail.path]),
        "mark ham --id": (SAME, [logged]),
        "mark forget --user": (SAME, [USER, mail.path]),
        "undo --user": (ALL, ["user7@example.com"]),
        "evaluate --index": (ALL, [held_out]),
        "sync": (ALL, [maildir]),
        "report": (ALL, []),
        "retrain": (ALL, []),
        "backup": (ALL, [backup]),
        "restore": (ALL, [backup]),
    }
    for name, (limit, args) in verbs.items():
        yield name, limit, site.run(*name.split(), *args, input=mail.raw)
    yield "sync, with nothing new", ALL, site.run("sync", maildir)


def _servers(site: Site) -> Timings:
    with daemon.running(site) as ours:
        yield "serve, until it is ready", ALL, meter.since_start([ours.pid])
        # It exits with 1 for what it finds, and has done its work all the same.
        yield "doctor", ALL, meter.of_command(site.command("doctor"), statuses=(0, 1))


def _pages(site: Site) -> Timings:
    paths = message_log.page_paths(site.db)
    with Console(site.db, site.folder) as console, console.logged_in(console.link) as client:
        pids = [console.process.pid]
        yield "console, until it is ready", SAME, meter.since_start(pids)
        wait_for_the_first_check(client)

        def load(path: str) -> Cost:
            start = time.perf_counter()
            client.get(path).raise_for_status()
            return Cost(1, 0, time.perf_counter() - start)

        for name, path in paths.items():
            costs = sorted(meter.of_server(pids, partial(load, path)) for _ in range(LOADS))
            adds_up_all = name.startswith(("/?", "/learning", "/lists?"))
            yield name, ALL if adds_up_all else SAME, costs[LOADS // 2]._replace(peak_bytes=None)


def _maildir(bench: Bench, count: int) -> os.PathLike[str]:
    """One user's: the ham read, and the spam in Junk."""
    root = bench.new_folder() / USER
    folders = {"ham": root / "cur", "spam": root / ".Junk/cur"}
    for folder in folders.values():
        folder.mkdir(parents=True)
    for number, (label, raw) in enumerate(made_mail.variants(bench.older, count, "maildir")):
        (folders[label] / f"{number}:2,S").write_bytes(raw)
    return root
