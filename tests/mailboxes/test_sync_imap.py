"""`sync` against the real Dovecot."""

import pytest
import trustme

import nbfilter
from harness.cli import run
from harness.dovecot import PASSWORD, Dovecot, version
from harness.mail import ham, spam
from harness.servers import free_port
from nbfilter.mailboxes.imap import connect
from nbfilter.values import Selection

BOB, ANN = "bob@example.test", "ann@example.test"
CERTIFICATE = {
    "2.3": "ssl_cert = <{0}\nssl_key = <{0}",
    "2.4": "ssl_server_cert_file = {0}\nssl_server_key_file = {0}",
}
TLS = """
ssl = yes
{certificate}
service imap-login {{
  inet_listener imaps {{
    port = {port}
  }}
}}
namespace inbox {{
  mailbox Rubbish {{
    auto = create
    special_use = \\Trash
  }}
}}
"""


@pytest.fixture(scope="module")
def dovecot(tmp_path_factory):
    folder, authority, port = tmp_path_factory.mktemp("tls"), trustme.CA(), free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    files = CERTIFICATE[version()].format(folder / "server.pem")
    with Dovecot([BOB, ANN], extra=TLS.format(certificate=files, port=port)) as dovecot:
        dovecot.ca = str(folder / "ca.pem")
        dovecot.url = f"imaps://{BOB}@127.0.0.1:{port}"
        yield dovecot


@pytest.fixture
def sync(empty_model_path, monkeypatch):
    monkeypatch.setenv("NBFILTER_SYNC_PASSWORD", PASSWORD)
    return lambda *args: run("--db", str(empty_model_path), "sync", *args)


def lessons(db, user):
    with nbfilter.open(db) as model:
        return sorted((entry.label, entry.kind) for entry in model.history(Selection(user=user)))


def test_an_account_over_verified_tls(dovecot, sync, empty_model_path):
    with dovecot.imap(BOB) as imap:
        imap.append("INBOX", "\\Seen", None, ham(1))
        imap.append("INBOX", None, None, ham(2))
        imap.append("Archive", None, None, ham(3))
        imap.append("Rubbish", "\\Seen", None, spam(1))
        imap.append("Junk", None, None, spam(2))
        imap.append("Junk", None, None, b"X-Nbfilter: verdict=spam\n" + spam(3))
        files = sorted(dovecot.maildir(BOB).glob("**/*.M*"))
        assert "knows 2 ham and 1 spam" in sync("--ca-file", dovecot.ca, dovecot.url).output
        assert sorted(dovecot.maildir(BOB).glob("**/*.M*")) == files
        assert "Nothing new" in sync("--ca-file", dovecot.ca, dovecot.url).output

        with nbfilter.open(empty_model_path) as model:
            model.undo(Selection(source="sync"))
        imap.select("INBOX")
        imap.store("2", "+FLAGS", "$Junk")
        imap.select("Junk")
        imap.uid("MOVE", "2", "INBOX")
    assert sync("--ca-file", dovecot.ca, dovecot.url).exit_code == 0
    assert lessons(empty_model_path, BOB) == [("ham", "mark"), ("spam", "mark")]


def test_starttls_and_the_maildir_that_dovecot_wrote_agree(
    dovecot, sync, empty_model_path, tmp_path
):
    with dovecot.imap(ANN) as imap:
        imap.append("INBOX", "(\\Seen $Junk)", None, spam(1))
        imap.append("Archive", "$NotJunk", None, ham(1))
    (tmp_path / "password").write_text(f"\ufeff{PASSWORD}\r\n")
    options = ["--ca-file", dovecot.ca, "--password-file", str(tmp_path / "password")]
    result = sync(*options, f"imap://{ANN}@127.0.0.1:{dovecot.imap_port}")
    assert "mark: 0 ham, 1 spam\nobserved: 1 ham" in result.output
    assert "Nothing new" in sync(str(dovecot.maildir(ANN))).output
    assert [label for label, _ in lessons(empty_model_path, ANN)] == ["ham", "spam"]


def test_an_untrusted_certificate_stops_before_the_login(dovecot, sync):
    for args in [
        [dovecot.url],
        [f"imap://{BOB}@127.0.0.1:{dovecot.imap_port}"],
        ["--ca-file", dovecot.ca, dovecot.url.replace("127.0.0.1", "localhost")],
    ]:
        result = sync(*args)
        assert result.exit_code == 1
        assert "is not trusted" in result.stderr


def test_a_server_without_tls_never_gets_the_password(sync):
    with Dovecot([BOB]) as plain:
        result = sync(f"imap://{BOB}@127.0.0.1:{plain.imap_port}")
        assert (result.exit_code, "Login:" in plain.log()) == (1, False)
        assert "STARTTLS" in result.stderr


def test_a_folder_whose_numbers_do_not_fit_on_one_line(dovecot, monkeypatch):
    """As at 160,000 messages, with both limits scaled down."""
    folder = dovecot.maildir(BOB) / ".Large"
    with dovecot.imap(BOB) as imap:
        imap.create("Large")
    for n in range(600):
        (folder / f"cur/{n}:2,").write_bytes(b"Subject: x\n\n")
    monkeypatch.setattr("imaplib._MAXLINE", 2000)
    monkeypatch.setattr("nbfilter.mailboxes.imap._SEARCH_MESSAGES", 250)
    with connect(dovecot.url, PASSWORD, dovecot.ca) as account:
        assert len({item.id for item in account.items(()) if item.folder == "Large"}) == 600


def test_one_source_serves_a_list_of_users(dovecot, sync, monkeypatch):
    monkeypatch.setenv("NBFILTER_SYNC_SOURCES", dovecot.url.replace(BOB, "{user}"))
    assert "list the users" in sync().stderr
    monkeypatch.setenv("NBFILTER_SYNC_USERS", f"{ANN}, {BOB}")
    assert "Read 2 mailboxes" in sync("--ca-file", dovecot.ca).stdout


def test_password_errors_do_not_show_the_password(dovecot, sync, monkeypatch):
    """It comes last, as after a wrong password Dovecot delays the next login by seconds."""
    result = sync(dovecot.url.replace(BOB, "bob:hunter2"))
    assert "with no password" in result.stderr and "hunter2" not in result.output
    monkeypatch.setenv("NBFILTER_SYNC_PASSWORD", "hunter2")
    result = sync("--ca-file", dovecot.ca, dovecot.url)
    assert "refused the login" in result.stderr and "hunter2" not in result.output
    monkeypatch.delenv("NBFILTER_SYNC_PASSWORD")
    assert "no IMAP password" in sync(dovecot.url).stderr
