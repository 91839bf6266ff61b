"""Searching the log for a user's mail, which it knows only by the addresses that senders wrote."""

import heapq
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from nbfilter.config import Config
from nbfilter.decision import aliases
from nbfilter.messagelog.entry import Entry, Search
from nbfilter.messagelog.log import MessageLog

_NUMBER = attrgetter("number")


def with_aliases(log: MessageLog, search: Search, config: Config) -> Iterator[Entry]:
    """As `MessageLog.search`, but a recipient also finds the mail to their aliases."""
    user = config.feedback.user(search.recipient)
    if not user or user.startswith("@"):
        return log.search(search)

    def through(name: str) -> Iterator[Entry]:
        entries = log.search(search._replace(recipient=name))
        return (entry for entry in entries if is_for(user, entry, config))

    names = aliases.leading_to(user, config.site.alias_files, config.feedback.domain)
    found = heapq.merge(log.search(search), *map(through, names), key=_NUMBER, reverse=True)
    return (next(same) for _, same in groupby(found, _NUMBER))


def is_for(user: str, entry: Entry, config: Config) -> bool:
    user, addresses = config.feedback.user(user), map(config.feedback.user, entry.recipients)
    return any(user == one or user in mailboxes(one, config) for one in addresses)


def own_aliases(log: MessageLog, user: str, config: Config) -> set[str]:
    """Those in the log that lead to nobody else."""
    entries = with_aliases(log, Search(recipient=user), config)
    addresses = {config.feedback.user(one) for entry in entries for one in entry.recipients}
    return {one for one in addresses - {user} if mailboxes(one, config) == [user]}


def mailboxes(address: str, config: Config) -> list[str]:
    return aliases.mailboxes(address, config.site.alias_files, config.feedback.domain)
