"""What `doctor` looks at in nbfilter itself: the model, DNS, the daemon and its timers."""

import asyncio
import json
import os
import shutil
import stat
import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from nbfilter.bayes.domains import public_list, read_list
from nbfilter.bayes.leftovers import HEADLINE, describe_telltales
from nbfilter.config import Config
from nbfilter.daemon.health import Health
from nbfilter.decide.checks.dnslists import fault_of
from nbfilter.decide.checks.resolver import Lookups, NoAnswer, Resolver
from nbfilter.decide.settings import DnsList
from nbfilter.errors import ConfigError, StoreError
from nbfilter.learn.audit import describe_damage, describe_set_aside
from nbfilter.model import Model
from nbfilter.ownership import user_name
from nbfilter.setup.programs import DIGEST_TIMER, REPORT_TIMER, SYNC_TIMER, is_on, run, succeeds
from nbfilter.store.log.entry import Search
from nbfilter.values import Status, printable

LEAST_FREE_BYTES = 100 * 2**20
LONGEST_SPOOL_WAIT = 120
# A full ledger is fitted, with the rest before that, in about ten minutes.
LONGEST_FIT_WAIT = 1200
FEWEST_FOR_RULES, MOST_FOR_RULES = 20, 2000

SEE_JOURNAL = "see why with `journalctl -u nbfilter`"
_UNLESS_TRAINING = f"wait for any training to end; otherwise {SEE_JOURNAL}"

_RECENT_CHECKED, _FEWEST_CHECKED = 500, 10

_ENOUGH_MESSAGES = 50


class Diagnosis(NamedTuple):
    state: Literal["ok", "warn", "FAIL"]
    topic: str
    text: str
    remedy: str = ""


def failure(topic: str, message: object) -> Diagnosis:
    """From a message that ends in its own remedy, as errors do."""
    cause, _, remedy = str(message).rpartition("; ")
    return Diagnosis("FAIL", topic, cause or remedy, remedy if cause else "mend that and try again")


def age(when: float) -> str:
    seconds = max(0, round(time.time() - when))
    return f"{seconds} s" if seconds < 120 else str(timedelta(seconds=seconds))


_DAEMON_PROBLEMS = {
    "workers_missing": Diagnosis("FAIL", "daemon", "some workers are not serving", SEE_JOURNAL),
    "reload_failed": Diagnosis(
        "FAIL", "daemon", "a reload failed; the old config holds", SEE_JOURNAL
    ),
    "cache_failing": Diagnosis(
        "FAIL", "daemon", "it cannot keep a local copy of the model", SEE_JOURNAL
    ),
    "spool_failing": Diagnosis("warn", "daemon", "it cannot learn marks", _UNLESS_TRAINING),
    "records_failing": Diagnosis("warn", "daemon", "it cannot note replies", _UNLESS_TRAINING),
    "fit_failing": Diagnosis("warn", "daemon", "it cannot fit the model", _UNLESS_TRAINING),
    "log_failing": Diagnosis("warn", "daemon", "it cannot write the message log", SEE_JOURNAL),
    "traffic_failing": Diagnosis("warn", "daemon", "it cannot write the model", _UNLESS_TRAINING),
}


def examine_model(config: Config, every_excerpt: bool) -> Generator[Diagnosis, None, Status | None]:
    status = None
    try:
        with config.open_model() as model:
            status, damaged = model.status(), model.damaged() if every_excerpt else []
            senders = list(examine_authserv_ids(model, suggest=config.dns == "off"))
    except StoreError as error:
        yield failure("model", error)
    else:
        yield Diagnosis("ok", "model", f"{status.location}, {status.size_bytes / 1e6:.0f} MB")
        if damaged:
            yield failure("model", describe_damage(damaged, status.location))
        yield _training(status)
        yield from senders
        yield _fit(status)
        if status.held_back:
            yield Diagnosis("warn", "set aside", *describe_set_aside(status.held_back))
    if os.path.exists(config.db):
        yield _permissions(Path(config.db))
    with suppress(OSError):
        yield _disk(config.state_dir)
    yield examine_domains(config.model.known_domains)
    return status


def _training(status: Status) -> Diagnosis:
    if status.not_ready_reason:
        return failure("training", status.not_ready_reason)
    if status.telltales:
        return Diagnosis("warn", "training", HEADLINE, describe_telltales(status.telltales))
    lessons = " and ".join(f"{count:,} {label}" for label, count in status.lessons.items())
    return Diagnosis("ok", "training", lessons)


def _fit(status: Status) -> Diagnosis:
    text = f"the model was fitted {age(status.fitted_at)} ago"
    if status.behind_since is None:
        return Diagnosis("ok", "fit", f"{text}, to all votes")
    text += f"; votes have waited {age(status.behind_since)} for the next fit"
    if time.time() - status.behind_since < LONGEST_FIT_WAIT:
        return Diagnosis("ok", "fit", text)
    remedy = f"start the daemon, or run `nbfilter retrain`; if the daemon is running, {SEE_JOURNAL}"
    return Diagnosis("warn", "fit", text, remedy)


