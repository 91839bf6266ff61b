import email
import email.policy
import json
import re
import shutil
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest
import trustme

import nbfilter
from harness.cli import run
from harness.mail import ham, spam
from harness.manual import examples
from harness.postfix import Postfix
from harness.postgres import Postgres
from harness.samples import HAM, SPAM, dated
from harness.sink import Sink
from nbfilter.report import evaluation
from nbfilter.report.measures import latest_figures
from nbfilter.values import Vote

ROOT = Path(__file__).parents[2]
[DOCUMENTED] = examples("reports.md", "The weekly report")


@pytest.fixture
def report(model_path, tmp_path):
    def run_report(*args, config=""):
        (tmp_path / "nbfilter.toml").write_text(config)
        return run("--config", tmp_path / "nbfilter.toml", "--db", model_path, "report", *args)

    return run_report


def test_a_run_is_stored_and_the_next_is_compared_with_it(report, model, folder, tmp_path):
    assert latest_figures(model) == {}
    assert json.loads(report(folder(HAM, SPAM), "--json").stdout)["previous"] is None
    worse = folder(HAM, [*SPAM, *map(ham, range(3000, 3040))], "worse")
    text = " ".join(report(config=f'[report]\nfolder = "{worse}"').stdout.split())
    assert re.search(r"Recall: 95.0% on .*, now 47.5% \(worse\)", text)
    assert latest_figures(model)["recall"] == 0.475
    assert 'id="trend-recall"' in (tmp_path / "report.html").read_text()
    assert (tmp_path / "report.html").stat().st_mode & 0o007 == 0


def test_an_undefined_figure_is_no_metric(report, model, folder):
    report(folder(HAM, []))
    assert {"recall", "precision"}.isdisjoint(latest_figures(model))
    assert latest_figures(model)["false_positive_rate"] == 1 / 60


def test_live_figures_cover_the_period(report, model):
    model.records.add_traffic({"ham": 70, "spam": 30}, time.time() - 7200)
    model.records.add_traffic({"ham": 5}, time.time() - 9 * 86_400)
    for user in ("ann@example.com", "bob@example.com"):
        model.mark(ham(5000), "spam", user)
    model.mark(spam(5000), "ham")
    assert json.loads(report("--json").stdout)["live"] == {
        "days": 7,
        "traffic": {"ham": 70, "unsure": 0, "spam": 30, "unscored": 0},
        "corrections": {"ham": 1, "spam": 1},
        "set_aside": [],
        "mistakes": {},
        "log": None,
    }
    text = " ".join(report("--days", 10).stdout.split())
    assert "75 ham" in text
    assert "lower bound on errors" in text


def test_without_a_folder_the_newest_training_is_the_sample(report, model):
    before = model.head().snapshot_id
    figures = json.loads(report("--json").stdout)
    assert (figures["tp"] + figures["fn"], figures["fp"] + figures["tn"]) == (40, 40)
    assert model.head().snapshot_id == before


def test_users_marks_do_not_pass_for_a_sample_of_the_spam(report, model):
    before = json.loads(report("--json").stdout)
    missed = dated(ham, range(5000, 5060), time.time() - 86_400)
    model.teach(Vote(raw, "spam", "mark", "ann@example.com") for raw in missed)
    model.teach([Vote(ham(6000), "ham", "observed", "ann@example.com", "sync")])
    after = json.loads(report("--json").stdout)
    assert after["tp"] + after["fn"] == 40
    assert after["recall"] >= before["recall"] - 0.05


def test_harm_done_by_feedback_shows(report, model):
    before = json.loads(report("--json").stdout)
    model.teach(Vote(ham(n), "spam", "mark") for n in range(5000, 5200))
    after = json.loads(report("--json").stdout)
    assert after["one_minus_roca_percent"] > before["one_minus_roca_percent"]


@pytest.mark.parametrize(("days", "warned"), [(20, False), (200, True)])
def test_an_old_ledger_is_pointed_out(report, model, days, warned):
    model.teach(Vote(raw, "ham") for raw in dated(ham, [7000], time.time() - days * 86_400))
    assert ("The sample is getting old" in report().stdout) == warned


def test_a_mistake_of_the_ledger_is_named_so_that_history_finds_it(report, model):
    model.teach(Vote(raw, "ham") for raw in dated(spam, [7000], time.time()))
    worst, *_ = json.loads(report("--json").stdout)["mistakes"]
    sender = worst["source"].removeprefix("a message from ")
    assert "ham " in run("--db", model.location, "history", "--sender", sender).stdout


def test_a_large_ledger_is_sampled_and_the_report_says_so(report, monkeypatch):
    whole = json.loads(report("--json").stdout)
    assert "random" not in report().stdout
    monkeypatch.setattr(evaluation, "MOST_LESSONS", 200)
    monkeypatch.setattr(evaluation, "LEAST_OF_A_CLASS", 10)
    sample = json.loads(report("--json").stdout)
    for right, wrong in (("tp", "fn"), ("tn", "fp")):
        assert 0.35 < (sample[right] + sample[wrong]) / (whole[right] + whole[wrong]) < 0.65
    assert "a random 50% of its ham and 50% of its spam" in " ".join(report().stdout.split())


