"""The steps of a decision, through the library."""

import os
import time

import msgspec
import pytest

import nbfilter
from harness.mail import GTUBE, checked, ham, logged_in, message, spam
from nbfilter.decide import correspondents
from nbfilter.decide.correspondents import read_letter
from nbfilter.decide.lists import parse_entry
from nbfilter.decide.settings import Policy, Rule, Rulebook, SiteSettings
from nbfilter.settings import ModelSettings
from nbfilter.store.tables import TABLES
from nbfilter.values import Decision, Envelope, Selection, Vote

BOB, CAROL, POSTMASTER = "bob@example.com", "carol@example.com", "Postmaster@example.com"
ANN, BOSS = "ann@mail.example.net", "boss@example.org"
BELIEVING = ModelSettings(authserv_ids=("mx.test",))


def decide(model, raw, *recipients, **flags):
    decision = model.decide(raw, Envelope(recipients, may_reject=True, **flags))
    assert sum(step.points for step in decision.steps) == pytest.approx(decision.result.score)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(decision), type=Decision) == decision
    return decision


def outcome(*args, **flags):
    decision = decide(*args, **flags)
    return decision.action, decision.result.reason


def last_step(model, raw, *recipients):
    return [step.name for step in decide(model, raw, *recipients).steps if step.points][-1]


def record_points(model, raw, user=BOB):
    return sum(step.points for step in decide(model, raw, user).steps if step.name == "record")


def rows(model):
    return sum(model._database.query(f"SELECT count(*) FROM {name}")[0][0] for name in TABLES)


def keep(model, raw, user=BOB):
    model.teach([Vote(raw, "ham", "observed", user)])


def write(model, to=ANN, **headers):
    letter = read_letter(message(sender=BOB, To=to, Message_ID="<1@example.com>", **headers))
    model.correspondents.remember([letter] if letter else [])


def test_the_most_specific_entry_wins(site):
    entries = [
        ("block", "@example.net", None),
        ("allow", "@mail.example.net", None),
        ("block", ANN, None),
        ("allow", "@example.net", "@example.com"),
        ("block", "@example.net", BOB),
        ("allow", ANN, BOB),
    ]
    for entry in entries:
        site.lists.add([parse_entry(*entry)])
        steps = decide(site, ham(1000, sender="Ann+x@Mail.Example.net"), BOB).steps
        assert steps[-1].text == str(parse_entry(*entry))
    assert outcome(site, ham(1000, sender="a@notexample.org"), BOB) == ("pass", "model")


@pytest.mark.parametrize(
    ("sender", "is_its_address"),
    [
        (f'Ann <"{ANN}">', True),
        (f"Ann,(<{ANN}>)", True),
        (f'"Ann <{ANN}>', True),
        (f"Ann <{ANN} Smith>", True),
        (f'"Ann <{ANN}>"', False),
        (f'"Ann <{ANN}>" <>', False),
        (f"eve@example.org (<{ANN}>)", False),
    ],
)
def test_a_broken_from_field_is_blocked_but_not_allowed(site, sender, is_its_address):
    site.lists.add([parse_entry("block", ANN, BOB), parse_entry("allow", ANN, CAROL)])
    raw = ham(1000, sender=sender)
    assert outcome(site, raw, BOB)[1] == ("blocked" if is_its_address else "model")
    assert outcome(site, raw, CAROL)[1] == "model"


def test_only_the_sites_block_refuses(site):
    raw = ham(1000, sender=ANN)
    site.lists.add([parse_entry("block", ANN, "@example.com")])
    assert outcome(site, raw, BOB) == ("tag", "blocked")
    site.lists.add([parse_entry("block", ANN)])
    assert outcome(site, raw, "dan@example.org") == ("reject", "blocked")
    assert outcome(site, raw, "abuse+x@example.org") == ("tag", "blocked")
    assert site.decide(raw, Envelope()).action == "tag"


def test_a_dmarc_failure_adds_points_only_on_the_sites_word(site):
    def added(server):
        steps = decide(site, checked(ham(1000), "fail", server)).steps
        return sum(step.points for step in steps if step.name != "model")

    assert (added("mx.test"), added("other.test")) == (4, 0)


