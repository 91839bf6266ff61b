"""From everyone's votes to one model, and the guards."""

import time

import numpy as np
import pytest

import nbfilter
from harness.cli import run
from harness.mail import ham, message, spam
from nbfilter.bayes.state import SLOT_BITS
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.settings import ModelSettings, Thresholds
from nbfilter.values import Selection, Vote

ANN, BOB, EVE = (f"{name}@example.com" for name in ("ann", "bob", "eve"))
PROBES = [make(number) for make in (ham, spam) for number in range(901, 921)]
NEW = message("Zupełnie nieznane słowa, " * 9, "Nowość", sender="nowy@nowy.test")
DAY = 86_400


def scores(model):
    return [result.score for result in model.classify_many(PROBES)]


def lesson(model):
    """Of the message with the latest vote."""
    return next(model.history(Selection())).lesson


def marks(user, label, raws):
    return [Vote(raw, label, "mark", user, "imapsieve") for raw in raws]


def kept(user, raws, basis="kept"):
    return [Vote(raw, "ham", "observed", user, "sync", basis) for raw in raws]


def test_users_alone_teach_a_new_server_to_tag():
    with nbfilter.Model.scratch() as model:
        model.teach(
            kept(ANN, map(ham, range(30)), "read") + marks(BOB, "spam", map(spam, range(20)))
        )
        assert "5 more spam" in model.status().not_ready_reason
        model.teach(marks(ANN, "spam", map(spam, range(20, 40))))
        assert [model.classify(raw).verdict for raw in (ham(1000), spam(1000))] == ["ham", "spam"]


@pytest.mark.parametrize(
    ("hams", "spams", "label"),
    [(0, 1, "spam"), (1, 1, None), (2, 1, "ham"), (2, 3, None), (2, 4, "spam"), (19, 1, "ham")],
)
def test_a_clear_majority_decides_and_each_voter_keeps_their_verdict(model, hams, spams, label):
    for number in range(hams + spams):
        model.mark(NEW, "ham" if number < hams else "spam", f"user{number}")
    assert lesson(model) == label
    assert sum(model.status().lessons.values()) == 400 + bool(label)
    assert model.classify(NEW, f"user{hams}").verdict == "spam"


def test_a_dissenters_name_does_not_matter(model):
    raws, results = [message(f"Nieznane słowa {n}", f"Nowość {n}") for n in range(30)], []
    for dissenter in ("a@example.com", "z@example.com"):
        votes = [vote for number in range(19) for vote in kept(f"m{number}@example.com", raws)]
        model.teach(votes + marks(dissenter, "spam", raws))
        model.retrain()
        results.append((model.status().lessons, scores(model)))
        for source in ("sync", "imapsieve"):
            model.undo(Selection(source=source))
    assert results[0] == results[1]
    assert results[0][0] == {"ham": 230, "spam": 200}


def test_a_lesson_stands_while_anyone_holds_it(model):
    raws = list(map(spam, range(2000, 2030)))
    model.teach(vote for number in range(20) for vote in marks(f"user{number}", "spam", raws))
    model.retrain()
    before = scores(model)
    for number in (0, 19):
        assert model.undo(Selection(user=f"user{number}")) == 30
        assert (model.status().lessons["spam"], scores(model)) == (230, before)


def test_training_stands_again_when_a_mark_is_undone(model):
    before = scores(model)
    assert model.mark(ham(1), "spam") == "relabelled"
    assert scores(model) != before
    assert model.undo(Selection(kind="mark")) == 1
    assert (model.status().lessons, scores(model)) == ({"ham": 200, "spam": 200}, before)


def test_a_mark_outlasts_the_same_training_again(model):
    model.mark(ham(1), "spam")
    assert model.teach([Vote(ham(1), "ham", source="train")]) == {"unchanged": 1}
    assert (lesson(model), model.classify(ham(1)).verdict) == ("spam", "spam")


def test_a_mark_counts_again_after_another_route_has_overruled_it(model):
    model.mark(NEW, "spam")
    model.teach([Vote(NEW, "ham", source="train")])
    assert model.mark(NEW, "spam") == "relabelled"


