"""The TLS contexts that a listener's settings describe."""

import ssl

from nbfilter.errors import ConfigError
from nbfilter.protocols.settings import Listener


def server_context(listener: Listener) -> ssl.SSLContext | None:
    if not listener.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask for an encrypted key's on the terminal.
        context.load_cert_chain(listener.tls_cert, listener.tls_key or None, password="")
    except OSError as error:
        files = " and ".join(filter(None, (listener.tls_cert, listener.tls_key)))
        raise ConfigError(
            f"cannot load {files}: {error.strerror}; tls_cert and tls_key must name a PEM "
            "certificate and its unencrypted key that the daemon's user can read"
        ) from None
    return context


def next_hop_context(listener: Listener) -> ssl.SSLContext | None:
    """It verifies the certificate and the host name."""
    if not listener.next_hop_tls:
        return None
    try:
        return ssl.create_default_context(cafile=listener.next_hop_ca or None)
    except OSError as error:
        raise ConfigError(
            f"cannot load {listener.next_hop_ca}: {error.strerror}; next_hop_ca must name a PEM "
            "file that the daemon's user can read"
        ) from None
