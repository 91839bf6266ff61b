"""`setup` and `setup --undo` on private instances of the real Postfix and Dovecot."""

import re
import shutil
import tomllib

import pytest
from msgspec.structs import replace

from harness.dovecot import Dovecot, version
from harness.mail import ham, spam
from harness.mail_server import move_all
from harness.servers import free_port, wait_for
from harness.sink import Sink
from nbfilter import config as settings_file
from nbfilter.decide.aliases import Aliases
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets
from nbfilter.setup.own_config import OwnConfig
from tests.setup.sites import Site, lines_of, listener

BOB = "bob@example.test"
OURS = r"\{ ?inet:127.0.0.1:\d+, ?default_action=accept ?\}"
OWN_SCRIPT = 'require "fileinto";\nif header :is "Subject" "Old" { fileinto "Archive"; }\n'
AMAVIS = """\
content_filter = amavis:[127.0.0.1]:10024
# master.cf
127.0.0.1:10025 inet n - n - - smtpd
  -o content_filter=
"""


def with_dovecot(model_path, **options):
    dovecot = Dovecot([BOB], sieve=OWN_SCRIPT, **options)
    config = (
        "virtual_mailbox_domains = example.test\n"
        f"virtual_transport = lmtp:inet:127.0.0.1:{dovecot.lmtp_port}\n"
    )
    return Site(model_path, config, dovecot=dovecot, settings=listener())


def test_from_no_filter_to_filed_spam_and_back(model_path):
    with with_dovecot(model_path) as site:
        postfix, dovecot = site.enter_context(site.postfix), site.enter_context(site.dovecot)
        with dovecot.imap(BOB) as imap:
            imap.append("Junk", r"\Seen", 1e9, spam(2000))
        before = site.files()
        shown = site.run("setup", "--dry-run")
        assert re.search(rf"\+smtpd_milters = {OURS}", shown) and "junk.sieve" in shown
        assert len(shown.splitlines()) < 70 and "fileinto" not in shown
        assert "fileinto" in site.run("setup", "--verbose", input="n\n", status=1)
        assert site.files() == before

        assert "setup --digest" in shown and 'digest = "' not in shown
        assert 'digest = "weekly"' in site.run("setup", "--digest", input="y\n")
        assert BOB in site.run("history", "--source", "sync")
        after = site.files()
        assert "Nothing needs to change" in site.run("setup") and site.files() == after

        site.daemon.start()
        postfix.send(spam(1000))
        postfix.send(b"Subject: Old\n\nThe site's own script still runs.\n")
        assert b"verdict=spam" in dovecot.wait(2, BOB, "Junk")[1]
        dovecot.wait(1, BOB, "Archive")
        with dovecot.imap(BOB) as imap:
            move_all(imap, "Archive", "Junk")
        wait_for(lambda: BOB in site.run("history", "--source", "imapsieve"), dovecot.log)

        said = site.run("doctor", "--send", BOB, "--spam")
        assert "smtpd_milters sends mail" in said and "it is in Junk" in said
        said = site.run("doctor", "--send", "nobody@example.test", status=1)
        assert "it was bounced" in lines_of(said, "FAIL")

        site.run("report", "--mail-to", BOB)
        assert b"X-Nbfilter" not in dovecot.wait(1, BOB)[0], "the report passes no filter"

        site.daemon.stop()
        postfix.send(ham(1000))
        dovecot.wait(2, BOB)

        site.run("setup", "--undo", "--yes")
        assert site.files() == before
        assert "Nothing needs to change" in site.run("setup", "--undo")
        postfix.send(b"X-Spam-Flag: YES\n" + spam(1001))
        dovecot.wait(3, BOB)


@pytest.mark.parametrize(
    ("domains", "user"), [("example.test", BOB), ("example.test, other.test", "bob")]
)
def test_a_login_without_a_domain_marks_as_its_only_address(model_path, domains, user):
    dovecot, config = Dovecot(["bob"]), f"virtual_mailbox_domains = {domains}\n"
    with Site(model_path, config, dovecot=dovecot, settings=listener()) as site:
        with site.enter_context(dovecot).imap("bob") as imap:
            imap.append("Junk", r"\Seen", 1e9, spam(2000))
        site.run("setup", "--yes")
        assert f" {user}  from" in site.run("history", "--source", "sync")


