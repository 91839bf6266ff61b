"""Short conversations that show whether a listener or a next hop answers. They send no mail."""

from contextlib import closing, suppress

from nbfilter.dialing import MailClient, connect
from nbfilter.protocols.milter import wire
from nbfilter.protocols.settings import Listener, parse_address
from nbfilter.protocols.smtp.tls import next_hop_context
from nbfilter.protocols.spamd import codec
from nbfilter.values import Address

TIMEOUT = 5.0
_PROBES = {"milter": wire.PROBE, "spamd": codec.PROBE}


def probe_listener(listener: Listener) -> None:
    """Raises OSError. A relay's next hop has its own probe, so only the greeting counts here."""
    question, answer = _PROBES.get(listener.protocol, (b"", b"220"))
    with connect(listener.reached_at, TIMEOUT) as sock:
        sock.sendall(question)
        reply = sock.recv(200)
    if not reply.startswith(answer):
        raise _unexpected(reply)


def greeting(address: Address) -> str:
    """What an SMTP or LMTP server there says first. Empty if nothing answers."""
    try:
        with connect(address, TIMEOUT) as sock:
            return sock.recv(200).decode(errors="replace")
    except OSError:
        return ""


def probe_next_hop(listener: Listener) -> None:
    """Raises OSError, or ConfigError for `next_hop_ca`."""
    address = parse_address(listener.next_hop)
    with closing(MailClient(address, listener.next_hop_is_lmtp, TIMEOUT)) as client:
        code, text = client.ehlo()
        if code != 250:
            raise _unexpected(b"%d %s" % (code, text))
        if context := next_hop_context(listener):
            client.starttls(context=context)
        with suppress(OSError):
            client.quit()


def _unexpected(reply: bytes) -> OSError:
    text = reply.decode(errors="replace").strip()
    return OSError(f"it said {text!r}" if text else "it closed the connection")
