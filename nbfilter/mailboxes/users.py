"""All that is stored of one user, also under their aliases: finding it, and erasing it."""

import time
from collections import Counter
from collections.abc import Iterator

from nbfilter.decide.settings import Rulebook
from nbfilter.mail.addresses import as_copied
from nbfilter.mailboxes import notes
from nbfilter.model import Model
from nbfilter.store.log.entry import Entry, Search
from nbfilter.store.log.reader import MessageLog
from nbfilter.store.log.writer import LogWriter
from nbfilter.values import Selection, user_id


def names_of(user: str, model: Model, log: MessageLog, rulebook: Rulebook) -> list[str]:
    """The user, and each alias that leads to nobody else. Raises TableError."""
    # Postfix's tables cannot be listed, so they are asked for each name that has something stored.
    stored = {*log.recipients(), *(one for one in _holders(model) if one.partition("@")[0])}
    found = rulebook.aliases.look_up(stored, strict=True)
    found |= rulebook.aliases.look_up(rulebook.aliases.leading_to(user))
    return [user, *sorted(one for one in found if one != user and found[one] == [user])]


def erase(model: Model, log: MessageLog, names: list[str]) -> Counter[str]:
    """What it removed. After a failure, to run it again completes it.

    Of all names but the first, only the log's rows go: what looks like an alias may be a colleague.
    """
    user = names[0]
    removed = Counter(votes=model.undo(Selection(user), fit=False))
    model.close_mailbox(user)
    model.records.set_notes(
        {notes.note_name("sync", user): None, notes.note_name("spool", user): None}
    )
    model.correspondents.erase(user)
    removed["messages"] = sum(map(LogWriter(log).erase, names))
    _set_note(log, notes.note_name("digest", user), "")
    _set_note(log, notes.note_name("erased", user), repr(time.time()))
    removed["entries"] = len(model.lists.remove(model.lists.having("owner", [user])))
    model.fit()
    return removed


def remaining(model: Model, log: MessageLog, rulebook: Rulebook, names: list[str]) -> Iterator[str]:
    """What may still name the user, each with the way to remove it."""
    for name in sorted(_holders(model).intersection(names[1:])):
        yield f"Votes, entries or correspondents of {name}. `nbfilter erase {name}` removes them."
    if count := model.opinions.count_naming(names):
        yield (
            f"Excerpts from or to them on which others have voted: {count:,}. "
            "`undo` or `mark forget` takes those votes back."
        )
    for entry in model.lists.having("pattern", names):
        yield f"The entry “{entry}”. `{entry.list} --remove` removes it."
    shared = [one for one in every_alias(log, names[0], rulebook) if one not in names]
    if count := log.count(Search(recipient=names[0], aliases=tuple(shared)))[0]:
        yield f"Messages in the log to aliases that they shared: {count:,}. They expire with it."
    for policy in rulebook.policies:
        if policy.recipient.lower() in names:
            yield f"The policy for {policy.recipient}. Take it out of the config file."


def brought_back(model: Model, log: MessageLog) -> Iterator[str]:
    """The erased users of whom a restored model holds votes or entries from before that."""
    for user in sorted(_owners(model)):
        if erased_at := float(log.note(notes.note_name("erased", user)) or 0):
            entries = model.lists.having("owner", [user])
            has_entries = any(one.added_at < erased_at for one in entries)
            if has_entries or model.opinions.count(Selection(user, until=erased_at)):
                yield user


def _owners(model: Model) -> set[str]:
    """Of votes and of entries."""
    voters = {one.user for one in model.opinions.voters()}
    return voters | {one.owner for one in model.lists.entries()}


def _holders(model: Model) -> set[str]:
    """Of votes, entries or correspondents."""
    return _owners(model) | model.correspondents.writers()


def _set_note(log: MessageLog, name: str, note: str) -> None:
    LogWriter(log).swap_note(name, log.note(name), note)


def widened(log: MessageLog, search: Search, rulebook: Rulebook) -> Search:
    """So that it finds mail to the recipient's aliases, which is logged as it was addressed."""
    if not search.recipient:
        return search
    user = user_id(as_copied(search.recipient), rulebook.domain)
    return search._replace(aliases=tuple(aliases_of(log, user, rulebook)))


def aliases_of(log: MessageLog, user: str, rulebook: Rulebook) -> list[str]:
    """Those to which the log has mail."""
    found = rulebook.aliases.look_up(log.recipients() if rulebook.aliases.are_possible else [])
    return [name for name, mailboxes in found.items() if name != user and user in mailboxes]


def every_alias(log: MessageLog, user: str, rulebook: Rulebook) -> list[str]:
    """Also those in files that have had no mail."""
    return sorted({*aliases_of(log, user, rulebook), *rulebook.aliases.leading_to(user)} - {user})


def is_for(user: str, entry: Entry, rulebook: Rulebook) -> bool:
    user, *addresses = (user_id(one, rulebook.domain) for one in (user, *entry.recipients))
    return any(user == one or user in rulebook.mailboxes(one) for one in addresses)
