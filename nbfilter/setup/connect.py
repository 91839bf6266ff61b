"""What `setup`, and its `--undo` and `--remove`, would do on this host. Nothing is changed here."""

import re
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from nbfilter.config import Config
from nbfilter.errors import NbfilterError, SetupError
from nbfilter.model import Model
from nbfilter.protocols.settings import Listener
from nbfilter.setup import postfix_edits, snippets
from nbfilter.setup.changes import FileEdit, Journal, Plan, Stage, Versions, changed, read
from nbfilter.setup.dovecot import Dovecot
from nbfilter.setup.own_config import OwnConfig
from nbfilter.setup.postfix import (
    Postfix,
    connected_listeners,
    has_alias_tables,
    join_group,
    lacking_group,
    leave_group,
    other_delimiters,
    other_filter,
    words,
)
from nbfilter.setup.postfix_edits import DELIVERY_TABLE, FILES, Draft, postfix_stage
from nbfilter.setup.programs import (
    DAEMON_UNIT,
    DIGEST_TIMER,
    REPORT_TIMER,
    SYNC_TIMER,
    has_units_for,
    is_on,
    probe_listener,
    restart_if_running,
    turn_off,
    turn_on,
)

MILTER_PORT = 10030

_PORTS = 100
_RECIPIENT_TABLES = ("virtual_alias_maps", "virtual_mailbox_maps")
_DELIMITER = "recipient_delimiter"
_OTHER_DELIVERY = (
    "mailbox_command mailbox_command_maps mailbox_transport mailbox_transport_maps "
    "fallback_transport fallback_transport_maps luser_relay"
)

Journalled = dict[Path, Versions]


