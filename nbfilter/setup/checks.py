"""What `doctor` looks at. Whatever is not well comes with its remedy."""

import os
import pwd
import shutil
import stat
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_network
from pathlib import Path

from nbfilter.bayes.telltales import HEADLINE, describe_telltales
from nbfilter.config import Config
from nbfilter.daemon.health import Health, StatusFile
from nbfilter.daemon.supervisor import check_listeners
from nbfilter.errors import ConfigError, StoreError
from nbfilter.learn.audit import describe_damage, describe_set_aside
from nbfilter.mailboxes.spool import spool_path
from nbfilter.messagelog.entry import Search
from nbfilter.messagelog.log import MessageLog
from nbfilter.model import Model
from nbfilter.protocols.settings import Listener, is_loopback, parse_address
from nbfilter.setup import probes
from nbfilter.setup.authserv import examine_authserv_ids
from nbfilter.setup.diagnosis import Diagnosis, age, failure
from nbfilter.setup.dns import examine_dns, examine_findings
from nbfilter.setup.domains import examine_domains
from nbfilter.setup.dovecot_hooks import examine_hooks
from nbfilter.setup.postfix_checks import examine_postfix
from nbfilter.values import Status, printable

LEAST_FREE_BYTES = 100 * 2**20
LONGEST_SPOOL_WAIT = 120
# A full ledger is fitted, with the rest before that, in about ten minutes.
LONGEST_FIT_WAIT = 1200
LONGEST_QUIET = 86_400
FEWEST_FOR_RULES, MOST_FOR_RULES = 20, 2000

_LOG = "see why with `journalctl -u nbfilter`"
_UNLESS_TRAINING = f"wait for any training to end; otherwise {_LOG}"
_PRIVATE = "10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fe80::/10"


_DAEMON_PROBLEMS = {
    "workers_missing": Diagnosis("FAIL", "daemon", "some workers are not serving", _LOG),
    "reload_failed": Diagnosis("FAIL", "daemon", "a reload failed; the old config holds", _LOG),
    "cache_failing": Diagnosis("FAIL", "daemon", "it cannot keep a local copy of the model", _LOG),
    "spool_failing": Diagnosis("warn", "daemon", "it cannot learn marks", _UNLESS_TRAINING),
    "records_failing": Diagnosis("warn", "daemon", "it cannot note replies", _UNLESS_TRAINING),
    "fit_failing": Diagnosis("warn", "daemon", "it cannot fit the model", _UNLESS_TRAINING),
    "log_failing": Diagnosis("warn", "daemon", "it cannot write the message log", _LOG),
    "traffic_failing": Diagnosis("warn", "daemon", "it cannot write the model", _UNLESS_TRAINING),
}


def examine(config: Config, every_excerpt: bool = True) -> Iterator[Diagnosis]:
    try:
        check_listeners(config)
    except ConfigError as error:
        yield failure("config", error)
    status = None
    try:
        with Model.open(config.db, config.model, config.thresholds) as model:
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
    yield from examine_dns(config)
    running = False
    for listener in config.listeners:
        yield (answer := _listener(listener))
        running |= answer.state != "FAIL"
        if listener.relays:
            yield _next_hop(listener)
        yield _exposure(listener)
    if config.report.next_hop and (config.report.mail_to or any(p.digest for p in config.policy)):
        yield _report_hop(config.report.next_hop)
    health = StatusFile(config.state_dir).read()
    if running:
        yield from _daemon(health, config.state_dir)
    yield from examine_postfix(config, _is_recent(health.last_message if health else None))
    with suppress(StoreError):  # The daemon's lines tell of a log that fails.
        yield from _rules(config)
    yield _spool(spool_path(config.state_dir))
    if "dovecot" not in config.setup.leave_alone:
        yield from examine_hooks(spool_path(config.state_dir), config.feedback.dovecot_config)
    yield _last_message(health.last_message if health else None)
    if status:
        text = f"{age(status.last_mark)} ago" if status.last_mark else "none yet"
        yield Diagnosis("ok", "last mark", text)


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
    remedy = f"start the daemon, or run `nbfilter retrain`; if the daemon is running, {_LOG}"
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
                user = _user_name(folder.st_uid)
                text = f"{user} owns the folder but cannot write {path}"
                remedy = f"run `chown {user}: {model}* && chmod 660 {model}*`"
                return Diagnosis("FAIL", "permissions", text, remedy)
    return Diagnosis("ok", "permissions", f"private to {_user_name(model.stat().st_uid)}")


def _disk(state_dir: str) -> Diagnosis:
    free = shutil.disk_usage(state_dir).free
    text = f"{free / 1e6:,.0f} MB free in {state_dir}"
    if free < LEAST_FREE_BYTES:
        return Diagnosis("FAIL", "disk", text, "free some space; mail flows, but learning stops")
    return Diagnosis("ok", "disk", text)


def _listener(listener: Listener) -> Diagnosis:
    name = f"{listener.protocol} on {listener.listen}"
    try:
        probes.probe_listener(listener)
    except (ConnectionRefusedError, FileNotFoundError):
        remedy = f"run `systemctl start nbfilter` or `nbfilter serve`; if it stops, {_LOG}"
        return Diagnosis("FAIL", "listener", f"nothing answers {name}", remedy)
    except OSError as error:
        remedy = (
            "check that no other program has this address, that trusted_networks includes this "
            "host, and that the daemon was reloaded after the last change"
        )
        return Diagnosis("FAIL", "listener", f"{name}: {error}", remedy)
    return Diagnosis("ok", "listener", f"{name} answers")


