"""What the report says of live mail."""

import email
import email.policy
import json
import time
from pathlib import Path

import pytest

import nbfilter
from harness.cli import run
from harness.logged import entry, log
from harness.mail import ham, spam
from harness.samples import HAM, SPAM
from harness.sink import Sink
from nbfilter.decide.settings import Rulebook, SiteSettings
from nbfilter.report.live import corrections
from nbfilter.store.log.reader import DAY, MessageLog
from nbfilter.values import Vote

BOB = "bob@example.com"


@pytest.fixture
def report(model_path, folder):
    sample = folder(list(map(ham, range(4000, 4040))), list(map(spam, range(4000, 4040))))
    return lambda *args: run("--db", model_path, "report", sample, *args)


def text(result):
    return " ".join(result.stdout.split())


def test_only_marks_against_the_verdict_of_logged_mail_are_corrections(report, model, model_path):
    rescued, missed, *_ = log(
        model_path,
        entry(model, spam(1000)),
        entry(model, spam(1001), verdict="ham"),
        *(entry(model, raw) for raw in (spam(1002), spam(1003), ham(1004), ham(1005))),
        entry(model, spam(1006), verdict="ham", time=time.time() - 9 * DAY),
        entry(model, ham(1004), disposition="deferred"),
    )
    delivered = b"X-Spam-Flag: YES\r\n" + spam(1000).replace(b"\n", b"\r\n")
    model.mark(delivered.replace(b"Subject: ", b"Subject: [SPAM] "), "ham", BOB)
    for number in (1001, 1002, 1006):
        model.mark(spam(number), "spam", BOB)
    model.mark(spam(1001), "spam", "ann@example.com")
    # A first sync, which finds what lay in Junk before there was a daemon.
    found = time.time() - DAY
    model.teach(
        Vote(spam(n), "spam", "mark", BOB, "sync", arrived=found) for n in range(2000, 2030)
    )
    model.teach([Vote(ham(1004), "ham", "observed", BOB, "sync")])
    live = json.loads(report("--json").stdout)["live"]
    assert live["mistakes"] == {"ham": [rescued], "spam": [missed]}
    assert live["corrections"] == {"ham": 1, "spam": 1}
    assert live["traffic"] == {"ham": 3, "unsure": 0, "spam": 3, "unscored": 0}
    assert live["log"] == {
        "messages": 6,
        "tagged": 3,
        "refused": 0,
        "unjudged": 2,
        "unjudged_tagged": 1,
        "trial": None,
    }
    model.forget(delivered, BOB)
    shown = text(report())
    assert (missed in shown, rescued in shown) == (True, False)
    assert shown.index("3 of 6 live messages") < shown.index("In a sample")


def test_without_a_log_a_first_sync_is_no_correction(report, model):
    model.teach(Vote(spam(n), "spam", "mark", BOB, "sync", arrived=1e9) for n in range(2000, 2030))
    assert json.loads(report("--json").stdout)["live"]["corrections"] == {"ham": 0, "spam": 0}
    assert text(report()).startswith("The daemon has judged no mail")


def test_a_mark_speaks_of_its_own_users_copy(report, model, model_path):
    log(
        model_path,
        entry(model, spam(1000), [BOB]),
        entry(model, spam(1000), ["ann@example.com"], verdict="ham"),
    )
    model.mark(spam(1000), "spam", BOB)
    assert json.loads(report("--json").stdout)["live"]["corrections"] == {"ham": 0, "spam": 0}


@pytest.mark.parametrize(
    ("changes", "label", "marks", "headline"),
    [
        ({}, "spam", 4, "The filter is working"),
        ({"verdict": "ham"}, "spam", 4, "People keep marking spam that it missed"),
        ({"verdict": "ham"}, "spam", 0, "No live mail was tagged"),
        ({}, "ham", 2, "People keep rescuing good mail"),
        ({"disposition": "rejected"}, "ham", 1, "Good mail was refused"),
    ],
)
def test_a_good_sample_does_not_hide_bad_live_mail(
    report, model, model_path, changes, label, marks, headline
):
    live = [entry(model, spam(n), **changes) for n in range(1000, 1020)]
    log(model_path, *live, *[entry(model, ham(1000))] * 100)
    model.teach(Vote(spam(1000 + n), label, "mark") for n in range(marks))
    assert text(report()).startswith(headline)


@pytest.mark.parametrize("marks", [3, 20])
def test_no_advice_rests_on_marks_that_are_held_back(report, model, model_path, marks):
    log(model_path, *(entry(model, spam(n)) for n in range(1000, 1020)))
    model.teach(Vote(spam(1000 + n), "ham", "mark", BOB) for n in range(marks))
    shown = text(report())
    assert "--held-back" in shown
    assert "raise `tag`" not in shown


