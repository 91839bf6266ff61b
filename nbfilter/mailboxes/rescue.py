"""Giving a tagged message back: moving it from Junk to the inbox, through this host's Dovecot."""

from collections.abc import Sequence
from contextlib import closing

from nbfilter.mailboxes.doveadm import SCHEME, Doveadm, DovecotAccount, RefusedError, find_socket
from nbfilter.mailboxes.settings import FeedbackSettings
from nbfilter.messagelog.entry import Entry
from nbfilter.messagelog.log import DAY


def dovecot_socket(sources: Sequence[str], settings: FeedbackSettings) -> str:
    named = (one[one.find("/") :] for one in sources if one.startswith(SCHEME) and "/" in one)
    return next(named, "") or find_socket(settings.dovecot_config)


def move_to_inbox(socket: str, user: str, domain: str, entry: Entry) -> tuple[bool, list[str]]:
    """Whether it was moved, and the folders that had it. `domain` is that of plain logins."""
    for login in dict.fromkeys([user, user.removesuffix(f"@{domain.lower()}")]):
        with closing(Doveadm(socket)) as doveadm:
            try:
                account = DovecotAccount(doveadm, login, doveadm.entry(login))
            except RefusedError:
                continue
            if copies := list(
                account.with_header("X-Nbfilter", f"id={entry.id}", entry.time - DAY)
            ):
                junk = [item for item in copies if item.role == "junk"]
                for item in junk:
                    account.move_to_inbox(item)
                return bool(junk), [item.folder for item in copies]
    return False, []
