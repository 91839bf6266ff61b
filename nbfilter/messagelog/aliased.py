"""Searching the log for a user's mail, which it knows only by the addresses that senders wrote."""

from collections.abc import Iterator

from nbfilter.decide.settings import Rulebook
from nbfilter.mail.addresses import as_copied
from nbfilter.messagelog.entry import Entry, Search
from nbfilter.messagelog.log import MessageLog
from nbfilter.values import user_id


def widened(log: MessageLog, search: Search, rulebook: Rulebook) -> Search:
    """So that its recipient also finds the mail to their aliases."""
    if not search.recipient:
        return search
    user = user_id(as_copied(search.recipient), rulebook.domain)
    return search._replace(aliases=tuple(aliases_of(log, user, rulebook)))


def with_aliases(log: MessageLog, search: Search, rulebook: Rulebook) -> Iterator[Entry]:
    return log.search(widened(log, search, rulebook))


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