def _next_hop(listener: Listener) -> Diagnosis:
    try:
        probes.probe_next_hop(listener)
    except (OSError, ConfigError) as error:
        is_lmtp = listener.next_hop_is_lmtp
        server = "Dovecot's LMTP service" if is_lmtp else "Postfix's reinjection port"
        remedy = f"start {server} there (see docs/postfix.md), or correct next_hop"
        if listener.next_hop_tls:
            remedy += "; it must offer STARTTLS, with a certificate that next_hop_ca vouches for"
        text = f"mail is deferred, as {listener.next_hop} fails: {error}"
        return Diagnosis("FAIL", "next hop", text, remedy)
    return Diagnosis("ok", "next hop", f"{listener.next_hop} answers")


def _report_hop(next_hop: str) -> Diagnosis:
    try:
        if probes.greeting(parse_address(next_hop)).startswith("220"):
            return Diagnosis("ok", "report", f"{next_hop} answers")
    except ValueError as error:
        return failure("report", f"{error}; correct next_hop in [report]")
    remedy = "run `nbfilter setup` and start Postfix, or correct next_hop in [report]"
    return Diagnosis("FAIL", "report", f"it cannot be mailed, as {next_hop} is closed", remedy)


def _exposure(listener: Listener) -> Diagnosis:
    """The next hop trusts this host, so whoever may use a relaying listener can send anywhere."""
    topic = "open relay" if listener.relays else "exposure"
    power = "relay mail" if listener.relays else "teach" if listener.allow_tell else "test mail"
    address = parse_address(listener.listen)
    if isinstance(address, str):
        if int(listener.socket_mode, 8) & stat.S_IWOTH:
            text = f"any local user can {power} through {address}"
            return Diagnosis("warn", topic, text, 'set socket_group, and socket_mode = "0660"')
    elif not is_loopback(address[0]):
        if wide := [network for network in listener.trusted_networks if _is_wide(network)]:
            text = f"anyone in {', '.join(wide)} can {power} through {listener.listen}"
            remedy = "list only your own mail servers in trusted_networks"
            grave = listener.relays or listener.allow_tell
            return Diagnosis("FAIL" if grave else "warn", topic, text, remedy)
        networks = ", ".join(listener.trusted_networks) or "nobody"
        return Diagnosis("ok", topic, f"{listener.listen} serves only {networks}")
    return Diagnosis("ok", topic, f"only this host can reach {listener.listen}")


def _daemon(health: Health | None, state_dir: str) -> Iterator[Diagnosis]:
    if health is None:
        remedy = "run doctor as root with the daemon's config, and let the daemon write there"
        yield Diagnosis("warn", "daemon", f"found no status of it in {state_dir}", remedy)
        return
    problems = [_DAEMON_PROBLEMS[name] for name in health.problems if name in _DAEMON_PROBLEMS]
    yield from problems or [Diagnosis("ok", "daemon", f"workers serving: {health.workers}")]
    yield from examine_findings(health.senders)
    if health.stale_since:
        text = (
            f"the daemon's model is stale: it has not read the store for {age(health.stale_since)}"
        )
        remedy = f"mend the store, and it catches up by itself; {_LOG}"
        yield Diagnosis("FAIL", "staleness", text, remedy)
    else:
        yield Diagnosis("ok", "staleness", "the daemon's model is up to date")


def _rules(config: Config) -> Iterator[Diagnosis]:
    if not config.rule:
        return
    with MessageLog.open(config.db) as log:
        judged = [one for one in log.search(Search(), MOST_FOR_RULES) if one.action != "leave"]
    matches = Counter(step.text for one in judged for step in one.steps if step.name == "rule")
    for text in (printable(rule.step.text) for rule in config.rule):
        found = f"{text}: {matches[text]} of the last {len(judged)} messages"
        if matches[text] or len(judged) < FEWEST_FOR_RULES:
            yield Diagnosis("ok", "rule", found)
        else:
            remedy = "unless the rule is new, see that this header is added before nbfilter runs"
            yield Diagnosis("warn", "rule", found, f"{remedy}; for rspamd, see docs/rspamd.md")


def _spool(spool: Path) -> Diagnosis:
    if spool.exists() and not os.access(spool, os.R_OK):
        return Diagnosis("warn", "spool", f"cannot look into {spool}", "run doctor as root")
    times = []
    for mark in spool.glob("*.mark"):
        with suppress(FileNotFoundError):
            if stat.S_ISREG((file := mark.lstat()).st_mode):
                times.append(file.st_mtime)
    if times and time.time() - min(times) > LONGEST_SPOOL_WAIT:
        text = f"marks waiting: {len(times)}, the oldest for {age(min(times))}"
        remedy = f"start the daemon, which learns them; if it is running, {_LOG}"
        return Diagnosis("FAIL", "spool", text, remedy)
    return Diagnosis("ok", "spool", f"marks waiting: {len(times)}")


def _last_message(when: float | None) -> Diagnosis:
    text = f"{age(when)} ago" if when else "none yet"
    if _is_recent(when):
        return Diagnosis("ok", "last message", text)
    remedy = "follow a message with `nbfilter doctor --send ADDRESS`"
    return Diagnosis("warn", "last message", text, remedy)


def _is_recent(when: float | None) -> bool:
    return time.time() - (when or 0) < LONGEST_QUIET


def _is_wide(text: str) -> bool:
    """Public, and more than one site's subnet."""
    network = ip_network(text)
    private = any(
        network[0] in block and network[-1] in block for block in map(ip_network, _PRIVATE.split())
    )
    return not private and network.prefixlen < (24 if network.version == 4 else 64)


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
