"""Marks made in an IMAP client, through the real Dovecot and the real daemon."""

import pwd
import re
import shutil
import subprocess

import pytest

import nbfilter
from harness.cli import run
from harness.mail import ham, spam
from harness.mail_server import mail_server, move_all
from harness.servers import program_for_root, public_folder, wait_for
from nbfilter.mailboxes import dovecot
from nbfilter.mailboxes.doveadm import Site
from nbfilter.mailboxes.spool import spool_path

BOB, ANN = "bob@example.test", "ann@example.test"
TRASH_BY_ATTRIBUTE = """
namespace inbox {
  mailbox Rubbish {
    auto = create
    special_use = \\Trash
  }
}
"""


@pytest.fixture
def server(model_path):
    config = '[feedback]\ndomain = "example.test"'
    with mail_server(model_path, [BOB, ANN, "eve"], config=config, extra=TRASH_BY_ATTRIBUTE) as s:
        yield s


def spool_of(server):
    return spool_path(server.daemon.db.parent)


def spooled(server):
    """Take what the hook left while the daemon was down."""
    lines = []
    for path in spool_of(server).iterdir():
        lines.append(path.read_bytes().partition(b"\n")[0].decode())
        path.unlink()
    return lines


def delivered_to(server, raw, user):
    """The folder in which one more copy arrives."""
    before = len(server.dovecot.messages(user, "Junk"))
    server.daemon.send(raw, user)
    return "Junk" if len(server.dovecot.messages(user, "Junk")) > before else "INBOX"


def test_a_move_decides_where_the_next_copy_goes_for_that_user_alone(server):
    raw = ham(1000)
    assert delivered_to(server, raw, BOB) == "INBOX"
    with server.dovecot.imap(BOB) as imap:
        move_all(imap, "INBOX", "Junk")
        wait_for(lambda: delivered_to(server, raw, BOB) == "Junk", server.dovecot.log)
        copy = re.sub(rb"(?m)^(From|Message-ID): .*", rb"\1: <other@example.net>", raw)
        assert copy != raw
        junked = len(server.dovecot.messages(BOB, "Junk"))
        with server.daemon.connect() as client:
            recipients = [ANN, "Bob+lists@Example.test"]
            client.sendmail("other@example.net", recipients, copy.replace(b"\n", b"\r\n"))
            client.getreply()  # smtplib reads only the first recipient's.
        server.dovecot.wait(junked + 1, BOB, "Junk")
        assert [len(server.dovecot.messages(ANN, box)) for box in ("INBOX", "Junk")] == [1, 0]

        move_all(imap, "Junk", "INBOX")
        wait_for(lambda: delivered_to(server, raw, BOB) == "INBOX", server.dovecot.log)
    wait_for(lambda: [mark.label for mark in server.marks(BOB)] == ["ham", "ham", "spam"])
    assert "Error" not in server.dovecot.log()


def test_one_users_rescues_of_spam_change_nothing_for_the_others(server):
    with nbfilter.open(server.daemon.db) as model, server.dovecot.imap(BOB) as imap:
        before = model.classify(spam(2000), ANN)
        for number in range(1000, 1010):
            assert delivered_to(server, spam(number), BOB) == "Junk"
        move_all(imap, "Junk", "Archive")
        wait_for(lambda: model.status().held_back == [(BOB, "ham", 10)], server.daemon.log)
        assert model.classify(spam(2000), ANN) == before
    assert delivered_to(server, spam(1000), ANN) == "Junk"


def test_emptying_junk_changes_nothing(server):
    assert delivered_to(server, spam(1000), BOB) == "Junk"
    with nbfilter.open(server.daemon.db) as model, server.dovecot.imap(BOB) as imap:
        before = model.classify(spam(1000), BOB)
        move_all(imap, "Junk", "Trash")
        # Marks are learned in order, so any from the move would come before this one.
        with server.dovecot.imap(ANN) as other:
            other.append("INBOX", None, None, ham(1000))
            move_all(other, "INBOX", "Junk")
        wait_for(lambda: server.marks(ANN), server.daemon.log)
        model.forget(ham(1000), ANN)
        assert (server.marks(BOB), model.classify(spam(1000), BOB)) == ([], before)