class Connecting:
    """Adds nbfilter as the last milter, which needs no second smtpd and moves no other filter.

    A site that already sends mail to a listener keeps its position.
    """

    def __init__(self, config_file: Path, config: Config) -> None:
        postfix = Postfix.find(config.setup)
        if postfix is None and "postfix" not in config.setup.leave_alone:
            raise SetupError(
                "there is no Postfix on this host; install it, or see docs/servers.md for Exim"
            )
        self._postfix, self._dovecot = postfix, Dovecot.find(config)
        self._config = config
        self._own = OwnConfig(config_file, config)
        self._plan = Plan(config_file, Journal.load(config_file))
        self._has_units = has_units_for(config_file)
        self._chosen_ports: set[str] = set()
        self._connected = next(connected_listeners(postfix, config), None) if postfix else None
        self._lmtp_for: Postfix | None = None
        self._group = ""
        """One that the daemon's user must join."""

    def plan(
        self, trial: bool | None, ask_for_trial: Callable[[str], bool], learn: Callable[[], None]
    ) -> Plan:
        """`ask_for_trial` is told of another filter, unless `trial` has settled the matter."""
        plan, dovecot = self._plan, self._dovecot
        if dovecot and dovecot.obstacle:
            plan.advice.append(f"Dovecot is left alone, as {dovecot.obstacle}.")
            dovecot = self._dovecot = None
        postfix = Stage("Postfix")
        if self._postfix:
            with postfix_edits.drafting(self._postfix) as draft:
                postfix = self._connect_postfix(draft, trial, ask_for_trial)
                if postfix_edits.delivers_by_dovecot(draft):
                    self._lmtp_for = self._postfix
        elif trial is not None:
            for listener in self._config.listeners:
                self._own.set_on(listener, "trial", trial)
        marks, learning = self._connect_dovecot(dovecot, learn) if dovecot else (Stage(""),) * 2
        if not dovecot:
            plan.advice.append("Nothing learns from mailboxes yet; see docs/learning.md.")
        if self._postfix and (self._connected or self._own.listeners):
            self._follow_aliases(self._postfix)
        # Nothing points at a program before that program is ready.
        plan.stages = [self._daemon(), marks, postfix, learning, *self._timers()]
        plan.journal.note_changes(change for stage in plan.stages for change in stage.changes)
        return plan

    def offer_digest(self, is_wanted: Callable[[str], bool]) -> None:
        """Before `plan`. Whatever a policy already says of digests stays."""
        if self._postfix and not any(policy.digest for policy in self._config.policy):
            domains = self._virtual_domains or [self._postfix.domain]
            if is_wanted(", ".join(domains)):
                for domain in domains:
                    self._own.set_in_policy(f"@{domain}", "digest", "weekly")

    # Postfix

    def _connect_postfix(
        self, draft: Draft, trial: bool | None, ask_for_trial: Callable[[str], bool]
    ) -> Stage:
        postfix, plan = draft.real, self._plan
        listener = self._connected or self._choose_listener(postfix)
        other = other_filter(postfix, listener)
        is_open = bool(other) and not (self._connected or self._own.has_on(listener, "trial"))
        if trial is None:
            trial = ask_for_trial(other) if is_open else listener.trial
        if is_open or trial != listener.trial:
            self._own.set_on(listener, "trial", trial)
        if not (self._connected or self._add_milter(draft, listener)):
            return Stage("Postfix")
        verb = "sends" if self._connected else "will send"
        plan.findings.append(f"Postfix {verb} mail to {listener.listen} ({listener.protocol}).")
        if trial:
            plan.findings.append("This is a trial; `nbfilter setup --no-trial` ends it.")
        elif other:
            pages = "docs/migration.md, which also shows how to keep rspamd for signing"
            plan.advice.append(f"Another filter still runs ({other}); see {pages}.")
        self._add_report(draft, listener)
        table = self._route_delivery(draft, self._dovecot) if self._dovecot and not trial else []
        return postfix_stage(postfix, table + draft.changes())

    def _follow_aliases(self, postfix: Postfix) -> None:
        if delimiters := other_delimiters(postfix):
            self._own.set_default("site", "recipient_delimiter", delimiters)
        # LMTP is told the mailbox, and expanding that again could lead to somebody else.
        is_needed = any(one.protocol != "lmtp" for one in self._own.result().listeners)
        if is_needed and has_alias_tables(postfix):
            self._own.set_default("site", "aliases_from", str(postfix.folder))
        if self._has_units and self._own.result().site.aliases_from:
            self._group = lacking_group(postfix, self._config)

    def _choose_listener(self, postfix: Postfix) -> Listener:
        """The site's own milter, or its own proxy, or else a new milter."""
        theirs = self._own.listeners
        fitting = [x for x in theirs if x.protocol == "milter"] + [x for x in theirs if x.relays]
        if fitting:
            return fitting[0]
        milter = Listener(protocol="milter", listen=self._free_address(postfix, MILTER_PORT))
        self._own.add_listener(milter)
        return self._own.listeners[-1]

    def _add_milter(self, draft: Draft, listener: Listener) -> bool:
        if listener.relays:
            cause = f"your config asks for a proxy on {listener.listen}"
            paste = f"Unless mail already goes there, paste this:\n\n{snippets.postfix(listener)}"
        elif cause := postfix_edits.obstacle(draft.real):
            paste = f"Give this to the smtpd that sees content:\n\n{snippets.milter(listener)}"
        else:
            postfix_edits.add_milter(draft, listener)
            return True
        self._plan.advice.append(f"Postfix is left alone, as {cause}. {paste}")
        return False

    @cached_property
    def _virtual_domains(self) -> list[str]:
        """A table of them cannot be listed, but Dovecot's users show what is in it."""
        assert self._postfix
        named = words(self._postfix.value("virtual_mailbox_domains"))
        if self._dovecot and any(":" in one for one in named):
            users = Counter(user.partition("@")[2] for user in self._dovecot.users())
            named += [domain for domain, _ in users.most_common()]
        return [one for one in dict.fromkeys(named) if re.fullmatch(r"[\w.-]+", one)]

    def _add_report(self, draft: Draft, listener: Listener) -> None:
        postfix, ours = draft.real, listener.reached_at
        first = (MILTER_PORT if isinstance(ours, str) else ours[1]) + 1
        address = postfix_edits.report_address(postfix)
        if self._own.has("report", "next_hop"):
            # `--undo` closes the port, and leaves its name in a config that was edited.
            named = self._config.report.next_hop
            host, _, port = named.rpartition(":")
            is_ours = host == postfix.loopback and port in map(str, range(first, first + _PORTS))
            if is_ours and not address and self._free_address(postfix, int(port)) == named:
                postfix_edits.add_report_service(draft, named)
        elif not self._own.has("report", "mail_to"):
            if not address:
                address = self._free_address(postfix, first)
                postfix_edits.add_report_service(draft, address)
            self._own.set_default("report", "mail_to", [self._postmaster(postfix)])
            self._own.set_default("report", "next_hop", address)

    def _postmaster(self, postfix: Postfix) -> str:
        """Where users are virtual, nobody reads the mail for the host's own name."""
        addresses = [f"postmaster@{domain}" for domain in self._virtual_domains]
        for address in addresses:
            catch_all = address.removeprefix("postmaster")
            if any(postfix.finds(key, *_RECIPIENT_TABLES) for key in (address, catch_all)):
                return address
        if addresses:
            self._plan.advice.append(
                f"The report goes to {addresses[0]}, which is in none of Postfix's tables. "
                "Add that alias, or change mail_to in [report]."
            )
        return [*addresses, f"postmaster@{postfix.domain}"][0]

    def _route_delivery(self, draft: Draft, dovecot: Dovecot) -> list[FileEdit]:
        """Only Dovecot's delivery runs the Sieve script that files spam."""
        postfix = draft.real
        ways = [*_OTHER_DELIVERY.split(), "virtual_transport", "local_transport"]
        first_uid = int(dovecot.setting("first_valid_uid"))
        if postfix_edits.delivers_by_dovecot(draft):
            return postfix_edits.deliver_by_dovecot(draft, first_uid)  # Accounts come and go.
        if re.search("lmtp|dovecot", " ".join(map(postfix.value, ways))):
            return []
        is_plain = (
            not any(map(postfix.value, _OTHER_DELIVERY.split()))
            and postfix.value("local_transport").startswith("local")
            and dovecot.has_system_users
            # Or Dovecot would bounce mail for bob-lists@, as no user has that name.
            and set(postfix.value(_DELIMITER)) <= set(dovecot.setting(_DELIMITER))
            and dovecot.reads_what_postfix_writes(postfix)
        )
        if not is_plain:
            remedy = "docs/servers.md#delivery has the lines to paste"
        elif not dovecot.speaks_lmtp():
            remedy = "run `apt install dovecot-lmtpd`, and then setup again"
        elif not dovecot.is_running():
            remedy = "start Dovecot, and run setup again"
        else:
            self._plan.findings.append("Dovecot will deliver local users' mail, to file spam.")
            return postfix_edits.deliver_by_dovecot(draft, first_uid)
        self._plan.advice.append(
            f"Spam will be tagged but not filed in Junk, as Dovecot does not deliver; {remedy}."
        )
        return []

    def _free_address(self, postfix: Postfix, first: int) -> str:
        """A port that master.cf names is not free, even while Postfix is stopped."""
        host = postfix.loopback
        taken = self._chosen_ports | {service.address[1] for service in postfix.services}
        for port in range(first, first + _PORTS):
            if str(port) not in taken and _is_free(host.strip("[]"), port):
                self._chosen_ports.add(str(port))
                return f"{host}:{port}"
        raise SetupError(f"no port from {first} on is free on {host}; check the loopback interface")

    # Dovecot

    def _connect_dovecot(self, dovecot: Dovecot, learn: Callable[[], None]) -> tuple[Stage, Stage]:
        own = self._own
        # Later, a domain would part users from the marks that they have made.
        is_new = not dovecot.settings_file().exists()
        if self._postfix and is_new and (domain := _domain_of_logins(self._postfix, dovecot)):
            own.set_default("feedback", "domain", domain)
        if source := dovecot.sync_source():
            own.set_default("sync", "sources", [source])
        elif not own.has("sync", "sources"):
            self._plan.advice.append("Dovecot cannot list its users; see docs/learning.md.")
        config = own.result()
        filing = not any(listener.trial for listener in config.listeners)
        marks = dovecot.connecting(config, filing, self._lmtp_for)
        is_first = config.sync.sources != self._config.sync.sources and dovecot.is_running()
        actions = ["Learn from the mail that users have. No mailbox is changed."] * is_first
        return marks, Stage("Learning", [], actions, learn)

    # nbfilter itself

    def _daemon(self) -> Stage:
        config = self._own.result()
        stage = Stage("nbfilter", self._own.changes())
        if not _has_model(config):
            stage.actions.append("Create the model, or migrate it.")
        if group := self._group:
            stage.actions.append(
                f"Put its user in the group {group}, which can read the settings and passwords "
                "of Postfix's tables, so that it can look up aliases."
            )
            self._plan.journal.group = group
        starts = self._has_units and not is_on(DAEMON_UNIT)
        if starts:
            stage.actions.append(f"Turn on {DAEMON_UNIT}.")
            self._plan.journal.note_unit(DAEMON_UNIT)
        elif stage and not self._has_units:
            self._plan.advice.append(
                "No systemd unit runs with this config. Start or reload `nbfilter serve` yourself, "
                "and run `nbfilter sync` and `nbfilter report` from cron."
            )

        def forward() -> None:
            Model.init(config.db, config.model)
            if group:
                join_group(config, group)
            if self._has_units:
                restart_if_running(DAEMON_UNIT)
                turn_on(DAEMON_UNIT)
                for listener in config.listeners:
                    try:
                        probe_listener(listener)
                    except OSError as error:
                        cause = f"the daemon does not answer on {listener.listen}: {error}"
                        raise SetupError(f"{cause}; see `journalctl -u nbfilter`") from None

        def back() -> None:
            if group:
                leave_group(config, group)
            if self._has_units:
                (turn_off if starts else restart_if_running)(DAEMON_UNIT)

        stage.forward, stage.back = forward, back
        return stage

    def _timers(self) -> list[Stage]:
        wanted = [SYNC_TIMER] * bool(self._own.result().sync.sources) + [REPORT_TIMER, DIGEST_TIMER]
        lacking = [unit for unit in wanted if self._has_units and not is_on(unit)]
        for unit in lacking:
            self._plan.journal.note_unit(unit)
        return [_switching(unit, "Turn it on.", turn_on, turn_off) for unit in lacking]


