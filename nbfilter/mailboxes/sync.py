"""Learning from how users file their mail.

Only a change in a mailbox makes a vote, so one that `undo` took back stays away. What was seen is
noted beside the model as hashes and flags, after the votes: a crash only repeats them.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import msgspec

from nbfilter.decide.correspondents import LONGEST_KEPT, Letter, read_letter
from nbfilter.errors import SourceError
from nbfilter.mail.authentication import is_own, login_in
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mail.headers import first_value
from nbfilter.mail.unwrapping import bears_spam_verdict, unwrap
from nbfilter.mailboxes import notes
from nbfilter.mailboxes.folders import Account, Item, Role, keyword_label
from nbfilter.model import Model
from nbfilter.values import Basis, Holdings, Kind, Label, Vote

_DAY = 86_400
# How long users have to rescue what nbfilter tagged, before their silence counts as a vote.
JUNK_WAIT = 3 * _DAY

Tagger = Literal["nbfilter", "other", "unfiled", "ordered"] | None
"""The filter that delivered a message as spam, if any did.

`unfiled` is spam by a verdict of ours that no rule acts on, as in a trial. `ordered` is spam that
we tagged on somebody's word, whatever it says.
"""
OURS: tuple[Tagger, ...] = ("nbfilter", "ordered")

ORDERED = ("blocked", "marked", "record", "gtube")
"""The reasons for which we do so."""

_SILENT: tuple[Role | None, ...] = ("trash", "drafts")
# So that mail which returns from Trash, or from a disk that was away, is not taken for new.
_REMEMBER_DAYS = 30
# Mail that is read, and deleted this soon after it arrived, was not kept.
_DISCARD_DAYS = 2
_FILING_MEMORY = 10
_LETTERS_AT_ONCE = 30_000
# So many, and a tenth of a mailbox, may be damaged. More means that we read it in the wrong way.
_STRAY_FILES = 2


def tagger_of(raw: bytes) -> Tagger:
    ours = first_value(raw, "x-nbfilter")
    if (not ours or "mode=trial" in ours) and bears_spam_verdict(raw):
        return "other"
    if "verdict=spam" not in ours:
        return None
    if "mode=" in ours:
        return "unfiled"
    return "ordered" if any(f"reason={one}" in ours for one in ORDERED) else "nbfilter"


class State(NamedTuple):
    """One message, over all its copies."""

    in_junk: bool
    keyword: Label | None
    read: bool
    kept: bool
    """Answered or archived."""
    has_waited: bool = False
    """It is in Junk, and arrived more than JUNK_WAIT ago."""
    in_inbox: bool = False
    answered: bool = False

    @classmethod
    def of(cls, copies: list[Item], now: float) -> "State":
        junk = [item for item in copies if item.role == "junk"]
        copies = junk or copies
        return cls(
            bool(junk),
            keyword_label(frozenset().union(*(item.flags for item in copies))),
            any("\\seen" in item.flags for item in copies),
            any("\\answered" in item.flags or item.role == "archive" for item in copies),
            any(item.arrived < now - JUNK_WAIT for item in junk),
            any(item.role == "inbox" for item in copies),
            any("\\answered" in item.flags for item in copies),
        )


class Inference(NamedTuple):
    """The vote that a user is taken to have cast."""

    label: Label
    deliberate: bool
    """A correction, as against mail that was merely left where it was."""
    merely_read: bool = False

    @property
    def basis(self) -> Basis:
        return "deliberate" if self.deliberate else "read" if self.merely_read else "kept"


def infer(
    now: State, before: State | None, taught: Inference | None, tagger: Tagger, was_filed: bool
) -> Inference | None:
    """What the change from `before` teaches beyond what was `taught` then.

    `was_filed` says that the message is believed to have been delivered to Junk.
    """
    if tagger == "unfiled":
        # To its user it is mail like any other, but people open spam too.
        inferred = infer(now, before, taught, None, False)
        return None if inferred and inferred.merely_read else inferred
    if tagger == "ordered":
        # Or a newsletter that one user has blocked would be learned as spam for everyone.
        inferred = infer(now, before, taught, "nbfilter", was_filed)
        return None if inferred == Inference("spam", False) else inferred
    is_flagged, was_flagged = now.keyword == "spam", bool(before and before.keyword == "spam")
    if before and now.in_junk != before.in_junk:
        act = Inference("spam" if now.in_junk else "ham", True)
    elif now.in_junk and taught and taught.label == "ham":
        act = Inference("spam", True)  # An earlier release let "not junk" outweigh the folder.
    elif is_flagged and not was_flagged and not now.in_junk:
        # Mail programs also set it on what a filter has tagged.
        act = Inference("spam", not tagger or taught is not None)
    elif was_flagged and now.keyword == "ham" and not now.in_junk:
        # They set "not junk" on arrival, so it is an act only where it replaces "junk".
        act = Inference("ham", True)
    elif not taught:
        return _at_rest(now, before, tagger, was_filed)
    else:
        return Inference("ham", False) if taught.merely_read and now.kept else None
    return None if act == taught else act


def _at_rest(
    state: State, before: State | None, tagger: Tagger, was_filed: bool
) -> Inference | None:
    if state.in_junk:
        if not tagger:
            return Inference("spam", True)
        has_stood = state.read or state.has_waited or tagger == "other"
        return Inference("spam", False) if has_stood else None
    if tagger == "other":
        # A sender can write that tag, so only a move out of Junk that we see is a rescue.
        return Inference("ham", False) if state.kept else None
    if tagger:
        # A rescue is something that the user did. Their own rule may file tagged mail in any
        # folder. And where nothing files spam, they open it in their inbox and mean nothing.
        was_archived = state.kept and before is not None and not before.kept
        was_taken_out = state.in_inbox and state.read and was_filed
        return Inference("ham", True) if state.answered or was_archived or was_taken_out else None
    return Inference("ham", False, not state.kept) if state.read or state.kept else None


class Seen(msgspec.Struct, array_like=True, gc=False):
    """What is remembered of one delivered message. New fields go at the end."""

    tagger: Tagger
    was_filed: bool = False
    """It is believed to have been delivered to Junk."""
    state: State | None = None
    taught: Inference | None = None
    spooled_at: int = 0
    """The time of the last mark through the spool that has been taken into account."""
    gone_since: int | None = None
    key: bytes = b""
    """The message's key in the ledger, once it has taught."""
    arrived: int = 0
    """A day, as is `gone_since`."""


