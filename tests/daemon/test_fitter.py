"""The daemon keeps the model what the votes give."""

import os
import signal

import nbfilter
from harness.daemon import verdict
from harness.mail import message, spam
from harness.servers import wait_for
from nbfilter.mailboxes.spool import Spool, spool_path
from nbfilter.values import Vote


def pitch(number):
    words = ["Zupełnie", "nieznane", "słowa", "kup", "teraz", "tanio", "okazja"]
    return message(" ".join(words[number:] + words[:number]) * 5, "Okazja", f"{number}@nowy.test")


def test_marks_in_the_spool_reach_the_shared_model(daemon, sink):
    assert verdict(daemon, sink, pitch(6)) != "spam"
    for number in range(5):
        vote = Vote(pitch(number), "spam", "mark", "ann@example.com", "imapsieve")
        Spool(spool_path(daemon.db.parent)).drop(vote)
    wait_for(lambda: verdict(daemon, sink, pitch(6)) == "spam", daemon.log)
    assert wait_for(lambda: daemon.metric("fits_total")) >= 1


def test_without_a_fit_the_old_snapshot_scores_and_marks_hold(daemon, sink, model_path):
    [fitter] = wait_for(lambda: daemon.children("fitter"))
    os.kill(fitter, signal.SIGSTOP)
    Spool(spool_path(daemon.db.parent)).drop(Vote(pitch(0), "spam", "mark", "", "spamd"))
    wait_for(lambda: verdict(daemon, sink, pitch(0)) == "spam", daemon.log)
    assert verdict(daemon, sink, spam(1000)) == "spam"
    with nbfilter.open(model_path) as model:
        assert model.status().lessons["spam"] == 200
        os.kill(fitter, signal.SIGKILL)
        wait_for(lambda: model.status().lessons["spam"] == 201, daemon.log)
