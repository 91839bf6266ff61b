"""What connects Dovecot: our Sieve scripts and hook, and settings merged with the site's own."""

import grp
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import NamedTuple

from nbfilter.errors import ConfigError
from nbfilter.mailboxes.doveadm import COMMANDS, SYNC_SOCKET, Place, Site
from nbfilter.mailboxes.folders import NAMES
from nbfilter.ownership import owner_of

VERSIONS = ("2.3", "2.4")
FOLDER = Path("/etc/dovecot/nbfilter")
FILE = Path("/etc/dovecot/conf.d/95-nbfilter.conf")
MARKS_GROUP = "nbfilter-marks"
"""A group that owns nothing but the spool, so that Dovecot can lend it to every system user."""

_PLUGINS = ("sieve_imapsieve", "sieve_extprograms")
_PROTOCOLS = {"lda": "sieve", "lmtp": "sieve", "imap": "imap_sieve"}
_PIPE = "vnd.dovecot.pipe"
_ON_BY_DEFAULT = (
    "fileinto", "mailbox", "copy", "environment", "variables", "imapsieve", "vnd.dovecot.imapsieve",
)  # fmt: skip

Blocks = dict[Place, dict[str, str]]

HOOK = "nbfilter-mark"
_SERVERS = ("/usr/lib/dovecot", "/usr/libexec/dovecot", "/usr/local/libexec/dovecot")


def snippet(
    site: Site,
    folder: Path = FOLDER,
    group: str = "",
    sync_user: str = "",
    filing: bool = True,
    junk: Sequence[str] = (),
) -> str:
    """`sync_user` gets a socket on which to read all mail; root has one already.

    `group` is the spool's. Without `filing` the settings only learn, and move no mail.
    """
    merged = f"the settings in {site.file}" if site.file else "no other Sieve settings"
    heading = (
        f"# Dovecot {site.version}: file tagged mail in Junk, and learn from moves in and out.\n"
        f"#   nbfilter config dovecot --version {site.version} --install > {FILE}\n"
        # Without -c, sievec asks the running Dovecot, whose old settings lack the extensions.
        f"#   sievec -c {site.file or '/etc/dovecot/dovecot.conf'} {folder} && doveadm reload\n"
        f"# This is made to go with {merged}.\n"
        "# Run both commands again whenever you change Dovecot's Sieve settings.\n"
    )
    blocks = wanted(site, folder, filing) | dict(_subscriptions(site) if filing else ())
    for place in _places_of(site, junk):
        blocks[place] = blocks.get(place, {}) | {"special_use": "\\Junk"}
    if group == MARKS_GROUP:
        blocks |= _access(site, blocks[()])
    if sync_user not in ("", "root"):
        blocks |= _sync_service(site, folder, sync_user)
    return heading + "".join(f"{line}\n" for line in _lines(blocks))


def wanted(site: Site, folder: Path, filing: bool) -> Blocks:
    """What the Sieve scripts need."""
    blocks = _for_2_3(site, folder) if site.version == "2.3" else _for_2_4(site, folder)
    if filing:
        return blocks | {(): blocks[()] | {"lda_mailbox_autosubscribe": "yes"}}
    script = f"{folder}/junk.sieve"
    return {
        place: {name: value for name, value in block.items() if value != script}
        for place, block in blocks.items()
        if block.get("path") != script and place[:1] not in [("protocol lda",), ("protocol lmtp",)]
    }


def not_in_force(site: Site, folder: Path) -> list[str]:
    """The settings for learning that others have replaced since, or left behind a gap."""
    lost = []
    for place, block in wanted(site, folder, filing=False).items():
        theirs = site.block(*place[1:]) | site.block(*place) if place[1:] else site.block(*place)
        theirs |= dict.fromkeys(site.words(*place) if place else (), "yes")
        for name, value in block.items():
            if not set(value.split()) - {"$mail_plugins"} <= set(theirs.get(name, "").split()):
                lost.append(name)
    return lost


