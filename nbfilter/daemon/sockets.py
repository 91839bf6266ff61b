"""The listening sockets. The supervisor holds them, so clients wait while workers change."""

import errno
import logging
import os
import shutil
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from nbfilter.dialing import connect
from nbfilter.errors import ConfigError
from nbfilter.protocols.settings import Listener, parse_address
from nbfilter.values import Address

log = logging.getLogger("nbfilter")

_FIRST_FD = 3
_REMEDIES = {
    errno.EADDRINUSE: "stop the program that uses it, or choose another address",
    errno.EACCES: "choose an address that this user may bind, or use socket activation",
    errno.EPERM: "make the daemon's user a member of socket_group",
    errno.ENOENT: "make the socket's folder first",
}


class Sockets:
    def __init__(self, activated: list[socket.socket]) -> None:
        self._activated = activated
        self._open: dict[str, socket.socket] = {}

    def __getitem__(self, listen: str) -> socket.socket:
        return self._open[listen]

    def arrange(self, listeners: Sequence[Listener], metrics: str) -> None:
        """Have just these addresses open or, on ConfigError, change nothing."""
        wanted = [listener.listen for listener in listeners] + ([metrics] if metrics else [])
        if twice := {listen for listen in wanted if wanted.count(listen) > 1}:
            raise ConfigError(f"{twice.pop()} is listened on twice: give each its own address")
        before = set(self._open)
        passed = self._match_activated(wanted, listeners)
        try:
            for listen in wanted:
                if listen not in self._open:
                    self._open[listen] = passed.get(listen) or _bind(parse_address(listen))
            for listener in listeners:
                listen = listener.listen
                if listen not in passed:
                    _permit(listener, parse_address(listen))
                elif listener.socket_group:
                    _permit_passed(listener, passed[listen])
        except (OSError, LookupError, ValueError) as error:
            self._close(set(self._open) - before)
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else error
            remedy = _REMEDIES.get(number, "mend the listener's settings")
            raise ConfigError(f"cannot listen on {listen}: {cause}; {remedy}") from None
        self._close(before - set(wanted))

    def close(self) -> None:
        self._close(set(self._open))

    def keep_only(self, listens: Sequence[str]) -> None:
        """For a child, which must not hold open what it does not serve."""
        for sock in {*self._open.values(), *self._activated} - {self._open[x] for x in listens}:
            sock.close()

    def _close(self, listens: set[str]) -> None:
        for listen in listens:
            sock = self._open.pop(listen)
            if sock not in self._activated:
                if sock.family == socket.AF_UNIX:
                    with suppress(OSError):
                        os.unlink(sock.getsockname())
                sock.close()

    def _match_activated(
        self, wanted: list[str], listeners: Sequence[Listener]
    ) -> dict[str, socket.socket]:
        passed = {}
        for sock in self._activated:
            listen = next((listen for listen in wanted if _is_bound_to(sock, listen)), None)
            if listen is None and len(listeners) == len(self._activated) == 1:
                listen = listeners[0].listen
            if listen is None:
                raise ConfigError(
                    f"no listener has the address {name_of(sock)} that systemd passed: "
                    "make ListenStream= in the socket unit and listen in the config agree"
                )
            passed[listen] = sock
        return passed


def activated_sockets() -> list[socket.socket]:
    """The listening sockets that a socket unit passed to this process: sd_listen_fds(3)."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    count = int(os.environ.get("LISTEN_FDS") or 0)
    return [socket.socket(fileno=_FIRST_FD + n) for n in range(count)]


def name_of(sock: socket.socket) -> str:
    name = sock.getsockname()
    if sock.family == socket.AF_UNIX:
        return f"unix:{os.fsdecode(name)}"
    return f"[{name[0]}]:{name[1]}" if ":" in name[0] else f"{name[0]}:{name[1]}"


def _resolve(address: tuple[str, int]) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """A name with both kinds of address, such as localhost, means its IPv4 one."""
    family, _, _, _, name = min(socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
    return family, (str(name[0]), address[1])


def _is_bound_to(sock: socket.socket, listen: str) -> bool:
    address = parse_address(listen)
    if isinstance(address, str):
        return bool(sock.getsockname() == address)
    try:
        return bool(sock.getsockname()[:2] == _resolve(address)[1])
    except OSError:
        return False


def _bind(address: Address) -> socket.socket:
    if isinstance(address, tuple):
        family, name = _resolve(address)
        return socket.create_server(name, family=family, backlog=socket.SOMAXCONN)
    if Path(address).is_socket():
        try:
            connect(address, 1).close()
        except ConnectionRefusedError:
            os.unlink(address)  # Left by a daemon that was killed.
    sock = socket.socket(socket.AF_UNIX)
    umask = os.umask(0o117)
    try:
        sock.bind(address)
        sock.listen(socket.SOMAXCONN)
    except OSError:
        sock.close()
        raise
    finally:
        os.umask(umask)
    return sock


def _permit(listener: Listener, address: Address) -> None:
    if isinstance(address, str):
        # Not by its name, where the folder's owner could put a link meanwhile.
        with ExitStack() as opened:
            opened.callback(os.close, found := os.open(address, os.O_PATH | os.O_NOFOLLOW))
            if not Path(path := f"/proc/self/fd/{found}").is_socket():
                raise OSError(errno.ENOTSOCK, os.strerror(errno.ENOTSOCK))
            if listener.socket_group:
                shutil.chown(path, group=listener.socket_group)
            os.chmod(path, int(listener.socket_mode, 8))


def _permit_passed(listener: Listener, sock: socket.socket) -> None:
    """The socket unit may have let the mail server in by itself, so a failure stops nothing."""
    if not isinstance(path := sock.getsockname(), str):
        return
    try:
        if Path(path).group() != listener.socket_group:
            _permit(listener, path)
    except (OSError, LookupError) as error:
        remedy = f"set SocketGroup={listener.socket_group} in the socket unit"
        log.error("cannot give %s to its socket_group: %s; %s", path, error, remedy)