def test_the_latest_mark_on_near_copies_wins_within_a_batch(model):
    raw, copy = ham(1000), ham(1000, Message_ID="<other@example.org>")
    model.teach(marks(BOB, "spam", [raw]) + marks(BOB, "ham", [copy]) + marks(BOB, "spam", [raw]))
    assert (model.classify(raw, BOB).verdict, model.status().marks) == ("spam", 2)


def test_the_administrator_outranks_trusted_users_and_they_the_rest(model_path):
    with nbfilter.open(model_path, ModelSettings(trusted_users=("Bob@example.com",))) as model:
        for user, label in ((ANN, "ham"), (EVE, "ham"), (BOB, "spam")):
            model.mark(ham(1000), label, user)
        assert lesson(model) == "spam"
        model.learn(ham(1000), "ham")
        assert lesson(model) == "ham"


def test_trust_that_ends_is_taken_out_of_the_model(model, model_path, tmp_path):
    config = tmp_path / "nbfilter.toml"
    model.mark(ham(1000), "spam", BOB)
    for text, label in ((f'[model]\ntrusted_users = ["{BOB}"]', "spam"), ("", None)):
        config.write_text(text)
        run("--config", config, "--db", model_path, "retrain")
        assert lesson(model) == label


def test_restore_brings_back_no_settings_that_the_config_has_changed(model, model_path, tmp_path):
    """A daemon that is running has stored its settings, and does not do so again."""
    with nbfilter.open(model_path, ModelSettings(max_lessons=200, trusted_users=(EVE,))) as old:
        old.mark(ham(1000), "spam", EVE)
        old.backup(tmp_path / "backup")
    (config := tmp_path / "config.toml").write_text("[model]\nmax_lessons = 1000\n")
    assert run("--config", config, "--db", model_path, "restore", tmp_path / "backup").stdout
    assert lesson(model) is None
    model.learn(ham(1001), "ham")
    assert model.status().lessons["ham"] == 201


def test_a_vote_against_firm_ham_stays_personal(model):
    before = scores(model)
    model.mark(ham(1000), "spam", BOB)
    assert (scores(model), model.status().withheld) == (before, 1)
    assert [model.classify(ham(1000), user).verdict for user in (ANN, BOB)] == ["ham", "spam"]


@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize("support", [None, "a second user", "passive votes"])
def test_lone_marks_do_not_get_a_new_kind_of_good_mail_tagged(model, support, rebuilt):
    def notice(number):
        text = f"Minutes and agenda: harbour pilots boarding vessel berth tide dock n{number}"
        return message(text, "Berths", f"port{number}@port.example")

    if support == "passive votes":
        model.teach(kept(ANN, [ham(1000)]))
    for number in range(12):
        users = [f"user{number % 3}", *[EVE] * (support == "a second user")]
        model.teach(vote for user in users for vote in marks(user, "spam", [notice(number)]))
    if rebuilt:
        model.retrain()
    assert model.status().withheld == (0 if support else 12)
    assert (model.classify(notice(50), ANN).verdict == "spam") == bool(support)
    assert model.classify(notice(0), "user0").verdict == "spam"
    assert model.status().set_aside == []
    if not support:
        model.teach(kept(ANN, [ham(1000)]))
        assert model.status().withheld == 0
        model.undo(Selection(user=ANN))
        assert model.status().withheld == 12


def test_the_guards_start_with_the_fiftieth_message_of_each_class():
    with nbfilter.Model.scratch() as model:
        for numbers in (range(49), [49]):
            model.teach(
                Vote(make(number), make.__name__) for make in (ham, spam) for number in numbers
            )
        model.mark(ham(1000), "spam", BOB)
        assert lesson(model) is None


def test_mail_that_was_merely_read_is_no_ham_if_it_looks_like_spam(model):
    model.teach(kept(BOB, [spam(1000)], "read"))
    assert lesson(model) is None
    model.teach(kept(BOB, [spam(1000)]))
    assert (lesson(model), model.status().votes) == ("ham", 401)


@pytest.mark.parametrize("rebuilt", [False, True])
def test_all_the_spam_of_a_user_who_junks_everything_is_set_aside(model, model_path, rebuilt):
    before = scores(model)
    model.teach(marks(EVE, "spam", [NEW, *map(spam, range(2000, 2005))]))
    assert model.status().lessons["spam"] == 206
    model.teach(marks(EVE, "spam", map(ham, range(2000, 2010))))
    if rebuilt:
        model.retrain()
    assert (model.status().set_aside, scores(model)) == ([EVE], before)
    quiet = ["--protocol", "milter", "--listen", f"unix:{model_path}.none"]
    for verb in (["status"], ["doctor", *quiet], ["report"]):
        assert EVE in run("--db", model_path, *verb).stdout
    assert model.undo(Selection(user=EVE, sender="@example.org")) == 10
    assert (model.status().set_aside, model.status().lessons["spam"]) == ([], 206)
    model.verify()


