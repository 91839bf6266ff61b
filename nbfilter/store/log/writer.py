"""Adding to the log, and taking from it what is too old, too much, or to be erased."""

import re
import time
from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import astuple, replace

from nbfilter.errors import ConfigError
from nbfilter.store.log import search
from nbfilter.store.log.entry import Entry, LogSettings
from nbfilter.store.log.reader import DAY, HOUR, MessageLog
from nbfilter.values import Step, printable, user_id

# Mail that is further from the threshold, in points, is not worth a look.
DOUBTFUL = 10
KEPT_REPORTS = 104
ERASED = "(erased)"

_ROWS_AT_ONCE = 5000
# What a row takes on disk besides its text, indexes included. Search repeats half of the text.
_ROW_BYTES = 130
_OF_A_ROW = ("log_texts", "log_search", "log_recipients", "log")

_JSON, _MSGPACK = msgspec.json.Encoder().encode, msgspec.msgpack.Encoder().encode


class LogWriter:
    def __init__(self, log: MessageLog) -> None:
        """The log must exist."""
        assert log.database
        self._log, self._database, self._domain = log, log.database, log.domain

    def add(self, entries: Sequence[Entry], dropped: int = 0) -> None:
        """All or none. `dropped` is how many were lost since the last that were added."""
        database, rows, texts = self._database, [], []
        numbered = []
        counts: Counter[tuple[str, int]] = Counter()
        with database.writing():
            number, written = self._last("log")
            _, text_written = self._last("log_texts")
            for entry in sorted(entries, key=lambda entry: entry.time):
                number += 1
                numbered.append(replace(entry, number=number))
                columns = _columns(entry)
                written += _ROW_BYTES + len(_MSGPACK(columns)) * 3 // 2
                rows.append((number, written, *columns))
                if excerpt := entry.excerpt:
                    # Not compressed, which would double the CPU that the log takes.
                    packed = _MSGPACK(excerpt)
                    text_written += _ROW_BYTES + len(packed) * 9 // 8
                    text = _certainty(entry), excerpt.key, packed, entry.joined_subject
                    texts.append((number, text_written, entry.time, *text))
                if entry.is_final:
                    hour = int(entry.time // HOUR)
                    for name in _counted_as(entry):
                        counts[name, hour] += 1
            if dropped:
                counts["dropped", int(time.time() // HOUR)] = dropped
            database.insert("log", rows)
            database.insert("log_texts", texts)
            search.index(database, numbered, self._domain)
            database.execute_many(
                "INSERT INTO log_counts VALUES (?, ?, ?) ON CONFLICT (name, hour)"
                " DO UPDATE SET messages = log_counts.messages + excluded.messages",
                [(*key, count) for key, count in counts.items()],
            )

    def tidy(self, settings: LogSettings, now: float) -> bool:
        """Remove the oldest of what is past its time or size. False if there is more to remove."""
        query, half = self._database.query, settings.max_megabytes * 10**6 // 2
        with self._database.writing():
            done = [
                self._shorten("log", now - settings.days * DAY, half),
                self._shorten("log_texts", now - settings.text_days * DAY, half),
            ]
            query("DELETE FROM log_counts WHERE hour < ?", [int(now // HOUR) - settings.days * 24])
        return all(done)

    def erase(self, user: str) -> int:
        """Remove the user's mail, and their name from mail that others got too."""
        user = user_id(printable(user), self._domain)
        if not user or user.startswith("@"):  # To a search that would mean many.
            raise ConfigError("name one user to erase, such as bob@example.com")
        log, query = self._log, self._database.query
        with self._database.writing():
            name = search.recipient_name(user, self._domain)
            names = {user, *search.spellings(name)}
            sent = set(log.numbers(search.sent_by(user)))
            erased = sent.union(log.numbers(search.sent_to([name], self._database)))
            for entry in log.with_numbers(erased):
                self._replace(entry, None if entry.number in sent else self._without(names, entry))
            for ending in [f" for {one}" for one in names]:
                query(
                    "DELETE FROM log_counts WHERE substr(name, length(name) - ? + 1) = ?",
                    [len(ending), ending],
                )
            for made_at, users in query("SELECT made_at, users FROM log_reports"):
                if names.intersection(users.split("\n")):
                    query("DELETE FROM log_reports WHERE made_at = ?", [made_at])
        return len(erased)

    def add_report(
        self, made_at: float, state: str, headline: str, users: Sequence[str], page: str
    ) -> None:
        """`users` are those whom the page names."""
        query = self._database.query
        with self._database.writing():
            query("DELETE FROM log_reports WHERE made_at = ?", [int(made_at)])
            row = int(made_at), state, headline, "\n".join(map(printable, users)), page
            self._database.insert("log_reports", [row])
            query(
                "DELETE FROM log_reports WHERE made_at <"
                " (SELECT made_at FROM log_reports ORDER BY made_at DESC LIMIT 1 OFFSET ?)",
                [KEPT_REPORTS - 1],
            )

    def swap_note(self, name: str, old: str, new: str) -> bool:
        """False, and nothing is changed, if another process has changed it first."""
        with self._database.writing():
            if self._log.note(name) != old:
                return False
            self._database.query("DELETE FROM log_notes WHERE name = ?", [name])
            self._database.insert("log_notes", [(name, new)] if new else [])
        return True

    def add_step(self, entry: Entry, step: Step) -> None:
        """For what befell it later."""
        with self._database.writing():
            for stored in self._log.with_numbers([entry.number]):
                self._replace(stored, replace(stored, steps=(*stored.steps, step)))

    def _last(self, table: str) -> tuple[int, int]:
        sql = f"SELECT number, written FROM {table} ORDER BY number DESC LIMIT 1"
        [(number, written)] = self._database.query(sql) or [(0, 0)]
        return number, written

    def _shorten(self, table: str, oldest: float, most_bytes: int) -> bool:
        least = self._last(table)[1] - most_bytes
        head = self._database.query(
            f"SELECT number, time < ? OR written < ? FROM {table} ORDER BY number LIMIT ?",
            [oldest, least, _ROWS_AT_ONCE],
        )
        if not (going := [number for number, goes in head if goes]):
            return True
        due = f"SELECT number FROM {table} WHERE number <= ? AND (time < ? OR written < ?)"
        changes = [f"DELETE FROM {one}" for one in _OF_A_ROW]
        if table == "log_texts":
            changes = ["UPDATE log_search SET subject = ''", "DELETE FROM log_texts"]
        for change in changes:
            self._database.query(f"{change} WHERE number IN ({due})", [going[-1], oldest, least])
        return len(going) < _ROWS_AT_ONCE // 2

    def _without(self, names: set[str], entry: Entry) -> Entry | None:
        """`names` are the spellings of one user."""
        others = [
            one for one in entry.recipients if search.recipient_name(one, self._domain) not in names
        ]
        if not others:
            return None
        name = re.compile(rf"(?<![\w.+@-])(?:{'|'.join(map(re.escape, names))})(?!\.?[\w@-])")
        steps = tuple(step._replace(text=name.sub(ERASED, step.text)) for step in entry.steps)
        deciding = ERASED if entry.user in names else entry.user
        return replace(entry, recipients=others, steps=steps, user=deciding)

    def _replace(self, entry: Entry, rest: Entry | None) -> None:
        database, number = self._database, entry.number
        for table in ("log_search", "log_recipients") if rest else _OF_A_ROW:
            database.query(f"DELETE FROM {table} WHERE number = ?", [number])
        if rest:
            database.query(
                "UPDATE log SET user_id = ?, recipients = ?, steps = ? WHERE number = ?",
                [rest.user, *_columns(rest)[-2:], number],
            )
            search.index(database, [rest], self._domain)


def _columns(entry: Entry) -> tuple[object, ...]:
    return *astuple(entry)[:-5], "\n".join(entry.recipients), _JSON(entry.steps).decode()


def _certainty(entry: Entry) -> int | None:
    """None too where a person or a list settled the verdict."""
    distance = int(abs(entry.score - entry.required))
    is_by_points = entry.reason in ("model", "dmarc", "dnslist", "rule")
    return distance if distance < DOUBTFUL and is_by_points else None


def _counted_as(entry: Entry) -> list[str]:
    names: list[str] = ["rejected" if entry.disposition == "rejected" else entry.verdict]
    if entry.action in ("note", "leave"):
        names.append(entry.action)
    return names + [step.text for step in entry.steps if step.is_entry]
