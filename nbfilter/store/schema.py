"""The stored format, in SQL that SQLite and PostgreSQL both accept.

A released migration never changes: a change of format is a new entry at the end.
"""

MIGRATIONS: list[list[str]] = [
    [
        # The ledger: one row for each message and user. ledger.py explains the columns.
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
        # The sum of the lessons, as a checkpoint and the changes made since.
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
    ],
]

VERSION = len(MIGRATIONS)

# Each table, with the column by which it is read in pieces if it can be large.
TABLES = {
    "lessons": "id",
    "samples": "id",
    "pools": None,
    "head": None,
    "checkpoint": None,
    "changes": None,
    "notes": "name",
    "traffic": None,
    "reports": None,
}