def _domain_of_logins(postfix: Postfix, dovecot: Dovecot) -> str:
    """If people log in as `bob` and can get mail in only one domain. Their marks need it."""
    if dovecot.has_system_users:
        return postfix.domain
    if not (logins := dovecot.users()) or any("@" in login for login in logins):
        return ""
    domains = ",".join(words(postfix.value("virtual_mailbox_domains"))) or postfix.domain
    return domains if re.fullmatch(r"[\w.-]+", domains) else ""


def _is_free(host: str, port: int) -> bool:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with suppress(OSError), socket.create_server((host, port), family=family):
        return True
    return False


def _has_model(config: Config) -> bool:
    with suppress(NbfilterError), config.open_model():
        return True
    return False


def disconnecting(config_file: Path, config: Config, wholly: bool) -> Plan:
    """With `wholly`, what was pasted by hand goes too.

    A file that is as setup left it gets its old text back. From one that was edited since, only
    nbfilter is taken out, so that the edit stays.
    """
    journal = Journal.load(config_file)
    entries = {Path(path): entry for path, entry in journal.files.items()}
    plan = Plan(config_file, Journal())
    own = entries.pop(config_file, None)
    if postfix := Postfix.find(config.setup):
        plan.stages.append(_out_of_postfix(postfix, config, entries, wholly))
    if dovecot := Dovecot.find(config):
        plan.stages.append(_out_of_dovecot(dovecot, entries, wholly))
    else:
        plan.stages.append(Stage("Other files", _restoring(_unedited(entries))))
    has_units = has_units_for(config_file)
    plan.stages += [
        _switching(unit, "Turn it off.", turn_off, turn_on)
        for unit in reversed(journal.units)
        if has_units
    ]
    if group := journal.group:
        leave, join = (partial(f, config, group) for f in (leave_group, join_group))
        plan.stages.append(Stage(f"The group {group}", [], ["Take nbfilter out."], leave, join))
    if own and read(config_file) == own.after:
        stage = Stage("nbfilter", changed(config_file, own.before))
        if has_units:
            stage.forward = stage.back = partial(restart_if_running, DAEMON_UNIT)
        plan.stages.append(stage)
    elif own:
        plan.advice.append(f"{config_file} stays, as it was edited after setup.")
    return plan


