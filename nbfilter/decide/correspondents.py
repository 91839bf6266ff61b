"""Whom each user wrote to, under which Message-IDs, and which mail answers those letters.

An answer is trusted because it knows a Message-ID that few people were told. What goes to a
mailing list is public, so neither a list's address nor mail that came through one can answer.

A row names its user, but has only a digest of the rest. So the table lists nobody's contacts.
"""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import sha256

import msgspec

from nbfilter.batches import batched
from nbfilter.decide import history
from nbfilter.decide.index import Tables
from nbfilter.decide.message import Incoming
from nbfilter.mail.addresses import addresses, ascii_domain, domain_of, is_list_address
from nbfilter.mail.headers import FieldFinder
from nbfilter.store.database import Database
from nbfilter.store.ledger import stored_user
from nbfilter.store.tables import CORRESPONDENTS, StoredTables

DAY = 86_400
# What a digest is of. Its first bits say so, as in release 2.0, whose digests are still in use.
_PERSON, _LETTER = 3, 4
_KIND_SHIFT = 59
_SECONDS_KEPT = {_PERSON: 365 * DAY, _LETTER: 90 * DAY}
LONGEST_KEPT = max(_SECONDS_KEPT.values())
# For each user. Past it, the oldest rows go.
MAX_ROWS = 20_000
_ROWS_AT_ONCE = 20_000

# In the place of the user, it stands for anyone here who wrote from a domain.
_FROM = "from@"
# In the place of the person: the rows of release 2.0 no longer count for this user.
_ERASED = "erased"

# A letter to more people than this is a mailing.
MAX_RECIPIENTS = 100
# An answer names the letter last. The first of a thread is always kept too (RFC 5537, 3.4.4).
_MAX_REFERENCES = 3
_MAX_QUOTED = 5

_MESSAGE_ID = re.compile(r"<([^<>\s]{1,300})>")
_NO_LETTER = {
    b"auto-submitted": re.compile(rb"(?!\s*no\b)", re.I),  # RFC 3834
    b"precedence": re.compile(rb"\s*(?:bulk|junk|list|auto_reply)", re.I),
    b"content-type": re.compile(rb"\s*multipart/report", re.I),
    b"return-path": re.compile(rb"\s*<>"),
    b"x-auto-response-suppress": re.compile(rb"\s*+(?!none\b)\w", re.I),  # Exchange
    **dict.fromkeys((b"list-id", b"x-autoreply", b"x-autorespond"), re.compile(b"")),
    # Somebody else wrote it, and the user has redirected it.
    **dict.fromkeys((b"resent-from", b"resent-to", b"delivered-to"), re.compile(b"")),
}
_NAMING = b"to", b"cc", b"bcc"
_FIELDS = FieldFinder(["from", "message-id", *map(bytes.decode, (*_NAMING, *_NO_LETTER))])
# These are sought in the body too, where a bounce quotes the header of the letter.
_VALUE = rb"):([^\n]*+(?>\n[ \t][^\n]*+)*+)"
_REFERENCES = re.compile(rb"\n[Rr](?i:eferences" + _VALUE)
_QUOTED_ID = re.compile(rb"\n[Mm](?i:essage-id" + _VALUE)
_QUOTED_RECIPIENTS = re.compile(
    rb"\n(?i:(?:final|original)-recipient|x-failed-recipients|to" + _VALUE
)
_GLANCE_BYTES = 32 * 1024


class Letter(msgspec.Struct, array_like=True, tag="letter"):
    """A message that a user has written and sent."""

    user: str
    address: str
    """Of a user whose name has no domain. Otherwise empty."""
    people: list[str]
    message_id: str
    sent_at: int


def read_letter(
    raw: bytes, user: str = "", recipients: Sequence[str] = (), sent_at: float | None = None
) -> Letter | None:
    """`raw` needs no body. Anyone can write any From, so it is believed only without a `user`."""
    fields = _FIELDS.find(raw)
    if any(name in fields and sign.match(fields[name]) for name, sign in _NO_LETTER.items()):
        return None
    author = _person("".join(addresses(fields.get(b"from", b""))[:1]))
    writer = _person(user) or author
    address = author if "@" not in writer and author.startswith(f"{writer}@") else ""
    named = [one for name in _NAMING for one in addresses(fields.get(name, b""))]
    everyone = {one.lower() for one in (*recipients, *named) if "@" in one}
    people = set(map(_person, everyone))
    # A stranger wrote it to the user. Under another address here, such as info@, it is the user.
    is_strangers = domain_of(author) != domain_of(address or writer)
    is_redirected = is_strangers and writer in map(_person, named)
    # Spam often claims to be from its recipient, so nobody is their own correspondent.
    people -= {writer, author}
    if not writer or not people or is_redirected or len(everyone) > MAX_RECIPIENTS:
        return None
    message_id = "".join(_message_ids(fields.get(b"message-id", b""))[:1])
    now = time.time()
    return Letter(writer, address, sorted(people), message_id, int(min(sent_at or now, now)))


