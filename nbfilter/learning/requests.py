"""Reading a batch of votes, before the store is locked."""

import time
from collections import Counter
from collections.abc import Iterable

from nbfilter.features.fingerprint import fingerprint
from nbfilter.learning.shelf import Shelf, with_slots
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.settings import ModelSettings
from nbfilter.store.ledger import Lesson, Pool, stored_user
from nbfilter.values import ADMINISTRATOR, LABELS, Outcome, Vote, printable

Identity = tuple[bytes, str]


class Requests:
    """What is asked for each message and user: a lesson, or None to forget it."""

    def __init__(self, votes: Iterable[Vote], shelf: Shelf, settings: ModelSettings) -> None:
        self.wanted: dict[Identity, Lesson | None] = {}
        self.outcomes: Counter[Outcome] = Counter()
        trusted = {ADMINISTRATOR, *map(stored_user, settings.trusted_users)}
        contradicted = set()
        now = time.time()
        # The raw mail is dropped at once: a batch of large messages would fill memory.
        read = ((vote._replace(raw=b""), read_excerpt(vote.raw)) for vote in votes)
        for (_, label, kind, given_user, source), excerpt, slots in with_slots(read):
            user = stored_user(given_user)
            identity = excerpt.key, user
            if label not in (*LABELS, None):
                raise ValueError(f"the label must be 'ham' or 'spam', not {label!r}")
            lesson = None
            if label is not None:
                pool: Pool = label if kind == "training" or user in trusted else kind
                dated = min(excerpt.date or now, now) if kind == "training" else now
                sender = printable(excerpt.sender)
                lesson = Lesson(
                    0, excerpt.key, user, label, kind, source, pool, sender, now, dated,
                    fingerprint(excerpt),
                )  # fmt: skip
            if identity in self.wanted:
                earlier = self.wanted[identity]
                self.outcomes["unchanged"] += 1
                if earlier and lesson and earlier.kind == kind == "training":
                    if earlier.label != label:
                        contradicted.add(identity)
                    continue
                if earlier and lesson and not replaces(lesson, earlier):
                    continue
                del self.wanted[identity]
            self.wanted[identity] = lesson
            if lesson:
                shelf.put(lesson, slots, excerpt)
        # Given as both ham and spam: taking either would depend on the order of the sources.
        for identity in contradicted:
            del self.wanted[identity]
            self.outcomes["unchanged"] -= 1
            self.outcomes["skipped"] += 2


def replaces(new: Lesson, old: Lesson) -> bool:
    """A new label replaces the old, and a mark a lesser lesson. A guess never replaces a mark."""
    if new.label == old.label:
        return new.kind == "mark" and old.kind != "mark"
    return not (new.kind == "observed" and old.kind == "mark")
