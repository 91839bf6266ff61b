"""The printed settings beside a site's own, in the real Dovecot."""

import shutil
import smtplib
import subprocess

import pytest

from harness.cli import run
from harness.dovecot import Dovecot, version
from harness.mail import ham, spam
from harness.mail_server import connect, move_all
from harness.manual import examples
from nbfilter.mailboxes.doveadm import Site, read_site
from nbfilter.mailboxes.dovecot import share_spool, snippet
from nbfilter.mailboxes.spool import spool_path
from nbfilter.setup.doctor import examine_hooks

BOB, ANN, EVE = "bob@example.test", "ann@example.test", "eve@example.test"
TAGGED = b"X-Spam-Flag: YES\n"
MORE_JUNK = "namespace inbox {\n  mailbox Quarantine {\n    special_use = \\Junk\n  }\n}\n"

# As rspamd's manual has sites set it up.
OTHER_HOOKS = {
    "2.3": """
protocol imap {{
  mail_plugins = $mail_plugins imap_sieve
}}
{open}plugin {{
  sieve_plugins = sieve_imapsieve sieve_extprograms
  sieve_global_extensions = +vnd.dovecot.pipe
  sieve_pipe_bin_dir = {own}
  sieve_after = {own}/after.sieve
  imapsieve_mailbox1_name = Junk
  imapsieve_mailbox1_causes = COPY
  imapsieve_mailbox1_before = file:{own}/spam.sieve
  imapsieve_mailbox2_name = *
  imapsieve_mailbox2_from = Junk
  imapsieve_mailbox2_causes = COPY
  imapsieve_mailbox2_before = file:{own}/ham.sieve
}}
{close}
""",
    "2.4": """
sieve_pipe_bin_dir = {own}
sieve_script own {{
  type = after
  path = {own}/after.sieve
}}
mailbox Junk {{
  sieve_script spam {{
    type = before
    cause = copy
    path = {own}/spam.sieve
  }}
}}
imapsieve_from Junk {{
  sieve_script ham {{
    type = before
    cause = copy
    path = {own}/ham.sieve
  }}
}}
""",
}


def site(*users, extra=""):
    dovecot = Dovecot(users, extra=extra, sieve="")
    dovecot.state = dovecot.folder / "nbfilter-state"
    dovecot.state.mkdir()
    return dovecot


def marks(dovecot):
    """Take the labels that the hook left."""
    labels = []
    for path in spool_path(dovecot.state).iterdir():
        labels.append(path.read_bytes().split()[0].decode())
        path.unlink()
    return labels


def deliver(dovecot, raw, user):
    with smtplib.LMTP("127.0.0.1", dovecot.lmtp_port) as client:
        client.sendmail("someone@example.net", user, raw.replace(b"\n", b"\r\n"))


def subscribed(dovecot, user):
    with dovecot.imap(user) as imap:
        return [line.split()[-1].decode() for line in imap.lsub()[1] if line]


@pytest.mark.parametrize("block", ["", "protocol imap {\n"])
def test_another_filters_hooks_keep_running(block):
    dovecot = site(BOB)
    own = dovecot.folder / "sieve"
    for label in ("spam", "ham"):
        script = f'require ["vnd.dovecot.pipe", "copy"];\npipe :copy "learn" ["{label}"];\n'
        (own / f"{label}.sieve").write_text(script)
    (own / "after.sieve").write_text("")
    (own / "learn").write_text(f"#!/bin/sh\n/bin/cat >/dev/null\necho $1 >>{own}/learned\n")
    (own / "learn").chmod(0o755)
    dovecot.configure(OTHER_HOOKS[version()].format(own=own, open=block, close="}" * bool(block)))
    printed = connect(dovecot, dovecot.state)
    assert snippet(read_site(str(dovecot.config)), dovecot.folder / "nbfilter") == printed
    with dovecot, dovecot.imap(BOB) as imap:
        deliver(dovecot, TAGGED + spam(1), BOB)
        move_all(imap, "Junk", "INBOX")
        assert marks(dovecot) == ["ham"], dovecot.log()
        move_all(imap, "INBOX", "Junk")
        assert marks(dovecot) == ["spam"]
        assert (own / "learned").read_text().split() == ["ham", "spam"]
        assert "Error" not in dovecot.log()
        assert diagnoses(dovecot)[0].startswith("ok")