def pipe_folder(site: Site, folder: Path) -> Path:
    """Dovecot runs Sieve's programs from one folder only, so the site's own is shared."""
    inner = ("plugin",) if site.version == "2.3" else ()
    settings = site.block(*inner) | site.block("protocol imap", *inner)
    return Path(settings.get("sieve_pipe_bin_dir") or folder / "bin")


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _for_2_3(site: Site, folder: Path) -> Blocks:
    """A later setting replaces an earlier one.

    So lists are repeated with our entries added, and scripts take the first free number.
    """
    blocks: Blocks = {(): {}}
    everywhere = site.block("plugin")
    blocks["plugin",] = _plugin_block(everywhere, folder)
    for protocol, plugin in _PROTOCOLS.items():
        place = f"protocol {protocol}"
        blocks[place,] = {"mail_plugins": f"$mail_plugins {plugin}"}
        # What a site sets for one protocol hides what is set for all.
        if own := site.block(place, "plugin"):
            blocks[place, "plugin"] = _plugin_block(everywhere | own, folder, blocks["plugin",])
    return blocks


def _plugin_block(
    theirs: dict[str, str], folder: Path, inherited: dict[str, str] | None = None
) -> dict[str, str]:
    def is_free(name: str, *scripts: str) -> bool:
        return not theirs.get(name) or any(f"{folder}/" in theirs.get(s, "") for s in scripts)

    def adding(name: str, *words: str) -> str:
        return " ".join(dict.fromkeys([*theirs.get(name, "").split(), *words]))

    afters = (f"sieve_after{number if number > 1 else ''}" for number in count(1))
    after = next(name for name in afters if is_free(name, name))
    rules = (f"imapsieve_mailbox{number}" for number in count(1))
    rule = next(rule for rule in rules if is_free(f"{rule}_name", f"{rule}_before"))
    # A word without a sign replaces the default extensions.
    words = theirs.get("sieve_extensions", "").split()
    replaced = any(word[0] not in "+-" for word in words)
    lacking = [name for name in _ON_BY_DEFAULT if replaced or f"-{name}" in words]
    block = {
        after: f"{folder}/junk.sieve",
        "sieve_plugins": adding("sieve_plugins", *_PLUGINS),
        "sieve_extensions": adding("sieve_extensions", "+special-use"),
        # Listing an extension here takes it from users' scripts.
        "sieve_global_extensions": adding(
            "sieve_global_extensions",
            *(f"+{name}" for name in (*lacking, _PIPE) if not {name, f"+{name}"} & set(words)),
        ),
        "sieve_pipe_bin_dir": theirs.get("sieve_pipe_bin_dir") or f"{folder}/bin",
        # Dovecot skips a second rule for the same name, unless the name is a pattern.
        f"{rule}_name": "**",
        f"{rule}_causes": "COPY APPEND",
        f"{rule}_before": f"file:{folder}/mark.sieve",
    }
    return {name: theirs.get(name, "") for name in inherited or ()} | block


def _for_2_4(site: Site, folder: Path) -> Blocks:
    """Named blocks add up by themselves."""
    enabled = site.words("sieve_extensions")
    lacking = [name for name in _ON_BY_DEFAULT[:5] if enabled and name not in enabled]
    reserved = [name for name in (*lacking, _PIPE) if name not in enabled]
    blocks: Blocks = {
        (): {"sieve_pipe_bin_dir": str(pipe_folder(site, folder))},
        ("sieve_plugins",): dict.fromkeys(_PLUGINS, "yes"),
        ("sieve_extensions",): {"special-use": "yes"},
        ("sieve_global_extensions",): dict.fromkeys(reserved, "yes"),
        ("sieve_script nbfilter-junk",): {"type": "after", "path": f"{folder}/junk.sieve"},
        ("sieve_script nbfilter-mark",): {
            "type": "before",
            "cause": "copy append",
            "path": f"{folder}/mark.sieve",
        },
    }
    for protocol, plugin in _PROTOCOLS.items():
        blocks[f"protocol {protocol}", "mail_plugins"] = {plugin: "yes"}
    return blocks


def _subscriptions(site: Site) -> Iterator[tuple[Place, dict[str, str]]]:
    """Delivery subscribes to a folder that it creates, but not to one that is always there."""
    for box in site.mailboxes():
        if "\\junk" in box.attributes and box.auto != "no":
            yield box.place, {"auto": "subscribe"}


