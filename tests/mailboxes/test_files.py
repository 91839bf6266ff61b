import gzip
import io
import mailbox
import os
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.cli.printing import note_unread
from nbfilter.errors import SourceError
from nbfilter.mailboxes import mbox
from nbfilter.mailboxes.files import Reader
from nbfilter.mailboxes.folders import decoded, role_in, role_of

ENVELOPE = b"From ann@example.org Thu Jan  1 00:00:00 2026\n"


def mail(n, body=b"Hello.\n"):
    return b"From: ann@example.org\nSubject: number %d\n\n%s" % (n, body)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def read(src, label=None):
    return [message.raw for message in Reader().messages(str(src), label)]


def mboxrd(messages):
    return b"".join(ENVELOPE + re.sub(rb"\n(>*From )", rb"\n>\1", m) + b"\n" for m in messages)


def crlf(raw):
    return raw.replace(b"\n", b"\r\n")


SAVED_AS = {
    "plain": lambda raw: raw,
    "crlf": crlf,
    "cr": lambda raw: raw.replace(b"\n", b"\r"),
    "bom": lambda raw: b"\xef\xbb\xbf" + crlf(raw),
    "utf-16": lambda raw: crlf(raw).decode().encode("utf-16"),
    "blank first line": lambda raw: b"\n" + raw,
    "Exchange": lambda raw: crlf(b"Microsoft Mail Internet Headers Version 2.0\n" + raw),
    "gzip": gzip.compress,
    "mbox": lambda raw: mboxrd([raw]),
    "mbox from Windows": lambda raw: crlf(mboxrd([raw])),
    "Apple Mail": lambda raw: b"%d   \n%s<?xml version='1.0'?><plist/>" % (len(raw), raw),
}


@pytest.mark.parametrize("lines", [1, 30_000])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_message_is_the_same_however_it_was_saved(tmp_path, form, lines):
    raw = mail(1, "From Zürich\n>From me\n".encode() + b"x\n" * lines)
    path = write(tmp_path / "message", SAVED_AS[form](raw))
    assert list(Reader().messages(str(path))) == [(str(path), raw)]


LINES = st.sampled_from([b"\n", b"text\n", b"From me\n", b">From me\n", b"To: you\n", ENVELOPE])
BODIES = st.lists(st.lists(LINES, max_size=6).map(b"".join), min_size=1, max_size=4)


def split(data, size):
    return list(mbox.split(iter([data[at : at + size] for at in range(0, len(data), size)]), 9999))


@given(BODIES, st.integers(1, 300))
def test_mboxrd_survives_any_chunking(bodies, size):
    messages = [mail(n, body) for n, body in enumerate(bodies)]
    assert split(mboxrd(messages), size) == messages


@given(BODIES, st.integers(1, 300))
def test_content_length_protects_unquoted_from_lines(bodies, size):
    bodies = [body.replace(b">", b"") for body in bodies]
    messages = [b"Subject: s\nContent-Length: %d\n\n%s" % (len(body), body) for body in bodies]
    assert split(b"".join(ENVELOPE + message + b"\n" for message in messages), size) == messages


@pytest.mark.parametrize("length", [0, 3, 40, 999_999_999])
def test_a_wrong_content_length_is_ignored(length):
    messages = [b"Content-Length: %d\n" % length + mail(1), mail(2), mail(3)]
    assert split(mboxrd(messages), 50) == messages


def test_an_unquoted_sentence_does_not_split_an_mbox(tmp_path):
    messages = [mail(1, b"\nFrom here on\nNote: this\n"), mail(2)]
    path = write(tmp_path / "box", b"".join(b"From \n" + message + b"\n" for message in messages))
    found = list(Reader().messages(str(path)))
    assert found == [(f"{path}:1", messages[0]), (f"{path}:2", messages[1])]