def test_checks_count_before_any_training(empty_model_path):
    rulebook = Rulebook(rules=(Rule("X-Policy", "listed", 2),))
    with nbfilter.open(empty_model_path, BELIEVING, rulebook=rulebook) as model:
        assert model.classify(ham(1)).verdict == "unscored"
        assert model.classify(checked(ham(1), "fail")).score == 4
        twice = b"X-Policy: fine\nx-policy: =?utf-8?q?LISTED?=\nX-Policy: listed\n"
        result = model.classify(twice + checked(ham(1), "fail"))
        assert (result.verdict, result.score, result.reason) == ("spam", 6, "dmarc")


def test_a_rule_can_refuse_and_a_dmarc_failure_cannot(model_path):
    site = SiteSettings(dmarc_fail_points=100)
    rulebook = Rulebook(site, (Rule("X-Policy", "listed", 100),))
    with nbfilter.open(model_path, BELIEVING, rulebook=rulebook) as model:
        assert outcome(model, checked(ham(1000), "fail")) == ("tag", "dmarc")
        assert outcome(model, ham(1000, X_Policy="listed")) == ("reject", "rule")


def test_an_answer_holds_for_its_user_and_its_recipients_alone(site):
    write(site, f"Ann <{ANN}>", Cc="dan@example.net")
    answer = {"In_Reply_To": "<1@example.com>"}
    for sender in (ANN, "dan+list@example.net"):
        assert last_step(site, spam(1000, sender=sender, **answer), BOB) == "reply"
    raw = spam(1000, sender=ANN, **answer)
    assert outcome(site, checked(raw, "pass")) == ("pass", "reply")  # Its To field names Bob.
    assert outcome(site, raw, CAROL) == ("reject", "model")
    assert decide(site, checked(raw, "fail"), BOB).result.verdict == "spam"
    assert outcome(site, spam(1000, sender="eve@example.net", **answer), BOB)[0] == "reject"


def test_references_count_in_the_first_line_too(site):
    write(site)  # A milter is shown no Received line above it.
    raw = b"References: <1@example.com>\n" + spam(1000, sender=ANN)
    assert last_step(site, raw, BOB) == "reply"


def test_a_correspondents_other_mail_is_trusted_as_far_as_it_is_verified(site):
    write(site, f"{ANN}, {BOB}")
    raw = spam(1000, sender=ANN)
    assert outcome(site, checked(raw, "pass"), BOB) == ("pass", "record")
    assert record_points(site, raw) == -8
    assert (
        record_points(site, checked(raw, "fail")) == record_points(site, spam(1, sender=BOB)) == 0
    )
    keep(site, checked(ham(1000, sender=ANN), "pass"), CAROL)
    assert record_points(site, raw) == 0


@pytest.mark.parametrize(
    "headers",
    [
        {"Auto_Submitted": "auto-replied (vacation)"},
        {"Precedence": "bulk"},
        {"X_Autoreply": "yes"},
        {"Content_Type": "multipart/report; report-type=disposition-notification"},
        {"Cc": ", ".join(f"{n}@example.net" for n in range(100))},
    ],
)
def test_automatic_mail_and_mailings_make_no_correspondents(headers):
    assert read_letter(message(sender=BOB, To=ANN, Auto_Submitted=" No"))
    assert read_letter(message(sender=BOB, To=ANN, **headers)) is None


def test_correspondents_expire(site, monkeypatch):
    write(site)
    now = time.time()
    for days, left in ((89, 3), (91, 2), (366, 0)):
        monkeypatch.setattr(time, "time", lambda d=days: now + d * correspondents.DAY)
        assert bool(record_points(site, spam(1000, sender=ANN))) == bool(left)
        site.tidy()
        assert rows(site) == left


