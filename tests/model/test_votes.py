"""From everyone's votes to one model, and the guards."""

import time

import pytest

import nbfilter
from harness.cli import run
from harness.mail import ham, message, spam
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


def newsletter(number, sender="news@nowy.test"):
    """Of a kind that the trained model is unsure of. Digits would not make the texts differ."""
    word = str(number).translate(str.maketrans("0123456789", "abcdefghij"))
    return message(
        f"Zupełnie nieznane słowa, nowość i okazja, free offer n{word}", "Nowość", sender
    )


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
        results.append((model.status().lessons, scores(model)))
        for source in ("sync", "imapsieve"):
            model.undo(Selection(source=source))
    assert results[0] == results[1]
    assert results[0][0] == {"ham": 230, "spam": 200}


def test_a_lesson_stands_while_anyone_holds_it(model):
    raws = list(map(spam, range(2000, 2030)))
    model.teach(vote for number in range(20) for vote in marks(f"user{number}", "spam", raws))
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


def test_the_guards_start_with_the_fiftieth_message_of_each_class():
    with nbfilter.Model.scratch() as model:
        for numbers in (range(49), [49]):
            model.teach(
                Vote(make(number), make.__name__) for make in (ham, spam) for number in numbers
            )
        model.mark(ham(1000), "spam", BOB)
        assert lesson(model) is None


@pytest.mark.parametrize("basis", ["read", "kept"])
def test_mail_that_looks_like_spam_is_ham_only_if_people_keep_its_senders_mail(model, basis):
    def notice(number):
        return message(f"Free offer today, exclusive notes n{number}", "Offer", "shop@shop.test")

    assert model.classify(notice(0)).verdict != "ham"
    # One user alone may be reading a spammer who writes again and again.
    for number, user, label in ((1, BOB, None), (2, BOB, None), (3, BOB, None), (4, ANN, "ham")):
        model.teach(kept(user, [notice(number)], basis))
        assert lesson(model) == label


def test_mail_left_in_junk_teaches_nothing_once_people_rescue_its_senders(model):
    def notice(number):
        return message(f"Free offer today, exclusive notes n{number}", "Offer", "shop@shop.test")

    model.teach(Vote(notice(n), "spam", "observed", EVE, "sync") for n in range(5))
    assert model.status().lessons["spam"] == 205
    model.teach(marks(ANN, "ham", map(notice, range(5, 8))))
    assert model.status().lessons["spam"] == 200


def test_no_user_makes_a_regular_sender_of_one_whom_the_administrator_calls_a_spammer(model):
    model.learn(spam(1000, sender="shop@shop.test"), "spam")
    text = "Free offer today, exclusive notes n"
    model.teach(kept(BOB, (message(f"{text}{n}", "Offer", "shop@shop.test") for n in range(5))))
    assert model.status().withheld == 5


def test_a_judge_that_knows_little_leaves_a_large_mailbox_its_new_kinds(model, monkeypatch):
    model.teach(kept(BOB, (newsletter(n, f"{n}@nowy.test") for n in range(40))))
    assert model.status().withheld == 40
    monkeypatch.setattr("nbfilter.learn.judge.VERSED_SHARE", 20)
    model.retrain()
    assert model.status().withheld == 0


def test_where_one_user_is_the_site_their_own_marks_show_which_spam_they_read():
    with nbfilter.Model.scratch() as model:
        hams = map(ham, range(2000, 2060))
        model.teach(kept(BOB, hams) + marks(BOB, "spam", map(spam, range(60))))
        model.teach(kept(BOB, [spam(1000)], "read"))
        assert (lesson(model), model.status().lessons) == (None, {"ham": 60, "spam": 60})


def test_a_lone_users_doubted_marks_still_show_which_spam_they_read(model):
    model.teach(marks(BOB, "spam", map(pitch, range(10))))
    model.teach(kept(BOB, [pitch(20)], "read"))
    assert (lesson(model), model.status().set_aside) == (None, [])