def test_deleted_and_dummy_messages_of_an_mbox_are_skipped(tmp_path):
    kept = b"X-Mozilla-Status: 0001\n" + mail(3)
    hidden = [b"X-IMAP: 17 0001\n" + mail(1), b"X-Mozilla-Status: 0009\n" + mail(2)]
    reader = Reader()
    found = reader.messages(str(write(tmp_path / "Inbox", mboxrd([*hidden, kept]))))
    assert ([message.raw for message in found], reader.skipped) == ([kept], 2)


def test_an_mbox_is_streamed(tmp_path):
    path = write(tmp_path / "box", mboxrd([mail(1, b"line\n" * 2000)]) * 2000)
    tracemalloc.start()
    count = sum(1 for _ in Reader().messages(str(path)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000
    assert peak < path.stat().st_size / 10


@pytest.mark.parametrize("kind", [mailbox.mbox, mailbox.Maildir, mailbox.MH])
def test_mailboxes_that_the_standard_library_wrote(tmp_path, kind):
    messages = [mail(n, b"From the start\n") for n in range(12)]
    box = kind(tmp_path / "box")
    for message in messages:
        box.add(message)
    box.close()
    found = read(tmp_path / "box")
    assert found == messages if kind is not mailbox.Maildir else sorted(found) == sorted(messages)


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(mboxrd([mail(1), mail(2)]))))
    assert list(Reader().messages("-")) == [("-:1", mail(1)), ("-:2", mail(2))]


STRAY = {
    "dovecot.index.log": b"\x01\x03\x28\x00\x00\x00",
    "dovecot-uidlist": b"3 V1700000000 N2 G12\n1 :1700000000.M1.host\n",
    "dovecot-keywords": b"0 $Junk\n",
    "subscriptions": b"V\t2\n\nJunk\n",
    "maildirfolder": b"",
    ".DS_Store": b"\0\0\0\1Bud1",
    "README": b"Note: these are samples.\n\nFrom: a friend\n",
    "notes.txt": b"From time to time\nwe add more.\n",
    "Thumbs.db": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "Inbox.msf": b'// <!-- <mdb:mork:z v="1.4"/> -->\n',
}


def test_files_that_are_not_mail_are_skipped_and_counted(tmp_path):
    for name, content in STRAY.items():
        write(tmp_path / name, content)
    write(tmp_path / "cur/1:2,S", mail(1))
    write(tmp_path / "tmp/2", mail(2))
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path)
    reader = Reader()
    assert [message.raw for message in reader.messages(str(tmp_path))] == [mail(1)]
    assert reader.skipped == len(STRAY) + 1


@pytest.mark.parametrize("name", STRAY)
def test_a_named_file_that_is_not_mail_is_an_error(tmp_path, name):
    with pytest.raises(SourceError, match=f"{name} is not mail"):
        read(write(tmp_path / name, STRAY[name]))


def test_a_missing_or_damaged_file_is_an_error(tmp_path):
    with pytest.raises(SourceError, match="absent: No such file"):
        read(tmp_path / "absent")
    with pytest.raises(SourceError, match="Compressed file ended"):
        read(write(tmp_path / "box.gz", gzip.compress(mail(1))[:-9]))


@pytest.mark.parametrize("name", ["R&D", "Q&A", "Spam & Junk", "Grüße & Küsse", "Archive"])
def test_a_folder_name_that_is_not_utf_7_stays(name):
    assert decoded(name) == name


def test_a_maildir_file_is_one_message_whatever_its_body_holds(tmp_path):
    raw = mail(1, b"\n" + ENVELOPE + mail(2))
    write(tmp_path / "cur/1", ENVELOPE + raw)
    assert read(tmp_path) == [raw]