@pytest.mark.parametrize("result", ["pass", "none", "fail"])
def test_one_move_counts_for_the_senders_next_mail_for_that_user(site, result):
    def issue(make, number, sender):
        return checked(make(number, sender=sender), result)

    site.mark(issue(spam, 1000, "news@gmail.example"), "ham", BOB)
    site.mark(issue(ham, 1000, "pest@gmail.example"), "spam", BOB)
    assert outcome(site, issue(spam, 1001, "news@gmail.example"), BOB) == ("pass", "record")
    pest = issue(ham, 1001, "pest@gmail.example")
    assert record_points(site, pest) > 0
    assert result != "pass" or outcome(site, pest, BOB) == ("tag", "record")
    assert outcome(site, issue(ham, 1001, "pest@gmail.example"), CAROL) == ("pass", "model")
    assert record_points(site, issue(spam, 1001, "other@gmail.example")) == 0
    site.undo(Selection(user=BOB))
    assert rows(site) == 0


@pytest.mark.parametrize(
    "known_by", [lambda m: keep(m, ham(1005, sender=BOSS)), lambda m: write(m, BOSS)]
)
def test_junked_mail_does_not_condemn_a_known_sender_who_may_have_been_forged(site, known_by):
    known_by(site)
    for number in (1000, 1001, 1002):
        site.mark(spam(number, sender=BOSS), "spam", BOB)
    assert outcome(site, ham(1003, sender=BOSS), BOB) == ("pass", "model")


def test_naming_the_sites_server_later_sorts_earlier_votes(model, model_path):
    model.mark(checked(spam(1000, sender=BOSS), "fail"), "spam", BOB)
    real = checked(ham(1001, sender=BOSS), "pass")
    assert record_points(model, real) > 0
    with nbfilter.open(model_path, BELIEVING) as configured:
        configured.tidy()
        configured.fit()
    assert record_points(model, real) == 0
    assert record_points(model, checked(ham(1001, sender=BOSS), "fail")) > 0
    model.verify()


def test_the_site_has_a_record_too(site):
    keep(site, ham(1000, sender=BOSS))
    assert (
        record_points(site, ham(1001, sender=BOSS))
        < record_points(site, ham(1001, sender=BOSS), CAROL)
        < 0
    )
    for number, points in ((1000, 0), (1001, 4)):
        site.mark(spam(number, sender=ANN), "spam", BOB)
        assert record_points(site, ham(1002, sender=ANN), CAROL) == points
    site.mark(spam(1003, sender="news@example.net"), "ham")
    assert outcome(site, spam(1004, sender="news@example.net"), CAROL) == ("pass", "record")


def test_spam_that_is_left_lying_makes_no_record(site):
    site.teach([Vote(spam(1000, sender=ANN), "ham", "observed", BOB, basis="read")])
    site.teach([Vote(spam(1001, sender=ANN), "spam", "observed", BOB)])
    keep(site, checked(ham(1002, sender=ANN), "fail"))
    assert rows(site) == 0


def test_a_ham_mark_does_not_vouch_for_a_forgery(site):
    def invoice(sender, account):
        return spam(1000, sender=sender) + b"Pay to account %d\n" % account

    real = checked(invoice(ANN, 2), "pass")
    forgeries = (
        checked(invoice("ann@mail.examp1e.net", 2), "pass"),
        checked(invoice(ANN, 2), "fail"),
        invoice(ANN, 2),
    )
    before = [site.classify(forgery).score for forgery in forgeries]
    site.mark(checked(invoice(ANN, 1), "pass"), "ham", BOB)
    site.mark(checked(invoice(ANN, 3), "pass"), "ham", "dave@example.com")
    for _ in range(2):
        assert outcome(site, real, BOB) == ("pass", "marked")
        for forgery, score in zip(forgeries, before, strict=True):
            assert {site.classify(forgery, user)[::3] for user in (BOB, CAROL)} == {
                ("spam", "model")
            }
            result, clues = site.explain(forgery)
            assert result.score == pytest.approx(score, rel=0.25)
            assert sum(clue.points for clue in clues) == pytest.approx(result.score, abs=0.01)
        site.retrain()
    site.undo(Selection(user=BOB))
    site.undo(Selection(user="dave@example.com"))
    assert rows(site) == 0


