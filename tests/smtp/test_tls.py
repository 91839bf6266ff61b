import ssl
from types import SimpleNamespace

import pytest
import trustme

from harness.proxy import MESSAGE, Proxy, unstamped
from harness.servers import wait_for
from harness.sink import Sink
from nbfilter.daemon.supervisor import check_listeners
from nbfilter.errors import ConfigError
from nbfilter.protocols.settings import Listener

AUTHORITY = trustme.CA()


@pytest.fixture
def cert(tmp_path):
    AUTHORITY.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "c")
    return str(tmp_path / "c")


@pytest.fixture
def ca(tmp_path):
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca")
    return str(tmp_path / "ca")


def serving(name, authority=AUTHORITY):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return context


@pytest.mark.parametrize("protocol", ["smtp", "lmtp"])
def test_starttls_on_both_sides(protocol, cert, ca):
    sink = Sink(lmtp=protocol == "lmtp", tls=serving("127.0.0.1"))
    message = MESSAGE + (b"x" * 78 + b"\r\n") * 30_000
    with Proxy(protocol, sink=sink, tls_cert=cert, next_hop_tls=True, next_hop_ca=ca) as proxy:
        client = proxy.greeted()
        assert client.offer.endswith(b"250 STARTTLS\r\n")
        assert client.code(b"STARTTLS") == 220
        client.secure(ssl.create_default_context(cafile=ca))
        assert client.code(b"MAIL FROM:<a@x>") == 503
        assert b"STARTTLS" not in client.hello()
        assert client.send(message) == [250]
        assert client.code(b"QUIT") == 221
    assert sink.commands[1] == b"STARTTLS"
    assert unstamped(sink.messages[0].data) == message


def test_nothing_said_in_the_clear_counts(cert, ca):
    with Proxy(tls_cert=cert) as proxy:
        client = proxy.greeted()
        client.code(b"XFORWARD ADDR=192.0.2.1")
        assert client.code(b"MAIL FROM:<a@x>") == 451
        assert client.code(b"STARTTLS\r\nEHLO x\r\nMAIL FROM:<injected@x>") == 220
        client.secure(ssl.create_default_context(cafile=ca))
        assert client.is_in_step()
        client.hello()
        assert client.send() == [250]
    assert (proxy.sink.messages[0].mail, proxy.sink.messages[0].xforward) == (
        b"<alice@example.org>",
        [],
    )


@pytest.mark.parametrize("instead", [b"not a handshake\r\n", b"", None])
def test_a_failed_handshake_frees_the_connection(cert, instead):
    with Proxy(tls_cert=cert) as proxy:
        client = proxy.greeted()
        if instead == b"":
            proxy.admission.limits = type(proxy.admission.limits)(idle_seconds=0.05)
        client.code(b"STARTTLS")
        client.close() if instead is None else client.sock.sendall(instead)
        wait_for(lambda: not proxy.admission.connections)


@pytest.mark.parametrize(
    ("tls", "cause"),
    [
        (None, "does not offer STARTTLS"),
        (serving("other.test"), "certificate verify failed"),
        (serving("127.0.0.1", trustme.CA()), "certificate verify failed"),
    ],
)
def test_an_unverified_next_hop_gets_no_mail(tls, cause, ca, caplog):
    with Proxy(sink=Sink(tls=tls), next_hop_tls=True, next_hop_ca=ca) as proxy:
        client = proxy.connect()
        client.reply()
        client.code(b"HELO client.test")
        assert client.code(b"MAIL FROM:<a@x>") == 451
    assert cause in caplog.text
    assert not any(command.startswith(b"MAIL") for command in proxy.sink.commands)


@pytest.mark.parametrize("key", ["tls_cert", "next_hop_ca"])
@pytest.mark.parametrize("exists", [True, False])
def test_an_unusable_file_is_named_at_start_up(key, exists, tmp_path):
    if exists:
        (tmp_path / "bad.pem").write_text("no certificate")
    listener = Listener(next_hop_tls=True, **{key: str(tmp_path / "bad.pem")})
    with pytest.raises(ConfigError, match=rf"bad\.pem.*{key}"):
        check_listeners(SimpleNamespace(listeners=[listener]))
