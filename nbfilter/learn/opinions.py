"""What people have said of messages, for the report and the console. It never writes."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from nbfilter.batches import batched
from nbfilter.bayes.fingerprint import header_digest
from nbfilter.learn.votes import Stance, stances_on
from nbfilter.mail.addresses import addresses
from nbfilter.store.database import Database
from nbfilter.store.ledger import Ledger, Message, Voter
from nbfilter.values import Excerpt, Label, Selection, user_id

# A message's age in the ledger can come from its Date, or from another host's clock.
_SLACK = 86_400
_MOST_REMEMBERED = 500_000


class Opinion(NamedTuple):
    """All that is said of one message."""

    excerpt: Excerpt
    stances: list[Stance]
    lesson: Label | None


class Opinions:
    def __init__(self, database: Database) -> None:
        self._query = database.query
        self._ledger = Ledger(database)
        self._digests: dict[bytes, int] = {}

    def labels(
        self, since: float, marks_only: bool, heeded_only: bool = False
    ) -> dict[int, dict[str, Label]]:
        """By header digest, each person's stance on mail that has come since then.

        Users who are set aside have none. With `heeded_only`, no vote that is held back counts.
        """
        rows = self._query(
            "SELECT message_id, message_key, user_id, votes.label, held"
            " FROM votes JOIN messages ON messages.id = message_id"
            " WHERE cast_at >= ? AND messages.dated >= ?"
            + " AND kind = 'mark'" * marks_only
            + " ORDER BY basis = 'deliberate', votes.id",
            [since, since - _SLACK],
        )
        digests = self._header_digests({key: id for id, key, *_ in rows})
        labels: dict[int, dict[str, Label]] = {}
        for _, key, user, label, held in rows:
            stances = labels.setdefault(digests.get(key, 0), {})
            stances[user] = label
            if held == "voter" or (held and heeded_only):
                del stances[user]
        labels.pop(0, None)
        return labels

    def on_key(self, key: bytes) -> Opinion | None:
        return next(self._opinions(self._ledger.with_keys([key])), None)

    def on_logged(self, sender: str, digest: int, time: float) -> Opinion | None:
        """For a message of the log whose key is not known."""
        rows = self._query(
            "SELECT message_key, id FROM messages WHERE sender = ? AND dated >= ?"
            " ORDER BY dated LIMIT 2000",
            [sender, time - _SLACK],
        )
        digests = self._header_digests(dict(rows))
        return next((self.on_key(key) for key, _ in rows if digests.get(key) == digest), None)

    def undecided(self, keys: Iterable[bytes]) -> Iterator[bytes]:
        """Those of the keys on whose messages nobody has voted deliberately."""
        for piece in batched(keys, 200):
            decided = {
                message.key
                for message in self._ledger.with_keys(piece)
                if any(vote.basis == "deliberate" for vote in message.votes)
            }
            yield from (key for key in piece if key not in decided)

    def disputed(self, limit: int, known: set[int]) -> list[bytes]:
        """The keys of marked mail that teaches nothing, newest first.

        That of users whose marks are all held back would crowd out the rest. Mail with a
        fingerprint in `known` is left out, and those of the rest are added to it.
        """
        rows = self._query(
            "SELECT fingerprint, message_key FROM messages"
            " WHERE pool = 'mark' AND label IS NULL AND EXISTS"
            " (SELECT 1 FROM votes WHERE message_id = messages.id AND basis = 'deliberate'"
            " AND coalesce(held, '') <> 'voter') ORDER BY dated DESC"
        )
        keys: dict[int, bytes] = dict(islice((row for row in rows if row[0] not in known), limit))
        known.update(keys)
        return list(keys.values())

    def marked_fingerprints(self) -> set[int]:
        """Of the mail that the administrator has marked."""
        rows = self._query(
            "SELECT fingerprint FROM votes JOIN messages ON messages.id = message_id"
            " WHERE user_id = '' AND kind = 'mark'"
        )
        return {fingerprint for (fingerprint,) in rows}

    def count(self, selection: Selection) -> int:
        return self._ledger.count_votes(selection)

    def count_naming(self, names: Iterable[str]) -> int:
        """The messages whose excerpts have one of these addresses in From, To or Cc."""
        wanted, ids = set(names), [id for (id,) in self._query("SELECT id FROM messages")]
        fields = (
            [one.fields.get(name, b"") for name in (b"from", b"to", b"cc")]
            for one in self._ledger.excerpts(ids)
            if one
        )
        return sum(
            any(user_id(address) in wanted for value in values for address in addresses(value))
            for values in fields
        )

    def voters(self) -> list[Voter]:
        return self._ledger.voters()

    def _opinions(self, messages: Iterable[Message]) -> Iterator[Opinion]:
        trusted = self._ledger.summary().trusted_users
        for message in messages:
            if excerpt := next(self._ledger.excerpts([message.id])):
                yield Opinion(excerpt, stances_on(message, trusted), message.label)

    def _header_digests(self, ids: dict[bytes, int]) -> dict[bytes, int]:
        """By key, for these messages at least. Each excerpt is read only once."""
        if len(self._digests) > _MOST_REMEMBERED:
            self._digests = {}
        for excerpt in self._ledger.excerpts(id for k, id in ids.items() if k not in self._digests):
            if excerpt:
                self._digests[excerpt.key] = header_digest(excerpt)
        return self._digests
