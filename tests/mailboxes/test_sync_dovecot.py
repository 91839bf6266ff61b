"""`sync dovecot:`, on one small site that the real Dovecot has stored in each of its ways."""

import pwd
import shutil
import subprocess

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

import nbfilter
from harness.cli import on_a_terminal, run
from harness.dovecot import Dovecot, version
from harness.mail import ham, spam
from harness.mail_server import connect
from nbfilter.errors import SourceError
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mailboxes.doveadm import SYNC_SOCKET, Doveadm
from nbfilter.mailboxes.settings import SyncSettings
from nbfilter.mailboxes.sources import Mailboxes
from nbfilter.values import Selection

# Each user has the way of storing that their name says.
MAILDIR = {"driver": "maildir", "path": "~/Maildir"}
STORAGES = {
    "maildir": MAILDIR,
    "fs": MAILDIR | {"LAYOUT": "fs"},
    "gz": MAILDIR | {"compress": "gz"},
    "inbox-apart": MAILDIR | {"LAYOUT": "fs", "INBOX": "~/Maildir/INBOX"},
    "dirname": MAILDIR | {"LAYOUT": "fs", "DIRNAME": "mAildir"},
    "dirname-maildir": MAILDIR | {"LAYOUT": "fs", "DIRNAME": "Maildir"},
    "index": MAILDIR | {"LAYOUT": "index"},
    "bz2": MAILDIR | {"compress": "bz2"},
    "lz4": MAILDIR | {"compress": "lz4"},
    "zstd": MAILDIR | {"compress": "zstd"},
    "encrypted": MAILDIR | {"encrypt": True},
    "sdbox": {"driver": "sdbox", "path": "~/sdbox"},
    "mdbox": {"driver": "mdbox", "path": "~/mdbox"},
    "mdbox-all": {"driver": "mdbox", "path": "~/mdbox", "compress": "zstd", "encrypt": True},
    "mbox": {"driver": "mbox", "path": "~/mail"},
}
READ_AS_FILES = ("maildir", "fs", "gz")
NAMES_IN_2_4 = {
    "driver": "mail_driver",
    "path": "mail_path",
    "LAYOUT": "mailbox_list_layout",
    "INBOX": "mail_inbox_path",
    "DIRNAME": "mailbox_directory_name",
    "compress": "mail_compress_write_method",
}

SITE = [
    ("INBOX", "\\Seen", ham(1) + b"\x01t\t\x011\n", "ham"),
    ("INBOX", "", ham(2), None),
    ("INBOX", "\\Seen \\Deleted", ham(3), None),
    ("INBOX", "\\Seen Junk", spam(1), "spam"),
    ("Archive", "", ham(4), "ham"),
    ("Lists", "\\Seen", ham(5), "ham"),
    ("Junk", "\\Seen $NotJunk", spam(2), "spam"),
    ("Trash", "\\Seen", spam(3), None),
    ("Gel&APY-scht", "\\Seen", spam(4), None),
]
VOTES = sorted((read_excerpt(raw).key, label) for _, _, raw, label in SITE if label)
OWN_NAMES = "namespace inbox {{\n  mailbox {} {{\n    special_use = \\{}\n  }}\n}}\n"


def userdb_fields(storage):
    storage = dict(storage)
    encrypt = storage.pop("encrypt", False)
    if version() == "2.4":
        fields = {NAMES_IN_2_4[name]: value for name, value in storage.items()}
        return fields | ({} if encrypt else {"crypt_write_algorithm": ""})
    location = [storage.pop("driver"), storage.pop("path")]
    fields = {"zlib_save": storage.pop("compress", ""), "mail_crypt_save_version": 2 * encrypt}
    return fields | {"mail": ":".join([*location, *map("=".join, storage.items())])}


