"""The mailboxes behind an address, from files in the forms of aliases(5) and virtual(5).

Only LMTP is told the mailbox. Elsewhere a user's own verdicts would not hold for their aliases.
"""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from nbfilter.values import user_id

# An address that leads to more names than this is a mailing list, and is judged as itself.
MAX_NAMES = 30

_COMMENT = re.compile(r"^[ \t]*#.*", re.M)
_CONTINUATION = re.compile(r"\s*\n[ \t]+")
_ENTRY = re.compile(r'^("[^"\n]+"|[^\s":]+)[ \t]*(:?)[ \t]*(.*)', re.M)
_WORD = re.compile(r'\([^()]*\)|,|(?::include:\s*)?(?:"[^"]*"|[^\s,"(])+')
# Stands for the readers behind a command or an included list, who are not known.
_OTHERS = ""

# A name, and whether it is looked up for local delivery. Postfix does that after virtual aliases.
_Key = tuple[str, bool]

log = logging.getLogger("nbfilter")


def mailboxes(user: str, files: Sequence[str], domain: str) -> list[str]:
    """Just the user, unless that is an alias. A change to a file counts at once."""
    return _expand(user, _current(files, domain), domain) if files and user else [user]


def leading_to(mailbox: str, files: Sequence[str], domain: str) -> list[str]:
    """The aliases of a mailbox, and each `@domain` whose addresses may be such."""
    table = _current(files, domain)
    names = dict.fromkeys(name for name, _ in table)
    return [one for one in names if one.startswith("@") or mailbox in _expand(one, table, domain)]


def _expand(user: str, table: dict[_Key, list[str]], domain: str) -> list[str]:
    keys, found, domain = [(user, False)], [], domain.lower()
    for name, is_local in keys:  # It grows.
        local_part, _, its_domain = name.rpartition("@")
        listed = table.get((name, is_local), table.get((f"@{its_domain}", is_local), []))
        targets = [local_part + one if one.startswith("@") else one for one in listed[:MAX_NAMES]]
        is_end = not targets or name in targets
        if (is_end and is_local) or _OTHERS in targets:
            found.append(name)
        # Only mail for another domain goes back from local delivery to the virtual aliases.
        onward = [(one, is_local and one.partition("@")[2] == domain) for one in targets if one]
        keys += dict.fromkeys(k for k in ([(name, True)] if is_end else onward) if k not in keys)
        if len(dict(keys)) > MAX_NAMES:
            return [user]
    return found or [user]


def _current(files: Sequence[str], domain: str) -> dict[_Key, list[str]]:
    return _table(tuple(files), domain, tuple(map(_version, files)))


def _version(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size


@lru_cache(maxsize=1)
def _table(files: tuple[str, ...], domain: str, _versions: object) -> dict[_Key, list[str]]:
    table: dict[_Key, list[str]] = {}
    for file in files:
        try:
            text = Path(file).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            log.warning("cannot read the aliases in %s: %s", file, error.strerror)
            continue
        for name, colon, rest in _ENTRY.findall(_CONTINUATION.sub(" ", _COMMENT.sub("", text))):
            if "+" not in name:  # bob+news@ is no other user than bob@.
                key = user_id(name.strip('"'), domain), bool(colon)
                table.setdefault(key, list(_targets(rest, domain)))
    return table


def _targets(text: str, domain: str) -> Iterator[str]:
    for _, group in groupby(_WORD.findall(text), ",".__eq__):
        words = [word for word in group if word[0] not in ",("]
        for word in [word for word in words if word[0] == "<"] or words:
            target = word.replace('"', "").strip("<>\\")
            if target.startswith(("|", ":")):
                yield _OTHERS
            elif target and not target.startswith("/"):  # A file has no verdicts.
                yield user_id(target.lower().removesuffix("@localhost"), domain)
