"""All of `doctor`'s checks in order, and those of the way between the mail servers and nbfilter.

Whatever is not well comes with its remedy.
"""

import grp
import os
import pwd
import re
import shlex
import stat
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from ipaddress import ip_network
from pathlib import Path

from nbfilter.config import Config
from nbfilter.daemon.health import StatusFile
from nbfilter.daemon.supervisor import check_listeners
from nbfilter.errors import ConfigError, SetupError, SourceError, StoreError
from nbfilter.mailboxes.doveadm import Doveadm, Site, find_socket, read_site
from nbfilter.mailboxes.dovecot import HOOK, MARKS_GROUP, not_in_force, pipe_folder
from nbfilter.mailboxes.spool import spool_path
from nbfilter.protocols.settings import Listener, is_loopback, parse_address
from nbfilter.setup import programs, snippets
from nbfilter.setup.checks import (
    SEE_JOURNAL,
    Diagnosis,
    age,
    examine_daemon,
    examine_dns,
    examine_model,
    examine_rules,
    examine_spool,
    failure,
)
from nbfilter.setup.postfix import (
    FILTERS,
    Postfix,
    Route,
    Service,
    connected_listeners,
    has_alias_tables,
    other_delimiters,
    table_failures,
)
from nbfilter.setup.programs import greeting, probe_listener, probe_next_hop

LONGEST_QUIET = 86_400
_PRIVATE = "10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fe80::/10"

_PASTE = "paste again what `nbfilter config postfix` prints"

_USERS_ASKED = 50
_AGAIN = "run `nbfilter config dovecot --install` again, as docs/servers.md#dovecot shows"


def examine(config: Config, every_excerpt: bool = True) -> Iterator[Diagnosis]:
    try:
        check_listeners(config)
    except ConfigError as error:
        yield failure("config", error)
    status = yield from examine_model(config, every_excerpt)
    yield from examine_dns(config)
    health = StatusFile(config.state_dir).read()
    last_message = health.last_message if health else None
    if (yield from _listeners(config)):
        yield from examine_daemon(health, config.state_dir)
    yield from examine_postfix(config, _is_recent(last_message))
    with suppress(StoreError):  # The daemon's lines tell of a log that fails.
        yield from examine_rules(config)
    yield examine_spool(spool_path(config.state_dir))
    if "dovecot" not in config.setup.leave_alone:
        yield from examine_hooks(spool_path(config.state_dir), config.feedback.dovecot_config)
    yield _last_message(last_message)
    if status:
        text = f"{age(status.last_mark)} ago" if status.last_mark else "none yet"
        yield Diagnosis("ok", "last mark", text)


def _last_message(when: float | None) -> Diagnosis:
    text = f"{age(when)} ago" if when else "none yet"
    if _is_recent(when):
        return Diagnosis("ok", "last message", text)
    remedy = "follow a message with `nbfilter doctor --send ADDRESS`"
    return Diagnosis("warn", "last message", text, remedy)


def _is_recent(when: float | None) -> bool:
    return time.time() - (when or 0) < LONGEST_QUIET


def _listeners(config: Config) -> Generator[Diagnosis, None, bool]:
    """Returns whether any of them answers."""
    running = False
    for listener in config.listeners:
        yield (answer := _listener(listener))
        running |= answer.state != "FAIL"
        if listener.relays:
            yield _next_hop(listener)
        yield _exposure(listener)
    if config.report.next_hop and (config.report.mail_to or any(p.digest for p in config.policy)):
        yield _report_hop(config.report.next_hop)
    return running


def _listener(listener: Listener) -> Diagnosis:
    name = f"{listener.protocol} on {listener.listen}"
    try:
        probe_listener(listener)
    except (ConnectionRefusedError, FileNotFoundError):
        remedy = f"run `systemctl start nbfilter` or `nbfilter serve`; if it stops, {SEE_JOURNAL}"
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
        probe_next_hop(listener)
    except (OSError, ConfigError) as error:
        is_lmtp = listener.next_hop_is_lmtp
        server = "Dovecot's LMTP service" if is_lmtp else "Postfix's reinjection port"
        remedy = f"start {server} there (see docs/servers.md), or correct next_hop"
        if listener.next_hop_tls:
            remedy += "; it must offer STARTTLS, with a certificate that next_hop_ca vouches for"
        text = f"mail is deferred, as {listener.next_hop} fails: {error}"
        return Diagnosis("FAIL", "next hop", text, remedy)
    return Diagnosis("ok", "next hop", f"{listener.next_hop} answers")


