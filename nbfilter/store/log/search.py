"""How the log is searched.

No index finds a part of a word cheaply, so each row has a short twin in `log_search`, and a search
reads through those. A user's mail is found by the index of `log_recipients`.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from nbfilter.mail.addresses import as_copied, ascii_domain, readable_address
from nbfilter.mail.spacing import squeeze
from nbfilter.store.log.entry import Entry, Search
from nbfilter.store.log.storage import LogDatabase
from nbfilter.values import printable, user_id

Condition = tuple[str, list[object]]
"""SQL on `log_search`, and its values."""

_LONGEST = 1000
_REFUSAL_ID = re.compile(r"\(id([0-9a-f]{12})\)")
_HEADER_ID = re.compile(r"(?:[\s;]id=|^id[ =]|\(id\s*)([0-9a-f]{12})\b")
# What quoting and folding put into a pasted bounce.
_BREAKS = re.compile(r"[\s>|=]+")


def bare_id(id: str) -> str:
    """Without a Message-ID's brackets, and the comment that some servers add to it."""
    return id.partition(">")[0].rpartition("<")[2].lower()


def id_sought(text: str) -> str:
    """A bounce may quote another message's X-Nbfilter, so the id of a refusal comes first."""
    quoted = _REFUSAL_ID.search(_BREAKS.sub("", text)) or _HEADER_ID.search(text)
    return quoted[1] if quoted else bare_id(printable(text.strip()))


@lru_cache(maxsize=4096)
def recipient_name(address: str, domain: str) -> str:
    """As `log_recipients` has it. `domain` is that of users whose names have none."""
    return _as_in_dns(user_id(address, domain))


def index(database: LogDatabase, entries: Iterable[Entry], domain: str) -> None:
    """For entries that have their numbers."""
    rows, recipients = [], []
    for entry in entries:
        ids = entry.id, entry.queue_id, entry.next_queue_id, entry.message_id
        senders = [entry.sender, entry.envelope_sender]
        if entry.reason == "authenticated":
            senders += [entry.user, user_id(entry.user, domain)]
        users = {recipient_name(one, domain) for one in entry.recipients}
        recipients += [(entry.number, user) for user in users]
        texts = _lines(map(bare_id, ids)), _addresses(senders), _addresses(entry.recipients, users)
        subject = _folded(entry.excerpt.subject) if entry.excerpt else ""
        rows.append((entry.number, entry.time, entry.verdict, entry.disposition, *texts, subject))
    database.insert("log_search", rows)
    database.insert("log_recipients", recipients)


def condition(search: Search, database: LogDatabase, domain: str) -> Condition:
    parts: list[Condition] = [("1 = 1", [])]
    if search.verdict:
        column = "disposition" if search.verdict == "rejected" else "verdict"
        parts.append((f"{column} = ?", [printable(search.verdict)]))
    if search.only_final:
        parts.append(("disposition <> 'deferred'", []))
    bounds = {"time >= ?": search.since, "time < ?": search.until}
    bounds |= {"number < ?": search.before or None, "number > ?": search.after or None}
    parts += [(sql, [bound]) for sql, bound in bounds.items() if bound is not None]
    if search.id:
        parts.append(_holds("ids", f"\n{id_sought(search.id)}\n"))
    if search.sender:
        name = printable(as_copied(search.sender))
        parts.append(_joined("OR", [sent_by(name), *_in_domain("senders", name)]))
    if search.recipient:
        name = printable(as_copied(search.recipient))
        users = [recipient_name(name, domain), *search.aliases]
        parts.append(_joined("OR", [sent_to(users, database), *_in_domain("recipients", name)]))
    if search.text:
        part = printable(as_copied(search.text))
        found = [_holds("senders", part), _holds("recipients", part)]
        parts.append(_joined("OR", [*found, _holds("subject", _folded(search.text) or "\n")]))
    return _joined("AND", parts)


def sent_by(address: str) -> Condition:
    return _holds("senders", f"\n{_as_in_dns(address)}\n")


def sent_to(users: Sequence[str], database: LogDatabase) -> Condition:
    among = f"SELECT number FROM log_recipients WHERE recipient IN ({database.json_texts})"
    return f"number IN ({among})", [json.dumps(users)]


def _in_domain(column: str, name: str) -> list[Condition]:
    """People leave out the @ before a domain."""
    if name.startswith("@") or ("." in name and "@" not in name):
        domain = _as_in_dns("@" + name.removeprefix("@"))[1:]
        return [_holds(column, f"{start}{domain}\n") for start in "@."]
    return []


def _holds(column: str, text: str) -> Condition:
    escaped = re.sub("[!%_]", r"!\g<0>", text[:_LONGEST])
    return f"{column} LIKE ? ESCAPE '!'", [f"%{escaped}%"]


def _joined(word: str, parts: list[Condition]) -> Condition:
    return f"({f' {word} '.join(sql for sql, _ in parts)})", [v for _, some in parts for v in some]


def _addresses(*groups: Iterable[str]) -> str:
    return _lines(form for group in groups for one in group for form in spellings(one))


@lru_cache(maxsize=4096)
def spellings(address: str) -> list[str]:
    """As DNS has it and as people read it, with its +detail and without."""
    address = address.strip("<>").lower()
    whole = _as_in_dns(address)
    return [whole, user_id(whole), printable(readable_address(address))]


def _as_in_dns(address: str) -> str:
    local_part, at, domain = address.rpartition("@")
    return f"{local_part}@{ascii_domain(domain)}" if at else address


def _lines(texts: Iterable[str]) -> str:
    """Each between two line ends, so that a search can ask for the whole of one."""
    return "\n" + "".join([f"{text}\n" for text in dict.fromkeys(texts) if text])


def _folded(text: str) -> str:
    visible = squeeze(text.encode(errors="replace")).decode()
    return printable(unicodedata.normalize("NFKC", visible).casefold())