def _places_of(site: Site, junk: Sequence[str]) -> Iterator[Place]:
    """Where these folders get their attribute. Without it `sync` would learn them as ham."""
    declared = {box.name: box.place for box in site.mailboxes()}
    inboxes = [place for place, block in site.blocks.items() if block.get("inbox") == "yes"]
    for name in junk:
        if name in declared:
            yield declared[name]
        elif inboxes and name.startswith(site.prefix):
            yield (*inboxes[0], f"mailbox {quoted(name.removeprefix(site.prefix))}")


def _access(site: Site, top: dict[str, str]) -> Blocks:
    if site.version != "2.3":
        return {("mail_access_groups",): {MARKS_GROUP: "yes"}}
    groups = [*site.words("mail_access_groups"), MARKS_GROUP]
    return {(): top | {"mail_access_groups": " ".join(dict.fromkeys(groups))}}


def _sync_service(site: Site, folder: Path, user: str) -> Blocks:
    """The socket lies in a folder that only root, Dovecot and the unit of `sync` can enter."""
    service = "service nbfilter-sync"
    once = "service_count" if site.version == "2.3" else "restart_request_count"
    return {
        (service,): {"executable": f"{folder}/nbfilter-doveadm", "client_limit": "1", once: "1"},
        (service, f"unix_listener {SYNC_SOCKET}"): {"mode": "0600", "user": user},
    }


def _lines(blocks: Blocks, place: Place = ()) -> Iterator[str]:
    indent = "  " * len(place)
    for name, value in blocks.get(place, {}).items():
        yield f"{indent}{name} = {quoted(value) if '#' in value else value}"
    below = (each for each in blocks if len(each) > len(place) and each[: len(place)] == place)
    for name in dict.fromkeys(each[len(place)] for each in below):
        yield f"{indent}{name} {{"
        yield from _lines(blocks, (*place, name))
        yield f"{indent}}}"


class Script(NamedTuple):
    path: Path
    text: str
    mode: int


def scripts(
    site: Site, spool: Path, folder: Path = FOLDER, junk: Sequence[str] = (), domain: str = ""
) -> list[Script]:
    """`junk` has the full names of Junk folders that Dovecot and the usual names do not tell."""
    libexec = (site.block().get("libexec_dir", ""), *_SERVERS)
    servers = [f"{each}/doveadm-server" for each in libexec if each]
    allowed = [f"/{name}=yes" for name in COMMANDS]
    if site.version == "2.3":
        allowed = [f"={','.join(COMMANDS)}"]
    values = {
        "SPOOL": shlex.quote(str(spool)),
        "DOMAIN": f"@{domain}" if domain else "",
        "FILE": _filing(site, junk),
        "TO_JUNK": _is_junk("${to}", junk),
        "FROM_JUNK": _is_junk("${from}", junk),
        "TO_SILENT": _is_silent(site, "${to}", junk),
        "SERVER": shlex.quote(next(filter(os.path.exists, servers), servers[0])),
        "ALLOWED": " ".join(
            f"-o {shlex.quote(f'doveadm_allowed_commands{one}')}" for one in allowed
        ),
    }
    paths = [folder / name for name in ("junk.sieve", "mark.sieve", "nbfilter-doveadm")]
    return [
        Script(path, _filled(path.name, values), 0o644 if path.suffix else 0o755)
        for path in (*paths, pipe_folder(site, folder) / HOOK)
    ]


def install(scripts: Iterable[Script]) -> None:
    for path, text, mode in scripts:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        path.write_text(text, encoding="utf-8")
        path.chmod(mode)