def test_a_failure_rolls_everything_back(model_path):
    with with_dovecot(model_path) as site:
        site.enter_context(site.dovecot)
        # Postfix is the last to be changed, and its check fails on a queue that is a file.
        (site.postfix.folder / "queue/hold").rmdir()
        (site.postfix.folder / "queue/hold").touch()
        before = site.files()
        said = site.run("setup", "--yes", status=1)
        assert "check` failed" in said and "All changes were rolled back" in said
        assert site.files() == before
        assert site.dovecot.log().count("SIGHUP") == 2 and site.dovecot.imap(BOB).logout()


def test_it_goes_after_other_milters_and_keeps_out_of_the_sites_own_mail(model_path):
    config = f"""\
smtpd_milters = inet:localhost:8891,
# A comment in the middle, with a byte that is not UTF-8: ?
    {{ unix:a/b, default_action=tempfail }}
non_smtpd_milters = $smtpd_milters
milter_mail_macros = i {{mail_addr}}
milter_protocol = 2
{AMAVIS}
127.0.0.1:2525 inet n - n - - smtpd
  -o {{ smtpd_milters = {{ inet:a:1 , protocol = 6 }} }}
"""
    theirs = "inet:localhost:8891, { unix:a/b, default_action=tempfail }"
    with Site(model_path, config) as site:
        main = site.postfix.folder / "main.cf"
        main.write_bytes(main.read_bytes().replace(b"?", b"\xfc"))
        main.chmod(0o640)
        before = site.files()
        assert "Another filter still runs" in site.run("setup", "--yes", "--no-trial")
        address = tomllib.loads(site.config_file.read_text())["listener"][0]["listen"]
        ours = f"{{ inet:{address}, default_action=accept, protocol=6 }}"
        assert site.postconf("-h", "smtpd_milters") == f"{theirs}, {ours}"
        assert site.postconf("-hx", "non_smtpd_milters") == theirs
        assert "{auth_authen}" in site.postconf("-h", "milter_mail_macros")
        options = site.postconf("-P")
        assert f"10025/inet/smtpd_milters = {theirs.replace(' ', '')}\n" in options
        assert f"= {{inet:a:1,protocol=6}},{ours.replace(' ', '')}" in options
        assert "Nothing needs to change" in site.run("setup")
        site.run("setup", "--undo", "--yes")
        assert site.files() == before and main.stat().st_mode & 0o777 == 0o640


def test_undo_keeps_what_was_edited_since(model_path):
    with with_dovecot(model_path) as site:
        site.run("setup", "--yes")
        ours = site.postconf("-h", "smtpd_milters")
        site.postconf("-e", f"smtpd_milters = inet:localhost:8891, {ours}", "biff = no")
        settings = site.dovecot.folder / "nbfilter.conf"
        for file in (settings, site.config_file, site.dovecot.config):
            file.write_text(file.read_text() + "# Mine.\n")
        assert "stays, as it was edited" in site.run("setup", "--undo", "--yes")
        assert site.postconf("-h", "smtpd_milters", "biff") == "inet:localhost:8891\nno"
        assert "nbfilter" not in site.postconf("-M")
        assert not settings.exists() and not (site.dovecot.folder / "nbfilter").exists()
        for file in (settings.with_suffix(".conf.removed"), site.config_file, site.dovecot.config):
            assert "# Mine." in file.read_text()


def test_a_trial_beside_another_filter_and_its_end(model_path):
    with with_dovecot(model_path) as site:
        site.postconf("-e", "smtpd_milters = inet:localhost:11332")
        before = site.files()
        assert "Leave it in charge" in site.run("setup", input="\ny\n")
        settings = site.dovecot.folder / "nbfilter.conf"
        assert "trial = true" in site.config_file.read_text()
        assert "mark.sieve" in settings.read_text() and "junk.sieve" not in settings.read_text()
        assert "Nothing needs to change" in site.run("setup")
        site.run("setup", "--yes", "--no-trial")
        assert "trial = false" in site.config_file.read_text()
        assert "junk.sieve" in settings.read_text()
        site.run("setup", "--undo", "--yes")
        assert site.files() == before


