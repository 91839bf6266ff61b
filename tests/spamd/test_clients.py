"""The real spamc and Exim against the real daemon, with the config that the docs show."""

import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest

import nbfilter
from harness.daemon import Daemon
from harness.exim import Exim
from harness.mail import ham, spam
from harness.manual import examples
from harness.servers import PATIENCE, free_port, program_for_root, public_folder, wait_for
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets
from nbfilter.values import Selection

EX_IOERR = 74


def test_the_docs_show_the_snippets():
    listener = Listener(listen="127.0.0.1:10783")
    assert examples("servers.md", "Exim") == [snippets.exim(listener)]
    assert examples("servers.md", "spamc") == [snippets.spamc(listener)]


@pytest.fixture
def start_spamc(model_path, tmp_path):
    """Starts the daemon, and returns a function from spamc's input to its status and output."""
    if not shutil.which("spamc"):
        pytest.skip("spamc is not installed")

    def spamc(raw, *options):
        command = ["spamc", "-F", tmp_path / "spamc.conf", *options]
        done = subprocess.run(command, input=raw, capture_output=True, timeout=PATIENCE)
        return done.returncode, done.stdout

    def start(**serve):
        daemon = stack.enter_context(Daemon(model_path, protocol="spamd", **serve))
        (tmp_path / "spamc.conf").write_text(snippets.spamc(Listener(listen=daemon.address)))
        return spamc

    with ExitStack() as stack:
        yield start


def test_modes_that_report(start_spamc, model_path):
    spamc = start_spamc()
    with nbfilter.open(model_path) as model:
        good, bad = (b"%.1f/5.0\n" % model.classify(raw).score for raw in (ham(1000), spam(1000)))
    assert spamc(b"", "-K") == (0, b"SPAMD/1.5 0\n")
    assert spamc(ham(1000), "-c") == (0, good)
    assert spamc(spam(1000), "-c") == (1, bad)
    assert spamc(ham(1000), "-y") == (0, b"NBFILTER_HAM,NBFILTER_MODEL")
    assert spamc(spam(1000), "-y") == (0, b"NBFILTER_SPAM,NBFILTER_MODEL")
    assert spamc(ham(1000), "-R")[1].startswith(good + b"verdict=ham; probability=0.0")
    assert spamc(ham(1000), "-r", "-x") == (0, b"")
    assert spamc(spam(1000), "-r")[1].startswith(bad + b"verdict=spam; probability=")


def test_modes_that_filter(start_spamc):
    spamc = start_spamc()
    messages = [
        ham(1000),
        ham(1000).replace(b"\n", b"\r\n"),
        ham(1000).replace(b"\n\n", b"\n\r\n", 1) + b"\n\nmixed line ends\n",
        ham(1000) + b"\xff more than spamc's own limit\n" * 30_000,
    ]
    for raw in messages:
        for mode in ([], ["--headers"]):
            status, output = spamc(b"X-Spam-Flag: YES\r\n" + raw, *mode)
            *ours, rest = output.split(b"\n", 3)
            assert (status, rest) == (0, raw)
            assert ours[0].startswith(b"X-Spam-Status: No, ")
    status, output = spamc(b"From a@b.test Mon Jan  1 00:00:00 2024\n" + spam(1000), "-E")
    assert (status, output.split(b"\n")[1]) == (1, b"X-Spam-Flag: YES")
    batch = b"MAIL FROM:<a@b.test>\nRCPT TO:<c@d.test>\nDATA\n%b.\n" % spam(1000)
    assert b"\nDATA\nX-Spam-Flag: YES\n" in spamc(batch, "-B")[1]


def test_refused_mail_is_passed_on_unchanged(start_spamc, tmp_path):
    spamc = start_spamc(listen=f"unix:{tmp_path}/s", config="[limits]\nmessage_bytes = 100_000")
    large = spam(1000) + b"x\n" * 1_000_000
    assert spamc(large) == (0, large)
    assert spamc(large, "-c") == (0, b"0/0\n")
    assert spamc(spam(1000), "-c")[0] == 1
    assert spamc(spam(1000), "-L", "spam")[0] == EX_IOERR