def test_a_label_leaves_out_the_folders_that_contradict_it(tmp_path):
    folders = ["", ".Archive.2025", ".Junk", ".Trash.Old", ".Gel&APY-schte Elemente", ".Drafts"]
    for n, folder in enumerate(folders):
        write(tmp_path / folder / "cur/1:2,S", mail(n))
    write(tmp_path / "cur/2:2,ST", mail(9))
    reader = Reader()
    assert {m.raw for m in reader.messages(str(tmp_path), "ham")} == {mail(0), mail(1)}
    assert sorted(reader.left_out) == ["Drafts", "Gelöschte Elemente", "Junk", "Trash.Old"]
    assert len(read(tmp_path)) == 7
    assert read(tmp_path / ".Junk", "spam") == read(tmp_path / ".Junk", "ham") == [mail(2)]


def test_thunderbirds_junk_file_is_left_out_but_a_message_called_spam_is_not(tmp_path):
    write(tmp_path / "Inbox", mboxrd([mail(1)]))
    write(tmp_path / "Junk", mboxrd([mail(2)]))
    write(tmp_path / "spam.eml", mail(3))
    assert read(tmp_path, "ham") == [mail(1), mail(3)]


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("INBOX", "inbox"),
        ("INBOX.Lists", None),
        ("INBOX.Spam", "junk"),
        ("[Gmail]/Bin", "trash"),
        ("Trash/Junk", "trash"),
        ("Junk.Archive", "junk"),
        ("Junk_E-mail", "junk"),
        ("JunkMail", "junk"),
        ("Deleted-Items", "trash"),
        ("Spam/Inbox/2024", "junk"),
        ("Spam/Trash", "trash"),
        ("Spam/Not spam", "archive"),
        (".&BBoEPgRABDcEOAQ9BDA-", "trash"),
        ("spamassassin-users", None),
        ("Silinmiş Öğeler", "trash"),
        ("SİLİNMİŞ ÖĞELER", "trash"),
        ("Itens Excluidos", "trash"),
        ("ΑΝΕΠΙΘΥΜΗΤΑ", "junk"),
        ("Skra\u0308p", "trash"),
        ("垃圾箱", "junk"),
    ],
)
def test_roles(name, role):
    assert role_of(name) == role


def test_an_index_as_people_write_it(tmp_path):
    write(tmp_path / "m/a b.eml", mail(1))
    write(tmp_path / "m/c.eml", mail(2))
    index = write(tmp_path / "index", b"\xef\xbb\xbfHam m/a b.eml \r\n\r\n# x\r\nSPAM\tm\\c.eml")
    found = [(label, message.raw) for label, message in Reader().index(str(index))]
    assert found == [("ham", mail(1)), ("spam", mail(2))]


@pytest.mark.parametrize(
    ("line", "cause"), [(b"eggs a", "expected"), (b"ham", "expected"), (b"ham b", "cannot read")]
)
def test_a_bad_index_line_is_named(tmp_path, line, cause):
    with pytest.raises(SourceError, match=f"line 2: {cause}"):
        list(Reader().index(str(write(tmp_path / "index", b"\n" + line))))


def test_a_labelled_folder(tmp_path):
    write(tmp_path / "Ham/1.eml", mail(1))
    with pytest.raises(SourceError, match="has no `spam`"):
        list(Reader().labelled_folder(str(tmp_path)))
    write(tmp_path / "SPAM.mbox", mboxrd([mail(2)]))
    found = [(label, message.raw) for label, message in Reader().labelled_folder(str(tmp_path))]
    assert found == [("ham", mail(1)), ("spam", mail(2))]


def test_an_attribute_outranks_the_name_and_passes_to_subfolders():
    attributes = {"Spam": ["\\archive"], "Old": ["\\marked", "\\trash"]}
    roles = [role_in(name, attributes) for name in ("Spam", "Spam/2025", "Old/Archive", "Junk")]
    assert roles == ["archive", "archive", "trash", "junk"]


