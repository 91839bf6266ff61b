"""What `doctor` sees in a private instance of the real Postfix."""

import re

from harness.servers import free_port
from harness.sink import Sink
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets
from tests.setup.sites import Site, lines_of, listener


def proxy(position):
    keys = {"listen": f"127.0.0.1:{free_port()}", "next_hop": f"127.0.0.1:{free_port()}"}
    keys |= {"protocol": "smtp", "position": position}
    return snippets.postfix(Listener(**keys)), listener(**keys)


def test_a_postfix_that_does_not_point_at_us(model_path, monkeypatch):
    monkeypatch.setattr("nbfilter.setup.follow.LOG_DELAY", 0.2)  # The message never comes.
    with Site(model_path, settings=listener()) as site:
        site.enter_context(site.postfix)
        site.daemon.start()
        failed = lines_of(site.run("doctor", "--send", "bob@example.org", status=1), "FAIL")
    assert "sends mail to a listener" in failed and "did not pass nbfilter" in failed


def test_a_socket_that_postfix_cannot_use(model_path):
    with Site(model_path) as site:
        path = site.state / "milter"
        site.postconf("-e", f"smtpd_milters = unix:{path}")
        site.enter_context(site.postfix)
        site.configure(listener(listen=f"unix:{path}"))
        site.daemon.start()
        failed = lines_of(site.run("doctor", "--send", "bob@example.org", status=1), "FAIL")
        assert "postfix may not connect" in failed and "did not take it: 4" in failed
        site.configure(listener(listen=f"unix:{path}", socket_group="postfix"))
        site.daemon.reload()
        site.run("doctor")
        site.postconf("-F", "*/inet/chroot = y")
        assert "is confined to" in lines_of(site.run("doctor", status=1), "FAIL")


def test_a_message_is_followed_through_the_queue_twice(model_path):
    config, settings = proxy("after-queue")
    with Sink() as sink, Site(model_path, config, relay=sink.port, settings=settings) as site:
        site.enter_context(site.postfix)
        site.daemon.start()
        said = site.run("doctor", "--send", "bob@example.org")
        assert re.search(rf"delivered +to bob@example.org by \S+:{sink.port}", said)
        assert re.search(r"filtered .*(id=\w+)", said)[1].encode() in sink.messages[0].data


def test_the_config_that_the_first_release_printed(model_path):
    config, settings = proxy("after-queue")
    config = re.sub(r"  -o smtp_(tls_wrappermode|header_checks).*\n", "", config)
    with Site(model_path, config, settings=settings) as site:
        site.daemon.start()
        assert "outgoing mail" not in site.run("doctor", status=1)
        site.postconf("-e", "smtp_tls_wrappermode = yes", "smtp_header_checks = static:IGNORE")
        failed = lines_of(site.run("doctor", status=1), "FAIL")
        assert "smtp_tls_wrappermode, smtp_header_checks" in failed and "not running" in failed

    config, settings = proxy("before-queue")
    config = "smtpd_milters = inet:localhost:8891\n" + config.replace("  -o smtpd_milters=\n", "")
    with Site(model_path, config, settings=settings) as site:
        site.daemon.start()
        assert "DKIM signer" in lines_of(site.run("doctor", status=1), "warn")


def test_what_an_old_content_filter_left_behind(model_path):
    address = f"127.0.0.1:{free_port()}"
    config = (
        f"smtpd_milters = inet:{address}\nreceive_override_options = no_address_mappings\n"
        f"content_filter = smtp:[127.0.0.1]:{free_port()}\n"
    )
    with Site(model_path, config, settings=listener(listen=address)) as site:
        assert "aliases" not in site.run("doctor", status=1)
        site.postconf("-X", "content_filter")
        assert "mail to aliases can bounce" in lines_of(site.run("doctor", status=1), "warn")