def wrote_at(tables: Tables, names: Sequence[str], message: Incoming) -> int:
    """When the user last wrote to this sender, or 0."""
    if message.identity == "failed" or CORRESPONDENTS not in tables.in_use:
        return 0
    sender = _person(message.sender)
    latest = max(_sent_at(tables, _PERSON, _person(name), sender) for name in names)
    if not latest or _is_from_a_list(message):
        return 0
    # Colleagues log in. Their addresses are the first that a forger tries.
    is_colleague = _sent_at(tables, _PERSON, _FROM, domain_of(sender)) or any(
        domain_of(name) == domain_of(sender) for name in names
    )
    return 0 if is_colleague and message.identity != "verified" else latest


def is_answer(tables: Tables, names: Sequence[str], message: Incoming) -> bool:
    """Whether it cites a private letter from this user to its sender."""
    if message.identity == "failed" or message.came_through_a_list:
        return False
    return _cites(tables, names, message, message.sender) and not is_list_address(message.sender)


def bounced(tables: Tables, names: Sequence[str], message: Incoming) -> list[str]:
    """Where the letter went, if this bounces one of the user's. Honest ones can fail the checks."""
    named = _bounced_addresses(message) if message.is_bounce else ()
    return [address for address in named if _cites(tables, names, message, address)]


def _is_from_a_list(message: Incoming) -> bool:
    """A list that puts its own address in From also sends its posts to that address."""
    is_to_itself = message.came_through_a_list and message.sender in _named_recipients(message)
    return is_to_itself or message.is_from_its_list or is_list_address(message.sender)


def _cites(tables: Tables, names: Sequence[str], message: Incoming, address: str) -> bool:
    """A letter to this address, whose mail the user has not junked since."""
    if CORRESPONDENTS not in tables.in_use or not (ids := _cited_ids(message)):
        return False
    writers = set(names)
    if "@" not in names[0]:  # The mail server did not say whom it is for.
        writers.update(map(_person, _named_recipients(message)))
    sent_at = max(
        _sent_at(tables, _LETTER, writer, _person(address), id)
        for writer in map(_person, writers)
        for id in ids
    )
    if not sent_at:
        return False
    past = history.past(tables, list(writers), address)
    return sent_at > history.junked_at(past, None if message.is_bounce else message)


def _sent_at(tables: Tables, kind: int, user: str, to: str, message_id: str = "") -> int:
    for row in tables.get(CORRESPONDENTS, _digest(kind, user, to, message_id)):
        is_erased = row.is_unowned and tables.get(CORRESPONDENTS, _digest(_PERSON, user, _ERASED))
        if row.sent_at + _SECONDS_KEPT[kind] > time.time() and not is_erased:
            return row.sent_at
    return 0


def _cited_ids(message: Incoming) -> set[str]:
    ids = _message_ids(message.excerpt.fields.get(b"in-reply-to", b""))[:2]
    if field := _REFERENCES.search(_top(message)):
        thread = _message_ids(field[1])
        ids += thread[:1] + thread[-_MAX_REFERENCES:]
    if message.is_bounce:
        ids += _message_ids(b" ".join(_QUOTED_ID.findall(_top(message))))[:_MAX_QUOTED]
    return set(ids)


def _bounced_addresses(message: Incoming) -> list[str]:
    """Those to which a bounce says that the letter went."""
    quoted = b",".join(_QUOTED_RECIPIENTS.findall(_top(message))[:_MAX_QUOTED])
    return list(dict.fromkeys(addresses(quoted)))[:_MAX_QUOTED]


def _named_recipients(message: Incoming) -> list[str]:
    return addresses(b",".join(message.excerpt.fields.get(name, b"") for name in _NAMING))


