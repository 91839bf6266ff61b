"""An IMAP account, read over verified TLS without changing a flag."""

import ssl
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any
from urllib.parse import unquote, urlsplit

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError, LoginError

from nbfilter.batches import batched
from nbfilter.errors import SourceError
from nbfilter.mailboxes.folders import VIEWS, Item, Role, role_in

_TIMEOUT_SECONDS = 120
_FETCH_MESSAGES = 500
_FETCH_BYTES = 16 << 20
# The answer is one line, and imaplib refuses one of over a million bytes.
_SEARCH_MESSAGES = 20_000
_NO_MAIL = VIEWS | {"\\noselect", "\\nonexistent"}


@contextmanager
def connect(url: str, password: str, ca_file: str = "") -> Iterator["ImapAccount"]:
    """`imaps://LOGIN@HOST[:PORT]`, or `imap://` where the server must offer STARTTLS."""
    try:
        parts = urlsplit(url)
        port = parts.port
        if parts.password is not None or parts.path.strip("/"):
            raise ValueError
        if parts.scheme not in ("imap", "imaps") or not parts.username or not parts.hostname:
            raise ValueError
    except ValueError:
        # Not quoted, since it may hold a password.
        raise SourceError(
            "write an IMAP account as imaps://LOGIN@HOST[:PORT], with no password or folder"
        ) from None
    try:
        context = ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        raise SourceError(f"cannot load certificates from {ca_file}: {error.strerror}") from None
    login, implicit = unquote(parts.username), parts.scheme == "imaps"
    with _failures(url):
        client = IMAPClient(
            parts.hostname, port, ssl=implicit, ssl_context=context, timeout=_TIMEOUT_SECONDS
        )
    try:
        with _failures(url):
            if not implicit:
                client.starttls(context)
            # LOGIN cannot carry other letters.
            (client.login if (login + password).isascii() else client.plain_login)(login, password)
        yield ImapAccount(client, url, login)
        with suppress(IMAPClientError, OSError):
            client.logout()
    finally:
        with suppress(OSError):
            client.shutdown()


class ImapAccount:
    def __init__(self, client: Any, url: str, login: str) -> None:
        self.login = login.partition("*")[0]  # Dovecot's `user*master`
        self._client = client
        self._url = url

    def items(self, skip: Container[Role | None]) -> Iterator[Item]:
        with _failures(self._url):
            for folder, role in self._folders().items():
                if role in skip or not (status := self._examine(folder)) or not status[b"EXISTS"]:
                    continue
                uids = self._uids(status[b"EXISTS"])
                for uid, data in self._fetch(uids, ["FLAGS", "INTERNALDATE"]):
                    id = f"{status[b'UIDVALIDITY']}/{uid}"
                    arrived = data[b"INTERNALDATE"].timestamp() if data[b"INTERNALDATE"] else 0
                    yield Item(folder, role, id, str(uid), _lowered(data[b"FLAGS"]), arrived)

    def glance(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]:
        with _failures(self._url):
            for by_uid in self._by_folder(items):
                for uid, data in self._fetch(list(by_uid), ["BODY.PEEK[HEADER]", "RFC822.SIZE"]):
                    header = data.get(b"BODY[HEADER]") or b""
                    yield by_uid[uid], b"%s%d" % (header, data[b"RFC822.SIZE"])

    def fetch(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]:
        with _failures(self._url):
            for by_uid in self._by_folder(items):
                for uids in self._portions(list(by_uid)):
                    for uid, data in self._fetch(uids, ["BODY.PEEK[]"]):
                        if raw := data.get(b"BODY[]"):
                            yield by_uid[uid], raw

    def _folders(self) -> dict[str, Role | None]:
        """The user's own folders. Those that others share say nothing of this user's taste."""
        foreign: list[str] = []
        if self._client.has_capability("NAMESPACE"):
            _, *others = self._client.namespace()
            foreign = [prefix for space in others for prefix, _ in space or () if prefix]
        listed = sorted(self._client.list_folders(), key=lambda folder: folder[2])
        paths = {name: name.replace((sep or b"/").decode(), "/") for _, sep, name in listed}
        attributes = {paths[name]: _lowered(flags) for flags, _, name in listed}
        return {
            name: role_in(path, attributes)
            for name, path in paths.items()
            if not (attributes[path] & _NO_MAIL or name.startswith(tuple(foreign)))
        }

    def _uids(self, count: int) -> list[int]:
        """From the last message down, so that none is missed when others are expunged meanwhile."""
        uids: set[int] = set()
        for last in range(count, 0, -_SEARCH_MESSAGES):
            uids.update(self._client.search([f"{max(1, last - _SEARCH_MESSAGES + 1)}:{last}"]))
        return sorted(uids)

    def _examine(self, folder: str) -> Any:
        """None if the folder has gone since it was listed."""
        try:
            return self._client.select_folder(folder, readonly=True)
        except IMAPClientAbortError:
            raise
        except IMAPClientError:
            if self._client.folder_exists(folder):
                raise
            return None

    def _by_folder(self, items: Sequence[Item]) -> Iterator[dict[int, Item]]:
        for folder, group in groupby(sorted(items, key=lambda i: i.folder), lambda i: i.folder):
            if status := self._examine(folder):
                validity = f"{status[b'UIDVALIDITY']}/"
                yield {int(item.handle): item for item in group if item.id.startswith(validity)}

    def _portions(self, uids: list[int]) -> Iterator[list[int]]:
        portion: list[int] = []
        size = 0
        for uid, data in self._fetch(uids, ["RFC822.SIZE"]):
            portion.append(uid)
            size += data[b"RFC822.SIZE"]
            if size > _FETCH_BYTES:
                yield portion
                portion, size = [], 0
        yield portion

    def _fetch(self, uids: list[int], what: list[str]) -> Iterator[tuple[int, Any]]:
        for some in batched(uids, _FETCH_MESSAGES):
            yield from self._client.fetch(some, what).items()


def _lowered(flags: Sequence[object]) -> frozenset[str]:
    return frozenset(f.decode(errors="replace").lower() for f in flags if isinstance(f, bytes))


@contextmanager
def _failures(url: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise SourceError(
            f"the certificate of {url} is not trusted ({error.verify_message}): use the name "
            "that it bears, or give its authority with --ca-file"
        ) from None
    except LoginError:
        raise SourceError(f"{url} refused the login: check the name and the password") from None
    except (IMAPClientError, OSError, UnicodeError) as error:
        raise SourceError(f"cannot read {url}: {error}; check the server and its TLS") from None
