"""The one path by which votes enter and leave the ledger."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from nbfilter.batches import SpillFile
from nbfilter.bayes import hashing
from nbfilter.bayes.domains import edition
from nbfilter.learn.batch import Batch
from nbfilter.learn.revision import Revision
from nbfilter.settings import ModelSettings
from nbfilter.store.database import Database
from nbfilter.store.ledger import Ledger, Mailboxes, Summary, stored_user
from nbfilter.store.records import Records
from nbfilter.store.snapshots import Snapshots
from nbfilter.values import Holdings, Outcome, Selection, Vote

DAY = 86_400
# The promise is 180 days. The day to spare is for whoever next tidies up.
KEPT_AFTER_LEAVING = 179 * DAY
# A mailbox that runs of `sync` have not found for this long is taken to be gone.
MAILBOX_ABSENCE = 30 * DAY


class Teacher:
    def __init__(self, database: Database, settings: ModelSettings) -> None:
        self._database = database
        self._snapshots = Snapshots(database)
        self._ledger = Ledger(database)
        self._mailboxes = Mailboxes(database)
        # Stored only once, so that a daemon does not put back what a newer config has changed.
        self._unstored_settings = settings

    def teach(self, votes: Iterable[Vote]) -> Counter[Outcome]:
        with SpillFile() as spill:
            if batch := Batch(votes, spill, Records(self._database).secret()):
                with self._revising() as revision:
                    batch.add_to(revision, self._ledger)
                    spill.close()
                    revision.erases |= bool(batch.outcomes["forgotten"])
        return +batch.outcomes

    def undo(self, selection: Selection) -> int:
        with self._revising() as revision:
            chosen = {vote.id: vote.message_id for vote in self._ledger.votes(selection)}
            for message in revision.open(chosen.values()):
                revision.remove_votes(message, [one for one in message.votes if one.id in chosen])
            revision.erases |= bool(chosen)
        return len(chosen)

    def rebuild(self, dropping: Iterable[bytes] = ()) -> None:
        """It needs nothing but votes and excerpts. `dropping` has the keys of messages to erase."""
        with self._revising(afresh=True) as revision:
            head = self._snapshots.head()
            self._snapshots.set_head(head._replace(features_version=hashing.VERSION))
            for message in revision.open(one.id for one in self._ledger.with_keys(dropping)):
                revision.remove_votes(message, message.votes)

    def note_holdings(self, holdings: Sequence[Holdings]) -> None:
        now = time.time()
        if not holdings and not self._mailboxes.not_seen_since(now - MAILBOX_ABSENCE):
            return
        with self._revising() as revision:
            for user, held, discarded in holdings:
                user = stored_user(user)
                self._mailboxes.note(user, held, now)
                for message in self._ledger.with_keys(discarded):
                    [message] = revision.open([message.id])
                    read = [v for v in message.votes if (v.user, v.basis) == (user, "read")]
                    revision.remove_votes(message, read)
            for user in self._mailboxes.not_seen_since(now - MAILBOX_ABSENCE):
                self._mailboxes.close(user, now)

    def close_mailbox(self, user: str) -> None:
        with self._database.writing():
            self._mailboxes.close(stored_user(user), time.time())

    def tidy(self) -> None:
        """Do what the passing of time asks for. It writes only if there is something to do."""
        now, ledger = time.time(), self._ledger
        summary = ledger.summary()
        if self._with_settings(summary) != summary or ledger.left_before(now - KEPT_AFTER_LEAVING):
            with self._revising() as revision:
                for message in revision.open(ledger.left_before(now - KEPT_AFTER_LEAVING)):
                    revision.remove_votes(message, message.votes)
                    revision.erases = True
        self._unstored_settings = ModelSettings()

    @contextmanager
    def _revising(self, afresh: bool = False) -> Iterator[Revision]:
        with self._database.writing():
            if not afresh:
                self._snapshots.check_release(hashing.VERSION)
            stored = self._ledger.summary()
            summary = self._with_settings(stored)
            afresh |= summary.trusted_users != stored.trusted_users
            afresh |= summary.authserv_ids != stored.authserv_ids
            revision = Revision(self._ledger, summary)
            yield revision
            is_stale = afresh or summary.domains_edition != stored.domains_edition
            if changed := revision.finish(afresh) or int(is_stale):
                self._snapshots.fall_behind(changed)
        self._unstored_settings = ModelSettings()

    def _with_settings(self, summary: Summary) -> Summary:
        settings, trusted = self._unstored_settings, summary.trusted_users
        if settings.trusted_users is not None:
            trusted = tuple(sorted(set(map(stored_user, settings.trusted_users))))
        max_lessons = settings.max_lessons or summary.max_lessons
        authserv_ids = settings.with_authserv_ids(summary.authserv_ids).authserv_ids
        named = summary.known_domains if settings.known_domains is None else settings.known_domains
        return msgspec.structs.replace(
            summary,
            max_lessons=max_lessons,
            trusted_users=trusted,
            authserv_ids=authserv_ids,
            known_domains=named,
            domains_edition=edition(named),
        )
