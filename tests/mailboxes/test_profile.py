"""An administrator who follows our advice must neither junk good mail nor let spam in."""

import pytest

from harness.cli import run
from harness.logged import entry, log
from harness.mail import ham, spam
from nbfilter.report.live import Live
from nbfilter.report.wording import live_mail
from nbfilter.values import SetAside, Vote

BOB = "bob@example.com"


def advice(model, model_path, votes):
    log(model_path, entry(model, spam(900)))
    model.teach(votes)
    model.fit()
    return run("--db", model_path, "status", "--user", BOB).stdout


def test_spam_that_a_user_takes_out_of_junk_is_no_reason_to_allow(model, model_path):
    said = advice(model, model_path, [Vote(spam(n), "ham", "mark", BOB) for n in range(1000, 1030)])
    assert "nbfilter allow" not in said
    assert f"nbfilter undo --user {BOB} --kind mark --label ham --held-back" in said


def test_no_block_is_advised_for_an_address_that_sends_good_mail(model, model_path):
    senders = ["info@bank.example", "mailer-daemon@big.example", "ads@pest.example"]
    votes = [Vote(spam(1000 + n, sender=x), "spam", "mark", BOB) for n, x in enumerate(senders * 2)]
    votes.append(Vote(ham(1000, sender=senders[0]), "ham", "observed", "ann@example.com"))
    said = advice(model, model_path, votes)
    assert [x for x in senders if f"block --user {BOB} -- {x}" in said] == ["ads@pest.example"]


def test_marks_that_are_set_aside_are_not_denied():
    live = Live(7, {"spam": 40}, {"ham": 0, "spam": 0})
    assert "Nobody corrected" in live_mail(live)
    assert "Nobody" not in live_mail(live._replace(held_back=[SetAside(BOB, "ham", 40)]))


@pytest.mark.parametrize(
    ("pattern", "warning"),
    [("<talk.lists.example>", "no mailing list is allowed"), ("@a.example", "forged mail is")],
)
def test_allow_says_what_it_can_do_without_dns(model_path, monkeypatch, pattern, warning):
    monkeypatch.setenv("NBFILTER_DNS", "off")
    [note] = run("--db", model_path, "allow", pattern).stderr.splitlines()
    assert warning in note