def share_spool(spool: Path, group: str) -> None:
    """Let the mail user's group add marks, which only the owner of the state folder can list."""
    try:
        gid = grp.getgrnam(group).gr_gid
    except KeyError:
        raise ConfigError(
            f"there is no group {group}: give --group the group that Dovecot's mail runs as"
        ) from None
    if not spool.parent.is_dir():
        raise ConfigError(f"{spool.parent} does not exist: run `nbfilter init` first")
    owner = owner_of(spool)
    with ExitStack() as opened:
        with owner.acting():
            state = os.open(spool.parent, os.O_RDONLY | os.O_DIRECTORY)
            opened.callback(os.close, state)
            # This fails unless the folder is that user's, and not one that a link leads to.
            os.fchmod(state, (status := os.fstat(state)).st_mode | 0o001)
            with suppress(FileExistsError):
                os.mkdir(spool.name, 0o700, dir_fd=state)
            marks = os.open(spool.name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=state)
            opened.callback(os.close, marks)
        os.fchown(marks, status.st_uid, gid)
        os.fchmod(marks, 0o730)


def _filled(name: str, values: dict[str, str]) -> str:
    template = (files("nbfilter.mailboxes") / "dovecot_files" / name).read_text(encoding="utf-8")
    return re.sub("@([A-Z_]+)@", lambda match: values[match[1]], template)


def _filing(site: Site, junk: Sequence[str]) -> str:
    """The first Junk folder that the user has; failing that, a new one."""
    declared = [box for box in site.mailboxes() if "\\junk" in box.attributes]
    # Of the many names that some sites declare, the one that they create is the main one.
    created = [box.name for box in declared if box.auto != "no"]
    usual = [site.prefix + name for name in ("Junk", "Spam")]
    names = [box.name for box in declared]
    new = quoted([*junk, *created, *(name for name in usual if name in names), *names, *usual][0])

    def into(name: str) -> tuple[str, str]:
        return f"mailboxexists {quoted(name)}", quoted(name)

    choices = [
        *map(into, dict.fromkeys([*junk, *created])),
        ('specialuse_exists "\\\\Junk"', f':specialuse "\\\\Junk" {new}'),
        *map(into, usual),
    ]
    branches = " els".join(f"if {test} {{\n    fileinto {to};\n  }}" for test, to in choices)
    return f"  {branches} else {{\n    fileinto :create {new};\n  }}"


def _is_junk(mailbox: str, junk: Sequence[str]) -> str:
    """By attribute or, if it has none, by the last part of its name."""
    others = _has_attribute(mailbox, "Trash", "Drafts", "Sent", "Archive")
    named = _contains([f".{mailbox}|", f"/{mailbox}|"], [*junk, *NAMES["junk"]], ".{}|", "/{}|")
    return f"anyof ({_has_attribute(mailbox, 'Junk')}, allof ({named}, not {others}))"


def _is_silent(site: Site, mailbox: str, junk: Sequence[str]) -> str:
    """By attribute, or by any part of its name: Sieve cannot ask for a parent's attribute."""
    silent = {"\\junk", "\\trash", "\\drafts", "\\sent"}
    names = [*junk, *(box.name for box in site.mailboxes() if box.attributes & silent)]
    names += [*NAMES["trash"], *NAMES["junk"], *NAMES["drafts"], *NAMES["sent"]]
    named = _contains([f".{mailbox}.", f"/{mailbox}/"], names, ".{}.", "/{}/")
    return f"anyof ({_has_attribute(mailbox, 'Trash', 'Drafts', 'Sent')}, {named})"


def _has_attribute(mailbox: str, *attributes: str) -> str:
    tests = (f'specialuse_exists "{mailbox}" "\\\\{attribute}"' for attribute in attributes)
    return f"anyof ({', '.join(tests)})"


def _contains(texts: list[str], names: list[str], *forms: str) -> str:
    """Sieve can ignore the case of ASCII letters only, so the others are spelled each way."""
    names = [name.replace(" ", gap) for name in names for gap in (" -_" if name.isascii() else " ")]
    names += [name.replace("_", "") for name in names]
    spellings = {
        spelling.encode().lower(): spelling
        for name in names
        for spelling in (name, name.capitalize(), name.title(), name.upper())
    }
    keys = ",\n    ".join(
        ", ".join(quoted(form.format(name)) for form in forms) for name in spellings.values()
    )
    # Dovecot 2.3 compares strings by letter case unless it is told otherwise.
    test = f'string :comparator "i;ascii-casemap" :contains [{", ".join(map(quoted, texts))}]'
    return f"{test} [\n    {keys}\n  ]"