def encryption(folder):
    pem = trustme.CA().private_key_pem.bytes()
    key = serialization.load_pem_private_key(pem, None)
    form = serialization.Encoding.PEM
    private = (form, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "key").write_bytes(key.private_bytes(*private))
    public = key.public_key().public_bytes(form, serialization.PublicFormat.SubjectPublicKeyInfo)
    (folder / "key.pub").write_bytes(public)
    if version() == "2.4":
        return (
            f"crypt_global_public_key_file = {folder}/key.pub\n"
            f"crypt_global_private_key main {{\n  crypt_private_key_file = {folder}/key\n}}\n"
        )
    return (
        f"plugin {{\n  mail_crypt_global_private_key = <{folder}/key\n"
        f"  mail_crypt_global_public_key = <{folder}/key.pub\n}}\n"
    )


def fill(dovecot, user, site=SITE):
    with dovecot.imap(user) as imap:
        for folder, flags, raw, _ in site:
            imap.create(folder)
            assert imap.append(folder, f"({flags})", None, raw)[0] == "OK", dovecot.log()


def votes(db, user):
    with nbfilter.open(db) as model:
        return sorted((vote.key, vote.label) for vote in model.history(Selection(user=user)))


@pytest.fixture(scope="module")
def dovecot():
    compression = "zlib" if version() == "2.3" else "mail_compress"
    fields = {user: userdb_fields(storage) for user, storage in STORAGES.items()}
    dovecot = Dovecot(STORAGES, plugins=f"{compression} mail_crypt", userdb=fields)
    dovecot.configure(encryption(dovecot.folder))
    with dovecot:
        for user in STORAGES:
            fill(dovecot, user)
        yield dovecot


@pytest.fixture
def sync(empty_model_path):
    return lambda *args: run("--db", str(empty_model_path), "sync", *map(str, args))


def test_every_storage_gives_the_same_votes(dovecot, sync, empty_model_path, monkeypatch):
    monkeypatch.setenv("NBFILTER_FEEDBACK_DOVECOT_CONFIG", str(dovecot.config))
    files = sorted(dovecot.folder.glob("home/**/*.M*"))
    result = sync("dovecot:")
    assert result.exit_code == 0, result.output + dovecot.log()
    assert {user: votes(empty_model_path, user) for user in STORAGES} == dict.fromkeys(
        STORAGES, VOTES
    )
    assert sorted(dovecot.folder.glob("home/**/*.M*")) == files
    assert "Nothing new" in sync(f"dovecot:{dovecot.socket}").output


def test_files_are_read_rightly_or_refused_by_name(dovecot, sync, empty_model_path):
    result = sync(dovecot.folder / "home")
    assert result.exit_code == 1
    errors = [line for line in result.stderr.splitlines() if line.startswith("Error")]
    for user in STORAGES:
        named = [line for line in errors if f"/home/{user}/" in line and "sync dovecot:" in line]
        assert votes(empty_model_path, user) == ([] if named else VOTES), user
        assert not (named and user in READ_AS_FILES)
    with nbfilter.open(empty_model_path) as model:
        assert {vote.user for vote in model.history(Selection())} <= set(STORAGES)
    for cause in ("zstd", "lz4", "bzip2", "encrypted"):
        assert any(f"{cause};" in line for line in errors)
    for user in ("inbox-apart", "index"):
        assert "is not a plain Maildir" in sync(dovecot.folder / "home" / user / "Maildir").stderr


def test_one_user_can_be_named_and_an_unknown_one_is_an_error(dovecot, sync, empty_model_path):
    result = sync(f"dovecot:absent{dovecot.socket}", f"dovecot:mdbox*{dovecot.socket}")
    assert result.exit_code == 1 and "does not know the user absent" in result.stderr
    assert "Read 2 mailboxes" in result.stdout
    result = sync(f"dovecot:{dovecot.folder}/absent")
    assert result.exit_code == 1 and "cannot reach Dovecot" in result.stderr