def _report_hop(next_hop: str) -> Diagnosis:
    try:
        if greeting(parse_address(next_hop)).startswith("220"):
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


def _is_wide(text: str) -> bool:
    """Public, and more than one site's subnet."""
    network = ip_network(text)
    private = any(
        network[0] in block and network[-1] in block for block in map(ip_network, _PRIVATE.split())
    )
    return not private and network.prefixlen < (24 if network.version == 4 else 64)


def examine_postfix(config: Config, has_traffic: bool) -> Iterator[Diagnosis]:
    """Says nothing of a Postfix that has no part in this site's filtering."""
    try:
        if os.geteuid() == 0 and (postfix := Postfix.find(config.setup)):
            yield from _examine_connected(postfix, config, has_traffic)
    except SetupError as error:
        yield failure("postfix", error)


def _examine_connected(postfix: Postfix, config: Config, has_traffic: bool) -> Iterator[Diagnosis]:
    listeners = list(connected_listeners(postfix, config))
    is_running = postfix.is_running()
    for_postfix = all(each.protocol != "spamd" and _is_private(each) for each in config.listeners)
    if not listeners:
        if is_running and for_postfix:
            text = f"no setting in {postfix.folder} sends mail to a listener"
            remedy = "run `nbfilter setup`, or name the right Postfix in [setup] postfix_config"
            # A lookup table may route mail in a way that cannot be seen from here.
            yield Diagnosis("warn" if has_traffic else "FAIL", "postfix", text, remedy)
        return
    if not is_running:
        yield Diagnosis("FAIL", "postfix", "it is not running", "run `systemctl start postfix`")
    for listener in listeners:
        routes = list(postfix.routes(listener))
        faults = [fault for route in routes for fault in _faults(postfix, listener, route)]
        sends = f"{routes[0].parameter} sends mail to {listener.listen}"
        yield from dict.fromkeys(faults) or [Diagnosis("ok", "postfix", sends)]
    if any(one.protocol != "lmtp" for one in listeners):
        yield from examine_aliases(postfix, config)
    yield _queue(postfix, listeners)


def _is_private(listener: Listener) -> bool:
    return snippets.is_local(listener) and not listener.listen.startswith(("0.0.0.0", "[::]"))


def _faults(postfix: Postfix, listener: Listener, route: Route) -> Iterator[Diagnosis]:
    client = route.service
    if route.parameter == "content_filter" or client is None:
        key = f"{route.value.partition(':')[0]}/unix"
        if not (client := next((s for s in postfix.services if s.key == key), None)):
            yield Diagnosis(
                "FAIL", "postfix", f"master.cf has no transport for {route.value}", _PASTE
            )
            return
    if isinstance(address := listener.reached_at, str):
        yield from _socket(postfix, address, route, client)
    if route.parameter == "content_filter":
        yield from _transport(postfix, listener, client)
    elif route.parameter == "smtpd_proxy_filter":
        if any(postfix.milters(service) for service in postfix.services if service.is_inner):
            text = "milters see filtered mail as local, so a DKIM signer would sign strangers' mail"
            yield Diagnosis("warn", "postfix", text, _PASTE)
    elif route.parameter == "smtpd_milters" and postfix.value("smtpd_proxy_filter", client):
        text = "smtpd_proxy_filter keeps mail from the milter"
        yield Diagnosis("FAIL", "postfix", text, "give the milter to the smtpd after that filter")
    elif route.service and _skips_aliases(postfix, route.service):
        text = "no_address_mappings is set without a content filter, so mail to aliases can bounce"
        yield Diagnosis("warn", "postfix", text, "take it out of receive_override_options")


def _skips_aliases(postfix: Postfix, service: Service) -> bool:
    """The option is left over when an old filter goes, whose second smtpd expanded them."""
    is_off = postfix.overrides("no_address_mappings", service)
    return is_off and not any(postfix.value(name, service) for name in FILTERS)


