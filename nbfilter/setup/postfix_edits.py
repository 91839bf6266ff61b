"""Putting nbfilter into Postfix's config and taking it out, with `postconf`, on a copy."""

import os
import pwd
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from nbfilter.errors import SetupError
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets
from nbfilter.setup.changes import FileEdit, Stage, changed, read, settle, write
from nbfilter.setup.postfix import DELIVERIES, FILTERS, Postfix, words
from nbfilter.setup.programs import RELOAD_SECONDS, greeting

FILES = ("main.cf", "master.cf")
LMTP_SOCKET = "private/dovecot-lmtp"
DELIVERY_TABLE = "nbfilter-delivery"

_REPORT_NAME = "postfix/nbfilter-report"
_REPORT_OPTIONS = (
    f"syslog_name={_REPORT_NAME} smtpd_milters=$non_smtpd_milters content_filter= "
    "smtpd_proxy_filter= receive_override_options= smtpd_tls_security_level=none "
    "smtpd_upstream_proxy_protocol= smtpd_helo_restrictions= smtpd_sender_restrictions="
)
_MILTERS = re.compile(r"\$(?:smtpd_milters\b|\{smtpd_milters\}|\(smtpd_milters\))")


class Draft:
    """A setting is named `parameter` in main.cf, and `service/type/parameter` in master.cf."""

    def __init__(self, real: Postfix, folder: Path) -> None:
        self.real = real
        self._copy = Postfix(folder)

    def written(self) -> dict[str, str]:
        """The settings that the files spell out, with `$name` not expanded."""
        return self._copy.listed("-n") | self._copy.listed("-P")

    def set(self, name: str, items: Sequence[str]) -> None:
        if "/" in name:
            # An option in master.cf ends at a space.
            tight = (re.sub(r"\s*([={}])\s*", r"\1", item) for item in items)
            self._edit("-Pe", f"{name}=" + re.sub(r"[\s,]+", ",", ",".join(tight)))
        else:
            self._edit("-e", f"{name}={', '.join(items)}")

    def unset(self, name: str) -> None:
        self._edit("-PX" if "/" in name else "-X", name)

    def add_service(self, key: str, line: str) -> None:
        self._edit("-Me", f"{key}={line}")

    def remove_service(self, key: str) -> None:
        self._edit("-MX", key)

    def restore(self, name: str, text: str | None) -> None:
        write(self._copy.folder / name, text)

    def view(self) -> Postfix:
        return Postfix(self._copy.folder)

    def changes(self) -> list[FileEdit]:
        texts = {self.real.folder / name: read(self._copy.folder / name) for name in FILES}
        return [change for path, text in texts.items() for change in changed(path, text)]

    def _edit(self, *arguments: str) -> None:
        self._copy.run("postconf", *arguments)
        for name in FILES:
            settle(self._copy.folder / name)


@contextmanager
def drafting(postfix: Postfix) -> Iterator[Draft]:
    with TemporaryDirectory() as folder:
        draft = Draft(postfix, Path(folder))
        for name in FILES:
            draft.restore(name, read(postfix.folder / name))
        yield draft


def obstacle(postfix: Postfix) -> str:
    """Why a milter that is added to the list would not see this site's mail, if it would not."""
    for service in postfix.entrances:
        if postfix.value("smtpd_proxy_filter", service):
            return "its smtpd_proxy_filter keeps mail from milters"
        if postfix.overrides("no_milters", service):
            return "its receive_override_options turn milters off"
        if postfix.value("smtpd_milter_maps", service):
            return "its smtpd_milter_maps choose the milters"
    return "" if postfix.entrances else "it has no smtpd that takes mail from outside"


