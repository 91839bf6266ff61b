"""One user's mail, marks and entries, and what would help with their complaint."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from nbfilter.decide import lists
from nbfilter.decide.settings import Policies, Rulebook, Treatment
from nbfilter.learn.audit import describe_set_aside
from nbfilter.mail.addresses import matching
from nbfilter.mail.origin import BOUNCERS
from nbfilter.mailboxes.users import every_alias
from nbfilter.model import Model
from nbfilter.report.wording import messages
from nbfilter.store.log.entry import Entry, Search
from nbfilter.store.log.reader import MessageLog
from nbfilter.values import LABELS, HistoryEntry, Label, Selection, SetAside

VERDICTS = ("ham", "unsure", "spam", "rejected", "unscored")
# Of a user's newest messages and marks, so many are read for advice.
_MOST_READ = 2000
_MOST_NAMED = 3
_MOST_SHOWN = 8


class Profile(NamedTuple):
    user: str
    mail: dict[str, int]
    """By verdict, as far as the log reaches."""
    corrections: dict[Label, int]
    held_back: dict[Label, int]
    entries: list[lists.ListEntry]
    """Their own, their aliases' and their domain's."""
    aliases: list[str]
    mailboxes: list[str]
    """Where the mail goes, if the user is an alias."""
    policy: Treatment
    doubtful: list[Entry]
    """Of their tagged and refused mail, that which is nearest to its threshold."""
    against_junking: list[str]
    against_spam: list[str]


def profile(model: Model, log: MessageLog, rulebook: Rulebook, user: str) -> Profile:
    others = every_alias(log, user, rulebook)
    search = Search(recipient=user, only_final=True, aliases=tuple(others))
    counts, rows = log.verdicts(search), list(log.search(search, _MOST_READ))
    owners = {*matching(user), *others}
    marked = Selection(user, kind="mark")
    tagged = [one for one in rows if one.verdict == "spam"]
    found = Profile(
        user,
        {verdict: counts.get(verdict, 0) for verdict in VERDICTS},
        {label: model.opinions.count(marked._replace(label=label)) for label in LABELS},
        {x: model.opinions.count(Selection(user, label=x, held_back=True)) for x in LABELS},
        model.lists.having("owner", owners),
        others,
        [one for one in rulebook.mailboxes(user) if one != user],
        Policies(model.thresholds, rulebook).of(user),
        sorted(tagged, key=lambda one: one.score - one.required)[:_MOST_SHOWN],
        [],
        [],
    )
    marks = list(model.history(marked, _MOST_READ))
    tag = model.thresholds.tag
    aside = [one for one in model.status().held_back if (one.user, one.label) == (user, "ham")]
    found.against_junking.extend(_against_junking(found, tagged, marks, aside, tag))
    if reason := model.scorer().not_ready_reason:
        found.against_spam.append(f"So far {reason}.")
    found.against_spam.extend(_against_spam(model, found, rows, marks, tag))
    return found


def in_words(policy: Treatment) -> str:
    points = policy.thresholds
    return (
        f"{f'that for {policy.policy}' if policy.policy else 'none, so as for the site'}: "
        f"unsure from {points.unsure:g} points, tagged from {points.tag:g}, "
        f"refused from {points.reject:g} where a listener rejects; digest {policy.digest}"
        + f"; subject tag {policy.subject_tag}" * bool(policy.subject_tag)
        + "; spam stays in the inbox" * policy.keep_in_inbox
    )


def _against_junking(
    found: Profile,
    tagged: list[Entry],
    marks: list[HistoryEntry],
    set_aside: list[SetAside],
    sites_tag: float,
) -> Iterator[str]:
    if not tagged:
        yield "The log shows none of their mail as tagged. Look at the rules of their mail program."
        return
    for entry, count in _by_entries(tagged, "blocked"):
        yield f"The entry “{entry}” tagged {messages(count)}. If it is wrong, remove it."
    if count := sum(one.reason in ("marked", "record") for one in tagged):
        yield (
            f"Earlier marks tagged {messages(count)}. `nbfilter history --user "
            f"{shlex.quote(found.user)} --label spam` lists theirs, and `undo` takes them back."
        )
    if count := sum(one.reason == "dmarc" for one in tagged):
        yield (
            f"A failed check of the sender tipped {messages(count)}. If a server of yours passes "
            "mail on to this one, name it in `gateways`."
        )
    if set_aside:  # What they take out of Junk is spam, whose senders must not be allowed.
        yield from (f"{text[0].upper()}{text[1:]}." for text in describe_set_aside(set_aside))
    for sender, count in () if set_aside else _often_marked(found, marks, "ham", 1):
        yield f"They rescued {messages(count)} from {sender}: {_command('allow', sender, found)}."
    if (tag := found.policy.thresholds.tag) < sites_tag:
        count = sum(one.score < sites_tag for one in tagged)
        yield (
            f"Their policy tags from {tag:g} points. The site's {sites_tag:g} would have spared "
            f"{messages(count)}."
        )
    if count := found.mail["rejected"]:
        yield f"The server refused {messages(count)}. Only the sender can send such mail again."
    yield "`nbfilter mark ham --id ID --move` gives a tagged message back, and teaches the filter."
    if found.policy.digest == "never":
        yield 'With `digest = "weekly"` in a policy, they are told what went to their Junk.'


def _against_spam(
    model: Model, found: Profile, rows: list[Entry], marks: list[HistoryEntry], sites_tag: float
) -> Iterator[str]:
    if not rows:
        yield "The log has no mail to them. Check the address, and then run `nbfilter doctor`."
        return
    if count := sum(one.is_trial and one.verdict == "spam" for one in rows):
        yield f"A trial left {messages(count)} untagged. `nbfilter setup --no-trial` ends it."
    if found.policy.keep_in_inbox:
        yield "Their policy keeps spam in the inbox. Remove `keep_in_inbox` to have it filed."
    for entry, count in _by_entries(rows, "allowed"):
        yield f"The entry “{entry}” let {messages(count)} in. If that is spam, remove it."
    for sender, count in _often_marked(found, marks, "spam", 2):
        # A block covers the real sender of a forged address too, and bounces of their own mail.
        kept = Selection(sender=sender, label="ham")
        if sender.startswith(BOUNCERS) or model.opinions.count(kept):
            continue
        yield f"They marked {messages(count)} from {sender}: {_command('block', sender, found)}."
    if not found.corrections["spam"]:
        yield "They have marked no spam. Ask them to move it to Junk, as deleting teaches nothing."
    if count := found.held_back["spam"]:
        yield (
            f"A guard holds back {count:,} of their spam votes, which so teach the shared model "
            "nothing. If they are right, mark that mail yourself."
        )
    points = found.policy.thresholds
    if points.tag > sites_tag:
        yield f"Their policy tags only from {points.tag:g} points, and the site from {sites_tag:g}."
    if count := found.mail["unsure"]:
        yield (
            f"With `tag = {points.unsure:g}` in a policy, their unsure mail would be tagged too: "
            f"{messages(count)}. Look at that mail first, as some of it may be good."
        )


def _by_entries(rows: list[Entry], reason: str) -> list[tuple[str, int]]:
    """Each row's first such step is the entry that decided."""
    names = (
        next((step.text for step in one.steps if step.is_entry), "")
        for one in rows
        if one.reason == reason
    )
    return Counter(filter(None, names)).most_common(_MOST_NAMED)


def _often_marked(
    found: Profile, marks: list[HistoryEntry], label: Label, least: int
) -> list[tuple[str, int]]:
    """Senders who are on none of their lists, and whose mail they marked in this one way."""
    settled = {mark.sender for mark in marks if mark.label != label}
    listed = {entry.pattern for entry in found.entries}
    senders = Counter(
        mark.sender
        for mark in marks
        if "@" in mark.sender and "`" not in mark.sender
        if mark.sender not in settled and listed.isdisjoint(matching(mark.sender))
    )
    return [pair for pair in senders.most_common(_MOST_NAMED) if pair[1] >= least]


def _command(verb: str, sender: str, found: Profile) -> str:
    return f"`{shlex.join(['nbfilter', verb, '--user', found.user, '--', sender])}`"