def _transport(postfix: Postfix, listener: Listener, transport: Service) -> Iterator[Diagnosis]:
    usual = postfix.listed("-xd")
    inherited = [
        name
        for name, wanted in snippets.transport_overrides(listener).items()
        if name not in transport.options and postfix.value(name) not in (wanted, usual.get(name))
    ]
    if inherited:
        text = f"mail for the filter gets {', '.join(inherited)}, meant for outgoing mail"
        yield Diagnosis("FAIL", "postfix", text, _PASTE)


def _socket(postfix: Postfix, path: str, route: Route, client: Service) -> Iterator[Diagnosis]:
    queue, user = postfix.value("queue_directory"), postfix.value("mail_owner")
    if client.chroot and path in route.value:
        text = f"{client.key} is confined to {queue}, so it cannot find {path}"
        remedy = f"put the socket below {queue}, and name it relative to that folder"
        yield Diagnosis("FAIL", "postfix", text, remedy)
    elif Path(path).exists() and not _may_connect(user, path):
        remedy = f'set socket_group = "{user}", and make its folder as docs/servers.md shows'
        yield Diagnosis("FAIL", "postfix", f"the user {user} may not connect to {path}", remedy)


def _may_connect(user: str, path: str) -> bool:
    account = pwd.getpwnam(user)
    groups = os.getgrouplist(user, account.pw_gid)
    return programs.passes_test(account.pw_uid, account.pw_gid, groups, "-w", path)


def _queue(postfix: Postfix, listeners: list[Listener]) -> Diagnosis:
    reasons = []
    for entry in postfix.queue():
        delays = (recipient.get("delay_reason", "") for recipient in entry["recipients"])
        ours = (delay for delay in delays if _blames_us(postfix, delay, listeners))
        if entry["queue_name"] != "hold" and (reason := next(ours, None)):
            reasons.append(reason)
    if not reasons:
        return Diagnosis("ok", "queue", "no mail waits for the filter")
    text = f"messages that wait for the filter: {len(reasons)}, as for example: {reasons[-1]}"
    return Diagnosis("FAIL", "queue", text, "mend the cause, and run `postqueue -f`")


def _blames_us(postfix: Postfix, delay: str, listeners: list[Listener]) -> bool:
    """A reply is quoted with the host alone, so ours are known by their words."""
    ours = ("Next hop unavailable", "Filter error", "client is not trusted", "This listener speaks")
    return any(text in delay for text in ours) or any(postfix.names(delay, x) for x in listeners)


def examine_aliases(postfix: Postfix, config: Config) -> Iterator[Diagnosis]:
    site = config.site
    if set(other_delimiters(postfix)) - {"+"} != set(site.recipient_delimiter) - {"+"}:
        theirs = postfix.value("recipient_delimiter")
        text = f"Postfix's recipient_delimiter is {theirs!r}, and ours {site.recipient_delimiter!r}"
        yield Diagnosis("warn", "aliases", text, f'set recipient_delimiter = "{theirs}" in [site]')
    for file in site.alias_files:
        if not os.path.isfile(file):
            text = f"there is no file of aliases at {file}"
            yield Diagnosis("warn", "aliases", text, "correct [site] alias_files")
    if site.aliases_from:
        user = config.daemon_user
        failures = table_failures(Postfix(Path(site.aliases_from)), user)
        for table, cause in failures.items():
            text = f"mail to aliases is judged for the site, as {user} cannot ask {table}: {cause}"
            remedy = "mend that table, or let the group postfix read it and run `nbfilter setup`"
            yield Diagnosis("warn", "aliases", text, remedy)
        if not failures:
            yield Diagnosis("ok", "aliases", f"the tables of {site.aliases_from} answer")
    elif has_alias_tables(postfix):
        text = "Postfix's tables are not asked, so users' own verdicts may not hold for aliases"
        yield Diagnosis("warn", "aliases", text, f'set aliases_from = "{postfix.folder}" in [site]')