def test_attributes_name_roles_and_a_damaged_message_stops_no_other(sync, empty_model_path):
    extra = OWN_NAMES.format("Held", "Junk") + OWN_NAMES.format("Gone", "Trash")
    extra += OWN_NAMES.format("Everything", "All")
    site = [("Held", "", spam(n), "spam") for n in range(3)]
    site += [(folder, "\\Seen", ham(1), None) for folder in ("Gone.Old", "Everything")]
    with Dovecot(["bob"], extra=extra) as dovecot:
        fill(dovecot, "bob", site)
        [damaged] = [
            f for f in dovecot.maildir("bob").glob(".Held/*/*") if spam(1) in f.read_bytes()
        ]
        damaged.chmod(0)
        result = sync(f"dovecot:{dovecot.socket}")
    assert votes(empty_model_path, "bob") == sorted(
        (read_excerpt(spam(n)).key, "spam") for n in (0, 2)
    )
    assert "could not be read as mail: 1" in result.stderr


def test_the_timers_socket_only_reads_and_is_closed_to_the_daemon():
    dovecot = Dovecot(["bob"])
    state = dovecot.folder / "nbfilter-state"
    state.mkdir()
    shutil.chown(state, "daemon")
    connect(dovecot, state)
    path = dovecot.folder / "run" / SYNC_SOCKET
    with dovecot:
        fill(dovecot, "bob")
        with pytest.raises(SourceError, match=r"stopped answering|cannot read"):
            list(Doveadm(str(path)).rows("bob", 1, "expunge", "mailbox", "Junk", "all"))
        with Mailboxes([f"dovecot:{path}"], SyncSettings(), "") as mailboxes:
            [account] = mailboxes
            assert len(list(account.fetch(list(account.items(()))))) == len(SITE)

        client = "use IO::Socket::UNIX; IO::Socket::UNIX->new(Peer => shift) or exit 1"
        daemon = pwd.getpwnam("daemon")
        ids = ["setpriv", f"--reuid={daemon.pw_uid}", f"--regid={daemon.pw_gid}", "--clear-groups"]
        as_the_unit = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        for more, status in (([], 1), (as_the_unit, 0)):
            assert subprocess.run([*ids, *more, "perl", "-e", client, path]).returncode == status


def test_system_users_each_have_their_own_uid_and_the_hosts_accounts_are_no_users(
    sync, empty_model_path
):
    nobody = pwd.getpwnam("nobody")
    ids = {user: {"uid": uid, "gid": uid} for user, uid in (("ann", 5001), ("bob", 5002))}
    dovecot = Dovecot([*ids, "nobody"], userdb=ids | {"nobody": {"home": nobody.pw_dir}})
    (dovecot.folder / "home").chmod(0o777)
    with dovecot:
        for user in ids:
            fill(dovecot, user)
        result = sync(f"dovecot:{dovecot.socket}")
    assert (result.exit_code, "Read 2 mailboxes" in result.output) == (0, True), result.output
    assert all(votes(empty_model_path, user) == VOTES for user in ids)


def test_mail_that_dovecot_cannot_decrypt_is_an_error(dovecot, sync):
    with Dovecot(["bob"], plugins="mail_crypt") as keyless:
        shutil.copytree(dovecot.maildir("encrypted"), keyless.maildir("bob"))
        subprocess.run(["chown", "-R", "nobody", keyless.folder / "home"], check=True)
        result = sync(f"dovecot:{keyless.socket}")
    assert result.exit_code == 1 and "of bob" in result.stderr


def test_train_refuses_folders_whose_names_are_hidden(dovecot, empty_model_path):
    result = run("--db", str(empty_model_path), "train", "--ham", str(dovecot.maildir("index")))
    assert result.exit_code == 1 and "sync dovecot:" in result.stderr


def test_a_terminal_shows_progress(dovecot, empty_model_path):
    shown = on_a_terminal("--db", empty_model_path, "sync", f"dovecot:mdbox*{dovecot.socket}")
    assert "Reading" in shown and "2 of 2 mailboxes" in shown