def test_every_junk_folder_teaches():
    dovecot = site(BOB, extra=MORE_JUNK)
    connect(dovecot, dovecot.state, "--junk", "Nasty", "--junk", "Old.Worse")
    turkish_trash = '"Silinmi&AV8- &ANYBHw-eler"'
    with dovecot, dovecot.imap(BOB) as imap:
        imap.append("INBOX", None, None, ham(1))
        for junk in ["Junk", "Quarantine", "Nasty", "Old.Worse", "SPAM", "&BCEEPwQwBDw-"]:
            steps = [(junk, ["spam"]), ("Spamverdacht", []), (junk, []), (turkish_trash, [])]
            steps += [("INBOX", []), (junk, ["spam"]), ("INBOX", ["ham"])]
            source = "INBOX"
            for target, expected in steps:
                imap.create(target)
                move_all(imap, source, target)
                assert marks(dovecot) == expected, (source, target)
                source = target


def test_spam_is_filed_in_the_users_own_junk_folder_which_is_subscribed():
    dovecot = site(BOB, ANN, EVE, extra=MORE_JUNK)
    dovecot.configure("namespace inbox {\n  mailbox Junk {\n    auto = no\n  }\n}\n")
    connect(dovecot, dovecot.state)
    with dovecot:
        for user, folder in [(ANN, "Quarantine"), (EVE, "Spam")]:
            with dovecot.imap(user) as imap:
                imap.create(folder)
        for user, folder in [(BOB, "Junk"), (ANN, "Quarantine"), (EVE, "Spam")]:
            deliver(dovecot, TAGGED + spam(1), user)
            deliver(dovecot, ham(1), user)
            assert [len(dovecot.messages(user, box)) for box in (folder, "INBOX")] == [1, 1]
        assert subscribed(dovecot, BOB) == ["Junk"]


def test_a_users_own_rule_keeps_mail_out_of_junk():
    dovecot = site(BOB)
    connect(dovecot, dovecot.state)
    home = dovecot.folder / "home" / BOB
    (home / "sieve").mkdir(parents=True)
    (home / ".dovecot.sieve").symlink_to("sieve/own.sieve")
    (home / "sieve/own.sieve").write_text(
        'require "fileinto";\n'
        'if header :is "Subject" "inbox" { fileinto "INBOX"; stop; }\n'
        'if header :is "Subject" "archive" { fileinto "Archive"; }\n'
    )
    for path in (home, home / "sieve"):
        shutil.chown(path, "nobody")
    with dovecot:
        for subject, folder in [
            ("other", "Junk"),
            ("archive", "Archive"),
            ("inbox", "INBOX"),
        ]:
            before = len(dovecot.messages(BOB, folder))
            deliver(dovecot, TAGGED + spam(1, subject=subject), BOB)
            assert len(dovecot.messages(BOB, folder)) == before + 1, subject
        assert len(dovecot.messages(BOB, "Junk")) == 1
        assert subscribed(dovecot, BOB) == ["Junk"]


def test_a_trial_learns_and_files_nothing():
    dovecot = site(BOB)
    original = dovecot.config.read_text()
    connect(dovecot, dovecot.state)
    dovecot.config.write_text(original)
    scripts = dovecot.folder / "nbfilter"
    dovecot.configure(snippet(read_site(str(dovecot.config)), scripts, filing=False))
    subprocess.run(["sievec", "-c", dovecot.config, scripts], check=True)
    with dovecot, dovecot.imap(BOB) as imap:
        deliver(dovecot, TAGGED + spam(1), BOB)
        move_all(imap, "INBOX", "Junk")
        assert marks(dovecot) == ["spam"]