def test_which_moves_and_uploads_are_marks(server):
    server.daemon.stop()
    spam_mark, ham_mark = [f"spam mark imapsieve {BOB}"], [f"ham mark imapsieve {BOB}"]
    targets = dict.fromkeys(["INBOX", "Archive", "Cabin"], ham_mark)
    cyrillic_trash = "&BBoEPgRABDcEOAQ9BDA-"
    silent = ["Trash", "Rubbish", '"Deleted Items"', "Papierkorb.Alt", cyrillic_trash, "Junk.Old"]
    with server.dovecot.imap(BOB) as imap:
        imap.append("Junk", None, None, spam(1000))
        assert spooled(server) == [], "a migration's upload"
        for target, expected in (targets | {name: [] for name in silent}).items():
            imap.create(target)
            move_all(imap, "Junk", target)
            assert spooled(server) == expected, target
            move_all(imap, target, "Junk")
            assert spooled(server) == spam_mark, target

        for folder, verdict, expected in [
            ("Junk", b"ham", spam_mark),
            ("Junk", b"spam", []),
            ("INBOX", b"ham", []),
            ("INBOX", b"spam", ham_mark),
            ("Trash", b"spam", []),
        ]:
            imap.append(folder, None, None, b"X-Nbfilter: verdict=%s\n%s" % (verdict, ham(1000)))
            assert spooled(server) == expected, (folder, verdict)

    with server.dovecot.imap("eve") as imap:
        imap.append("INBOX", None, None, ham(1000))
        move_all(imap, "INBOX", "Junk")
    assert spooled(server) == ["spam mark imapsieve eve@example.test"]


def test_many_marks_outlast_a_crash_and_count_once_while_mail_flows(server):
    with server.dovecot.imap(BOB) as imap:
        for n in range(260):
            imap.append("INBOX", None, None, spam(1000 + n))
        server.daemon.kill()
        move_all(imap, "INBOX", "Junk")
    server.daemon.start()
    server.daemon.kill()
    server.daemon.start()
    assert delivered_to(server, ham(1000), ANN) == "INBOX"
    wait_for(lambda: not any(spool_of(server).iterdir()), server.daemon.log)
    marks = server.marks(BOB)
    assert len(marks) == len({mark.key for mark in marks}) == 260


def test_only_the_mail_user_adds_marks_and_only_the_daemon_lists_them(request):
    program_for_root("sh")
    folder = public_folder()
    request.addfinalizer(lambda: shutil.rmtree(folder))
    spool, hook = spool_path(folder / "the state"), folder / "bin/nbfilter-mark"
    spool.parent.mkdir(mode=0o750)
    shutil.chown(spool.parent, "daemon", "daemon")
    dovecot.share_spool(spool, "nogroup")
    dovecot.install(dovecot.scripts(Site("2.3"), spool, folder))

    def may(user, *command):
        ids = {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []}
        return not subprocess.run(command, input=ham(1), capture_output=True, **ids).returncode

    assert may("nobody", hook, "spam", BOB)
    [mark] = spool.iterdir()
    assert not may("nobody", "ls", spool)
    assert not any(may("bin", *c) for c in [(hook, "spam", BOB), ("cat", mark), ("ls", spool)])
    assert all(may("daemon", *c) for c in [("ls", spool), ("cat", mark), ("rm", mark)])


def test_a_move_succeeds_even_if_the_spool_fails(server):
    spool_of(server).chmod(0o700)
    with server.dovecot.imap(BOB) as imap:
        imap.append("INBOX", None, None, ham(1000))
        move_all(imap, "INBOX", "Junk")
        imap.select("Junk")
        assert imap.search(None, "UNDELETED") == ("OK", [b"1"])
    wait_for(lambda: "Permission denied" in server.dovecot.log(), server.dovecot.log)


def test_installing_for_an_unknown_group_says_what_to_do(model_path, tmp_path):
    options = ["--version", "2.4", "--install", "--group", "absent", "--dir", str(tmp_path / "s")]
    result = run("--db", str(model_path), "config", "dovecot", *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "no group absent" in result.stderr