class Memory(msgspec.Struct):
    files_spam: int = 0
    """Of late, the tagged mail that turned up in Junk less that which turned up elsewhere."""
    digests: dict[int, int] = msgspec.field(default={}, name="fingerprints")
    """From a place in a folder to the message there, which saves reading it again."""
    messages: dict[int, Seen] = msgspec.field(default={}, name="traces")
    day: int = 0
    """Of the last run, so that the ledger hears each day that the mailbox is still there."""
    sent: list[int] = msgspec.field(default=[], name="letters")
    """The places of the user's own letters that have been read. Those of 2.0 are read again."""


class Sync:
    """One run. All its votes are learned together, so the order of the mailboxes is no matter."""

    def __init__(self, model: Model, training: bool = False, again: bool = False) -> None:
        """`again` votes on all the mail, as if no earlier run had. `training` implies it."""
        self.votes: Counter[tuple[Label, Kind]] = Counter()
        self.read = 0
        """Messages that were new, and so had to be read."""
        self.unreadable = 0
        self.accounts = 0
        self.has_voted = False
        """In this run or an earlier one, on mail that is still remembered."""
        self.found_mail = False
        """In some mailbox, now or of late."""
        self.failures: list[SourceError] = []
        self._model = model
        self._training = training
        self._again = again or training
        self._now = time.time()
        self._letters: list[Letter] = []
        self._notes: dict[str, bytes] = {}
        self._holdings: dict[str, Holdings] = {}

    def run(self, mailboxes: Iterable[tuple[str, Account]]) -> None:
        """Takes each mailbox with its user. One that cannot be read does not stop the others."""
        self._model.teach((vote for each in mailboxes for vote in self._read(*each)), fit=False)
        self._remember_letters()
        self._model.note_holdings(list(self._holdings.values()))
        self._model.records.set_notes(self._notes)
        self._model.tidy()
        self._model.fit()

    def _read(self, user: str, account: Account) -> Iterator[Vote]:
        name = notes.note_name("sync", user)
        stored = self._notes.get(name) or self._model.records.note(name)
        memory = msgspec.msgpack.decode(stored, type=Memory) if stored else Memory()
        try:
            items = [item for item in account.items(_SILENT) if "\\deleted" not in item.flags]
            copies = self._survey(account, [item for item in items if item.role != "sent"], memory)
            self._read_sent(user, account, [item for item in items if item.role == "sent"], memory)
            yield from self._votes(user, account, copies, memory)
        except SourceError as error:
            self.failures.append(error)
            if not stored:  # What it has taught so far must expire, even if it is never read again.
                self._holdings[user] = Holdings(user, set(), set())
            return
        self.accounts += 1
        self.has_voted |= any(seen.taught for seen in memory.messages.values())
        self.found_mail |= bool(items or memory.messages)
        holdings = self._note_departures(user, copies, memory)
        if (encoded := msgspec.msgpack.encode(memory)) != stored:
            self._notes[name], self._holdings[user] = encoded, holdings

    def _read_sent(self, user: str, account: Account, items: list[Item], memory: Memory) -> None:
        known = set(() if self._again else memory.sent)
        recent = {_place(item): item for item in items if item.arrived > self._now - LONGEST_KEPT}
        new = [item for place, item in recent.items() if place not in known]
        for item, header in account.glance(new):
            # Mail from outside can be made to land here, as by an address like bob+Sent.
            was_received = first_value(header, "received") and login_in(header) is None
            if not was_received and (letter := read_letter(header, user, sent_at=item.arrived)):
                self._letters.append(letter)
        memory.sent = sorted(recent)
        if len(self._letters) > _LETTERS_AT_ONCE:
            self._remember_letters()

    def _remember_letters(self) -> None:
        self._model.correspondents.remember(self._letters)
        self._letters = []

    def _survey(self, account: Account, items: list[Item], memory: Memory) -> dict[int, list[Item]]:
        """Each message's copies. Only those at places not seen before are read."""
        known, memory.digests = memory.digests, {}
        copies: dict[int, list[Item]] = defaultdict(list)
        new = []
        tagged: list[tuple[Seen, bool]] = []
        for item in items:
            if (place := _place(item)) in known:
                memory.digests[place] = known[place]
                copies[known[place]].append(item)
            else:
                new.append(item)
        # Old mail does not show where it was delivered: the user may have sorted it by hand.
        is_new_mail = bool(copies)
        unreadable = 0
        for item, content in account.glance(new):
            if not content:
                unreadable += 1
                continue
            self.read += 1
            digest = memory.digests[_place(item)] = notes.short_hash(content)
            copies[digest].append(item)
            if digest not in memory.messages:
                seen = Seen(tagger_of(content), arrived=int(item.arrived // _DAY))
                memory.messages[digest] = seen
                # Where a user's own rule has put it shows nothing of the server's.
                is_telling = is_new_mail and item.role in ("inbox", "junk")
                if seen.tagger not in (None, "unfiled") and is_telling:
                    tagged.append((seen, item.role == "junk"))
        self.unreadable += unreadable
        if unreadable > len(copies) // 10 + _STRAY_FILES * bool(copies):
            cause = f"{unreadable} messages of {account.login} cannot be read as mail"
            self.failures.append(SourceError(f"{cause}; check their rights and encryption"))
        balance = memory.files_spam + sum(1 if in_junk else -1 for _, in_junk in tagged)
        memory.files_spam = max(-_FILING_MEMORY, min(balance, _FILING_MEMORY))
        for seen, _ in tagged:
            # A sender can write another filter's tag, of a kind that nothing here files.
            seen.was_filed = balance >= 0 and seen.tagger in OURS
        return copies

    def _votes(
        self, user: str, account: Account, copies: dict[int, list[Item]], memory: Memory
    ) -> Iterator[Vote]:
        wanted: dict[Item, tuple[Seen, State, Inference | None]] = {}
        for digest, items in copies.items():
            seen, state = memory.messages[digest], State.of(items, self._now)
            inferred = None
            if state != seen.state or self._again:
                inferred = infer(state, seen.state, seen.taught, seen.tagger, seen.was_filed)
            if inferred or (seen.taught and (self._again or not seen.key)):
                wanted[items[0]] = seen, state, inferred
            else:
                seen.state = state
        if not wanted:
            return
        spooled, secret = notes.spooled_marks(self._model, user), self._model.records.secret()
        # The same mail is new to us if its files are rewritten, or it is read by another way.
        said = {(seen.key, seen.taught) for seen in memory.messages.values()}
        for item, raw in account.fetch(list(wanted)):
            if not raw:
                continue
            seen, state, inferred = wanted[item]
            if is_own(raw, secret):  # A digest quotes spam, so to read it must not teach.
                seen.state = state
                continue
            original = unwrap(raw)
            excerpt = read_excerpt(original)
            is_act = bool(inferred and inferred.deliberate and seen.state)
            is_news = inferred is not None and (is_act or (excerpt.key, inferred) not in said)
            seen.key, seen.state, seen.taught = excerpt.key, state, inferred or seen.taught
            assert seen.taught
            inferred = seen.taught
            mark = spooled.get(excerpt.key)
            if mark and mark.time_ns != seen.spooled_at:
                seen.spooled_at = mark.time_ns
                is_news &= inferred.deliberate and mark.label != inferred.label
            if is_news or self._again:
                kind = self._kind(inferred, seen.tagger)
                self.votes[inferred.label, kind] += 1
                arrived = None if is_act else item.arrived
                mail = excerpt if original is raw else raw  # The ledger must hear of a wrapper.
                yield Vote(
                    mail, inferred.label, kind, user, "sync", inferred.basis, arrived=arrived
                )

    def _note_departures(
        self, user: str, copies: dict[int, list[Item]], memory: Memory
    ) -> Holdings:
        today = memory.day = int(self._now // _DAY)
        _, held, discarded = self._holdings.get(user) or Holdings(user, set(), set())
        for digest, seen in list(memory.messages.items()):
            if digest in copies:
                seen.gone_since = None
                held.add(seen.key)
            elif not seen.gone_since:
                seen.gone_since = today
                was_read = seen.taught and seen.taught.merely_read
                if was_read and today - seen.arrived <= _DISCARD_DAYS:
                    discarded.add(seen.key)
                    seen.state = seen.taught = None
            elif today - seen.gone_since > _REMEMBER_DAYS:
                del memory.messages[digest]
        return Holdings(user, held, discarded - held)

    def _kind(self, inferred: Inference, tagger: Tagger) -> Kind:
        # Our own verdict, which a user merely left alone, is never vouched for.
        if self._training and (inferred.deliberate or tagger not in OURS):
            return "training"
        return "mark" if inferred.deliberate else "observed"


def _place(item: Item) -> int:
    return notes.short_hash(f"{item.folder}\0{item.id}".encode(errors="surrogateescape"))
