import subprocess
import sys
from pathlib import Path

from nbfilter.mailboxes.files import Reader

SCRIPT = Path(__file__).parents[2] / "corpus/spamassassin_index.py"

IN_ARRIVAL_ORDER = {
    "spam_2/00002.aa": b"Received: by a; Mon, 1 Jul 2002 12:00:00 +0900\nDate: 1 Jan 2030 00:00\n",
    "easy_ham/00009.bb": b"Received: by a; id 7;\n\tMon, 1 Jul 2002 08:00:00 +0000 (GMT)\n"
    b"Received: by forger; Tue, 1 Jan 1980 00:00:00 +0000\n",
    "spam/00001.cc": b"Received: by caf\xe9\nReceived: by b; 2 Jul 2002 08:00:00 -0000\n",
    "easy_ham_2/00001.dd": b"From a@example.org  Wed Jul  3 08:00:00 2002\nDate: 1 Jan 1999 0:00\n",
    "hard_ham/00001.ee": b"Date: Thu, 4 Jul 2002 08:00:00 +0000\n",
    "easy_ham/00001.ff": b"Date: some day\n",
}


def run(folder):
    return subprocess.run([sys.executable, SCRIPT, folder], capture_output=True, text=True)


def test_the_index_has_each_message_in_arrival_order_and_no_cmds(tmp_path):
    for name, header in IN_ARRIVAL_ORDER.items():
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(header + b"\nHello\n")
        path.with_name("cmds").write_text("mv 1 00001.ff\n")

    assert run(tmp_path).returncode == 0

    assert [(label, m.source) for label, m in Reader().index(str(tmp_path / "index"))] == [
        ("ham" if "ham" in name else "spam", str(tmp_path / name)) for name in IN_ARRIVAL_ORDER
    ]


def test_missing_folders_are_named(tmp_path):
    (tmp_path / "easy_ham").mkdir()
    result = run(tmp_path)
    assert result.returncode != 0
    assert "lacks easy_ham_2, hard_ham, spam, spam_2" in result.stderr
    assert not (tmp_path / "index").exists()