def test_a_spam_mark_carries_to_strangers_alone(site):
    keep(site, ham(1001, sender=BOSS), CAROL)
    write(site)
    site.mark(ham(1000, sender="eve@example.net"), "spam", BOB)
    assert outcome(site, ham(1000, sender="mal@example.net"), BOB) == ("tag", "marked")
    for sender in (BOSS, ANN):
        assert outcome(site, ham(1000, sender=sender), BOB) == ("pass", "model")


def test_ahead_of_the_sites_checks_no_pass_is_believed_and_a_rescue_still_holds(site):
    write(site)
    claim = checked(spam(1000, sender=ANN), "pass")
    assert decide(site, claim, BOB, before_checks=True).result.verdict == "spam"
    site.mark(checked(spam(1001), "pass"), "ham", BOB)
    assert outcome(site, spam(1001), BOB, before_checks=True) == ("pass", "marked")


@pytest.mark.parametrize(
    ("sender", "result"), [(ANN, "fail"), (f"Smith, Ann <{ANN}>", "pass"), (f"x, {ANN}", "none")]
)
def test_ahead_of_the_sites_checks_a_rescue_holds_whatever_they_will_say(site, sender, result):
    site.mark(checked(spam(1000, sender=sender), result), "ham", BOB)
    for number, reason in ((1000, "marked"), (1001, "record")):
        raw = spam(number, sender=sender)
        assert outcome(site, raw, BOB, before_checks=True) == ("pass", reason)


def test_ahead_of_the_sites_checks_a_junked_forgery_does_no_harm(site):
    site.mark(checked(ham(1000, sender=BOSS), "fail"), "spam", BOB)
    assert outcome(site, ham(1001, sender=BOSS), BOB, before_checks=True) == ("pass", "model")


def test_one_copy_has_the_mildest_verdict_but_postmaster_shields_nobody(model_path):
    rulebook = Rulebook(policies=(Policy(POSTMASTER, tag=900), Policy(CAROL, reject=900)))
    with nbfilter.open(model_path, rulebook=rulebook) as model:
        model.lists.add([parse_entry("allow", ANN, "dan@example.com")])
        raw = spam(1000, sender=ANN)
        for recipients, action in (
            ((BOB, "eve@example.com"), "reject"),
            ((BOB, CAROL), "tag"),
            ((BOB, CAROL, "dan@example.com"), "pass"),
            ((POSTMASTER,), "pass"),
            ((BOB, POSTMASTER), "tag"),
            (("abuse", BOB), "tag"),
        ):
            assert decide(model, raw, *recipients).action == action
            assert decide(model, raw, *reversed(recipients)).action == action
        assert decide(model, message(GTUBE), "postmaster").action == "tag"


@pytest.mark.parametrize(
    ("rulebook", "by", "reason"),
    [
        (Rulebook(SiteSettings(server_names=("MX.test",))), "mx.test", "authenticated"),
        (Rulebook(), os.uname().nodename, "authenticated"),
        (Rulebook(filter_authenticated=True), os.uname().nodename, "model"),
        # A fetcher that adds no line leaves a provider's on top.
        (Rulebook(), "smtp.provider.example", "model"),
    ],
    ids=["named", "this host", "on request", "fetched"],
)
def test_only_a_login_at_our_own_server_is_left_alone(model_path, rulebook, by, reason):
    raw = logged_in(spam(1000)).replace(b"mx.test", by.encode())
    with nbfilter.open(model_path, rulebook=rulebook) as model:
        assert model.classify(raw).reason == next(model.classify_many([raw])).reason == reason


def test_a_high_score_that_is_not_refused_says_why(model_path):
    rulebook = Rulebook(policies=(Policy(BOB, reject=6.0),))
    with nbfilter.open(model_path, rulebook=rulebook) as model:
        model.mark(ham(1000), "spam", BOB)
        marked = decide(model, ham(1000), BOB)
        assert (marked.action, marked.steps[-1].name) == ("tag", "reject")
        assert model.decide(ham(1000), Envelope([BOB])).steps[-1].name == "marked"
        refused = decide(model, spam(1000), BOB)
        assert (refused.action, refused.steps[-1].name) == ("reject", "model")
