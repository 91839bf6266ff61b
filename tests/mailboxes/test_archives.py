"""An export in a zip or tar file reads as its folder does."""

import gzip
import io
import json
import os
import shutil
import tarfile
import tempfile
import zipfile
from types import SimpleNamespace

import pytest

from harness.attachments import zipped
from harness.cli import run
from harness.mail import ham, spam
from nbfilter.errors import SourceError
from nbfilter.mailboxes.files import Reader

ENVELOPE = b"From ann@example.org Thu Jan  1 00:00:00 2026\n"
FORMATS = ["zip", "tar", "gztar", "xztar"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not any(folder.iterdir())


def export(tmp_path, files, format):
    for name, data in files.items():
        (path := tmp_path / "export" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return shutil.make_archive(tmp_path / "packed", format, tmp_path, "export")


@pytest.mark.parametrize("format", FORMATS)
def test_an_archive_reads_as_its_folder(tmp_path, format):
    labelled = b"".join(
        ENVELOPE + b"X-Gmail-Labels: %b\n%b\n" % pair
        for pair in ((b"Inbox", ham(1)), (b"Spam", spam(1)))
    )
    files = {
        "Mail/All mail Including Spam and Trash.mbox": labelled,
        "Maildir/cur/1:2,S": ham(2),
        "Maildir/.Junk/cur/2:2,S": spam(2),
        "index.html": b"<html>",
    }
    path, reader = export(tmp_path, files, format), Reader()
    found = list(reader.messages(path, "ham"))
    plain = Reader().messages(str(tmp_path / "export"), "ham")
    assert found == [(it.source.replace(str(tmp_path), path), it.raw) for it in plain]
    assert (len(found), reader.skipped, list(reader.left_out)) == (2, 1, ["Junk"])


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_members_of_one_name_are_all_read(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as archive:
        for n in range(3):
            archive.writestr("Inbox/Hello.eml", ham(n))
            archive.writestr("Junk.mbox", ENVELOPE + spam(n))
    assert [one.raw for one in Reader().messages(str(path), "ham")] == list(map(ham, range(3)))
    assert len(list(Reader().messages(str(path)))) == 6


@pytest.mark.parametrize("format", ["zip", "gztar"])
def test_the_verbs(tmp_path, model_path, format):
    files = {"ham/1.eml": ham(1000), "ham/2.eml": ham(1001), "spam/1.eml": spam(1000)}
    path = export(tmp_path, files, format)
    measured = json.loads(run("--db", model_path, "evaluate", "--json", path).stdout)
    assert (measured["tn"], measured["tp"]) == (2, 1)
    assert f"{path}/export/spam/1.eml" in run("--db", model_path, "classify", path).stdout
    assert run("--db", model_path, "train", "--ham", path).exit_code == 0
    assert json.loads(run("--db", model_path, "evaluate", "--json", path).stdout)["overlap"] == 2


def test_each_class_may_be_an_archive(tmp_path):
    (tmp_path / "ham.zip").write_bytes(zipped({"a\\1.eml": ham(1)}))
    os.rename(export(tmp_path, {"1.eml": spam(1)}, "gztar"), tmp_path / "spam.tar.gz")
    found = [(label, it.raw) for label, it in Reader().labelled_folder(str(tmp_path))]
    assert found == [("ham", ham(1)), ("spam", spam(1))]


def test_nothing_outside_the_archive_is_read_or_written(tmp_path):
    (outside := tmp_path / "outside").write_bytes(spam(1))
    with tarfile.open(path := tmp_path / "a.tar", "w") as archive:
        for name, kind, target in [
            ("link", tarfile.SYMTYPE, str(outside)),
            ("../../outside", tarfile.REGTYPE, ""),
            ("copy", tarfile.LNKTYPE, "../../outside"),
            ("pipe", tarfile.FIFOTYPE, ""),
        ]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            member.size = len(ham(1)) * member.isfile()
            archive.addfile(member, io.BytesIO(ham(1)))
    assert [it.raw for it in Reader().messages(str(path))] == [ham(1)] * 2
    assert outside.read_bytes() == spam(1)


@pytest.mark.parametrize("damage", ["cut", "header", "checksum"])
def test_a_damaged_tar_is_not_read_in_part(tmp_path, damage):
    path = export(tmp_path, {f"{n}.eml": ham(n) for n in range(3)}, "tar")
    with tarfile.open(path) as archive:
        last = archive.getmembers()[-1].offset
    whole = (tmp_path / "packed.tar").read_bytes()
    damaged = {
        "cut": whole[: last + 100],
        "header": whole[:last] + b"!" + whole[last + 1 :],
        "checksum": gzip.compress(whole, 0).replace(b"Subject", b"Sabject"),
    }
    (tmp_path / "packed.tar").write_bytes(damaged[damage])
    with pytest.raises(SourceError, match="is damaged"):
        list(Reader().messages(path))


GOOD = zipped({"1.eml": ham(1)})
_FLAGS = GOOD.index(b"PK\1\2") + 8


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (GOOD[:-30], "a.zip is damaged"),
        (GOOD[:_FLAGS] + b"\1" + GOOD[_FLAGS + 1 :], "a.zip has a password"),
        (zipped({}), "a.zip holds no mail"),
        (zipped({"b.pst": b"!BDN"}), "a.zip/b.pst is an Outlook data file"),
        (zipped({"1.eml": bytes(600_000)}), "a.zip would fill over half"),
    ],
    ids=range(5),
)
def test_errors_name_the_archive(tmp_path, monkeypatch, data, error):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    (tmp_path / "a.zip").write_bytes(data)
    with pytest.raises(SourceError, match=error):
        list(Reader().messages(str(tmp_path / "a.zip")))