def _permissions(model: Path) -> Diagnosis:
    """The daemon is taken to run as the owner of the model's folder, as systemd arranges."""
    folder = model.parent.stat()
    for path in (model, Path(f"{model}-wal"), Path(f"{model}-shm")):
        with suppress(FileNotFoundError):
            file = path.stat()
            if file.st_mode & stat.S_IRWXO:
                text = f"{path} holds samples of mail, and is open to every local user"
                return Diagnosis("FAIL", "permissions", text, f"run `chmod o= {model}*`")
            as_owner = file.st_uid == folder.st_uid and file.st_mode & 0o600 == 0o600
            as_group = file.st_gid == folder.st_gid and file.st_mode & 0o060 == 0o060
            if folder.st_uid and not (as_owner or as_group):
                user = user_name(folder.st_uid)
                text = f"{user} owns the folder but cannot write {path}"
                remedy = f"run `chown {user}: {model}* && chmod 660 {model}*`"
                return Diagnosis("FAIL", "permissions", text, remedy)
    return Diagnosis("ok", "permissions", f"private to {user_name(model.stat().st_uid)}")


def _disk(state_dir: str) -> Diagnosis:
    free = shutil.disk_usage(state_dir).free
    text = f"{free / 1e6:,.0f} MB free in {state_dir}"
    if free < LEAST_FREE_BYTES:
        return Diagnosis("FAIL", "disk", text, "free some space; mail flows, but learning stops")
    return Diagnosis("ok", "disk", text)


def examine_daemon(health: Health | None, state_dir: str) -> Iterator[Diagnosis]:
    if health is None:
        remedy = "run doctor as root with the daemon's config, and let the daemon write there"
        yield Diagnosis("warn", "daemon", f"found no status of it in {state_dir}", remedy)
        return
    problems = [_DAEMON_PROBLEMS[name] for name in health.problems if name in _DAEMON_PROBLEMS]
    yield from problems or [Diagnosis("ok", "daemon", f"workers serving: {health.workers}")]
    yield from _sender_checks(health.senders)
    if health.stale_since:
        text = (
            f"the daemon's model is stale: it has not read the store for {age(health.stale_since)}"
        )
        remedy = f"mend the store, and it catches up by itself; {SEE_JOURNAL}"
        yield Diagnosis("FAIL", "staleness", text, remedy)
    else:
        yield Diagnosis("ok", "staleness", "the daemon's model is up to date")


def examine_rules(config: Config) -> Iterator[Diagnosis]:
    if not config.rule:
        return
    with config.open_log() as log:
        judged = [one for one in log.search(Search(), MOST_FOR_RULES) if one.action != "leave"]
    matches = Counter(step.text for one in judged for step in one.steps if step.name == "rule")
    for text in (printable(rule.step.text) for rule in config.rule):
        found = f"{text}: {matches[text]} of the last {len(judged)} messages"
        if matches[text] or len(judged) < FEWEST_FOR_RULES:
            yield Diagnosis("ok", "rule", found)
        else:
            remedy = "unless the rule is new, see that this header is added before nbfilter runs"
            yield Diagnosis("warn", "rule", found, f"{remedy}; for rspamd, see docs/migration.md")


def examine_spool(spool: Path) -> Diagnosis:
    if spool.exists() and not os.access(spool, os.R_OK):
        return Diagnosis("warn", "spool", f"cannot look into {spool}", "run doctor as root")
    times = []
    for mark in spool.glob("*.mark"):
        with suppress(FileNotFoundError):
            if stat.S_ISREG((file := mark.lstat()).st_mode):
                times.append(file.st_mtime)
    if times and time.time() - min(times) > LONGEST_SPOOL_WAIT:
        text = f"marks waiting: {len(times)}, the oldest for {age(min(times))}"
        remedy = f"start the daemon, which learns them; if it is running, {SEE_JOURNAL}"
        return Diagnosis("FAIL", "spool", text, remedy)
    return Diagnosis("ok", "spool", f"marks waiting: {len(times)}")


def examine_authserv_ids(model: Model, suggest: bool) -> Iterator[Diagnosis]:
    """A site that checks senders itself has no need to be told of other servers."""
    servers, believed = _checking_servers(model), model.authserv_ids()
    usual = _usual_server(servers)
    seen = sum(any(server in believed for server in named) for named in servers)
    if suggest and usual and not seen:
        count = sum(named[:1] == [usual] for named in servers)
        yield Diagnosis(
            "warn",
            "senders",
            f"none is verified, but {count} recent messages were checked by {usual}",
            f'if that server is yours, set authserv_ids = ["{usual}"] in [site], '
            "as docs/senders.md says",
        )
    elif believed:
        text = f"{seen} recently learned messages were checked by {', '.join(believed)}"
        yield Diagnosis("ok", "senders", text)