def examine_hooks(spool: Path, config_file: str = "") -> Iterator[Diagnosis]:
    try:
        site = read_site(config_file)
    except ConfigError:
        site = Site("")
    if not (folder := _scripts_folder(site)):
        with suppress(OSError):
            yield from _closed_to_its_group(spool)
        return
    hook = pipe_folder(site, folder) / HOOK
    if not (folder / "mark.sieve").exists():
        yield Diagnosis("warn", "dovecot", "its scripts are of an earlier release", _AGAIN)
    elif lost := not_in_force(site, folder):
        text = f"moves teach nothing, as our value of {lost[0]} is not in force"
        yield Diagnosis("FAIL", "dovecot", text, f"{_AGAIN}; Dovecot must read that file last")
        return
    if not hook.exists() or f"file={shlex.quote(str(spool))}/" not in hook.read_text():
        yield Diagnosis("FAIL", "dovecot", f"{hook} does not write to {spool}", _AGAIN)
    elif os.geteuid():
        yield Diagnosis("warn", "dovecot", "cannot try the spool as Dovecot", "run doctor as root")
    else:
        yield from _try_writers(site, spool, config_file)


def _scripts_folder(site: Site) -> Path | None:
    values = (value for block in site.blocks.values() for value in block.values())
    folders = (Path(value.removeprefix("file:")).parent for value in values if "/" in value)
    ours = ("nbfilter-doveadm", f"bin/{HOOK}")
    return next((f for f in folders if any(os.path.isfile(f / name) for name in ours)), None)


def _closed_to_its_group(spool: Path) -> Iterator[Diagnosis]:
    """Without Dovecot's settings, a spool of another group still shows that it is shared."""
    own, state = spool.stat(), spool.parent.stat()
    if own.st_gid != state.st_gid and not (own.st_mode & 0o030 == 0o030 and state.st_mode & 0o001):
        yield Diagnosis("FAIL", "dovecot", f"Dovecot cannot write to {spool}", _AGAIN)


def _try_writers(site: Site, spool: Path, config_file: str) -> Iterator[Diagnosis]:
    lent = set(site.words("mail_access_groups"))
    groups = [g.gr_gid for g in grp.getgrall() if lent & {g.gr_name, str(g.gr_gid)}]
    writers = _writers(site, config_file)
    for uid, gid in writers:
        if not programs.passes_test(uid, gid, groups, "-w", spool, "-a", "-x", spool):
            group = MARKS_GROUP if len(writers) > 1 else _group_name(gid)
            text = f"Dovecot cannot write to {spool} as user {uid} in group {gid}: marks are lost"
            yield Diagnosis("FAIL", "dovecot", text, f"{_AGAIN}, with `--group {group}`")
            return
    if writers:
        yield Diagnosis("ok", "dovecot", "users' moves can reach the spool")
    else:
        text = "cannot tell which user it reads mail as, to try the spool"
        yield Diagnosis("warn", "dovecot", text, "start Dovecot, or set mail_uid and mail_gid")


def _writers(site: Site, config_file: str) -> set[tuple[int, int]]:
    """Each uid and gid that runs the hook: of Dovecot's first users, or else of its settings."""
    usual = {name: site.block().get(f"mail_{name}", "") for name in ("uid", "gid")}
    for place, block in site.blocks.items():
        if place and place[0].startswith("userdb"):
            text = " ".join(f"{name}={value}" for name, value in block.items())
            usual |= dict(re.findall(r"\b([ug]id)(?::default)?=(\S+)", text))
    entries = [usual]
    with suppress(SourceError), closing(Doveadm(find_socket(config_file))) as doveadm:
        entries = [usual | doveadm.entry(login) for login in doveadm.logins()[:_USERS_ASKED]]
    writers = set()
    for entry in entries or [usual]:
        with suppress(KeyError):
            uid = entry["uid"]
            user = int(uid) if uid.isdigit() else pwd.getpwnam(uid).pw_uid
            writers.add((user, _gid(entry["gid"])))
    return writers


def _gid(group: str) -> int:
    return int(group) if group.isdigit() else grp.getgrnam(group).gr_gid


def _group_name(gid: int) -> str:
    return next((group.gr_name for group in grp.getgrall() if group.gr_gid == gid), str(gid))
