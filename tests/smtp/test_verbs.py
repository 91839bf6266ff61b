"""`config` and `demo`."""

import os
import re
import smtplib
import subprocess
from pathlib import Path

import httpx
import pytest

from harness.cli import NBFILTER, run
from harness.servers import PATIENCE, is_listening, wait_for
from nbfilter import config


@pytest.fixture
def configured(tmp_path):
    def run_with(text, *args):
        (tmp_path / "given.toml").write_text(text)
        return run("--config", str(tmp_path / "given.toml"), "config", *args)

    return run_with


def test_the_printed_settings_load_as_the_same_settings(configured, tmp_path):
    text = "db = 'a \"ü\" \\.db'\n[thresholds]\ntag = 6.5\n"
    text += '[[listener]]\nprotocol = "lmtp"\n[[listener]]\nlisten = "unix:/a"\nreject = true\n'
    (tmp_path / "printed.toml").write_text(configured(text).stdout)
    printed, given = (config.load(tmp_path / name, {}) for name in ("printed.toml", "given.toml"))
    assert printed == given and len(printed.listener) == 2


@pytest.mark.parametrize("url", ["u:secret@db/x", "db/x?user=u&password=secret"])
def test_no_password_is_shown(configured, url):
    output = configured(f'db = "postgresql://{url}"').output
    assert "postgresql://" in output and "secret" not in output


@pytest.mark.parametrize(
    ("name", "settings", "line"),
    [
        ("postfix", 'listen = "0.0.0.0:11"', "smtpd_proxy_filter=127.0.0.1:11"),
        ("postfix", 'listen = "[::1]:11"\nposition = "after-queue"', "nbfilter:[::1]:11"),
        ("postfix", 'listen = "192.0.2.7:11"', "mynetworks=192.0.2.7\n"),
        ("postfix", 'listen = "unix:/var/spool/postfix/a/b"\nprotocol = "lmtp"', "lmtp:unix:a/b"),
        ("milter", 'listen = "127.0.0.1:11"\nprotocol = "milter"', "inet:127.0.0.1:11"),
        ("milter", 'listen = "[::]:11"\nprotocol = "milter"', "inet:[::1]:11"),
        ("milter", "", "inet:127.0.0.1:10030"),
        ("exim", 'listen = "127.0.0.1:11"\nprotocol = "spamd"', "127.0.0.1 11"),
        ("spamc", "", "-p 10783"),
        ("dovecot", "", "imapsieve"),
    ],
)
def test_snippets_follow_the_listener(configured, name, settings, line):
    assert line in configured("[[listener]]\n" + settings, name).stdout


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ('tls_cert = "cert.pem"', "after-queue"),
        ('listen = "unix:/a"\nposition = "after-queue"', "only by LMTP"),
        ('next_hop = "unix:/a"', "/var/spool/postfix/public/"),
        ('next_hop_protocol = "lmtp"', 'protocol = "lmtp"'),
    ],
)
def test_no_snippet_for_what_postfix_cannot_do(configured, settings, remedy):
    result = configured("[serve]\n" + settings, "postfix")
    assert (result.exit_code, result.stdout) == (1, "") and remedy in result.stderr


def test_the_demo_runs_anywhere_and_leaves_nothing(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path), "NBFILTER_DB": str(tmp_path / "real.db")}
    output = subprocess.check_output(
        [*NBFILTER, "demo"], cwd=tmp_path, env=environment, text=True, timeout=2 * PATIENCE
    )
    assert re.search(r"precision [\d.]+%, recall [\d.]+%", output)
    assert re.search(r"ham +ham ", output) and re.search(r"after +spam ", output)
    assert list(tmp_path.iterdir()) == []


def test_the_demo_keeps_serving_until_it_is_stopped():
    with subprocess.Popen([*NBFILTER, "demo", "--keep"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            port = int(next(re.search(r":(\d+)", x)[1] for x in demo.stdout if "Still" in x))
            file = Path(next(demo.stdout).split()[2])
            assert run("--config", str(file), "status").exit_code == 0
            link = next(line.strip() for line in demo.stdout if "/login" in line)
            with httpx.Client(follow_redirects=True, trust_env=False, timeout=PATIENCE) as browser:
                browser.get(link)
                messages = link.partition("/login")[0] + "/messages"
                wait_for(lambda: "bob@example.com" in browser.get(messages).text)
            with smtplib.SMTP("127.0.0.1", port, "client.test", PATIENCE) as client:
                client.sendmail("a@x.test", "b@x.test", b"Subject: Mine\r\n\r\nHello.\r\n")
            assert "Mine" in next(line for line in demo.stdout if "got" in line)
        finally:
            demo.terminate()
        assert demo.wait(PATIENCE) == 0
    assert not file.exists() and not is_listening(port)
