"""Whether the daemon can ask Postfix's tables of aliases, for `setup` and `doctor`."""

import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nbfilter.config import Config
from nbfilter.decide.alias_tables import TableError, find_tables
from nbfilter.setup import programs
from nbfilter.setup.diagnosis import Diagnosis
from nbfilter.setup.postfix import Postfix

TOPIC = "aliases"


def has_tables(postfix: Postfix) -> bool:
    return bool(postfix.value("virtual_alias_maps") or postfix.value("alias_maps"))


def delimiters(postfix: Postfix) -> str:
    """Postfix's, if it has any besides `+`."""
    return text if (text := postfix.value("recipient_delimiter")).strip("+") else ""


def lacking_group(postfix: Postfix, config: Config) -> str:
    """Postfix's group, if the daemon's user can ask more tables as a member of it."""
    group, user = postfix.value("mail_owner"), daemon_user(config)
    closed = _failures(postfix, user)
    return group if closed and len(_failures(postfix, user, group)) < len(closed) else ""


def join_group(config: Config, group: str) -> None:
    programs.run("gpasswd", "--add", daemon_user(config), group)


def leave_group(config: Config, group: str) -> None:
    programs.succeeds("gpasswd", "--delete", daemon_user(config), group)  # It may have left.


def daemon_user(config: Config) -> str:
    """The owner of its folder, as systemd arranges."""
    with suppress(OSError, KeyError):
        return pwd.getpwuid(os.stat(config.state_dir).st_uid).pw_name
    return ""


def examine_aliases(postfix: Postfix, config: Config) -> Iterator[Diagnosis]:
    site = config.site
    if set(delimiters(postfix)) - {"+"} != set(site.recipient_delimiter) - {"+"}:
        theirs = postfix.value("recipient_delimiter")
        text = f"Postfix's recipient_delimiter is {theirs!r}, and ours {site.recipient_delimiter!r}"
        yield Diagnosis("warn", TOPIC, text, f'set recipient_delimiter = "{theirs}" in [site]')
    for file in site.alias_files:
        if not os.path.isfile(file):
            text = f"there is no file of aliases at {file}"
            yield Diagnosis("warn", TOPIC, text, "correct [site] alias_files")
    if site.aliases_from:
        user = daemon_user(config)
        failures = _failures(Postfix(Path(site.aliases_from)), user)
        for table, cause in failures.items():
            text = f"mail to aliases is judged for the site, as {user} cannot ask {table}: {cause}"
            remedy = "mend that table, or let the group postfix read it and run `nbfilter setup`"
            yield Diagnosis("warn", TOPIC, text, remedy)
        if not failures:
            yield Diagnosis("ok", TOPIC, f"the tables of {site.aliases_from} answer")
    elif has_tables(postfix):
        text = "Postfix's tables are not asked, so users' own verdicts may not hold for aliases"
        yield Diagnosis("warn", TOPIC, text, f'set aliases_from = "{postfix.folder}" in [site]')


def _failures(postfix: Postfix, user: str, group: str = "") -> dict[str, str]:
    """Why each table that fails does so."""
    try:
        tables = find_tables(str(postfix.folder), (), "").in_postfix
    except TableError as error:
        return {str(postfix.folder): str(error)}
    failures = {}
    for table in tables:
        try:
            table.find([f"postmaster@{postfix.domain}"], user, group)
        except TableError as error:
            failures[table.name] = str(error)
    return failures