def add_milter(draft: Draft, listener: Listener) -> None:
    """Last, so that it sees what the others found. Mail passes while it is down."""
    postfix, written = draft.real, draft.written()
    address = snippets.endpoint(listener, "inet:", queue=postfix.value("queue_directory"))
    protocol = "" if postfix.value("milter_protocol") == "6" else ", protocol=6"
    ours = f"{{ {address}, default_action=accept{protocol} }}"
    own = {
        s.key: f"{s.key}/smtpd_milters" for s in postfix.services if "smtpd_milters" in s.options
    }
    lists = dict.fromkeys(own.get(service.key, "smtpd_milters") for service in postfix.entrances)
    for name in lists:
        draft.set(name, [*words(written.get(name, "")), ours])
    if "smtpd_milters" in lists:
        # Whatever borrows the list keeps it as it was, or the site's own mail would be scored.
        theirs = written.get("smtpd_milters", "")
        for name, value in written.items():
            if _MILTERS.search(value) and name not in lists:
                draft.set(name, words(_MILTERS.sub(lambda _: theirs, value)))
        for service in postfix.services:
            is_off = postfix.overrides("no_milters", service)
            if service.is_inner and service.key not in own and not is_off:
                draft.set(f"{service.key}/smtpd_milters", words(theirs))
    if "auth_authen" not in (macros := postfix.value("milter_mail_macros")):
        draft.set("milter_mail_macros", [*words(macros), "{auth_authen}"])


def report_address(postfix: Postfix) -> str:
    ours = (s for s in postfix.services if s.options.get("syslog_name") == _REPORT_NAME)
    return next((service.key.removesuffix("/inet") for service in ours), "")


def add_report_service(draft: Draft, address: str) -> None:
    """The report quotes spam, so it needs a way in that passes no filter."""
    chroot = "y" if any(service.chroot for service in draft.real.entrances) else "n"
    options = " ".join(f"-o {option}" for option in _REPORT_OPTIONS.split())
    draft.add_service(f"{address}/inet", f"{address} inet n - {chroot} - - smtpd {options}")


def deliver_by_dovecot(draft: Draft, first_uid: int) -> list[FileEdit]:
    """Sieve runs only where Dovecot delivers. Returns the table that says for whom."""
    table = draft.real.folder / DELIVERY_TABLE
    if not delivers_by_dovecot(draft):
        draft.set("mailbox_transport_maps", [f"regexp:{table}"])
        # Dovecot offers no SMTPUTF8, so Postfix would bounce mail in which cleanup notices UTF-8.
        for name in _utf8_switches(draft):
            draft.set(name, ["no"])
    lines = [
        "# From `nbfilter setup`: Dovecot delivers, so that Sieve can file spam in Junk.",
        "# It cannot serve these accounts, so Postfix keeps delivering to them.",
        f"!/^({'|'.join(map(re.escape, _unserved_accounts(first_uid)))})$/ lmtp:unix:{LMTP_SOCKET}",
    ]
    return changed(table, "\n".join(lines) + "\n")


def delivers_by_dovecot(draft: Draft) -> bool:
    return DELIVERY_TABLE in draft.written().get("mailbox_transport_maps", "")


def _utf8_switches(draft: Draft) -> list[str]:
    return [f"{s.key}/smtputf8_enable" for s in draft.view().services if s.command == "cleanup"]


def _unserved_accounts(first_uid: int) -> Iterator[str]:
    for account in pwd.getpwall():
        with suppress(OSError):
            if os.stat(account.pw_dir).st_uid == account.pw_uid >= first_uid and account.pw_gid:
                continue
        yield account.pw_name


def remove_additions(draft: Draft) -> None:
    """What setup adds besides the milter."""
    if address := report_address(draft.view()):
        draft.remove_service(f"{address}/inet")
    if delivers_by_dovecot(draft):
        for name in _utf8_switches(draft):
            draft.unset(name)
    tables = words(draft.written().get("mailbox_transport_maps", ""))
    _keep(draft, "mailbox_transport_maps", tables, [t for t in tables if DELIVERY_TABLE not in t])


def revert_settings(
    draft: Draft, before: dict[str, str | None], after: dict[str, str | None]
) -> None:
    """Those that differ between these texts of the files, and that nobody has changed since."""
    old, new = (_written_in(draft.real, texts) for texts in (before, after))
    for name, value in draft.written().items():
        if value == new.get(name) != old.get(name):
            if name in old:
                draft.set(name, [old[name]])
            else:
                draft.unset(name)


def _written_in(postfix: Postfix, texts: dict[str, str | None]) -> dict[str, str]:
    with drafting(postfix) as draft:
        for name, text in texts.items():
            draft.restore(name, text)
        return draft.written()