@lru_cache(maxsize=512)
def _person(address: str) -> str:
    local_part, at, domain = stored_user(address).rpartition("@")
    return local_part + at + ascii_domain(domain) if at else domain


def _top(message: Incoming) -> bytes:
    return b"\n" + message.start[:_GLANCE_BYTES]


def _message_ids(value: bytes) -> list[str]:
    return _MESSAGE_ID.findall(value.decode(errors="replace"))


class Correspondents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables = StoredTables(database)
        self._expired_on = 0

    def remember(self, sent: Iterable[Letter]) -> None:
        now = time.time()
        rows = {
            (digest, letter.user): (letter.address, letter.sent_at)
            for letter in sorted(sent, key=lambda letter: letter.sent_at)
            for digest in _digests(letter)
            if letter.sent_at + _SECONDS_KEPT[digest >> _KIND_SHIFT] > now
        }
        if not rows:
            return
        with self._database.writing():
            self._add(rows)
            for user in {user for _, user in rows}:
                oldest = self._database.query(
                    "SELECT digest, user_id FROM correspondents WHERE user_id = ?"
                    " ORDER BY sent_at DESC, digest DESC LIMIT ? OFFSET ?",
                    [user, 2**62, MAX_ROWS],
                )
                self._delete(oldest)

    def expire(self) -> None:
        """It reads them all, so once a day is enough."""
        if (today := int(time.time() // DAY)) == self._expired_on:
            return
        for kind, seconds in _SECONDS_KEPT.items():
            where, values = (
                f"digest >> {_KIND_SHIFT} = {kind} AND sent_at < ?",
                [time.time() - seconds],
            )
            sql = f"SELECT digest, user_id FROM correspondents WHERE {where}"
            # The search holds no lock, so each row is checked again as it goes.
            for piece in batched(self._database.query(sql, values), _ROWS_AT_ONCE):
                with self._database.writing():
                    self._delete([(*row, *values) for row in piece], f" AND {where}")
        self._expired_on = today

    def writers(self) -> set[str]:
        """The users who have any."""
        sql = "SELECT DISTINCT user_id, address FROM correspondents WHERE user_id <> ''"
        return {address or user for user, address in self._database.query(sql)}

    def erase(self, user: str) -> None:
        """Rows of release 2.0 do not say whose they are. So they stay, and no longer count."""
        query, name = self._database.query, _person(user)
        with self._database.writing():
            sql = "SELECT digest, user_id FROM correspondents WHERE ? IN (user_id, address)"
            self._delete(query(sql, [name]) if name else [])
            [(last,)] = query("SELECT max(sent_at) FROM correspondents WHERE user_id = ''")
            if last:
                self._add({(_digest(_PERSON, name, _ERASED), ""): ("", last)})
            self._tables.erase_changes()

    def _add(self, rows: dict[tuple[int, str], tuple[str, int]]) -> None:
        digests = {key[:1] for key in rows}
        # Now it is known whose they are.
        sql = "DELETE FROM correspondents WHERE digest = ? AND user_id = ''"
        self._database.execute_many(sql, digests)
        self._database.execute_many(
            "INSERT INTO correspondents VALUES (?, ?, ?, ?) ON CONFLICT (digest, user_id) DO UPDATE"
            " SET sent_at = excluded.sent_at WHERE excluded.sent_at > correspondents.sent_at",
            (key + row for key, row in sorted(rows.items())),
        )
        self._tables.note(CORRESPONDENTS, digests)

    def _delete(self, rows: Sequence[Sequence[object]], condition: str = "") -> None:
        sql = f"DELETE FROM correspondents WHERE digest = ? AND user_id = ?{condition}"
        self._database.execute_many(sql, rows)
        self._tables.note(CORRESPONDENTS, {(row[0],) for row in rows})


def _digests(letter: Letter) -> Iterator[int]:
    yield _digest(_PERSON, _FROM, domain_of(letter.address or letter.user))
    for to in letter.people:
        for name in filter(None, (letter.user, letter.address)):
            yield _digest(_PERSON, name, to)
            if letter.message_id:
                yield _digest(_LETTER, name, to, letter.message_id)


def _digest(kind: int, user: str, to: str, message_id: str = "") -> int:
    hashed = sha256(f"{user}\0{to}\0{message_id}".encode(errors="replace")).digest()
    return kind << _KIND_SHIFT | int.from_bytes(hashed[:8]) >> (64 - _KIND_SHIFT)
