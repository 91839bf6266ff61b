"""The stored format, in SQL that SQLite and PostgreSQL both accept.

A released migration never changes: a change of format is a new function at the end. A migration
carries over only what people gave. All that follows from it is rebuilt in the same transaction.
"""

import json
import time
import zlib
from contextlib import suppress

import msgspec

from nbfilter.store.database import Database, Migration


def _format_1(database: Database) -> None:
    _run(
        database,
        """CREATE TABLE lessons (
            id {id} PRIMARY KEY,
            message_key {bytes} NOT NULL,
            user_id TEXT NOT NULL,
            label TEXT NOT NULL,
            kind TEXT NOT NULL,
            source TEXT NOT NULL,
            pool TEXT NOT NULL,
            sender TEXT NOT NULL,
            learned_at DOUBLE PRECISION NOT NULL,
            dated DOUBLE PRECISION NOT NULL,
            fingerprint BIGINT NOT NULL,
            counted INTEGER NOT NULL,
            step BIGINT NOT NULL,
            unseen DOUBLE PRECISION,
            UNIQUE (message_key, user_id)
        )""",
        "CREATE INDEX lessons_by_age ON lessons (pool, dated, message_key)",
        "CREATE INDEX lessons_by_user ON lessons (user_id, pool, id)",
        "CREATE TABLE samples (id {id} PRIMARY KEY, sample {bytes} NOT NULL)",
        "CREATE TABLE pools (pool TEXT PRIMARY KEY, size BIGINT NOT NULL, fitted BIGINT NOT NULL)",
        """INSERT INTO pools
            VALUES ('ham', 0, 0), ('spam', 0, 0), ('mark', 0, 0), ('observed', 0, 0)""",
        """CREATE TABLE head (
            sequence BIGINT NOT NULL,
            stamp BIGINT NOT NULL,
            checkpointed BIGINT NOT NULL,
            last_lesson BIGINT NOT NULL
        )""",
        "INSERT INTO head VALUES (0, 0, 0, 0)",
        "CREATE TABLE checkpoint (piece {id} PRIMARY KEY, state {bytes} NOT NULL)",
        """CREATE TABLE changes (
            sequence {id} PRIMARY KEY,
            parent_stamp BIGINT NOT NULL,
            change {bytes} NOT NULL
        )""",
        "CREATE TABLE notes (name TEXT PRIMARY KEY, note {bytes} NOT NULL)",
        """CREATE TABLE traffic (
            hour BIGINT NOT NULL,
            verdict TEXT NOT NULL,
            messages BIGINT NOT NULL,
            PRIMARY KEY (hour, verdict)
        )""",
        "CREATE TABLE reports (made_at DOUBLE PRECISION NOT NULL, report {bytes} NOT NULL)",
    )