def remove_listener(draft: Draft, listener: Listener) -> None:
    """From any position that the manual describes. Raises SetupError if a route remains."""
    postfix, written = draft.view(), draft.written()
    for name, value in written.items():
        parameter = name.rpartition("/")[2]
        if not postfix.names(value, listener):
            continue
        if listener.protocol == "milter":
            items = words(value)
            _keep(draft, name, items, [item for item in items if not postfix.names(item, listener)])
        elif parameter in DELIVERIES and listener.next_hop_is_lmtp:
            next_hop = Listener(listen=listener.next_hop, next_hop=listener.listen)
            queue = postfix.value("queue_directory")
            draft.set(name, [f"lmtp:{snippets.endpoint(next_hop, 'inet:', queue=queue)}"])
        elif parameter in FILTERS:
            draft.unset(name)
            _remove_companions(draft, name.removesuffix(parameter), parameter, written)
            _remove_services(draft)
    for route in draft.view().routes(listener):
        raise SetupError(
            f"Postfix's {route.parameter} leads to {listener.listen} in a way that is not "
            "understood; take it out by hand"
        )


def _remove_companions(draft: Draft, prefix: str, parameter: str, written: dict[str, str]) -> None:
    """Without the second smtpd, no_address_mappings would leave aliases unexpanded."""
    rest = draft.view()
    # The filter may be named in one of the two files, and the option in the other.
    heirs = [f"{s.key}/" for s in rest.services if not prefix and parameter not in s.options]
    main = [] if any(map(rest.value, FILTERS)) else [""]
    for place in dict.fromkeys([prefix, *heirs, *main]):
        name = f"{place}receive_override_options"
        options = words(written.get(name, ""))
        _keep(draft, name, options, [each for each in options if each != "no_address_mappings"])
    if f"{prefix}smtpd_proxy_options" in written:
        draft.unset(f"{prefix}smtpd_proxy_options")


def _remove_services(draft: Draft) -> None:
    for service in draft.view().services:
        is_reinjection = service.options.get("syslog_name") == "postfix/filtered"
        if is_reinjection or service.key in ("nbfilter/unix", "nbfilter-cleanup/unix"):
            draft.remove_service(service.key)


def _keep(draft: Draft, name: str, items: list[str], kept: list[str]) -> None:
    if kept == items:
        return
    # An empty list of milters in master.cf still hides the one in main.cf.
    if kept or name.endswith("/smtpd_milters"):
        draft.set(name, kept)
    else:
        draft.unset(name)


def postfix_stage(postfix: Postfix, changes: list[FileEdit], requeue: str = "") -> Stage:
    """`requeue` is a content filter that is going away, and that queued mail may remember."""
    was_running = bool(changes) and postfix.is_running()
    # `postfix check` does not read the list of milters, but an smtpd that starts does.
    greeted = was_running and greeting(postfix.front_door).startswith("220")

    def reload() -> None:
        if was_running:
            postfix.run("postfix", "reload" if postfix.is_running() else "start")
            time.sleep(RELOAD_SECONDS)

    def forward() -> None:
        postfix.run("postfix", "check")
        reload()
        if greeted and not any(greeting(postfix.front_door).startswith("220") for _ in range(3)):
            raise SetupError("Postfix does not answer with the new config; its log has the cause")
        if requeue:
            _requeue(postfix, requeue)

    actions = ["Queue again the mail that waits for the filter."] if requeue else []
    return Stage("Postfix", changes, actions, forward, reload)


def _requeue(postfix: Postfix, content_filter: str) -> None:
    """Other mail is left alone, as it would be signed and rewritten a second time."""
    for entry in postfix.queue():
        with suppress(SetupError):  # It has left the queue meanwhile.
            envelope = postfix.run("postcat", "-qe", entry["queue_id"])
            if content_filter in envelope and entry["queue_name"] != "hold":
                postfix.run("postsuper", "-r", entry["queue_id"])
    if postfix.is_running():
        postfix.run("postkick", "public", "pickup", "W")  # Or it would look only in a minute.