def test_careless_users_are_found_in_a_sites_first_votes():
    votes = []
    for number in range(600):
        user = f"user{number % 10}"
        votes += marks(user, "spam", [spam(number)] * (number % 20 < 10))
        good = [ham(2 * number)]
        votes += marks(user, "spam", good) if number % 10 < 3 else kept(user, good, "read")
    with nbfilter.Model.scratch() as model:
        model.teach(votes)
        assert model.status().set_aside == ["user0", "user1", "user2"]
        assert "spam" not in {model.classify(ham(n)).verdict for n in range(2000, 2100)}


def test_a_batch_is_settled_as_each_message_alone_is(model):
    model.teach(marks(BOB, "spam", map(spam, range(500, 520))))
    mail = [ham(1000), spam(1000), ham(1001), spam(500), spam(1001), ham(1002)]
    excerpts = list(map(read_excerpt, mail))
    together = model.scorer().scores(excerpts, 5)
    assert [score.settled > 0 for score in together] == [False, True, False, True, True, False]
    assert together[3].settled != together[3].points
    for score, excerpt in zip(together, excerpts, strict=True):
        assert score == pytest.approx(model.scorer().scores([excerpt], 5)[0])


def test_users_votes_get_mail_refused_only_after_a_week(model, monkeypatch):
    now, probe = time.time(), spam(1000)
    model.undo(Selection(source="train"))
    model.thresholds = Thresholds(reject=6)
    model.teach(kept(ANN, map(ham, range(200))) + marks(BOB, "spam", map(spam, range(200))))
    for days, rejectable in ((0, False), (6, False), (8, True)):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * DAY)
        model.tidy()
        result = model.classify(probe)
        assert (result.score >= model.thresholds.reject, result.rejectable) == (True, rejectable)
        model.verify()


def test_fresh_votes_add_nothing_to_the_model_that_refuses(model):
    def settled():
        return model._replica.current()[1].settled()

    slots = np.arange(1 << SLOT_BITS, dtype=np.uint32)
    before = settled().columns(slots), settled().lessons, settled().held_out_margins.copy()
    model.teach(marks(BOB, "spam", [NEW, spam(2000)]))
    assert model.status().lessons["spam"] == 202
    after = settled().columns(slots), settled().lessons, settled().held_out_margins
    assert all(map(np.array_equal, before, after))
    assert model.classify(spam(1000)).rejectable


def work(model, action):
    """In hundreds of SQLite's own steps."""
    steps = []
    model._database._connection.set_progress_handler(lambda: steps.append(1), 100)
    action()
    return len(steps)


def test_tidying_grows_no_faster_than_the_holders_of_a_message():
    def cost(holders):
        with nbfilter.Model.scratch() as model:
            model.teach(vote for n in range(holders) for vote in kept(f"u{n}@x.test", [ham(1)]))
            sql = "UPDATE votes SET left_at = 1 WHERE id < (SELECT max(id) FROM votes)"
            model._database.query(sql)
            return work(model, model.tidy)

    assert cost(400) < 6 * cost(100)


def test_a_users_history_costs_the_same_however_many_others_have_the_mail():
    def cost(holders):
        with nbfilter.Model.scratch() as model:
            users = [BOB, *(f"u{number}@x.test" for number in range(holders))]
            model.teach(vote for user in users for vote in kept(user, map(ham, range(10))))
            return work(model, lambda: list(model.history(Selection(user=BOB))))

    assert cost(50) < 2 * cost(5)


@pytest.mark.parametrize("observes", [False, True])
def test_missed_spam_moves_the_threshold_only_where_caught_spam_is_observed(model, observes):
    model.teach(kept(ANN, [ham(1000)] * observes) + marks(BOB, "spam", [NEW]))
    for _ in range(2):
        assert model._replica.current()[1].held_out_margins[1].sum() == 200 + observes
        model.verify()
        model.retrain()
