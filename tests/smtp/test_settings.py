import pytest

from nbfilter import config
from nbfilter.errors import ConfigError
from nbfilter.protocols.settings import parse_address


@pytest.mark.parametrize(
    ("text", "address"),
    [("mx.test:25", ("mx.test", 25)), ("[::1]:25", ("::1", 25)), ("unix:/a:b", "/a:b")],
)
def test_addresses(text, address):
    assert parse_address(text) == address


def test_reject_needs_no_other_setting():
    assert not config.load(None, {"serve.reject": True}).serve.after_queue


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ('reject = true\nprotocol = "lmtp"', "forged sender"),
        ('reject = true\nposition = "after-queue"', "forged sender"),
        ('protocol = "lmtp"\nposition = "before-queue"', "always stands after"),
        ('listen = "10025"', "host:port"),
        ('listen = "::1:25"', "host:port"),
        ('next_hop = "mx:65536"', "host:port"),
        ('listen = "127.0.0..1:10025"', "host:port"),
        ('next_hop = " 127.0.0.1:10026"', "host:port"),
        ('next_hop = "127.0.0.1:10025"', "loop"),
        ('trusted_networks = ["10.0.0.1/8"]', "trusted_networks"),
        ('socket_mode = "rw"', "octal"),
        ('tls_key = "key.pem"', "needs tls_cert"),
        ('next_hop_ca = "ca.pem"', "needs next_hop_tls"),
        ('next_hop = "unix:/x"\nnext_hop_tls = true', "host name"),
        ('protocol = "milter"\ntls_cert = "cert.pem"', "no STARTTLS"),
        ('[serve]\nsubject_tag = "a\\r\\nBcc: x"', "subject_tag"),
        ("[limits]\nbuffered_bytes = 1", "at least message_bytes"),
        ("[limits]\nidle_seconds = nan", "idle_seconds"),
    ],
)
def test_bad_settings_are_explained(lines, complaint, tmp_path):
    (tmp_path / "config").write_text("[[listener]]\n" + lines)
    with pytest.raises(ConfigError, match=complaint):
        config.load(tmp_path / "config", {})
