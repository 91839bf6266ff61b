"""Where a message says little, its PDF, zip and winmail.dat files are read in another process."""

import os
import signal
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nbfilter
from harness import spamd
from harness.attachments import pdf, winmail, with_files, zipped
from harness.daemon import Daemon
from harness.letters import LEARNED, letters
from harness.mail import ham, message, spam
from harness.servers import free_port, wait_for
from nbfilter.mail import attachments
from nbfilter.mail.attachments import MAX_FILE_BYTES
from nbfilter.mail.body import LITTLE_TEXT_BYTES, ONLY_A_SCRIPT
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mailboxes.files import Reader
from nbfilter.values import LABELS, Vote

PDF = pdf("Café pills", link="https://Shop.example/x")
PAGE = "<meta charset=latin1><a href=http://shop.example>Café pills</a>".encode("latin-1")
SCRIPT = b"<html><SCRIPT>document.write(atob('cGlsbHM='))</script>"
ENCRYPT = b"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<%b>/U<%b>>>" % (
    (b"00" * 32,) * 2
)


def attached(name, data):
    return read_excerpt(with_files({name: data}, "Hi"))


def with_password(archive):
    flags = archive.index(b"PK\1\2") + 8
    return archive[:flags] + b"\1" + archive[flags + 1 :]