def test_a_later_change_of_dovecots_own_settings_is_merged(model_path):
    extra = "!include conf.d/*.conf\n"
    with with_dovecot(model_path, extra=extra) as site:
        own = site.dovecot.folder / "conf.d/90-sieve.conf"
        own.parent.mkdir()
        own.touch()
        site.run("setup", "--yes")
        setting = f"sieve_pipe_bin_dir = {site.dovecot.folder}/sieve\n"
        own.write_text(f"plugin {{\n{setting}}}\n" if version() == "2.3" else setting)
        site.run("setup", "--yes")
        assert setting in own.with_name("95-nbfilter.conf").read_text()
        assert (site.dovecot.folder / "sieve/nbfilter-mark").exists()


@pytest.mark.parametrize(
    ("config", "settings", "paste"),
    [
        ("smtpd_proxy_filter = 127.0.0.1:10024\n", "", "smtpd_milters = inet:"),
        ("receive_override_options = no_milters\n", "", "smtpd_milters = inet:"),
        ("", listener(protocol="smtp"), "-o smtpd_proxy_filter="),
    ],
    ids=["proxy filter", "no milters", "our proxy"],
)
def test_what_is_not_understood_is_left_alone(model_path, config, settings, paste):
    with Site(model_path, config, settings=settings) as site:
        before = site.postconf("-n") + site.postconf("-M")
        said = site.run("setup", "--yes")
        assert "Postfix is left alone" in said and paste in said
        assert site.postconf("-n") + site.postconf("-M") == before
        assert ("trial = true" in site.config_file.read_text()) == ("proxy_filter" in config)


def test_behind_postscreen(model_path):
    config = "# master.cf\nsmtp inet n - n - 1 postscreen\nsmtpd pass - - n - - smtpd\n"
    with Site(model_path, config + "  -o smtpd_milters=\n", settings=listener()) as site:
        assert re.search(rf"\+ +-o smtpd_milters={OURS}", site.run("setup", "--dry-run"))


@pytest.mark.parametrize(
    "text",
    [
        "[thresholds]\ntag = 6.0",
        "serve.workers = 2\nreport.days = 3\n",
        "serve = { workers = 2 }\nreport = { days = 3 }\n",
        'listener = [{ protocol = "spamd", listen = "127.0.0.1:1" }]\n',
        '[[listener]]\nprotocol = "spamd"\n[report]\ndays = 3\n[[listener]]\nlisten = "unix:/a"',
    ],
)
def test_additions_to_any_spelling_of_toml(tmp_path, text):
    (path := tmp_path / "nbfilter.toml").write_text(text)
    before = settings_file.load(path, {})
    own, milter = OwnConfig(path, before), Listener(protocol="milter", listen="127.0.0.1:2")
    own.add_listener(milter)
    own.set_on(milter, "trial", True)
    own.set_default("report", "mail_to", ["a@b.test"])
    own.changes()[0].apply()
    assert settings_file.load(path, {}) == replace(
        before,
        listener=(*before.listener, replace(milter, trial=True)),
        report=replace(before.report, mail_to=("a@b.test",)),
    )


def test_the_sites_own_config_keeps_its_form(model_path):
    lines = ["# Mine.", "[serve]", 'protocol = "spamd"', "workers = 3", "[report]", "mail_to = []"]
    settings = "\r\n".join(lines)
    with Site(model_path, settings=settings) as site:
        site.config_file.write_text("\ufeff" + site.config_file.read_bytes().decode())
        site.run("setup", "--yes")
        text = site.config_file.read_text()
    written = tomllib.loads(text)
    assert [each["protocol"] for each in written["listener"]] == ["spamd", "milter"]
    assert (written["serve"], written["report"]) == ({"workers": 3}, {"mail_to": []})
    assert "# Mine." in text