def test_tagged_mail_that_nobody_opened_teaches_nothing_if_its_sender_is_kept(model):
    for sender, label in (("news@example.org", None), ("other@example.org", "spam")):
        model.teach(kept(ANN, (ham(n, sender="news@example.org") for n in range(1000, 1003))))
        model.teach([Vote(spam(1000, sender=sender), "spam", "observed", BOB, "sync")])
        assert lesson(model) == label


@pytest.mark.parametrize(("label", "make"), [("spam", ham), ("ham", spam)])
def test_all_marks_of_a_label_are_held_back_if_many_are_wrong(model, model_path, label, make):
    before = scores(model)
    model.teach(marks(EVE, label, [NEW]))
    assert (lesson(model), model.status().set_aside) == (label, [])
    model.teach(marks(EVE, label, map(make, range(2000, 2030))))
    assert (model.status().held_back, scores(model)) == ([(EVE, label, 31)], before)
    assert model.classify(make(2000), EVE).verdict == label
    undo = f"undo --user {EVE} --kind mark --label {label} --held-back"
    quiet = ["--protocol", "milter", "--listen", f"unix:{model_path}.none"]
    for verb in (["status"], ["doctor", *quiet], ["report"]):
        assert f"nbfilter {undo}" in " ".join(run("--db", model_path, *verb).stdout.split())
    model.verify()
    assert run("--db", model_path, *undo.split()).stdout.endswith(": 31.\n")
    assert (model.status().set_aside, scores(model)) == ([], before)


def pitch(number, sender=None):
    """Of a kind that the trained model takes for ham."""
    word = str(number).translate(str.maketrans("0123456789", "abcdefghij"))
    text = f"Zupełnie nieznane słowa kup teraz meeting agenda budget review draft lunch n{word}"
    return message(text, "Okazja", sender or f"{number}@nowy.test")


@pytest.mark.parametrize("is_hoarder", [False, True])
@pytest.mark.parametrize("basis", ["read", "kept"])
def test_one_user_who_keeps_spam_that_others_only_marked_changes_nothing(model, basis, is_hoarder):
    """Among all the spam that a hoarder keeps are senders who write again."""
    assert model.classify(pitch(99)).verdict == "ham"
    model.teach(marks(ANN, "spam", map(pitch, range(8))) + marks(EVE, "spam", map(pitch, [8, 9])))
    before = model.classify(pitch(99))
    raws = [pitch(number, "shop@nowy.test" if is_hoarder else None) for number in range(20, 40)]
    model.teach(kept(BOB, [*raws, *map(spam, range(2000, 2000 + 40 * is_hoarder))], basis))
    assert (before.verdict, model.classify(pitch(99))) == ("spam", before)
    assert model.status().set_aside == []


@pytest.mark.parametrize(("label", "other"), [("spam", "ham"), ("ham", "spam")])
def test_one_user_does_not_overrule_three_by_marking_more(model, label, other):
    for number in range(3):
        model.teach(marks(f"user{number}", label, map(newsletter, range(number, 30, 3))))
    before = model.classify(newsletter(999))
    model.teach(marks(BOB, other, map(newsletter, range(100, 200))))
    assert (model.status().set_aside, model.classify(newsletter(999))) == ([BOB], before)


@pytest.mark.parametrize("rescued", [10, 30, 100])
def test_one_user_cannot_have_another_set_aside(model, rescued):
    model.teach(marks(ANN, "spam", map(newsletter, range(200))))
    model.teach(marks(BOB, "ham", map(newsletter, range(200, 200 + rescued))))
    assert (model.status().set_aside, model.status().withheld) == ([], 0)


def test_the_only_reader_of_an_unfamiliar_newsletter_still_speaks_for_it(model):
    model.teach(kept(ANN, map(newsletter, range(40)), "read"))
    assert model.status().withheld == 40
    model.teach(marks(EVE, "spam", map(newsletter, range(40, 60))))
    assert model.classify(newsletter(999), BOB).verdict != "spam"


