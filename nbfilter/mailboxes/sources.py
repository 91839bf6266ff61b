"""The mailboxes that sources stand for: `dovecot:`, trees of Maildirs, and IMAP URLs."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path

from nbfilter.errors import ConfigError, SourceError
from nbfilter.mailboxes.doveadm import SCHEME, Doveadm, find_accounts, socket_in
from nbfilter.mailboxes.folders import Account
from nbfilter.mailboxes.maildirs import find_maildirs
from nbfilter.mailboxes.settings import SyncSettings

PASSWORD_VARIABLE = "NBFILTER_SYNC_PASSWORD"


class Mailboxes(ExitStack):
    """Each is opened in its turn. One that fails is noted, and the others are still read."""

    def __init__(self, sources: Iterable[str], settings: SyncSettings, dovecot_config: str) -> None:
        super().__init__()
        self.failures: list[SourceError] = []
        self._found: list[AbstractContextManager[Account]] = []
        for source in sources:
            try:
                self._found += self._find(source, settings, dovecot_config)
            except (ConfigError, SourceError) as error:
                self.failures.append(SourceError(error))

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[Account]:
        for opening in self._found:
            try:
                with opening as account:
                    yield account
            except SourceError as error:
                self.failures.append(error)

    def _find(
        self, source: str, settings: SyncSettings, dovecot_config: str
    ) -> Iterable[AbstractContextManager[Account]]:
        if source.startswith(SCHEME):
            doveadm = self.enter_context(closing(Doveadm(socket_in([source], dovecot_config))))
            return map(nullcontext, find_accounts(doveadm, source, self.failures.append))
        if "://" in source:
            from nbfilter.mailboxes.imap import connect  # Slow to import.

            return [connect(source, _password(settings.password_file), settings.ca_file)]
        return map(nullcontext, find_maildirs(source, self.failures.append))


def _password(file: str) -> str:
    try:
        text = Path(file).read_text("utf-8-sig") if file else os.environ.get(PASSWORD_VARIABLE, "")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise SourceError(f"cannot read the password file {file}: {cause}") from None
    if not (password := text.partition("\n")[0]):
        raise SourceError(f"no IMAP password: put it in --password-file or {PASSWORD_VARIABLE}")
    return password
