"""What `sync` makes of Sent folders and of a trial."""

import os
import time

import pytest

import nbfilter
from harness.cli import run
from harness.mail import message, spam
from nbfilter.decide.correspondents import read_letter
from nbfilter.values import Selection
from tests.decide.test_decide import last_step

BOB, ANN = "bob@example.test", "ann@example.net"
LETTER = message(sender=BOB, To=ANN, Message_ID="<1@example.test>")
ANSWER = spam(1000, sender=ANN, References="<0@example.net> <1@example.test>")
TRIAL = b"X-Nbfilter: verdict=spam; probability=1.0; reason=model; id=1; mode=trial\n"


@pytest.fixture
def sync(model_path, tmp_path):
    def put_and_sync(raw, name, days_old=0):
        path = tmp_path / "vmail" / BOB / name
        for folder in (path.parent, tmp_path / "vmail" / BOB / "cur"):
            folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(raw)
        os.utime(path, (time.time() - days_old * 86_400,) * 2)
        assert run("--db", model_path, "sync", tmp_path / "vmail").exit_code == 0
        with nbfilter.open(model_path) as model:
            return [(vote.label, vote.kind) for vote in model.history(Selection(user=BOB))]

    return put_and_sync


@pytest.mark.parametrize(("days_old", "step"), [(0, "reply"), (100, "record"), (400, "model")])
def test_sent_mail_makes_correspondents_for_a_while(sync, model, days_old, step):
    assert sync(LETTER, ".Sent/cur/1:2,S", days_old) == []
    assert last_step(model, ANSWER, BOB) == step


def test_mail_from_outside_in_sent_makes_none(sync, model):
    sync(b"Received: from a by mx with ESMTP\n" + LETTER, ".Sent/cur/1:2,S")
    assert last_step(model, ANSWER, BOB) == "model"


def test_undo_keeps_correspondents_and_erased_ones_stay_away(sync, model):
    sync(LETTER, ".Sent/cur/1:2,S")
    model.undo(Selection(user=BOB))
    assert last_step(model, ANSWER, BOB) == "reply"
    model.correspondents.erase(BOB)
    sync(LETTER, ".Sent/cur/1:2,S")
    assert last_step(model, ANSWER, BOB) == "model"


@pytest.mark.parametrize(
    ("erased", "reason"), [("bob", "model"), (BOB, "model"), ("bob@example.org", "reply")]
)
def test_a_bare_logins_correspondents_are_erased_by_either_name(model, model_path, erased, reason):
    model.correspondents.remember([read_letter(LETTER, "bob")])
    assert run("--db", model_path, "erase", "--yes", erased).exit_code == 0
    assert {last_step(model, ANSWER, name) for name in ("bob", BOB)} == {reason}


@pytest.mark.parametrize(
    ("head", "name", "votes"),
    [
        (TRIAL, "cur/1:2,S", []),
        (TRIAL.replace(b"trial", b"inbox"), "cur/1:2,S", []),
        (TRIAL + b"X-Spam: Yes\n", "cur/1:2,S", []),  # The sender may have written that.
        (TRIAL, "cur/1:2,RS", [("ham", "observed")]),
        (TRIAL, ".Junk/cur/1:2,S", [("spam", "mark")]),
        (TRIAL + b"X-Spam-Flag: YES\n", ".Junk/cur/1:2,", [("spam", "observed")]),
        (
            TRIAL.replace(b"=spam", b"=ham") + b"X-Spam: Yes\n",
            ".Junk/cur/1:2,",
            [("spam", "observed")],
        ),
    ],
)
def test_in_a_trial_only_the_old_filter_has_filed(sync, head, name, votes):
    # The old filter is seen to file its spam, which must not be taken for our doing.
    for number in range(3):
        before = sync(b"X-Spam-Flag: YES\n" + spam(2000 + number), f".Junk/cur/old{number}:2,")
    assert sync(head + spam(1000), name) == votes + before