def test_settings_that_could_not_be_merged_say_so():
    other = {"2.3": "2.4", "2.4": "2.3"}[version()]
    result = run("config", "dovecot", "--version", other)
    assert "not merged with yours" in result.stderr
    assert "no other Sieve settings" in result.stdout


def test_the_docs_show_the_commands_that_the_snippet_names():
    [docs] = examples("servers.md", "Dovecot")
    for line in snippet(Site("2.3")).splitlines()[1:3]:
        assert line.lstrip("# ") in docs


def diagnoses(dovecot):
    found = examine_hooks(spool_path(dovecot.state), str(dovecot.config))
    return [f"{state} {text} {remedy}" for state, _, text, remedy in found]


def test_doctor_notices_when_marks_cannot_reach_the_spool(monkeypatch):
    dovecot = site(BOB)
    assert diagnoses(dovecot) == []
    connect(dovecot, dovecot.state)
    spool = spool_path(dovecot.state)
    with dovecot:
        assert diagnoses(dovecot) == ["ok users' moves can reach the spool "]
        for spoil in (
            lambda: shutil.chown(spool, group="daemon"),
            lambda: dovecot.state.chmod(0o750),
            lambda: spool.chmod(0o700),
        ):
            share_spool(spool, "nogroup")
            spoil()
            [found] = diagnoses(dovecot)
            assert found.startswith("FAIL Dovecot cannot write") and "--group nogroup" in found
        monkeypatch.setenv("NBFILTER_FEEDBACK_DOVECOT_CONFIG", str(dovecot.config))
        assert "cannot write to" in run("--db", str(dovecot.state / "model.db"), "doctor").output
        [found] = examine_hooks(spool, "/absent/dovecot.conf")
        assert "cannot write" in found.text
        [found] = examine_hooks(dovecot.folder / "moved", str(dovecot.config))
        assert "does not write to" in found.text
        later = "sieve_plugins = sieve_extprograms\n"
        dovecot.configure(f"plugin {{\n{later}}}\n" if version() == "2.3" else later)
        [found] = diagnoses(dovecot)
        assert found.startswith("FAIL moves teach nothing")


def test_the_sites_plugins_and_groups_stay_and_system_users_are_lent_the_spools(monkeypatch):
    monkeypatch.setattr("nbfilter.mailboxes.dovecot.MARKS_GROUP", "daemon")
    own = "mail_access_groups = mail\nprotocol imap {\n  mail_plugins = quota imap_quota\n}\n"
    dovecot = site(BOB, extra=own)
    connect(dovecot, dovecot.state, "--group", "daemon")
    assert read_site(str(dovecot.config)).words("mail_access_groups") == ["mail", "daemon"]
    with dovecot, dovecot.imap(BOB) as imap:
        assert b"QUOTA" in imap.capability()[1][0].split()
        imap.append("INBOX", None, None, ham(1))
        move_all(imap, "INBOX", "Junk")
        assert marks(dovecot) == ["spam"]
        assert diagnoses(dovecot)[0].startswith("ok")


def test_no_folder_of_junk_or_trash_teaches_ham():
    gone = MORE_JUNK.replace("Quarantine", "Gone").replace("Junk", "Trash")
    dovecot = site(BOB, extra=MORE_JUNK + gone)
    connect(dovecot, dovecot.state)
    with dovecot, dovecot.imap(BOB) as imap:
        for target in ("Quarantine.Old", "Gone.Old", "Deleted_Items", "JunkMail"):
            imap.create(target)
            imap.append("Junk", None, None, spam(1))
            move_all(imap, "Junk", target)
            assert marks(dovecot) == [], target


def test_sync_knows_the_folders_that_were_named_as_junk(empty_model_path):
    dovecot = site(BOB)
    connect(dovecot, dovecot.state, "--junk", "Bad mail")
    with dovecot, dovecot.imap(BOB) as imap:
        imap.create('"Bad mail"')
        imap.append('"Bad mail"', "(\\Seen)", None, spam(1))
        said = run("--db", str(empty_model_path), "sync", f"dovecot:{dovecot.socket}").output
    assert "mark: 0 ham, 1 spam" in said