def _format_2(database: Database) -> None:
    _run(
        database,
        # The ledger. ledger.py explains the columns.
        """CREATE TABLE messages (
            id {id} PRIMARY KEY,
            message_key {bytes} NOT NULL UNIQUE,
            sender TEXT NOT NULL,
            fingerprint BIGINT NOT NULL,
            dated DOUBLE PRECISION NOT NULL,
            pool TEXT NOT NULL,
            guard_margin DOUBLE PRECISION,
            label TEXT,
            fresh_until DOUBLE PRECISION,
            ham_step BIGINT,
            ham_margin DOUBLE PRECISION,
            spam_step BIGINT,
            spam_margin DOUBLE PRECISION,
            checked TEXT NOT NULL DEFAULT ''
        )""",
        "CREATE INDEX messages_by_age ON messages (pool, dated, message_key)",
        "CREATE INDEX fresh_messages ON messages (fresh_until) WHERE fresh_until IS NOT NULL",
        """CREATE TABLE votes (
            id {id} PRIMARY KEY,
            message_id BIGINT NOT NULL,
            user_id TEXT NOT NULL,
            label TEXT NOT NULL,
            kind TEXT NOT NULL,
            source TEXT NOT NULL,
            basis TEXT NOT NULL,
            cast_at DOUBLE PRECISION NOT NULL,
            turn BIGINT NOT NULL,
            left_at DOUBLE PRECISION
        )""",
        "CREATE INDEX votes_by_message ON votes (message_id)",
        "CREATE INDEX votes_by_user ON votes (user_id, id)",
        "CREATE INDEX votes_left ON votes (left_at) WHERE left_at IS NOT NULL",
        """CREATE TABLE voters (
            user_id TEXT PRIMARY KEY,
            messages BIGINT NOT NULL,
            spam BIGINT NOT NULL,
            doubted BIGINT NOT NULL
        )""",
        "CREATE TABLE mailboxes (user_id TEXT PRIMARY KEY, synced_at DOUBLE PRECISION NOT NULL)",
        "CREATE TABLE ledger (summary TEXT NOT NULL)",
        """CREATE TABLE lists (
            pattern TEXT NOT NULL,
            owner TEXT NOT NULL,
            list TEXT NOT NULL,
            added_at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (pattern, owner)
        )""",
        "CREATE TABLE facts (fact {id} PRIMARY KEY, value BIGINT NOT NULL)",
        """CREATE TABLE fact_changes (
            sequence {id} PRIMARY KEY,
            stamp BIGINT NOT NULL,
            parent_stamp BIGINT NOT NULL,
            change {bytes} NOT NULL
        )""",
        "CREATE TABLE marks (fact BIGINT NOT NULL, mark BIGINT NOT NULL, PRIMARY KEY (fact, mark))",
        # Format 1 has a lesson and a sample for each message and user.
        """INSERT INTO messages (id, message_key, sender, fingerprint, dated, pool)
            SELECT min(id), message_key, min(sender), min(fingerprint), max(dated), min(pool)
            FROM lessons GROUP BY message_key""",
        """INSERT INTO votes
            SELECT lessons.id, messages.id, user_id, lessons.label, kind, source,
                CASE WHEN kind = 'observed'
                    OR (kind = 'training' AND source = 'sync' AND lessons.label = 'ham')
                    THEN 'kept' ELSE 'deliberate' END,
                learned_at, lessons.id, NULL
            FROM lessons JOIN messages USING (message_key)""",
        "ALTER TABLE samples RENAME TO excerpts",
        "ALTER TABLE excerpts RENAME COLUMN sample TO excerpt",
        "DELETE FROM excerpts WHERE NOT EXISTS (SELECT 1 FROM messages WHERE id = excerpts.id)",
        # Under a new name, so that a daemon that still runs format 1 keeps the state that it has.
        """CREATE TABLE journal (
            sequence BIGINT NOT NULL,
            stamp BIGINT NOT NULL,
            checkpointed BIGINT NOT NULL,
            features_version INTEGER NOT NULL
        )""",
        "INSERT INTO journal VALUES (0, 0, 0, 0)",
        "DELETE FROM checkpoint",
        "DELETE FROM changes",
        "DELETE FROM notes WHERE name = 'sync:started'",
    )
    synced = "SELECT DISTINCT user_id FROM lessons WHERE source = 'sync'"
    database.execute_many(
        "INSERT INTO mailboxes VALUES (?, ?)",
        [(user, time.time()) for (user,) in database.query(synced)],
    )
    # Format 1 did not store these two settings, but its lessons show them.
    trusted = database.query(
        "SELECT DISTINCT user_id FROM lessons"
        " WHERE pool = label AND kind <> 'training' AND user_id <> ''"
    )
    [(largest, last_id)] = database.query(
        "SELECT (SELECT max(size) FROM pools), (SELECT max(last_lesson) FROM head)"
    )
    summary = {
        "last_id": last_id,
        "max_lessons": max(largest, 100_000),
        "trusted_users": sorted(user for (user,) in trusted),
    }
    database.query("INSERT INTO ledger VALUES (?)", [json.dumps(summary)])
    _run(database, "DROP TABLE lessons", "DROP TABLE pools", "DROP TABLE head")