def test_three_users_put_right_what_one_has_wrongly_junked(model):
    model.teach(marks(BOB, "spam", map(newsletter, range(30))))
    assert model.classify(newsletter(999, "new@nowy.test")).verdict == "spam"
    for number in range(3):
        model.teach(marks(f"user{number}", "ham", map(newsletter, range(100 + number, 115, 3))))
    assert model.classify(newsletter(999, "new@nowy.test")).verdict == "ham"
    assert model.status().set_aside == [BOB]


def test_the_administrators_mark_vindicates_a_user_who_was_right(model):
    def notice(number):
        return spam(1000 + number, sender="shop@shop.test", List_Id="<offers.shop.test>")

    model.teach(marks(BOB, "ham", map(notice, range(6))))
    assert model.status().set_aside == [BOB]
    model.teach(marks("", "ham", map(notice, range(3))))
    assert model.status().set_aside == []


def test_wrong_marks_leave_no_trace_after_retrain_and_undo(model):
    before = scores(model)
    model.teach(marks("", "ham", map(spam, range(30))))
    model.retrain()
    assert scores(model) != before
    model.undo(Selection(kind="mark"))
    assert scores(model) == before


def test_copies_of_one_campaign_do_not_crowd_out_other_spam(model):
    def copy(number):
        return message(f"{'Zupełnie nieznane słowa, ' * 9} {number:x}", sender=f"{number}@x.test")

    before = scores(model)
    model.teach(Vote(copy(n), "spam", "observed", f"user{n % 5}", "sync") for n in range(1000))
    assert scores(model) == pytest.approx(before, abs=1.5, rel=0.15)
    assert model.classify(copy(5000)).verdict == "spam"


def test_copies_in_junk_do_not_mislead_the_judge_of_a_site_that_only_syncs():
    def copy(number):
        return message(f"{'Zupełnie nieznane słowa, ' * 9} {number:x}", sender=f"{number}@x.test")

    with nbfilter.Model.scratch() as model:
        for user, numbers in ((ANN, range(0, 300, 2)), (BOB, range(1, 300, 2))):
            model.teach(kept(user, (ham(n, sender=f"{n % 20}@example.org") for n in numbers)))
            model.teach(Vote(spam(n), "spam", "observed", user, "sync") for n in numbers)
        before = model.status().lessons["spam"], scores(model)
        model.teach(Vote(copy(n), "spam", "observed", EVE, "sync") for n in range(2000))
        assert model.status().lessons["spam"] >= before[0]
        assert scores(model) == pytest.approx(before[1], abs=1.5, rel=0.3)


@pytest.fixture
def busy_site(model):
    """With one large mailbox, Ann and Bob have the same judge, which learns from neither."""
    model.teach(kept("large@example.com", map(ham, range(2100, 2140))))
    return model


@pytest.mark.parametrize("junked", [12, 13, 24])
def test_one_user_who_junks_a_sender_does_not_overrule_two_who_read_it(busy_site, junked):
    issues = list(map(newsletter, range(12)))
    busy_site.teach(kept(ANN, issues, "read") + kept(BOB, issues, "read"))
    busy_site.teach(marks(EVE, "spam", map(newsletter, range(junked))))
    assert busy_site.status().lessons["ham"] == 252
    assert busy_site.classify(newsletter(99), ANN).verdict == "ham"


@pytest.fixture
def small_site():
    """The administrator has trained hardly more than a judge needs."""
    with nbfilter.Model.scratch() as model:
        model.teach(Vote(make(n), make.__name__) for make in (ham, spam) for n in range(60))
        yield model


@pytest.mark.parametrize(("label", "make"), [("ham", spam), ("spam", ham)])
def test_twins_of_the_training_mail_do_not_unseat_a_users_judge(small_site, label, make):
    before = scores(small_site)
    twins = [make(n, Message_ID=f"<{copy}.{n}@x.test>") for n in range(60) for copy in range(3)]
    small_site.teach(marks(EVE, label, [*twins, *map(make, range(2000, 2300))]))
    assert (small_site.status().set_aside, scores(small_site)) == ([EVE], before)


