"""Who may use the console.

A running console keeps a random secret in a file that only its own user and root can read. Whoever
can read it can sign a login link. A link works once and for a short time, and gives a session.
Sessions and used links are only in memory: a restart makes a new secret, and so ends them all.
"""

import hmac
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from nbfilter.errors import NbfilterError
from nbfilter.ownership import owner_of, read_file, replace_file

LINK_SECONDS = 15 * 60


class _Signer(msgspec.Struct):
    url: str
    secret: str

    def link(self) -> str:
        claim = f"{int(time.time()) + LINK_SECONDS}.{secrets.token_hex(8)}"
        return f"{self.url}/login?token={claim}.{self.signature(claim)}"

    def signature(self, claim: str) -> str:
        return hmac.digest(self.secret.encode(), claim.encode(), "sha256")[:16].hex()


class Session(NamedTuple):
    id: str
    csrf_token: str
    ends: float
    reviewed: list[tuple[bytes, int]]


class Logins:
    def __init__(self, url: str, session_seconds: float) -> None:
        self.session_seconds = session_seconds
        self._signer = _Signer(url, secrets.token_hex(32))
        self._used: set[str] = set()
        self._sessions: dict[str, Session] = {}

    def link(self) -> str:
        return self._signer.link()

    def publish(self, state_dir: str) -> None:
        """Let `new_link` work."""
        replace_file(_path(state_dir), msgspec.json.encode(self._signer), 0o600)

    def withdraw(self, state_dir: str) -> None:
        with suppress(NbfilterError, OSError), owner_of(_path(state_dir)).acting():
            if _read(state_dir) == self._signer:
                _path(state_dir).unlink()

    def log_in(self, token: str) -> Session | None:
        claim, _, signature = token.rpartition(".")
        if not same(signature, self._signer.signature(claim)) or claim in self._used:
            return None
        if int(claim.partition(".")[0]) < time.time():
            return None
        self._used.add(claim)
        ends = time.time() + self.session_seconds
        session = Session(secrets.token_urlsafe(32), secrets.token_urlsafe(32), ends, [])
        self._sessions[session.id] = session
        return session

    def session(self, id: str) -> Session | None:
        session = self._sessions.get(id)
        return session if session and session.ends > time.time() else None

    def log_out(self, session: Session) -> None:
        self._sessions.pop(session.id, None)


def new_link(state_dir: str) -> str:
    """For the console that is running."""
    return _read(state_dir).link()


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _read(state_dir: str) -> _Signer:
    try:
        return msgspec.json.decode(read_file(_path(state_dir)), type=_Signer)
    except PermissionError:
        raise NbfilterError(
            f"cannot read {_path(state_dir)}; run this as root, or as the console's user"
        ) from None
    except (FileNotFoundError, msgspec.DecodeError):
        raise NbfilterError(
            f"no console is running for {state_dir}; start it with "
            "`systemctl start nbfilter-console` or `nbfilter console`"
        ) from None


def _path(state_dir: str) -> Path:
    return Path(state_dir, "console.key")
