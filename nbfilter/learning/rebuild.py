"""Working out the whole model afresh. The result depends on the votes alone, in any order."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from operator import attrgetter

from nbfilter.batches import SpillFile
from nbfilter.bayes.state import State
from nbfilter.features import hashing
from nbfilter.features.leftovers import SAMPLE, find_leftovers
from nbfilter.features.telltales import find_telltales
from nbfilter.learning import fitting, lessons
from nbfilter.learning.imprint import Imprint
from nbfilter.learning.lessons import Word, words_on
from nbfilter.learning.replica import Edit
from nbfilter.learning.slots import SlotCache
from nbfilter.store.ledger import Ledger, Message, Summary, Voter
from nbfilter.values import LABELS, Excerpt, Label

# The guards start once this many messages of each class have votes. They go on while they
# themselves leave the model a fifth of that.
ENOUGH_TO_JUDGE = 50
# Of each class, from one round to the next.
GROWTH = 4


def can_judge(summary: Summary, state: State) -> bool:
    claims = min(summary.fitted_claims.get(label, 0) for label in LABELS)
    return min(claims, 5 * min(state.lessons)) >= ENOUGH_TO_JUDGE


def rebuild(ledger: Ledger, summary: Summary) -> State:
    """Stores what follows for each message and user, and brings `summary` up to date."""
    trusted = frozenset(summary.trusted_users)
    messages = sorted(ledger.messages(), key=attrgetter("key"))
    sample = _sample(ledger, messages, trusted)
    leftovers = find_leftovers(sample)
    summary.leftovers = leftovers.dump()
    summary.telltales = find_telltales(
        {label: [leftovers.strip(excerpt) for excerpt in sample[label]] for label in LABELS}
    )
    with SpillFile() as spill:
        slots = SlotCache(ledger, summary, spill)
        slots.load(messages, fingerprints=True)
        guarded = set()
        for message in messages:
            words = words_on(message, trusted)
            message.unlearn()
            message.pool = lessons.pool(words)
            if message in slots and any(map(lessons.is_guarded, words)):
                guarded.add(message.id)
        observes = any(message.pool == "observed" for message in messages)
        state = State.empty(hashing.VERSION)
        for chosen in chain(_rounds(messages, trusted) if guarded else (), [messages]):
            judges, is_ample = can_judge(summary, state), sum(state.lessons) >= fitting.AMPLE
            for message in chosen:
                margin = message.guard_margin
                if judges and message.id in guarded:
                    margin = fitting.held_out_margin(state, message, slots[message])
                    if is_ample and _firmly_agrees(margin, words_on(message, trusted)):
                        guarded.remove(message.id)  # Later rounds need not ask again.
                message.unlearn()
                message.guard_margin = margin
            del state
            state, voters = _fit(chosen, summary, slots, observes, rough=chosen is not messages)
    imprint = Imprint(summary.authserv_ids)
    for message in messages:
        imprint.add(message, words_on(message, trusted))
    imprint.replace(ledger.facts)
    ledger.save(sorted(messages, key=attrgetter("id")))
    ledger.save_voters(voters.values(), only=True)
    return state


def tally(
    summary: Summary, voters: dict[str, Voter], message: Message, words: list[Word], sign: int = 1
) -> None:
    """Count a message in the ledger's totals or, with a sign of -1, take it out."""
    if words:
        summary.pools[message.pool] = summary.pools.get(message.pool, 0) + sign
    if claim := lessons.claim(words):
        summary.claims[claim] = summary.claims.get(claim, 0) + sign
    for word in words:
        lessons.count_in(voters.setdefault(word.user, Voter(word.user)), word, message, sign)


def _firmly_agrees(margin: float, words: list[Word]) -> bool:
    towards_ham = {"ham": margin, "spam": -margin}
    return all(towards_ham[word.label] < lessons.FIRMLY_HAM for word in words)


def _sample(
    ledger: Ledger, messages: list[Message], trusted: frozenset[str]
) -> dict[Label, list[Excerpt]]:
    """The first of each class. In the order of their keys, that is a fair draw."""

    def of(label: Label) -> list[Excerpt]:
        ids = (one.id for one in messages if lessons.claim(words_on(one, trusted)) == label)
        return list(filter(None, ledger.excerpts(islice(ids, SAMPLE))))

    return {label: of(label) for label in LABELS}


def _rounds(messages: list[Message], trusted: frozenset[str]) -> Iterator[list[Message]]:
    """Ever more of the messages. The guards judge those of each round by the round before.

    Wrong votes that were learned together would vouch for each other. So the first round has
    what needs no guard, with just enough else to judge by. Good mail then comes a round ahead of
    spam, so that it is known before anyone's votes against its kind.
    """
    chosen: list[Message] = []
    waiting: dict[Label, list[Message]] = {"ham": [], "spam": []}
    counts: Counter[Label] = Counter()
    for message in messages:
        words = words_on(message, trusted)
        if label := lessons.claim([word for word in words if not lessons.is_guarded(word)]):
            chosen.append(message)
            counts[label] += 1
        else:
            waiting[lessons.claim(words) or "spam"].append(message)

    def fill(label: Label, count: int) -> None:
        more = max(count - counts[label], 0)
        chosen.extend(waiting[label][:more])
        del waiting[label][:more]
        counts[label] += more

    for label in LABELS:
        fill(label, ENOUGH_TO_JUDGE)
    yield chosen
    if waiting["ham"]:
        fill("ham", GROWTH * counts["ham"])
        yield chosen
    while any(waiting.values()):
        for label in LABELS:
            fill(label, GROWTH * counts[label])
        yield chosen


def _fit(
    messages: list[Message], summary: Summary, slots: SlotCache, observes: bool, rough: bool
) -> tuple[State, dict[str, Voter]]:
    """A new state of just these messages, whose guards' margins are known."""
    trusted, now = frozenset(summary.trusted_users), time.time()
    voters: dict[str, Voter] = {}
    summary.pools, summary.claims = {}, {}
    for message in messages:
        tally(summary, voters, message, words_on(message, trusted))
    summary.fitted_claims = dict(summary.claims)
    bins = {user for user, voter in voters.items() if lessons.uses_junk_as_bin(voter)}
    for message in messages:
        if message in slots:
            words, margin = words_on(message, trusted), message.guard_margin
            message.label, message.fresh_until = lessons.lesson(words, margin, bins, observes, now)
    edit = Edit(State.empty(hashing.VERSION))
    edit.store_whole()
    fitting.fit(edit, [message for message in messages if message.label], slots, summary, rough)
    return edit.state, voters
