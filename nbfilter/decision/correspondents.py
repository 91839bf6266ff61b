"""Whom each user wrote to, and under which Message-IDs. Only hashes are kept, and not for ever."""

import re
import time
from collections.abc import Iterable, Sequence

import msgspec

from nbfilter.decision.facts import CORRESPONDENT, LETTER, Facts, key, keys_of
from nbfilter.decision.message import Message
from nbfilter.mail.addresses import addresses, ascii_domain
from nbfilter.mail.headers import FieldFinder
from nbfilter.store.database import Database
from nbfilter.store.facts import StoredFacts
from nbfilter.values import user_id

DAY = 86_400
DAYS_KEPT = {CORRESPONDENT: 365, LETTER: 90}
LONGEST_KEPT = DAY * max(DAYS_KEPT.values())
# A letter to more people than this is a mailing. It must not fill the table.
MAX_RECIPIENTS = 100
# An answer names the letter last. The first of a thread is always kept too (RFC 5537, 3.4.4).
_MAX_REFERENCES = 3

# A fact's value is the last day on which it holds, below the hashes by which `erase` finds it: of
# the user, and of the From address. A login without a domain is known to people by the latter.
_DAYS, _NAMES = 1 << 16, 1 << 23

_MESSAGE_ID = re.compile(r"<([^<>\s]{1,300})>")
_AUTOMATIC = {
    b"auto-submitted": re.compile(rb"(?!\s*no\b)", re.I),  # RFC 3834
    b"precedence": re.compile(rb"\s*(?:bulk|junk|list|auto_reply)", re.I),
    b"content-type": re.compile(rb"\s*multipart/report", re.I),
    b"return-path": re.compile(rb"\s*<>"),
    **dict.fromkeys((b"list-id", b"x-autoreply", b"x-autorespond"), re.compile(b"")),
}
_LETTER_FIELDS = FieldFinder(
    ["from", "to", "cc", "bcc", "message-id", *map(bytes.decode, _AUTOMATIC)]
)
_NAMING = b"to", b"cc"
# A match in the body proves as much, so the end of the header need not be found.
_REFERENCES = re.compile(rb"\n[Rr](?i:eferences):([^\n]*+(?:\n[ \t][^\n]*+)*+)")
_GLANCE_BYTES = 32 * 1024


class Letter(msgspec.Struct, array_like=True, tag="letter"):
    """What a user's own message teaches."""

    facts: dict[int, int]


def read_letter(
    raw: bytes, user: str = "", recipients: Sequence[str] = (), sent_at: float | None = None
) -> Letter | None:
    """`raw` needs no body. The answer may come to the user or to the From address: both count."""
    fields = _LETTER_FIELDS.find(raw)
    if any(name in fields and sign.match(fields[name]) for name, sign in _AUTOMATIC.items()):
        return None
    author = _person("".join(addresses(fields.get(b"from", b""))[:1]))
    writers = {user, author} - {""}
    named = [
        address for name in (b"to", b"cc", b"bcc") for address in addresses(fields.get(name, b""))
    ]
    everyone = {address.lower() for address in (*recipients, *named) if "@" in address}
    if len(everyone) > MAX_RECIPIENTS:
        return None
    # Spam often claims to be from its recipient, so nobody is their own correspondent.
    people = set(map(_person, everyone)) - writers
    ids = _message_ids(fields.get(b"message-id", b""))[:1]
    today = _today()
    day = today if sent_at is None else min(int(sent_at // DAY), today)
    names = _hash_of(user or author) * _NAMES + _hash_of(author or user)
    facts: dict[int, int] = {}
    for kind, endings in ((CORRESPONDENT, [""]), (LETTER, ids)):
        if (last_day := day + DAYS_KEPT[kind]) >= today:
            value = names * _DAYS + last_day
            for writer in writers:
                facts |= {_key(kind, writer, one, end): value for one in people for end in endings}
    return Letter(facts) if facts else None


def wrote_to(facts: Facts, user: str, sender: str) -> bool:
    return _holds(facts, CORRESPONDENT, user, _person(sender))


def is_answer(facts: Facts, user: str, message: Message) -> bool:
    """Whether the message names a letter from this user to its sender."""
    fields = message.excerpt.fields
    ids = _message_ids(fields.get(b"in-reply-to", b""))[:2]
    if field := _REFERENCES.search(b"\n" + message.start[:_GLANCE_BYTES]):
        thread = _message_ids(field[1])
        ids += thread[:1] + thread[-_MAX_REFERENCES:]
    if not ids:
        return False
    writers = {user}
    if "@" not in user:  # The mail server did not say whom it is for.
        writers |= set(map(_person, addresses(b",".join(fields.get(n, b"") for n in _NAMING))))
    sender = _person(message.sender)
    return any(_holds(facts, LETTER, writer, sender, id) for writer in writers for id in set(ids))


class Correspondents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._facts = StoredFacts(database)
        self._expired_on = 0

    def remember(self, letters: Iterable[Letter]) -> None:
        facts: dict[int, int] = {}
        for letter in letters:
            facts |= _later(letter.facts, facts)
        if _later(facts, self._facts.get_many(facts)):
            with self._database.writing():
                self._facts.put(_later(facts, self._facts.get_many(facts)))

    def expire(self) -> None:
        """It reads them all, so once a day is enough."""
        if (today := _today()) != self._expired_on:
            self._delete(f"value - value / {_DAYS} * {_DAYS} < {today}")
            self._expired_on = today

    def erase(self, user: str) -> None:
        first = f"value / {_DAYS * _NAMES}"
        self._delete(f"{_hash_of(user)} IN ({first}, value / {_DAYS} - {first} * {_NAMES})")

    def _delete(self, where: str) -> None:
        # The search holds no lock, so each piece is checked again before it goes.
        for piece in self._facts.pieces(
            range(keys_of(CORRESPONDENT).start, keys_of(LETTER).stop), where
        ):
            with self._database.writing():
                stored = self._facts.get_many(key for key, _ in piece)
                self._facts.put({key: 0 for key, value in piece if stored.get(key) == value})
                self._facts.erase_changes()


def _later(new: dict[int, int], old: dict[int, int]) -> dict[int, int]:
    return {key: value for key, value in new.items() if value % _DAYS > old.get(key, 0) % _DAYS}


def _holds(facts: Facts, kind: int, user: str, person: str, message_id: str = "") -> bool:
    return facts.get(_key(kind, user, person, message_id)) % _DAYS >= _today()


def _key(kind: int, user: str, person: str, message_id: str) -> int:
    return key(kind, f"{user}\0{person}\0{message_id}")


def _hash_of(user: str) -> int:
    return key(0, _person(user)) % _NAMES


def _person(address: str) -> str:
    local_part, at, domain = user_id(address).rpartition("@")
    return local_part + at + ascii_domain(domain)


def _message_ids(value: bytes) -> list[str]:
    return _MESSAGE_ID.findall(value.decode(errors="replace"))


def _today() -> int:
    return int(time.time() // DAY)
