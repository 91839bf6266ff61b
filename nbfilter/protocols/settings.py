"""The settings of the daemon and its listeners."""

import ipaddress
import re
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from nbfilter.settings import Positive, Section
from nbfilter.values import Address, Envelope

Protocol = Literal["smtp", "lmtp", "milter", "spamd"]
Position = Literal["before-queue", "after-queue"]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=86_400)]

# The resolver raises UnicodeError, not OSError, for an empty or overlong label.
_HOST = r"(?a)[\w:%-]{1,63}(\.[\w:%-]{1,63})*\.?"


def parse_address(text: str) -> Address:
    if text.startswith("unix:") and (path := text.removeprefix("unix:")):
        return path
    host, _, port = text.rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    host = host[1:-1] if bracketed else host
    is_host = re.fullmatch(_HOST, host) and (bracketed or ":" not in host)
    if is_host and port.isdecimal() and int(port) < 65536:
        return host, int(port)
    raise ValueError(f"{text!r} is not an address: write host:port, [v6]:port or unix:PATH")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Listener(Section, frozen=True):
    listen: str = "127.0.0.1:10025"
    protocol: Protocol = "smtp"
    position: Position | None = None
    """By default LMTP stands after the queue, and the other protocols before it."""
    reject: bool = False
    trial: bool = False
    """Add X-Nbfilter and change nothing else."""
    filter_authenticated: bool = False
    """Also filter mail from users who logged in."""
    trusted_networks: tuple[str, ...] = ("127.0.0.0/8", "::1")
    socket_mode: str = "0660"
    socket_group: str = ""
    """The mode and the group decide who may use a Unix socket."""

    # SMTP and LMTP
    next_hop: str = "127.0.0.1:10026"
    next_hop_protocol: Literal["smtp", "lmtp"] | None = None
    """By default the listener's own."""
    tls_cert: str = ""
    """With a certificate, clients must use STARTTLS."""
    tls_key: str = ""
    next_hop_tls: bool = False
    next_hop_ca: str = ""
    """By default the system's authorities."""

    allow_tell: bool = False
    """spamd: let clients teach."""

    def __post_init__(self) -> None:
        listen, next_hop = parse_address(self.listen), parse_address(self.next_hop)
        for network in self.trusted_networks:
            try:
                ipaddress.ip_network(network)
            except ValueError as error:
                raise ValueError(f"in trusted_networks, {error}") from None
        if self.socket_mode.strip("01234567") or not 0 <= int(self.socket_mode or "-1", 8) <= 0o777:
            raise ValueError('socket_mode must be octal, such as "0660"')
        if self.protocol == "lmtp" and self.position == "before-queue":
            raise ValueError("an LMTP listener always stands after the queue: remove position")
        if self.reject and self.after_queue:
            raise ValueError(
                "cannot reject after the queue, as the bounce would go to a forged sender: "
                "turn reject off, or use an SMTP listener or a milter before the queue"
            )
        if self.relays and listen == next_hop:
            raise ValueError("next_hop is the listener's own address, so mail would loop")
        if not self.relays and (self.tls_cert or self.next_hop_tls):
            raise ValueError(f"the {self.protocol} protocol has no STARTTLS: remove the TLS keys")
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        if self.next_hop_ca and not self.next_hop_tls:
            raise ValueError("next_hop_ca needs next_hop_tls = true")
        if self.next_hop_tls and isinstance(next_hop, str):
            raise ValueError("next_hop_tls needs a next_hop with a host name to verify")

    def envelope(
        self, recipients: Sequence[str], sender: str | None, login: str | None
    ) -> Envelope:
        flags = self.reject, self.trial, self.filter_authenticated
        is_anonymous = self.protocol == "spamd" and not self.allow_tell
        return Envelope(recipients, sender, login, *flags, is_anonymous=is_anonymous)

    @property
    def after_queue(self) -> bool:
        return self.protocol == "lmtp" or self.position == "after-queue"

    @property
    def relays(self) -> bool:
        return self.protocol in ("smtp", "lmtp")

    @property
    def next_hop_is_lmtp(self) -> bool:
        return (self.next_hop_protocol or self.protocol) == "lmtp"

    @property
    def reached_at(self) -> Address:
        """Where a client on this host connects."""
        address = parse_address(self.listen)
        if isinstance(address, str):
            return address
        host, port = address
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port


class ServeSettings(Listener, frozen=True):
    """The daemon's own settings, and the listener that serves when no other is listed."""

    workers: Annotated[int, msgspec.Meta(ge=0, le=256)] = 0
    """0 chooses by the number of cores."""
    metrics: str = ""
    log_format: Literal["text", "json"] = "text"
    subject_tag: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.metrics:
            parse_address(self.metrics)
        if self.subject_tag:
            from nbfilter.mail.stamp import check_subject_tag

            check_subject_tag(self.subject_tag)


class Limits(Section, frozen=True):
    """For each worker."""

    message_bytes: Positive = 64 * 2**20
    recipients: Positive = 1000
    connections: Positive = 500
    buffered_bytes: Positive = 256 * 2**20
    idle_seconds: Seconds = 600
    """The longest silence of a client."""
    message_seconds: Seconds = 1800
    """The longest that a client may take to send one message."""
    next_hop_seconds: Seconds = 90
    """The longest that one of a client's commands waits for the next hop."""

    def __post_init__(self) -> None:
        if self.buffered_bytes < self.message_bytes:
            raise ValueError("buffered_bytes must be at least message_bytes")