def _format_3(database: Database) -> None:
    _run(
        database,
        "ALTER TABLE votes ADD COLUMN dated DOUBLE PRECISION NOT NULL DEFAULT 0",
        "ALTER TABLE votes ADD COLUMN held TEXT",
        "UPDATE votes SET dated = coalesce((SELECT dated FROM messages WHERE id = message_id), 0)",
        "CREATE INDEX votes_held ON votes (held) WHERE held IS NOT NULL",
        """CREATE TABLE messages_3 (
            id {id} PRIMARY KEY,
            message_key {bytes} NOT NULL UNIQUE,
            sender TEXT NOT NULL,
            fingerprint BIGINT NOT NULL,
            dated DOUBLE PRECISION NOT NULL,
            pool TEXT NOT NULL,
            label TEXT,
            checked TEXT NOT NULL,
            network TEXT NOT NULL
        )""",
        """INSERT INTO messages_3
            SELECT id, message_key, sender, fingerprint, dated, pool, label, checked, ''
            FROM messages""",
        "DROP TABLE messages",
        "ALTER TABLE messages_3 RENAME TO messages",
        "CREATE INDEX messages_by_age ON messages (pool, dated, message_key)",
        # tables.py explains these four.
        """CREATE TABLE correspondents (
            digest BIGINT NOT NULL,
            user_id TEXT NOT NULL,
            address TEXT NOT NULL,
            sent_at BIGINT NOT NULL,
            PRIMARY KEY (digest, user_id)
        ) {by_key}""",
        "CREATE INDEX correspondents_by_user ON correspondents (user_id, sent_at, digest)",
        # A fact's first bits gave its kind, and its value ended in the last day on which it held.
        *(
            f"""INSERT INTO correspondents
                SELECT fact, '', '', ((value & 65535) - {days}) * 86400
                FROM facts WHERE fact >> 59 = {kind}"""
            for kind, days in ((3, 365), (4, 90))
        ),
        *(f"DROP TABLE {table}" for table in ("facts", "fact_changes", "marks")),
        """CREATE TABLE marks (
            message_id BIGINT NOT NULL,
            fingerprint BIGINT NOT NULL,
            owner TEXT NOT NULL,
            sender TEXT NOT NULL,
            identity TEXT NOT NULL,
            network TEXT NOT NULL,
            label TEXT NOT NULL,
            turn BIGINT NOT NULL
        )""",
        "CREATE INDEX marks_by_message ON marks (message_id)",
        "CREATE INDEX marks_by_text ON marks (fingerprint)",
        """CREATE TABLE history (
            message_id BIGINT NOT NULL,
            sender TEXT NOT NULL,
            owner TEXT NOT NULL,
            identity TEXT NOT NULL,
            network TEXT NOT NULL,
            kept INTEGER NOT NULL,
            rescued INTEGER NOT NULL,
            junked INTEGER NOT NULL,
            junked_at BIGINT NOT NULL
        )""",
        "CREATE INDEX history_by_message ON history (message_id)",
        "CREATE INDEX history_by_sender ON history (sender, owner)",
        """CREATE TABLE table_changes (
            sequence {id} PRIMARY KEY,
            stamp BIGINT NOT NULL,
            parent_stamp BIGINT NOT NULL,
            table_name TEXT NOT NULL,
            changed_keys {bytes} NOT NULL
        )""",
        # snapshots.py explains these two.
        """CREATE TABLE fit (
            snapshot_id BIGINT NOT NULL,
            features_version INTEGER NOT NULL,
            revision BIGINT NOT NULL,
            fitted_revision BIGINT NOT NULL,
            fitted_at DOUBLE PRECISION NOT NULL,
            cpu_seconds DOUBLE PRECISION NOT NULL,
            due_at DOUBLE PRECISION,
            resting_until DOUBLE PRECISION NOT NULL
        )""",
        "INSERT INTO fit VALUES (0, 0, 0, 0, 0, 0, NULL, 0)",
        "CREATE TABLE snapshot (piece {id} PRIMARY KEY, data {bytes} NOT NULL)",
        *(f"DROP TABLE {table}" for table in ("voters", "journal", "checkpoint", "changes")),
    )
    _drop_endings(database)


def _drop_endings(database: Database) -> None:
    """Format 2 had the last words of a long text as an excerpt's twelfth field."""
    some = "SELECT id, excerpt FROM excerpts WHERE id > ? ORDER BY id LIMIT 500"
    last = 0
    while rows := database.query(some, [last]):
        shorter = []
        for id, packed in rows:
            with suppress(zlib.error, msgspec.DecodeError):  # `doctor` names a damaged one.
                fields = msgspec.msgpack.decode(zlib.decompress(packed), type=list)
                kept = msgspec.msgpack.encode(fields[:11])
                shorter.append((zlib.compress(kept, 1), id))
        database.execute_many("UPDATE excerpts SET excerpt = ? WHERE id = ?", shorter)
        last = rows[-1][0]


def _run(database: Database, *statements: str) -> None:
    for statement in statements:
        database.query(statement.format_map(database.types))


MIGRATIONS: list[Migration] = [_format_1, _format_2, _format_3]
VERSION = len(MIGRATIONS)

# What a backup of each format holds: each table, with the column by which it is read in pieces
# if it can be large.
_ALWAYS = {"notes": "name", "traffic": None, "reports": None}
_BEFORE_3 = {"checkpoint": None, "changes": None}
_SINCE_2 = {
    "messages": "id",
    "excerpts": "id",
    "votes": "id",
    "mailboxes": None,
    "ledger": None,
    "lists": None,
    "marks": None,
}
_ONLY_2 = {"facts": "fact", "fact_changes": None, "voters": None, "journal": None}
_SINCE_3 = dict.fromkeys(("fit", "snapshot", "correspondents", "history", "table_changes"))
TABLES: dict[int, dict[str, str | None]] = {
    1: {"lessons": "id", "samples": "id", "pools": None, "head": None, **_BEFORE_3, **_ALWAYS},
    2: {**_SINCE_2, **_ONLY_2, **_BEFORE_3, **_ALWAYS},
    3: {**_SINCE_2, **_SINCE_3, **_ALWAYS},
}
