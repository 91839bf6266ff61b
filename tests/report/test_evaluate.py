import json

import pytest
from sklearn import metrics

import nbfilter
from harness.cli import run
from harness.mail import ham, spam
from harness.samples import HAM, SPAM, dated
from nbfilter.report.measures import Confusion
from nbfilter.settings import ModelSettings
from nbfilter.values import Selection


def evaluate(db, *args):
    result = run("--db", db, "evaluate", "--json", *args)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def matrix(figures):
    return [figures[key] for key in ("tp", "fp", "fn", "tn")]


def test_the_figures_are_sklearns_on_the_scores_of_classify(model_path, folder):
    # The same text under another Message-ID ties with a message of the other class.
    held_out = folder([*HAM, spam(1001, Message_ID="<1001@EXAMPLE.NET>")], SPAM)
    lines = run("--db", model_path, "classify", "--json", held_out).stdout.splitlines()
    scored = [json.loads(line) for line in lines]
    truth = [line["source"].startswith(str(held_out / "spam")) for line in scored]
    tagged = [line["verdict"] == "spam" for line in scored]
    area = metrics.roc_auc_score(truth, [line["score"] for line in scored])
    figures = evaluate(model_path, held_out, "--beta", 2)
    assert matrix(figures) == [38, 2, 2, 59]
    assert figures["one_minus_roca_percent"] == pytest.approx(100 * (1 - area))
    assert figures["precision"] == pytest.approx(metrics.precision_score(truth, tagged))
    assert figures["recall"] == pytest.approx(metrics.recall_score(truth, tagged))
    assert figures["accuracy"] == pytest.approx(metrics.accuracy_score(truth, tagged))
    assert figures["f1"] == pytest.approx(metrics.f1_score(truth, tagged))
    assert figures["f_beta"] == pytest.approx(metrics.fbeta_score(truth, tagged, beta=2))


def test_the_baseline_is_the_textbook_classifier(model_path, folder, monkeypatch):
    held_out = folder(HAM, SPAM)
    baseline = evaluate(model_path, held_out)["baseline"]
    monkeypatch.setenv("NBFILTER_MODEL_CLASSIFIER", "textbook")
    assert baseline.items() <= evaluate(model_path, held_out).items()


def test_the_text_gives_the_figures_and_the_worst_mistakes(model_path, folder):
    held_out = folder(HAM, SPAM)
    text = " ".join(run("--db", model_path, "evaluate", held_out).stdout.split())
    assert "True ham 59 0 1 True spam 2 0 38" in text
    assert "Recall 95.0% 38 of 40 83.5% to 98.6%" in text
    assert "too small to tell" in text
    assert str(held_out / "ham/0059.eml") in text


def test_learned_mail_and_repeats_are_left_out_and_counted(model_path, folder):
    delivered_again = b"Received: by mx.example.com\n" + HAM[0].replace(b"\n", b"\r\n")
    held_out = folder([*HAM, ham(1), ham(2), delivered_again], [*SPAM, spam(1), HAM[1]])
    (held_out / "ham/dovecot.index").write_bytes(b"\0\1\2")
    figures = evaluate(model_path, held_out)
    assert (matrix(figures), figures["overlap"], figures["repeats"]) == ([38, 1, 2, 59], 3, 2)
    result = run("--db", model_path, "evaluate", held_out)
    assert "2 repeats (1 with the other label)" in " ".join(result.stdout.split())
    assert "Skipped 1" in result.stderr


def test_mail_that_is_all_learned_measures_nothing(model_path, folder):
    held_out = folder([ham(1)], [spam(1)])
    figures = evaluate(model_path, held_out)
    undefined = ("precision", "recall", "f1", "accuracy", "one_minus_roca_percent")
    assert {figures[key] for key in undefined} == {None}
    assert "has learned all of this mail" in run("--db", model_path, "evaluate", held_out).stdout


def test_an_empty_class_is_said_plainly(model_path, folder):
    text = run("--db", model_path, "evaluate", folder([], SPAM)).stdout
    assert text.startswith("The sample holds no ham.")
    assert "100%" not in text


def test_an_untrained_model_says_what_it_lacks(empty_model_path, folder, tmp_path):
    result = run("--db", empty_model_path, "evaluate", folder(HAM, SPAM), "--html", tmp_path / "p")
    assert "25 more ham" in result.stdout
    assert "%" not in result.stdout
    assert "25 more ham" in (tmp_path / "p").read_text()


