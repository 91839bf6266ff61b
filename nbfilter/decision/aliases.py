"""The mailboxes behind an address, from files in the forms of aliases(5) and virtual(5).

Only LMTP is told the mailbox. Elsewhere a user's own verdicts would not hold for their aliases.
"""

import logging
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from nbfilter.values import user_id

# An address that leads to more names than this is a mailing list, and is judged as itself.
MAX_NAMES = 30

_COMMENT = re.compile(r"^[ \t]*#.*", re.M)
_CONTINUATION = re.compile(r"\s*\n[ \t]+")
_ENTRY = re.compile(r'^"?([^\s":]+)"?[ \t]*:?[ \t]*(.*)', re.M)
_TARGET = re.compile(r'"[^"]*"|[^\s,]+')

log = logging.getLogger("nbfilter")


def mailboxes(user: str, files: Sequence[str], domain: str) -> list[str]:
    """Just the user, unless that is an alias. A change to a file counts at once."""
    if not (files and user):
        return [user]
    table = _table(tuple(files), domain, tuple(map(_version, files)))
    names, found = [user], []
    for name in names:  # It grows.
        local_part, _, its_domain = name.rpartition("@")
        listed = table.get(name, table.get(f"@{its_domain}", []))[:MAX_NAMES]
        targets = [local_part + one if one.startswith("@") else one for one in listed]
        if not targets or name in targets:
            found.append(name)
        else:
            names += dict.fromkeys(one for one in targets if one not in names)
        if len(names) > MAX_NAMES:
            return [user]
    return found or [user]


def _version(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size


@lru_cache(maxsize=1)
def _table(files: tuple[str, ...], domain: str, _versions: object) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for file in files:
        try:
            text = Path(file).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            log.warning("cannot read the aliases in %s: %s", file, error.strerror)
            continue
        for name, rest in _ENTRY.findall(_CONTINUATION.sub(" ", _COMMENT.sub("", text))):
            # Commands and files have no verdicts. Nor is bob+news@ another user than bob@.
            if "+" not in name:
                targets = (one for one in _TARGET.findall(rest) if one[0] not in '"|/:')
                users = [user_id(one.lstrip("\\"), domain) for one in targets]
                table.setdefault(user_id(name, domain), users)
    return table
