"""What `doctor` looks at in Postfix: that it points at us, can reach us, and is not deferring."""

import os
import pwd
import subprocess
from collections.abc import Iterator
from pathlib import Path

from nbfilter.config import Config
from nbfilter.errors import SetupError
from nbfilter.protocols.settings import Listener
from nbfilter.setup import neighbours, snippets
from nbfilter.setup.aliases import examine_aliases
from nbfilter.setup.diagnosis import Diagnosis, failure
from nbfilter.setup.postfix import FILTERS, Postfix, Route, Service

TOPIC = "postfix"
_PASTE = "paste again what `nbfilter config postfix` prints"


def examine_postfix(config: Config, has_traffic: bool) -> Iterator[Diagnosis]:
    """Says nothing of a Postfix that has no part in this site's filtering."""
    try:
        if os.geteuid() == 0 and (postfix := Postfix.find(config.setup)):
            yield from _examine(postfix, config, has_traffic)
    except SetupError as error:
        yield failure(TOPIC, error)


def _examine(postfix: Postfix, config: Config, has_traffic: bool) -> Iterator[Diagnosis]:
    listeners = list(neighbours.connected(postfix, config))
    is_running = postfix.is_running()
    for_postfix = all(each.protocol != "spamd" and _is_private(each) for each in config.listeners)
    if not listeners:
        if is_running and for_postfix:
            text = f"no setting in {postfix.folder} sends mail to a listener"
            remedy = "run `nbfilter setup`, or name the right Postfix in [setup] postfix_config"
            # A lookup table may route mail in a way that cannot be seen from here.
            yield Diagnosis("warn" if has_traffic else "FAIL", TOPIC, text, remedy)
        return
    if not is_running:
        yield Diagnosis("FAIL", TOPIC, "it is not running", "run `systemctl start postfix`")
    for listener in listeners:
        routes = list(postfix.routes(listener))
        faults = [fault for route in routes for fault in _faults(postfix, listener, route)]
        sends = f"{routes[0].parameter} sends mail to {listener.listen}"
        yield from dict.fromkeys(faults) or [Diagnosis("ok", TOPIC, sends)]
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
            yield Diagnosis("FAIL", TOPIC, f"master.cf has no transport for {route.value}", _PASTE)
            return
    if isinstance(address := listener.reached_at, str):
        yield from _socket(postfix, address, route, client)
    if route.parameter == "content_filter":
        yield from _transport(postfix, listener, client)
    elif route.parameter == "smtpd_proxy_filter":
        if any(postfix.milters(service) for service in postfix.services if service.is_inner):
            text = "milters see filtered mail as local, so a DKIM signer would sign strangers' mail"
            yield Diagnosis("warn", TOPIC, text, _PASTE)
    elif route.parameter == "smtpd_milters" and postfix.value("smtpd_proxy_filter", client):
        text = "smtpd_proxy_filter keeps mail from the milter"
        yield Diagnosis("FAIL", TOPIC, text, "give the milter to the smtpd after that filter")
    elif route.service and _skips_aliases(postfix, route.service):
        text = "no_address_mappings is set without a content filter, so mail to aliases can bounce"
        yield Diagnosis("warn", TOPIC, text, "take it out of receive_override_options")


def _skips_aliases(postfix: Postfix, service: Service) -> bool:
    """The option is left over when an old filter goes, whose second smtpd expanded them."""
    is_off = "no_address_mappings" in postfix.value("receive_override_options", service)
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
        yield Diagnosis("FAIL", TOPIC, text, _PASTE)


def _socket(postfix: Postfix, path: str, route: Route, client: Service) -> Iterator[Diagnosis]:
    queue, user = postfix.value("queue_directory"), postfix.value("mail_owner")
    if client.chroot and path in route.value:
        text = f"{client.key} is confined to {queue}, so it cannot find {path}"
        remedy = f"put the socket below {queue}, and name it relative to that folder"
        yield Diagnosis("FAIL", TOPIC, text, remedy)
    elif Path(path).exists() and not _may_connect(user, path):
        remedy = f'set socket_group = "{user}", and make its folder as docs/milter.md shows'
        yield Diagnosis("FAIL", TOPIC, f"the user {user} may not connect to {path}", remedy)


def _may_connect(user: str, path: str) -> bool:
    """Tried for real, as access lists and folders on the way count too."""
    account = pwd.getpwnam(user)
    groups = os.getgrouplist(user, account.pw_gid)
    command = ["test", "-w", path]
    done = subprocess.run(command, user=user, group=account.pw_gid, extra_groups=groups, cwd="/")
    return not done.returncode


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
