"""Searching the log for a user's mail, which it knows only by the addresses that senders wrote."""

import heapq
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from nbfilter.decision import aliases
from nbfilter.decision.settings import Rulebook
from nbfilter.messagelog.entry import Entry, Search
from nbfilter.messagelog.log import MessageLog
from nbfilter.values import user_id

_NUMBER = attrgetter("number")


def with_aliases(log: MessageLog, search: Search, rulebook: Rulebook) -> Iterator[Entry]:
    """As `MessageLog.search`, but a recipient also finds the mail to their aliases."""
    user = user_id(search.recipient, rulebook.domain)
    if not user or user.startswith("@"):
        return log.search(search)

    def through(name: str) -> Iterator[Entry]:
        entries = log.search(search._replace(recipient=name))
        return (entry for entry in entries if is_for(user, entry, rulebook))

    names = aliases.leading_to(user, rulebook.site.alias_files, rulebook.domain)
    found = heapq.merge(log.search(search), *map(through, names), key=_NUMBER, reverse=True)
    return (next(same) for _, same in groupby(found, _NUMBER))


def is_for(user: str, entry: Entry, rulebook: Rulebook) -> bool:
    user, *addresses = (user_id(one, rulebook.domain) for one in (user, *entry.recipients))
    return any(user == one or user in rulebook.mailboxes(one) for one in addresses)


def own_aliases(log: MessageLog, user: str, rulebook: Rulebook) -> set[str]:
    """Those in the log that lead to nobody else."""
    entries = with_aliases(log, Search(recipient=user), rulebook)
    addresses = {user_id(one, rulebook.domain) for entry in entries for one in entry.recipients}
    return {one for one in addresses - {user} if rulebook.mailboxes(one) == [user]}
