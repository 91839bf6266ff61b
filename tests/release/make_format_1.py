"""Writes the files in this folder. Run it with release 1.0.0 (d3f4e2d) installed, and no other.

python -I tests/release/make_format_1.py
"""

import json
import lzma
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CORPUS = HERE.parent.parent / "corpus"
ANN, BOB, EVE = (f"{name}@example.com" for name in ("ann", "bob", "eve"))


def held_out(label):
    return sorted((CORPUS / "holdout" / label).iterdir())


def put(root, user, folder, flags, paths):
    name, _, domain = user.partition("@")
    for path in paths:
        cur = root / domain / name / "Maildir" / folder / "cur"
        cur.mkdir(parents=True, exist_ok=True)
        (cur / f"{path.parent.name}-{path.stem}:2,{flags}").write_bytes(path.read_bytes())


def first_mail(root):
    ham, spam = held_out("ham"), held_out("spam")
    put(root, ANN, "", "S", ham[:6])
    put(root, ANN, ".Junk", "", spam[:4])
    put(root, BOB, ".Archive", "S", ham[4:8])
    put(root, BOB, ".Junk", "", spam[2:6])


def later_mail(root):
    ham, spam = held_out("ham"), held_out("spam")
    put(root, ANN, "", "RS", ham[8:12])
    put(root, BOB, ".Junk", "", spam[6:8])
    put(root, EVE, ".Junk", "", spam[8:10])


def main(folder):
    from nbfilter.feedback.spool import Spool

    import nbfilter
    from nbfilter.values import Teaching

    db, mail = folder / "model.db", folder / "vmail"
    ham, spam = held_out("ham"), held_out("spam")

    def run(*args):
        command = [sys.executable, "-I", "-m", "nbfilter", "--db", db, *args]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    run("init")
    run("train", "--ham", CORPUS / "train/ham", "--spam", CORPUS / "train/spam")
    for deliver in (first_mail, later_mail):
        deliver(mail)
        run("sync", mail)
    run("undo", "--user", EVE)
    run("mark", "spam", spam[10])
    run("mark", "spam", "--user", BOB, spam[11], ham[12])
    run("mark", "ham", "--user", ANN, spam[12])
    spool = Spool(folder / "spool")
    spool.drop(Teaching(spam[13].read_bytes(), "spam", "mark", ANN, "imapsieve"))
    with nbfilter.open(db) as model:
        spool.learn_batch(model)
    spool.drop(Teaching(spam[14].read_bytes(), "spam", "mark", BOB, "imapsieve"))
    run("report")
    run("backup", folder / "backup.db")

    for name in ("model.db", "backup.db"):
        (HERE / f"{name}.xz").write_bytes(lzma.compress((folder / name).read_bytes()))
    [waiting] = spool.path.iterdir()
    (HERE / "waiting.mark").write_bytes(waiting.read_bytes())
    history = [json.loads(line) for line in run("history", "--json").splitlines()]
    lines = ",\n".join(map(json.dumps, history))
    (HERE / "history.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