def _out_of_postfix(postfix: Postfix, config: Config, entries: Journalled, wholly: bool) -> Stage:
    listeners = list(connected_listeners(postfix, config))
    is_edited, original = False, ""
    before: dict[str, str | None] = {}
    after: dict[str, str | None] = {}
    with postfix_edits.drafting(postfix) as draft:
        for name in FILES:
            text = read(postfix.folder / name)
            entry = entries.pop(postfix.folder / name, None)
            original += re.sub(r"(?m)^\s*#.*", "", (entry.before if entry else text) or "")
            if entry and text in (entry.before, entry.after):
                draft.restore(name, entry.before)
            elif entry:
                is_edited = True
                if entry.after:
                    before[name], after[name] = entry.before, entry.after
        if is_edited or wholly:
            postfix_edits.remove_additions(draft)
            for listener in listeners:
                if wholly or not postfix.names(original, listener):
                    postfix_edits.remove_listener(draft, listener)
        if after:
            postfix_edits.revert_settings(draft, before, after)
        changes = draft.changes()
    if entries.pop(postfix.folder / DELIVERY_TABLE, None) or wholly:
        changes += changed(postfix.folder / DELIVERY_TABLE, None)
    routes = [route for listener in listeners if wholly for route in postfix.routes(listener)]
    filters = [route.value for route in routes if route.parameter == "content_filter"]
    return postfix_stage(postfix, changes, requeue=next(iter(filters), ""))


def _out_of_dovecot(dovecot: Dovecot, entries: Journalled, wholly: bool) -> Stage:
    """It takes whatever is left in the journal. Our own files go even if they were edited."""
    wanted = _unedited(entries)
    for path in dovecot.our_files():
        if wholly or path in entries:
            wanted[path] = None if wholly else entries[path].before
    changes = _restoring(wanted)
    # Settings of the site's own may have been written into our file.
    ours = dovecot.settings_file()
    present = read(ours)
    if ours in wanted and present and (ours not in entries or present != entries[ours].after):
        changes += changed(Path(f"{ours}.removed"), present, 0o600)
    return dovecot.disconnecting(changes, wholly)


def _unedited(entries: Journalled) -> dict[Path, str | None]:
    return {path: entry.before for path, entry in entries.items() if read(path) == entry.after}


def _restoring(texts: dict[Path, str | None]) -> list[FileEdit]:
    return [change for path, text in texts.items() for change in changed(path, text)]


def _switching(
    unit: str, action: str, forward: Callable[[str], None], back: Callable[[str], None]
) -> Stage:
    return Stage(unit, [], [action], partial(forward, unit), partial(back, unit))
