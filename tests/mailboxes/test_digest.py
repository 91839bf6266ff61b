"""The digest, from Maildirs and from the log."""

import email.policy
import mailbox
import re
import time
from functools import partial

import pytest

from harness import cli
from harness.logged import entry, log
from harness.mail import spam
from harness.servers import free_port
from harness.sink import Sink

ANN, BOB, DAY = "ann@example.com", "bob@example.com", 86_400
POLICIES = f"""
[[policy]]
recipient = "@example.com"
digest = "weekly"
[[policy]]
recipient = "{ANN}"
digest = "never"
"""


@pytest.fixture
def sink():
    with Sink() as opened:
        yield opened


def verb(model_path, next_hop, more=""):
    file = model_path.parent / "digest.toml"
    file.write_text(f'db = "{model_path}"\n[report]\nnext_hop = "{next_hop}"\n{more}\n{POLICIES}')
    return partial(cli.run, "--config", file, "digest")


def subjects(text):
    return re.findall(r"(?m)^    (.*?)\r?$", text)


def text_of(sent):
    return email.message_from_bytes(sent.data, policy=email.policy.default).get_content()


def test_each_gets_their_own_unread_junk_once_and_when_it_is_due(
    model_path, tmp_path, sink, monkeypatch
):
    def deliver(user, subject, score=9, verdict="spam", flags="", folder="Junk"):
        (tmp_path / "mail").mkdir(exist_ok=True)
        ours = f"X-Spam-Status: Yes, score={score} required=5.0\nX-Nbfilter: verdict={verdict}\n"
        message = mailbox.MaildirMessage(ours.encode() + spam(1000, subject=subject))
        message.set_subdir("cur")
        message.set_flags(flags)
        message.set_date(time.time())
        mailbox.Maildir(tmp_path / "mail" / user).add_folder(folder).add(message)

    deliver(BOB, "<b>Win</b> http://evil.example/x www.evil.example \u202e", score=30)
    deliver(BOB, "[SPAM] Invoice 9.50", score=5.5)
    deliver(BOB, "read", flags="S")
    deliver(BOB, "moved by Bob", verdict="ham")
    deliver(BOB, "filed by his rule", folder="Shops")
    deliver(ANN, "Ann's")
    sources = f'[sync]\nsources = ["{tmp_path}/mail"]'
    assert verb(model_path, f"127.0.0.1:{free_port()}", sources)().exit_code == 1
    run = verb(model_path, sink.address, sources)
    wanted = ["Invoice 9.50", "(b)Win(/b) http[:]//evil[.]example/x www[.]evil[.]example"]
    assert subjects(run("--dry-run").stdout) == wanted
    assert [run().stderr for _ in range(2)] == ["Digests sent: 1.\n", "Digests sent: 0.\n"]
    [sent] = sink.wait(1)
    assert (sent.recipients, subjects(text_of(sent))) == ([f"<{BOB}>".encode()], wanted)

    assert subjects(run("--dry-run", "--user", BOB).stdout) == []
    assert subjects(run("--dry-run", "--user", ANN).stdout) == ["Ann's"]
    assert "has no mailbox" in run("--user", "nobody@example.com").stderr
    mailbox.Maildir(tmp_path / "mail" / BOB).add_folder("Archive").add(sent.data)
    cli.run("--db", model_path, "sync", tmp_path / "mail")
    votes = cli.run("--db", model_path, "history", "--source", "sync").stdout
    assert "moved by Bob" in votes and "Junk folder" not in votes
    deliver(BOB, "later")
    now = time.time()
    for days, due in ((6, []), (7, ["later"])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * DAY)
        assert subjects(run("--dry-run").stdout) == due


def test_without_mailboxes_the_log_stands_in(model, model_path, sink):
    log(
        model_path,
        *(entry(model, spam(n), score=20.0) for n in range(1010, 1040)),
        entry(model, spam(1000, subject="in capitals"), [BOB.upper()], score=6.0),
        entry(model, spam(1001), [ANN], score=5.0),
        entry(model, spam(1002), disposition="rejected", score=5.0),
        entry(model, spam(1003), trial=True, score=5.0),
        entry(model, spam(1004), score=5.0),
    )
    model.mark(spam(1004), "ham", BOB)
    run = verb(model_path, sink.address)
    run(), run("--user", BOB)
    [sent] = sink.wait(1)
    assert subjects(text := text_of(sent))[0] == "in capitals" and len(subjects(text)) == 20
    cli.run("--db", model_path, "block", "@example.com")
    changed = sent.data.replace(b"in capitals", b"other words")
    assert [model.classify(raw, BOB).verdict for raw in (sent.data, changed)] == ["ham", "spam"]
    assert "31 new messages" in text and "The other 11" in text


def test_the_log_gives_only_mail_to_a_users_very_own_address(model, model_path, tmp_path, sink):
    (virtual := tmp_path / "virtual").write_text(
        f"jobs@example.com {BOB}\nbob+old@example.com carol@example.com\n"
    )
    names = "bob", "jobs", "bob+old", "bob-smith", "dan+x", "eve-lyn"
    log(model_path, *(entry(model, spam(1000, subject=n), [f"{n}@example.com"]) for n in names))
    site = f'[site]\nalias_files = ["{virtual}"]\nrecipient_delimiter = "+-"'
    run = verb(model_path, sink.address, site)
    assert f"seems to go to {BOB}" in run("--user", "jobs@example.com").stderr
    assert run().stderr == "Digests sent: 1.\n"
    [sent] = sink.wait(1)
    assert (sent.recipients, subjects(text_of(sent))) == ([f"<{BOB}>".encode()], ["bob"])


def test_a_bad_reply_to_quit_does_not_send_it_again(model, model_path, sink):
    log(model_path, entry(model, spam(1000)))
    sink.answers[b"QUIT"] = sink.answers[b"quit"] = b"421 4.3.0 Going down"
    run = verb(model_path, sink.address)
    assert [run().stderr for _ in range(2)] == ["Digests sent: 1.\n", "Digests sent: 0.\n"]
    assert len(sink.messages) == 1