def test_a_flood_of_alike_mail_does_not_unseat_a_users_judge(small_site):
    before = scores(small_site)
    flood = [spam(n, Message_ID=f"<{copy}.{n}@x.test>") for n in range(15) for copy in range(150)]
    small_site.teach(marks(EVE, "spam", [*flood, *map(ham, range(2000, 2300))]))
    assert (small_site.status().set_aside, scores(small_site)) == ([EVE], before)


def test_two_careless_users_do_not_vouch_for_each_other_by_outnumbering_the_training(small_site):
    small_site.teach(kept(EVE, [ham(5000)]) + kept(BOB, [ham(5001)]))
    before = scores(small_site)
    for user, first in ((EVE, 2000), (BOB, 3000)):
        small_site.teach(marks(user, "spam", map(ham, range(first, first + 150))))
    assert (small_site.status().set_aside, scores(small_site)) == ([BOB, EVE], before)


def test_read_spam_does_not_vouch_for_its_twin():
    def withheld(copies):
        read = (spam(n, Message_ID=f"<{c}.{n}@x.test>") for n in range(100, 110) for c in copies)
        with nbfilter.Model.scratch() as model:
            model.teach(kept(BOB, map(ham, range(60))) + marks(BOB, "spam", map(spam, range(60))))
            model.teach(kept(BOB, read, "read"))
            return model.status().withheld

    assert withheld("ab") == 2 * withheld("a") > 0


def test_one_reader_of_a_campaign_does_not_outvote_four_who_junk_it(model):
    def copy(number):
        return message("Zupełnie nieznane słowa, " * 9, f"Nowość {number}", "nowy@nowy.test")

    model.teach(kept(ANN, map(copy, range(10)), "read"))
    for first in (100, 200, 300, 400):
        model.teach(marks(f"user{first}@example.com", "spam", map(copy, range(first, first + 10))))
    assert model.status().set_aside == []
    assert model.classify(copy(999), BOB).verdict == "spam"


def test_copies_of_one_wrong_mark_do_not_set_a_user_aside(model):
    model.teach(marks(EVE, "spam", (ham(2000, Message_ID=f"<{n}@x.test>") for n in range(10))))
    assert (model.status().set_aside, model.status().withheld) == ([], 10)


def test_a_user_who_is_set_aside_costs_the_others_no_lesson(busy_site):
    for user, numbers in ((ANN, range(3)), (BOB, range(3, 6))):
        busy_site.teach(kept(user, map(newsletter, numbers), "read"))
    before = scores(busy_site)
    wrong = [*map(ham, range(2000, 2030)), *map(newsletter, range(6, 12))]
    busy_site.teach(marks(EVE, "spam", wrong))
    assert busy_site.status().set_aside == [EVE]
    assert (busy_site.status().lessons, scores(busy_site)) == ({"ham": 246, "spam": 200}, before)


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


def test_users_votes_get_mail_refused_only_after_a_week(monkeypatch):
    now, probe = time.time(), spam(1000)
    model = nbfilter.Model.scratch(thresholds=Thresholds(reject=6))
    model.teach(kept(ANN, map(ham, range(200))) + marks(BOB, "spam", map(spam, range(200))))
    for days, rejectable in ((0, False), (6, False), (8, True)):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * DAY)
        model.fit()
        result = model.classify(probe)
        assert (result.score >= model.thresholds.reject, result.rejectable) == (True, rejectable)
        model.verify()


def test_fresh_votes_add_nothing_to_the_model_that_refuses(model):
    def settled():
        return [one.settled for one in model.scorer().scores(list(map(read_excerpt, PROBES)), -99)]

    before = settled()
    model.teach(marks(BOB, "spam", [NEW, spam(2000)]))
    assert (model.status().lessons["spam"], settled()) == (202, before)
    assert scores(model) != before
    assert model.classify(spam(1000)).rejectable


def test_a_fresh_mark_takes_no_ham_from_the_model_that_refuses(model):
    model.teach(marks(ANN, "ham", [NEW]) + marks(BOB, "spam", [NEW]))
    findings = model.scorer().snapshot.findings
    assert (findings.lessons, findings.settled_lessons) == ((200, 200), (201, 200))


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