def test_a_message_in_an_mbox_has_the_bound_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("nbfilter.mailboxes.files.MAX_MESSAGE_BYTES", 1 << 18)
    huge = mail(1, b"line\n" * 2_000_000)
    path = write(tmp_path / "box", mboxrd([mail(0), huge, mail(2)]))
    tracemalloc.start()
    found = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [mail(0), huge[: 1 << 18], mail(2)]
    assert peak < len(huge) / 5


LABELLED = [
    b"Inbox,Opened",
    b"Archived,Category Updates",
    b'Posteingang,"Trash, or not"',
    b"Opened,\n Spam",
    b"Inbox,Trash",
    b"=?UTF-8?Q?Ge=C3=B6ffnet,Entw=C3=BCrfe?=",
]


@pytest.mark.parametrize("as_files", [False, True])
def test_gmails_labels_count_as_folders(tmp_path, as_files):
    mails = [b"X-Gmail-Labels: %s\n%s" % (labels, mail(1)) for labels in LABELLED]
    for n, content in enumerate(mails if as_files else [mboxrd(mails)]):
        path = write(tmp_path / f"all-{n}", content)
    src = tmp_path if as_files else path
    assert (read(src, "ham"), read(src, "spam"), read(src)) == (mails[:3], [mails[3]], mails)


def test_a_named_label_or_message_is_meant(tmp_path):
    mails = [b"X-Gmail-Labels: Inbox,Missed\n" + mail(n) for n in range(2)]
    assert read(write(tmp_path / "Missed.mbox", mboxrd(mails)), "spam") == mails
    assert read(write(tmp_path / "one", mboxrd(mails[:1])), "spam") == mails[:1]
    assert read(write(tmp_path / "Junk/cur/1", mails[0]).parents[1], "spam") == mails[:1]
    with pytest.raises(SourceError, match="no mail but what is filed as Inbox"):
        read(write(tmp_path / "All.mbox", mboxrd(mails)), "spam")


def test_mail_with_a_junk_keyword_is_not_ham(tmp_path):
    write(tmp_path / "dovecot-keywords", b"0 JUNK\r\n1 NonJunk\r\n")
    write(tmp_path / "cur/1:2,Sa", mail(1))
    write(tmp_path / "cur/2:2,Sb", mail(2))
    write(tmp_path / "box", mboxrd([b"X-Keywords: $Forwarded $Junk\n" + mail(3), mail(4)]))
    assert read(tmp_path, "ham") == [mail(4), mail(2)]


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("Offer.MSG", STRAY["Thumbs.db"], "Outlook message.*msgconvert"),
        ("mail.pst", b"!BDN\0", "Outlook data file.*readpst"),
        ("renamed", b"!BDN\0", "readpst"),
        ("cur/1:2,S", b"\x28\xb5\x2f\xfd\0", "zstd.*sync dovecot:"),
    ],
)
def test_mail_that_cannot_be_read_is_refused_by_name(tmp_path, name, content, advice):
    write(tmp_path / "plain.msg", mail(1))
    for src in (write(tmp_path / name, content), tmp_path):
        with pytest.raises(SourceError, match=f"{name} is .*{advice}"):
            read(src)


def test_a_source_without_mail_is_an_error(tmp_path):
    index = write(tmp_path / "index", b"# nothing\n")
    for name in ("ham", "spam"):
        (tmp_path / name).mkdir()
    reader = Reader()
    for found in (reader.messages, reader.labelled_folder, lambda _: reader.index(str(index))):
        with pytest.raises(SourceError, match="holds no mail"):
            list(found(str(tmp_path)))


def test_many_folders_that_are_left_out_take_one_line(tmp_path, capsys):
    for user in range(100):
        for folder in ("", ".Junk", f".Trash.{user}"):
            write(tmp_path / str(user) / folder / "cur/1", mail(user))
    reader = Reader()
    assert len(list(reader.messages(str(tmp_path), "ham"))) == 100
    note_unread(reader)
    [line] = capsys.readouterr().err.splitlines()
    assert "200 folders" in line and "Junk (100)" in line and len(line) < 200