@pytest.mark.parametrize("more", [[], ["--replay", "all"]])
def test_the_model_is_never_changed(model, model_path, folder, more):
    before = model.head().snapshot_id, list(model.history(Selection()))
    evaluate(model_path, folder(HAM, SPAM), *more)
    assert (model.head().snapshot_id, list(model.history(Selection()))) == before
    assert model.records.reports(1) == []


@pytest.mark.parametrize(
    ("option", "minimum", "code"),
    [("recall", 0.95, 0), ("recall", 0.96, 3), ("precision", 0.97, 0), ("precision", 0.98, 3)],
)
def test_a_figure_under_its_minimum_has_its_own_exit_code(
    model_path, folder, option, minimum, code
):
    result = run("--db", model_path, "evaluate", folder(HAM, SPAM), f"--min-{option}", minimum)
    assert result.exit_code == code
    assert ("the minimum is" in result.stderr) == bool(code)


def test_a_minimum_that_cannot_be_checked_is_not_met(model_path, folder):
    assert run("--db", model_path, "evaluate", folder(HAM, []), "--min-recall", 0.5).exit_code == 3


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        ([], 2, "either FOLDER or --index"),
        (["a", "--index", "b"], 2, "either FOLDER or --index"),
        (["a", "--min-recall", "95"], 2, "--min-recall"),
        (["a", "--beta", "nan"], 1, "report.beta"),
        (["/no/such/folder"], 1, "cannot read /no/such/folder"),
    ],
)
def test_bad_arguments_are_named(model_path, args, code, words):
    result = run("--db", model_path, "evaluate", *args)
    assert (result.exit_code, words in result.stderr) == (code, True)


@pytest.mark.parametrize("learn", ["all", "errors"])
def test_a_replay_scores_each_message_before_it_learns_it(folder, tmp_path, learn, monkeypatch):
    monkeypatch.setattr("nbfilter.report.evaluation.REPLAY_GROWTH", 1)
    monkeypatch.setenv("NBFILTER_MODEL_MIN_LESSONS", "4")
    mail = {"ham": dated(ham, range(8)), "spam": dated(spam, range(8))}
    held_out = folder(mail["ham"][::-1], mail["spam"][::-1])
    verdicts = []
    with nbfilter.Model.scratch(ModelSettings(min_lessons=4)) as model:
        for number in range(8):
            for label, messages in mail.items():
                result = model.classify(messages[number])
                verdicts.append((label, result.verdict))
                if learn == "all" or result.verdict != label:
                    model.learn(messages[number], label)
    (held_out / "index").write_text(
        "".join(f"{label} {label}/{n:04}.eml\n" for n in reversed(range(8)) for label in mail)
    )
    by_date = evaluate(tmp_path / "no.db", held_out, "--replay", learn)
    assert (by_date["unscored_ham"], by_date["unscored_spam"]) == (4, 4)
    assert Confusion.of(verdicts)._asdict().items() <= by_date.items()
    assert evaluate(tmp_path / "no.db", "--index", held_out / "index", "--replay", learn) == by_date


def test_a_replay_of_errors_learns_nothing_from_right_verdicts(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("NBFILTER_MODEL_MIN_LESSONS", "8")
    # The last message is a mistake, so its score shows what had been learned by then.
    held_out = folder(dated(ham, range(16)), [*dated(spam, range(16)), *dated(ham, [99], 1.8e9)])
    replays = [evaluate(tmp_path / "no.db", held_out, "--replay", how) for how in ("all", "errors")]
    assert len({figures["mistakes"][0]["score"] for figures in replays}) == 2


def test_train_holds_out_the_newest_and_evaluates_on_it(empty_model_path, folder):
    hams, spams = dated(ham, range(160)), dated(spam, range(120))
    mail = folder(hams[::-1], spams[::-1])
    sources = "--ham", mail / "ham", "--spam", mail / "spam"
    result = run("--db", empty_model_path, "train", *sources, "--holdout", 0.25)
    assert "Measured: 40 ham and 30 spam" in " ".join(result.stdout.split())
    with nbfilter.open(empty_model_path) as model:
        assert [found.learned for found in model.assess(hams)] == [True] * 120 + [False] * 40