def test_a_trial_names_where_the_filters_disagree(report, model, model_path):
    yes, no = b"X-Spam-Flag: YES\n", b"X-Spam-Status: No, score=1.0\n"
    log(model_path, entry(model, spam(1000), trial=True))
    assert "none had another filter's verdict" in text(report())
    raws = yes + spam(1001), no + spam(1002), yes + ham(1003), no + ham(1004)
    _, ours, theirs, _ = log(model_path, *(entry(model, raw, trial=True) for raw in raws))
    shown = text(report())
    assert "both filters called 1 spam. Only nbfilter did so for 2" in shown
    assert f"Spam only to nbfilter: {ours}, " in shown
    assert f"Spam only to the old filter: {theirs}." in shown


def test_the_mailed_and_the_kept_form_name_mistakes_by_id_alone(
    model, model_path, folder, tmp_path
):
    private = spam(5000, subject="confidential", sender="doctor@clinic.example")
    [id] = log(model_path, entry(model, private))
    sample = folder([*HAM, private, spam(5001)], SPAM)
    max((sample / "ham").iterdir()).rename(sample / "ham/confidential.eml")
    with Sink() as sink:
        run("--db", model_path, "report", sample, "--mail-to", "root", "--next-hop", sink.address)
        mail = email.message_from_bytes(sink.wait(1)[0].data, policy=email.policy.default)
    with MessageLog.open(str(model_path)) as opened:
        kept = opened.report_page(opened.reports()[0].made_at)
    words = {
        "confidential",
        "clinic",
        *["casino", "jackpot", "lottery", "bitcoin", "viagra", "pills"],
    }
    for form in (kept, *(part.get_content() for part in mail.iter_parts())):
        assert id in form
        assert [word for word in words if word in form] == []
    written = (tmp_path / "report.html").read_text()
    assert len([word for word in words if word in written]) > 2


def test_a_damaged_log_does_not_stop_the_report(report, model_path):
    Path(f"{model_path}-messages").write_bytes(b"not a database" * 100)
    result = report()
    assert (result.exit_code, "delete that file" in result.stderr) == (0, True)


def test_mail_after_the_end_of_a_trial_was_really_tagged(report, model, model_path):
    log(model_path, entry(model, spam(1000), trial=True))
    assert "it would have tagged 1 of 1 live" in text(report())
    log(model_path, entry(model, spam(1001)))
    assert "it tagged, or on trial would have tagged, 2 of 2 live" in text(report())


def test_unscored_mail_is_not_called_a_fault_without_a_look(report, model):
    model.records.add_traffic({"unscored": 3}, time.time())
    assert "3 messages passed unscored. That is expected of mail that came before" in text(report())


def test_a_mark_speaks_of_a_copy_to_an_address_with_a_detail(report, model, model_path):
    log(
        model_path,
        entry(model, spam(1000), ["Bob+shop@example.com"]),
        entry(model, spam(1000), ["ann@example.com"], verdict="ham"),
    )
    model.mark(spam(1000), "ham", BOB)
    assert json.loads(report("--json").stdout)["live"]["corrections"] == {"ham": 1, "spam": 0}


@pytest.mark.parametrize(("is_older_mail", "days"), [(True, 3), (False, 60)])
def test_the_period_is_no_longer_than_the_log(report, model, model_path, is_older_mail, days):
    log(model_path, entry(model, spam(1000), time=time.time() - 2.5 * DAY))
    model.records.add_traffic({"spam": 1}, time.time() - 2.5 * DAY)
    model.records.add_traffic({"spam": 500 * is_older_mail}, time.time() - 20 * DAY)
    assert f"In the last {days} days it tagged 1 of 1 live" in text(report("--days", 60))
    assert json.loads(report("--days", 60, "--json").stdout)["live"]["traffic"]["spam"] == 1


def test_a_period_of_one_day_has_no_number(report, model, model_path, tmp_path):
    log(model_path, entry(model, spam(1000)))
    for form in (text(report("--days", 1)), (tmp_path / "report.html").read_text()):
        assert "In the last day it" in form and "Live mail in the last day" in form


def test_a_rescue_counts_for_the_copy_to_an_alias(model, model_path, tmp_path):
    (virtual := tmp_path / "virtual").write_text(f"robert@example.com {BOB}")
    tagged = entry(model, spam(1000), ["robert@example.com"])
    log(model_path, tagged, entry(model, spam(1000), ["ann@example.com"], verdict="ham"))
    model.mark(spam(1000), "ham", BOB)
    rulebook = Rulebook(SiteSettings(alias_files=(str(virtual),)))
    with (
        nbfilter.open(model_path, rulebook=rulebook) as site,
        MessageLog.open(site.location) as opened,
    ):
        assert corrections(site, opened, time.time() - DAY).counts == {"ham": 1, "spam": 0}
