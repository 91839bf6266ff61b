"""Which of the mail that was passively learned as ham is still in its mailbox."""

from collections.abc import Container

from nbfilter.store.database import Database

_PASSIVE_HAM = "user_id = ? AND votes.label = 'ham' AND basis <> 'deliberate'"


class Mailboxes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, user: str, held: Container[bytes], now: float) -> None:
        """`held` has the keys of the messages that are there now."""
        query = self._database.query
        [(last_seen,)] = query("SELECT max(synced_at) FROM mailboxes WHERE user_id = ?", [user])
        votes = query(
            "SELECT votes.id, message_key, left_at FROM votes"
            f" JOIN messages ON messages.id = message_id WHERE {_PASSIVE_HAM}",
            [user],
        )
        self._database.execute_many(
            "UPDATE votes SET left_at = ? WHERE id = ?",
            [
                (None if key in held else last_seen or now, id)
                for id, key, left_at in votes
                if (key in held) != (left_at is None)
            ],
        )
        self._remove(user)
        query("INSERT INTO mailboxes VALUES (?, ?)", [user, now])

    def close(self, user: str, now: float) -> None:
        """All its mail has left, and nothing else is kept of it."""
        self.note(user, (), now)
        self._remove(user)

    def not_seen_since(self, time: float) -> list[str]:
        sql = "SELECT user_id FROM mailboxes WHERE synced_at < ?"
        return [user for (user,) in self._database.query(sql, [time])]

    def _remove(self, user: str) -> None:
        self._database.query("DELETE FROM mailboxes WHERE user_id = ?", [user])