def test_a_ledger_too_small_to_split_gives_no_figures(empty_model_path):
    with nbfilter.open(empty_model_path) as model:
        model.teach(Vote(make(n), make.__name__) for make in (ham, spam) for n in range(26))
        assert "too little mail" in run("--db", empty_model_path, "report").stdout
        assert "recall" not in latest_figures(model)


def test_a_model_in_postgresql_gives_the_same_report(report, model, tmp_path, monkeypatch):
    monkeypatch.setenv("NBFILTER_STATE_DIR", str(tmp_path / "state"))
    with Postgres() as server:
        nbfilter.init(url := server.new_database())
        with nbfilter.open(url) as shared:
            shared.teach(Vote(excerpt, label) for excerpt, label, _ in model.lessons())
            assert run("--db", url, "report", "--json").stdout == report("--json").stdout
            assert latest_figures(shared)["spam"] == 40
    assert (tmp_path / "state/report.html").exists()


def test_the_documented_config_mails_summary_and_page(report, folder, tmp_path):
    with Sink() as sink, Postfix(relay=sink.port) as postfix:
        config = f'{DOCUMENTED}[serve]\nnext_hop = "127.0.0.1:{postfix.port}"'
        result = report(folder(HAM, SPAM), config=config)
        [delivery] = sink.wait(1)
    assert result.exit_code == 3
    assert delivery.recipients[0].startswith(b"<postmaster@example.org>")
    mail = email.message_from_bytes(delivery.data, policy=email.policy.default)
    summary, page = (part.get_content() for part in mail.iter_parts())
    assert summary.splitlines()[:20] == result.stdout.splitlines()[:20]
    assert page.count("<figure") == (tmp_path / "report.html").read_text().count("<figure") > 0


def test_an_lmtp_next_hop_on_a_socket_gets_it_for_all_but_the_refused(
    report, model, tmp_path_factory
):
    with Sink(lmtp=True, path=tmp_path_factory.mktemp("s") / "lmtp") as sink:
        sink.answers[b"rcpt"] = iter([b"550 5.1.1 No such user", None]).__next__
        config = f'[[listener]]\nprotocol = "lmtp"\nnext_hop = "{sink.address}"'
        result = report("--mail-to", "gone@example.org", "--mail-to", "a@x.org", config=config)
        assert [delivery.recipients for delivery in sink.wait(1)] == [[b"<a@x.org>"]]
    assert result.exit_code == 1
    assert "gone@example.org: 550 5.1.1 No such user" in result.stderr
    assert latest_figures(model)


@pytest.mark.parametrize(("name", "delivered"), [("127.0.0.1", 1), ("other.example", 0)])
def test_the_next_hops_certificate_is_checked(report, tmp_path, name, delivered):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Sink(tls=context) as sink:
        tls = f'next_hop_tls = true\nnext_hop_ca = "{tmp_path}/ca.pem"'
        result = report("--mail-to", "root", config=f'[serve]\nnext_hop = "{sink.address}"\n{tls}')
        assert (result.exit_code, len(sink.messages)) == (1 - delivered, delivered)


def test_a_milter_site_names_its_own_server(report):
    config = '[serve]\nprotocol = "milter"'
    assert "set next_hop in [report]" in report("--mail-to", "root", config=config).stderr
    with Sink() as sink:
        report("--mail-to", "root", "--next-hop", sink.address, config=config)
        assert len(sink.messages) == 1


def test_a_run_by_hand_does_not_mail_it_again(report, folder):
    sample = folder([ham(1000)], [spam(1000)])
    with Sink() as sink:
        config = f'[report]\nmail_to = ["root"]\nnext_hop = "{sink.address}"'
        said = [report(sample, *more, config=config).stderr for more in ([], [], ["--mail"])]
        assert ["Did not mail" in one for one in said] == [False, True, False]
        assert len(sink.messages) == 2


def test_a_recipient_cannot_add_headers(report):
    result = report("--mail-to", "a@example.org\nBcc: b@example.org")
    assert (result.exit_code, "is not a plain address" in result.stderr) == (1, True)


def test_systemd_accepts_the_units(tmp_path):
    program = shutil.which("systemd-analyze") or pytest.skip("systemd is not installed")
    units = [tmp_path / f"nbfilter-report.{kind}" for kind in ("service", "timer")]
    for unit in units:
        text = (ROOT / "systemd" / unit.name).read_text()
        unit.write_text(text.replace("/opt/nbfilter/bin/nbfilter", sys.executable))
    checked = subprocess.run([program, "verify", *units], capture_output=True, text=True)
    assert (checked.returncode, "nbfilter-report" in checked.stderr) == (0, False), checked.stderr