def children(pid):
    return [
        int(it)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for it in path.read_text().split()
    ]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.PDF", PDF),
        ("a.zip", zipped({"read.me": b"x", "__MACOSX/._a.htm": b"x", "b/a.HTM": PAGE})),
        ("a.zip", zipped({"a.pdf": PDF}, zipfile.ZIP_LZMA)),
        ("a.zip", zipped({"b.zip": zipped({"a.pdf": PDF})})),
        ("a.zip", with_password(zipped({"secret.htm": b"x", "bad.pdf": b"x", "a.pdf": PDF}))),
        ("winmail.dat", winmail({"a.png": b"x", "é.pdf": PDF})),
        ("winmail.dat", winmail({"a.zip": zipped({"a.html": PAGE})})),
        ("winmail.dat", winmail({"a.htm": b"<a href=http://shop.example>pills"}, "Café".encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_and_links_are_read(name, data):
    excerpt = attached(name, data)
    assert (excerpt.text.decode(), excerpt.links) == ("Hi Café pills", b"shop.example")


def test_a_message_that_is_only_a_pdf_with_either_line_end():
    raw = message("", Content_Type="application/pdf")[:-1] + PDF
    assert read_excerpt(raw).text == read_excerpt(raw.replace(b"\n", b"\r\n")).text != b""


def test_only_the_start_is_read():
    assert attached("a.pdf", pdf(*["one", "two", "three", "four"])).text == b"Hi one two three"
    assert len(attached("a.pdf", pdf("some words\n" * 70 + "word " * 25 * 20)).text) < 2010
    files = {f"{n}.pdf": pdf(f"file{n}") for n in range(9)}
    assert read_excerpt(with_files(files, "")).text == b"file0 file1 file2"
    assert attached("a.zip", zipped(files)).text == b"Hi file0 file1 file2 file3 file4"


def test_nothing_is_opened_where_the_message_says_enough():
    raw = with_files({"a.pdf": PDF}, "word " * (LITTLE_TEXT_BYTES // 4))
    read_excerpt(raw, opener=lambda part: pytest.fail("it was opened"))


def test_reading_changes_no_key():
    raw = with_files({"a.pdf": PDF})
    assert read_excerpt(raw).key == read_excerpt(raw, opener=None).key


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.html", SCRIPT, True),
        ("a.svg", b"<svg onload='go()'/>", True),
        ("a.zip", zipped({"a.html": SCRIPT}), True),
        ("a.html", SCRIPT + b"Your statement", False),
        ("a.html", b"<img src=a.png>", False),
    ],
    ids=range(5),
)
def test_a_page_with_a_script_and_no_text(name, data, expected):
    assert (ONLY_A_SCRIPT in attached(name, data).parts.split()) == expected


def endless():
    """Each form draws the next one twenty times."""
    form = (
        b"%d 0 obj\n<</Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</X %d 0 R>>>>/Length 120>>"
    )
    stream = b"\nstream\n" + b"/X Do " * 20 + b"\nendstream\nendobj\n"
    forms = b"".join(form % (n, n + 1) + stream for n in range(10, 22))
    data = pdf(b"/X Do").replace(b"/Resources<<", b"/Resources<</XObject<</X 10 0 R>>")
    return data.replace(b"xref\n0 ", forms + b"xref\n0 ", 1)


UNREADABLE = {
    "damaged.pdf": lambda: PDF[:200],
    "empty.pdf": bytes,
    "password.pdf": lambda: pdf("secret", trailer=ENCRYPT),
    "endless.pdf": endless,
    "large.pdf": lambda: PDF + b" " * MAX_FILE_BYTES,
    "damaged.zip": lambda: zipped({"a.pdf": PDF})[:-30],
    "password.zip": lambda: with_password(zipped({"a.pdf": PDF})),
    "large.zip": lambda: zipped({"a.pdf": bytes(30_000_000)}),
    "deep.zip": lambda: zipped({"a.zip": zipped({"a.zip": zipped({"a.pdf": PDF})})}),
    "damaged.dat": lambda: winmail({})[:6] + b"\2" * 50,
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_costs_only_its_own_text(name):
    raw = with_files({name: UNREADABLE[name](), "good.pdf": PDF}, "Hi")
    assert read_excerpt(raw).text.decode() == "Hi Café pills"


@pytest.fixture
def own_client():
    yield (started := attachments.Client())
    started.close()


def server_of(started):
    assert started.read(PDF)
    return started._server[0].pid


def test_a_reader_is_confined_and_its_crash_is_logged(own_client, caplog):
    server = server_of(own_client)
    wait_for(lambda: not children(server))
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(own_client.read, endless())
        wait_for(lambda: children(server))
        folder = Path(f"/proc/{children(server)[0]}")
        wait_for(lambda: "Max open files 0 0" in " ".join((folder / "limits").read_text().split()))
        wait_for(lambda: "\nUid:\t0\t" not in (folder / "status").read_text())
        os.kill(int(folder.name), signal.SIGSEGV)
        assert reading.result() == []
    assert "crashed" in caplog.text
    assert own_client.read(PDF)


def test_a_server_that_hangs_or_dies_costs_one_file(own_client, monkeypatch):
    os.kill(server := server_of(own_client), signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(attachments, "MAX_SECONDS", 0.05)
        assert own_client.read(PDF) == []
    assert server_of(own_client) != server
    own_client._server[0].kill()
    own_client._server[0].wait()
    assert own_client.read(PDF)


def test_a_server_that_cannot_start_is_logged(own_client, monkeypatch, caplog):
    monkeypatch.setattr(sys, "path", [])
    assert own_client.read(PDF) == []
    assert "install nbfilter again" in caplog.text


def test_other_mail_does_not_wait(model_path):
    port = free_port()

    def ask(raw):
        return spamd.ask(port, spamd.request("CHECK", raw))

    config = f'[[listener]]\nprotocol = "spamd"\nlisten = "127.0.0.1:{port}"'
    with Daemon(model_path, config=config) as daemon, ThreadPoolExecutor() as threads:

        def servers():
            return [it for child in children(daemon.process.pid) for it in children(child)]

        assert b"False" in ask(ham(1000)) and not servers()
        slow = threads.submit(ask, with_files({"a.pdf": endless()}))
        wait_for(lambda: servers() and children(servers()[0]))
        [server] = servers()
        os.kill(reader := children(server)[0], signal.SIGSTOP)
        pitch = spam(1000).decode().partition("\n\n")[2]
        assert b"True" in ask(with_files({"a.pdf": pdf(pitch)}))
        assert b"False" in ask(ham(1001)) and not slow.done()
        os.kill(reader, signal.SIGKILL)
        assert b"EX_OK" in slow.result()


def test_everyday_letters_are_not_tagged_and_a_pitch_is(empty_model_path):
    sample, cases = Path(__file__).parents[2] / "corpus/train", Path(__file__).parent / "cases"
    everyday = letters()
    learned = [everyday.pop(name) for name in LEARNED]
    with nbfilter.open(empty_model_path) as model:
        votes = [Vote(m.raw, it) for it in LABELS for m in Reader().messages(str(sample / it))]
        model.teach([*votes, *(Vote(raw, "ham") for raw in learned)])
        assert [
            name for name, raw in everyday.items() if model.classify(raw).verdict == "spam"
        ] == []
        for case in ("pitch-in-a-pdf", "page-in-a-zip"):
            files = (cases / case / f"{name}.eml" for name in ("message", "twin"))
            one, twin = (model.classify(file.read_bytes()) for file in files)
            assert one.verdict == twin.verdict != "ham"