def test_no_other_servers_results_are_believed_unasked(model_path):
    with Site(model_path, "smtpd_milters = inet:localhost:8891\n") as site:
        assert "authserv_ids" not in site.run("setup", "--dry-run")


def test_removal_delivers_the_mail_that_waited_for_a_pasted_filter(model_path):
    keys = {"listen": f"127.0.0.1:{free_port()}", "next_hop": f"127.0.0.1:{free_port()}"}
    keys |= {"protocol": "smtp", "position": "after-queue"}
    config = snippets.postfix(Listener(**keys))
    with (
        Sink() as sink,
        Site(model_path, config, relay=sink.port, settings=listener(**keys)) as site,
    ):
        postfix = site.enter_context(site.postfix)
        site.daemon.start().stop()
        postfix.send(ham(1000))
        postfix.wait_for_log("status=deferred")
        assert "wait for the filter: 1" in lines_of(site.run("doctor", status=1), "FAIL")
        assert "Nothing needs to change" in site.run("setup", "--undo")
        site.run("setup", "--remove", "--yes")
        assert not re.search("filter|no_address_mappings", site.postconf("-M"))
        postfix.send(ham(1001))
        assert len(sink.wait(2, postfix.log)) == 2


@pytest.mark.parametrize("keys", [{"protocol": "smtp"}, {"protocol": "lmtp"}, {}])
def test_removal_from_the_other_positions(model_path, keys):
    ours = Listener(**{"protocol": "milter", "listen": f"127.0.0.1:{free_port()}"} | keys)
    config = snippets.postfix(ours) if ours.relays else snippets.milter(ours)
    with Site(model_path, config, settings=listener(listen=ours.listen, **keys)) as site:
        (site.state / "daemon.json").write_text("{}")
        site.run("setup", "--remove", "--yes")
        left = site.postconf("-n") + site.postconf("-M")
    assert ours.listen not in left and "speed_adjust" not in left
    assert (ours.next_hop in left) == (ours.protocol == "lmtp")


def test_another_filter_on_our_address_is_not_taken_for_us(model_path):
    with Sink() as spampd:
        config = f"content_filter = scan:[127.0.0.1]:{spampd.port}\n"
        settings = listener(protocol="smtp", listen=spampd.address)
        with Site(model_path, config, settings=settings) as site:
            assert "Nothing needs to change" in site.run("setup", "--remove", "--yes")


def test_setup_has_postfix_asked_for_aliases_and_doctor_says_what_fails(model_path):
    with Site(model_path, "recipient_delimiter = +-", settings=listener()) as site:
        (virtual := site.state / "virtual").write_text(f"robert@example.test {BOB}\n")
        site.postconf("-e", f"virtual_alias_maps = texthash:{virtual}")
        site.run("setup", "--yes")
        written = tomllib.loads(site.config_file.read_text())["site"]
        assert written == {"aliases_from": str(site.postfix.folder), "recipient_delimiter": "+-"}
        assert "aliases" in lines_of(site.run("doctor", status=1), "ok")
        virtual.chmod(0o600)
        shutil.chown(site.state, "nobody")
        site.postconf("-e", "recipient_delimiter = +")
        warnings = lines_of(site.run("doctor", status=1), "warn")
        assert f"nobody cannot ask texthash:{virtual}" in warnings and "delimiter" in warnings


@pytest.mark.parametrize("other", ["mydestination = localhost", "local_transport = virtual"])
def test_local_aliases_do_not_take_over_virtual_mailboxes(model_path, other):
    config = "alias_maps = inline:{news=bob}\nmydestination = Example.test\nmyorigin = example.test"
    with Site(model_path, config) as site:
        aliases, news = Aliases(str(site.postfix.folder), (), "+", ""), "news@example.test"
        assert aliases.look_up([news]) == {news: [BOB]}
        site.postconf("-e", other)
        assert aliases.look_up([news]) == {news: [news]}