def _checking_servers(model: Model) -> list[list[str]]:
    """For each message, whose checks it has, from the top down."""
    return [[name for name, _ in checks if name] for checks in model.latest_checks(_RECENT_CHECKED)]


def _usual_server(servers: list[list[str]]) -> str | None:
    """The site's own server checks nearly all mail. Any sender can write another name in some."""
    for server, count in Counter(named[0] for named in servers if named).most_common(1):
        if count >= _FEWEST_CHECKED and 2 * count > len(servers) and server.isprintable():
            return server
    return None


def examine_domains(known_domains: str | None) -> Diagnosis:
    if not (public := public_list()):
        text = "the list of well-known domains is missing or damaged, so more spam gets through"
        return Diagnosis("warn", "domains", text, "install nbfilter again, and restart the daemon")
    text = f"{len(public.known.array):,} are well known"
    try:
        if known_domains:
            text += f", and {known_domains} names {len(read_list(known_domains)):,} hosts"
    except ConfigError as error:
        return failure("domains", error)._replace(state="warn")
    return Diagnosis("ok", "domains", text)


def examine_dns(config: Config) -> list[Diagnosis]:
    if config.dns != "off":
        return asyncio.run(_ask_dns(config))
    found = [Diagnosis("ok", "dns", "it is off, so nbfilter checks no senders itself")]
    if config.dnslist:
        remedy = 'set dns = "system", or remove the [[dnslist]] tables'
        found.append(Diagnosis("warn", "dns list", "no list is asked while DNS is off", remedy))
    return found


async def _ask_dns(config: Config) -> list[Diagnosis]:
    lookups = Lookups(Resolver(config.dns))
    lists = [_dnslist(one, lookups) for one in config.dnslist]
    return list(await asyncio.gather(_name_server(config.dns, lookups), *lists))


async def _name_server(dns: str, lookups: Lookups) -> Diagnosis:
    name = "the system's name server" if dns == "system" else dns
    try:
        await lookups.get("_dmarc.example.com", "TXT")  # That it does not exist is an answer too.
    except NoAnswer:
        text = f"{name} gives no answer in time, so senders stay unknown and mail is slower"
        remedy = 'mend it, or set dns to one that works, such as "127.0.0.1:53", or to "off"'
        return Diagnosis("warn", "dns", text, remedy)
    return Diagnosis("ok", "dns", f"{name} answers")


async def _dnslist(dnslist: DnsList, lookups: Lookups) -> Diagnosis:
    if fault := await fault_of(dnslist, lookups):
        remedy = "check the zone and the list's terms; most refuse public name servers"
        return Diagnosis("warn", "dns list", f"{dnslist.zone} is not believed: {fault}", remedy)
    return Diagnosis("ok", "dns list", f"{dnslist.zone} passes its tests")


def _sender_checks(found: Mapping[str, int]) -> Iterator[Diagnosis]:
    """`found` is the daemon's count since it started."""
    if not (total := sum(found.values())):
        return
    text = (
        f"of {total:,} messages, {found['verified']:,} were verified, {found['failed']:,} failed, "
        f"and {found['no_answer']:,} had no answer from DNS"
    )
    remedy = ""
    if total >= _ENOUGH_MESSAGES and 2 * found["no_answer"] > total:
        remedy = "check that the daemon can reach its name server"
    elif total >= _ENOUGH_MESSAGES and 4 * found["verified"] < total:
        remedy = "if another server hands you your mail, name it in gateways, see docs/senders.md"
    yield Diagnosis("warn" if remedy else "ok", "checks", text, remedy)


def examine_timers() -> Iterator[Diagnosis]:
    for timer in filter(is_on, (SYNC_TIMER, REPORT_TIMER, DIGEST_TIMER)):
        job = timer.removesuffix(".timer")
        when = _last_success(f"{job}.service")
        success = f"last succeeded {age(when)} ago" if when else "has not succeeded yet"
        if succeeds("systemctl", "is-failed", job):
            remedy = f"see why with `journalctl -u {job}`, and then run `systemctl start {job}`"
            yield Diagnosis("FAIL", "timer", f"{job} failed in its last run; it {success}", remedy)
        else:
            yield Diagnosis("ok", "timer", f"{job} {success}")


def _last_success(service: str) -> float | None:
    """From the journal, as systemd itself knows only the last run since the boot."""
    finished = f"UNIT={service}", "JOB_TYPE=start", "JOB_RESULT=done"
    line = run("journalctl", "--quiet", "--lines=1", "--output=json", *finished)
    return int(json.loads(line)["__REALTIME_TIMESTAMP"]) / 1e6 if line else None