def test_learning(start_spamc, model_path):
    spamc, raw = start_spamc(allow_tell=True), ham(1000)

    def tell(how, symbols):
        done = spamc(raw, "-u", "Bob+x@example.test", *how)
        wait_for(lambda: spamc(raw, "-y", "-u", "bob@example.test")[1] == symbols)
        return done

    success = (0, b"Message successfully un/learned\n")
    assert tell(["-L", "spam"], b"NBFILTER_SPAM,NBFILTER_MARKED") == success
    assert spamc(raw, "-c", "-u", "carol@example.test")[0] == 0
    with nbfilter.open(model_path) as model:
        (entry,) = model.history(Selection(source="spamd"))
    assert (entry.user, entry.label, entry.kind) == ("bob@example.test", "spam", "mark")
    assert tell(["-L", "ham"], b"NBFILTER_HAM,NBFILTER_MARKED") == success
    assert tell(["-L", "forget"], b"NBFILTER_HAM,NBFILTER_MODEL") == success
    tell(["-C", "report"], b"NBFILTER_SPAM,NBFILTER_MARKED")
    tell(["-C", "revoke"], b"NBFILTER_HAM,NBFILTER_MARKED")


def verdict_fields(queued):
    return re.findall(rb"(?im)^(x-spam-flag: \w+|x-spam-status: \w+|x-nbfilter: [\w=]+)", queued)


def test_exim_tags(model_path):
    listen = f"127.0.0.1:{free_port()}"
    with Exim(snippets.exim(Listener(listen=listen))) as exim:
        assert verdict_fields(exim.send(b"X-Spam-Flag: YES\n" + ham(1000))[1]) == []
        with Daemon(model_path, protocol="spamd", listen=listen):
            good = exim.send(b"x-spam-flag: YES\nX-Nbfilter: forged\n" + ham(1000))[1]
            bad = exim.send(spam(1000))[1]
    assert verdict_fields(good) == [b"X-Spam-Status: No", b"X-Nbfilter: verdict=ham"]
    assert verdict_fields(bad) == [
        b"X-Spam-Flag: YES",
        b"X-Spam-Status: Yes",
        b"X-Nbfilter: verdict=spam",
    ]
    assert b"\nX-Spam-Level: " + b"*" * 15 in bad


def test_exim_rejects_when_the_listener_says_so(model_path):
    with (
        Daemon(model_path, protocol="spamd", reject=True) as daemon,
        Exim(snippets.exim(Listener(listen=daemon.address))) as exim,
    ):
        refusal, delivered = exim.send(spam(1000))
        assert (refusal[:32], delivered) == ("550 Message refused as spam (id ", None)
        assert f"id={refusal[32:].removesuffix(')')} " in daemon.log()
        assert exim.send(ham(1000))[0].startswith("250 ")
        assert verdict_fields(exim.send(spam(1000), login="bob")[1]) == []


def test_exims_plain_spam_condition(model_path):
    with Daemon(model_path, protocol="spamd") as daemon:
        config = f"spamd_address = 127.0.0.1 {daemon.port}\n\ndeny spam = nobody\nmessage = Spam"
        with Exim(config) as exim:
            assert exim.send(spam(1000))[0] == "550 Spam"
            assert exim.send(ham(1000))[0].startswith("250 ")


@pytest.mark.parametrize("reject", [False, True])
def test_exim_carries_no_verdict_over_to_the_next_message(model_path, reject):
    with (
        Daemon(model_path, protocol="spamd", reject=reject) as daemon,
        Exim(snippets.exim(Listener(listen=daemon.address))) as exim,
        exim.session() as send,
    ):
        assert send(spam(1000))[0].startswith("550" if reject else "250")
        daemon.stop()
        reply, queued = send(ham(1000))
    assert reply.startswith("250") and verdict_fields(queued) == []


def test_the_procmail_recipe_works_for_a_user_who_cannot_read_the_model(model_path):
    procmail = program_for_root("procmail")
    [recipe] = examples("servers.md", "procmail")
    home = public_folder()
    shutil.chown(home, "nobody")
    with Daemon(model_path, protocol="spamd") as daemon:
        rules = f"MAILDIR={home}\nDEFAULT=inbox\n{recipe}".replace("10783", str(daemon.port))
        (home / "rules").write_text(rules)
        for raw in (ham(1000), spam(1000)):
            subprocess.run([procmail, "-m", home / "rules"], input=raw, user="nobody", check=True)
    assert subprocess.run(["test", "-r", model_path], user="nobody").returncode == 1
    assert b"verdict=ham" in (home / "inbox").read_bytes()
    assert b"verdict=spam" in (home / "Junk").read_bytes()
    shutil.rmtree(home)
