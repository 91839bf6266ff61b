"""Aliases in tables that only Postfix can read."""

import asyncio
import shutil
import smtplib
import threading

import pytest

import nbfilter
from harness.cli import run
from harness.daemon import Daemon
from harness.mail import ham, message
from harness.postfix import Postfix
from harness.sink import Sink
from nbfilter.decide import aliases
from nbfilter.decide.aliases import Aliases, PostfixTable
from nbfilter.decide.lists import parse_entry
from nbfilter.decide.settings import Rulebook, SiteSettings
from nbfilter.protocols import backend
from nbfilter.protocols.settings import Limits
from nbfilter.setup import programs
from nbfilter.values import Envelope

BOB, ROBERT, ANN = "bob@a.test", "robert@a.test", "ann@example.org"
ROWS = {
    BOB: BOB,
    ROBERT: BOB,
    "mary-ann@a.test": "mary-ann@a.test",
    "team@a.test": f"{ROBERT},carol@b.test",
    "@a.test": "owner@b.test",
    "info": "carol@b.test",
    "info@b.test": BOB,
    "help": BOB,
}
CONFIG = """\
recipient_delimiter = +-
myorigin = b.test
virtual_mailbox_domains = a.test, b.test
virtual_mailbox_maps = inline:{{ bob@a.test=x, mary-ann@a.test=x, carol@b.test=x, owner@b.test=x }}
virtual_alias_maps = proxy:hash:$config_directory/virtual, regexp:$config_directory/patterns
virtual_transport = lmtp:inet:{sink}
"""


@pytest.fixture
def sink():
    with Sink(lmtp=True) as sink:
        yield sink


@pytest.fixture
def postfix(sink):
    """Not started."""
    postfix = Postfix(CONFIG.format(sink=sink.address))
    folder = postfix.folder
    (folder / "virtual").write_text("".join(f"{name} {to}\n" for name, to in ROWS.items()))
    programs.run("postmap", "-c", folder, f"hash:{folder}/virtual")
    # Postfix shows a pattern no part of an address, so the second matches nothing.
    (folder / "patterns").write_text("/^(.*)\\.shop@a\\.test$/ $1@a.test\n/^@/ nobody@b.test\n")
    yield postfix
    shutil.rmtree(folder, ignore_errors=True)


def test_the_mailboxes_are_those_to_which_postfix_delivers(postfix, sink):
    local_parts = "robert robert-x bob-shop bob.shop mary-ann team other other-x o'brien"
    names = [f"{one}@a.test" for one in local_parts.split()]
    names += ["info@b.test", "help@b.test", "carol-x@b.test"]
    found = Aliases(str(postfix.folder), (), "+-", "").look_up(names)
    with postfix:
        for name in names:
            postfix.send(message(), [name], sender=name)
        postfix.wait_for_log(": removed", len(names))
    delivered = {name: [] for name in names}
    for one in sink.messages:
        sender, *paths = (x.decode()[1:].partition(">")[0] for x in (one.mail, *one.recipients))
        # Dovecot takes off the detail that Postfix passes on.
        delivered[sender] += [path.replace("-x@", "@").replace("-shop@", "@") for path in paths]
    assert {name: sorted(one) for name, one in found.items()} == {
        name: sorted(one) for name, one in delivered.items()
    }


def test_an_answer_holds_for_a_while_and_a_failure_leads_to_nobody_else(
    postfix, monkeypatch, caplog
):
    monkeypatch.setattr(aliases, "_version", lambda _: None)  # As with SQL, no file shows a change.
    asked = Aliases(str(postfix.folder), (), "+", "")
    assert asked.at_hand([ROBERT]) is None
    assert asked.look_up([ROBERT]) == asked.at_hand([ROBERT]) == {ROBERT: [BOB]}
    (postfix.folder / "virtual.db").unlink()
    assert asked.look_up([ROBERT]) == {ROBERT: [BOB]}
    later = aliases.time.monotonic() + aliases.LIFETIME
    monkeypatch.setattr(aliases.time, "monotonic", lambda: later)
    assert asked.look_up([ROBERT]) == asked.at_hand([ROBERT]) == {ROBERT: [ROBERT]}
    assert "cannot look up aliases" in caplog.text


def test_in_a_file_a_whole_address_comes_first_and_a_detail_is_no_other_user(tmp_path):
    (file := tmp_path / "virtual").write_text("info carol\ninfo@a.test bob\n@a.test dan\nbob bob")
    names = ["info@a.test", "bob-shop@a.test", "info-x@a.test"]
    assert Aliases("", [str(file)], "+-", "a.test").look_up(names) == {one: [BOB] for one in names}
    assert Aliases("", [str(file)], "+", "a.test").look_up(names)[names[1]] == ["dan@a.test"]


def test_the_daemon_and_the_log_know_an_alias_from_its_first_message(postfix, model_path, sink):
    with nbfilter.open(model_path) as model:
        model.lists.add([parse_entry("block", ANN, BOB)])
    config = f'[site]\naliases_from = "{postfix.folder}"'
    with Daemon(
        model_path, config=config, next_hop=sink.address, next_hop_protocol="lmtp"
    ) as daemon:
        with smtplib.SMTP("127.0.0.1", daemon.port) as client:
            for name in (ROBERT, "other@a.test"):
                client.sendmail(ANN, [name], ham(1000, sender=ANN).replace(b"\n", b"\r\n"))
        assert [b"verdict=spam" in one.data for one in sink.wait(2)] == [True, False]
        daemon.stop()
        said = run("--config", daemon.config_file, "log", "--json", "--user", BOB).stdout
    assert ROBERT in said and "other@" not in said


async def test_a_table_that_hangs_holds_up_no_mail(postfix, model_path, monkeypatch):
    may_answer = threading.Event()
    monkeypatch.setattr(PostfixTable, "find", lambda *_: may_answer.wait() and {})
    monkeypatch.setattr(backend, "ALIAS_PATIENCE", 0.05)
    rulebook = Rulebook(SiteSettings(aliases_from=str(postfix.folder)))
    with nbfilter.open(model_path, rulebook=rulebook) as model:
        serving = backend.Backend(model.decider(), Limits(), backend.Observer())
        serving.aliases, judge = rulebook.aliases, serving.judge
        try:
            judged = await asyncio.gather(*(judge(ham(1), Envelope([x])) for x in (ROBERT, BOB)))
        finally:
            may_answer.set()
    assert [one.decision.result.verdict for one in judged] == ["ham", "ham"]
