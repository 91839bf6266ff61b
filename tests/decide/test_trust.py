"""What forgers, lists and careless letters can and cannot do, with DNS off and with it on."""

import asyncio
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import nbfilter
from harness.dns import NameServer, domain, received, signed
from harness.listening import Listening
from harness.mail import checked, ham, logged_in, message, spam
from harness.spamd import ask, request
from nbfilter.decide import correspondents, history
from nbfilter.decide.checks.checker import Checker
from nbfilter.decide.correspondents import read_letter
from nbfilter.decide.lists import parse_entry
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mail.stamp import Stamp
from nbfilter.protocols.backend import Backend, Observer
from nbfilter.protocols.settings import Limits, Listener
from nbfilter.settings import ModelSettings
from nbfilter.values import Envelope, Vote

CASES = Path(__file__).parent / "cases"
BOB, CAROL = "bob@example.com", "carol@example.com"
BANK, BOSS, TALK = "info@bank.example", "boss@firm.example", "talk@lists.example"
# It publishes nothing, so its mail is never verified and never fails.
CLUB = "news@club.example"
OWN, ELSEWHERE = "192.0.2.1", "203.0.113.66"
DOMAINS = ("bank.example", "firm.example", "lists.example", "bigmail.example", "gmail.com")
LIST = {"List_Id": "Talk <talk.lists.example>", "List_Post": f"<mailto:{TALK}>"}
CITING = {"In_Reply_To": "<1@example.com>"}


class Site:
    """A model, and what stands behind a listener. Mail comes back as it would be delivered."""

    def __init__(self, model, dns, runner):
        self.model, self.dns, self._runner = model, dns, runner
        self._backend = Backend(None, Limits(), Observer())
        self._backend.checker = dns and Checker(dns)
        self._backend.remember = lambda letter: model.correspondents.remember([letter])

    def judge_as_it_is(self, raw, envelope):
        self._backend.decider = self.model.decider()
        return self._runner.run(self._backend.judge(raw, envelope))

    def judge(self, raw, client=OWN, to=BOB, sender=None):
        sender = read_excerpt(raw).sender if sender is None else sender
        raw = f"Return-Path: <{sender}>\r\n".encode() + received(raw, client)
        return self.judge_as_it_is(raw, Envelope([to], sender))

    def deliver(self, *args, **options):
        judgement = self.judge(*args, **options)
        return Stamp.of(judgement.decision, judgement.id).on(judgement.raw)

    def outcome(self, *args, **options):
        result = self.judge(*args, **options).decision.result
        return result.verdict, result.reason

    def trust(self, *args, **options):
        """The points that do not come from the content or the checks."""
        steps = self.judge(*args, **options).decision.steps
        return sum(step.points for step in steps if step.name not in ("model", "dmarc"))

    def is_answer(self, *args, **options):
        return self.judge(*args, **options).decision.steps[-1].name == "reply"

    def tagged(self, make, sender, *args, **options):
        mail = (make(number, sender=sender) for number in range(2000, 2050))
        return sum(self.outcome(raw, *args, **options)[0] == "spam" for raw in mail)

    def keep(self, mail, user=BOB):
        self.model.teach(Vote(raw, "ham", "observed", user) for raw in mail)

    def mark(self, mail, label, user=BOB):
        self.model.teach(Vote(raw, label, "mark", user) for raw in mail)

    def send(self, raw, *to, login=BOB):
        judgement = self.judge_as_it_is(logged_in(raw), Envelope(to, login, login))
        self._backend.conclude(Listener(), judgement, "delivered")

    def write(self, to, sender=BOB, **headers):
        self.send(message(sender=sender, To=to, Message_ID="<1@example.com>", **headers), to)


@pytest.fixture(scope="module")
def name_server():
    zone = [domain(name, OWN) for name in DOMAINS]
    zone += (
        domain("hard.example", OWN, dmarc=None),
        domain("soft.example", OWN, dmarc=None, rest="~all"),
    )
    with NameServer(*zone) as server:
        yield server


@pytest.fixture(params=["dns off", "dns on"])
def site(request, model_path):
    dns = request.getfixturevalue("name_server").address if request.param == "dns on" else None
    with ExitStack() as stack:
        settings = ModelSettings(authserv_ids=("mx.test",))
        model = stack.enter_context(nbfilter.open(model_path, settings))
        yield Site(model, dns, stack.enter_context(asyncio.Runner()))


@pytest.mark.parametrize("client", [ELSEWHERE, OWN], ids=["from elsewhere", "from nearby"])
def test_one_junked_forgery_does_not_harm_the_bank(site, client):
    site.keep([site.deliver(ham(n, sender=BANK), to=CAROL) for n in range(1000, 1005)], CAROL)
    site.mark([site.deliver(spam(1000, sender=BANK), client)], "spam")
    assert site.tagged(ham, BANK) == 0
    assert site.trust(ham(2000, sender=BANK)) <= 0


def test_the_model_does_not_learn_the_address_of_a_forgery(site):
    def score(sender):
        raw = checked(ham(2000, sender=sender), "pass")
        return site.judge(raw, to=CAROL).decision.result.score

    before = score(BOSS) - score(BANK)
    forgeries = [checked(spam(n, sender=f"The Boss <{BOSS}>"), "fail") for n in (1, 3, 5)]
    site.mark([site.deliver(raw, ELSEWHERE) for raw in forgeries], "spam")
    assert score(BOSS) - score(BANK) == pytest.approx(before, abs=0.1)
    assert site.trust(checked(ham(2000, sender=BOSS), "pass")) == 0
    _, clues = site.model.explain(site.deliver(forgeries[0], ELSEWHERE))
    assert not [clue for clue in clues if clue.field == "from" or "firm" in clue.text]


@pytest.mark.parametrize("rescuer", [BOB, ""], ids=["bob", "administrator"])
@pytest.mark.parametrize("sender", [BANK, CLUB])
def test_a_rescue_lets_in_the_real_sender_and_no_forger(site, rescuer, sender):
    rescued = spam(1000, sender=sender)
    site.mark([site.deliver(rescued)], "ham", rescuer)
    assert site.tagged(spam, sender, ELSEWHERE) == 50
    assert site.outcome(rescued + b"7\n") == ("ham", "marked")
    assert site.trust(rescued + b"7\n", ELSEWHERE) == 0
    verdict, reason = site.outcome(spam(1001, sender=sender))
    assert (verdict != "spam", reason) == (True, "record")


def test_only_a_verified_senders_history_settles_the_verdict(site):
    for sender in (BANK, CLUB):
        site.mark([site.deliver(ham(1000, sender=sender))], "spam")
    assert site.trust(ham(1001, sender=CLUB)) == history.JUNKED_POINTS
    assert site.tagged(ham, BANK) == (50 if site.dns else 0)
    assert site.trust(ham(1001, sender=CLUB), ELSEWHERE) == 0


@pytest.mark.parametrize("address", [BOB, CAROL, "dan@branch.example"])
def test_writing_to_a_colleague_or_to_oneself_helps_no_forger(site, address):
    site.send(message(sender="dan@branch.example"), BOB, login="dan@branch.example")
    site.write(address)
    site.write(CLUB)
    site.keep([logged_in(ham(1000, sender=address))])
    assert site.trust(spam(1000, sender=address), ELSEWHERE) == 0
    assert site.trust(spam(1000, sender=CLUB), ELSEWHERE) == history.WRITTEN_TO_POINTS


def test_notes_to_oneself_do_not_teach_the_model_ones_address(site):
    def lead():
        own, other = (spam(1001, sender=f"Bob <{one}>") for one in (BOB, "rob@example.com"))
        return (
            site.judge(own, ELSEWHERE).decision.result.score
            - site.judge(other, ELSEWHERE).decision.result.score
        )

    before, note = lead(), (CASES / "note.eml").read_bytes()
    for n in range(3):
        site.model.learn(note.replace(b"91b7", b"%d" % n) + b"%d eggs\n" % n, "ham")
    assert site.model.status().lessons["ham"] == 203
    assert lead() == pytest.approx(before, abs=0.1)


@pytest.mark.parametrize(("sender", "headers"), [(BANK, {}), (TALK, LIST)])
def test_the_content_decides_for_a_sender_whose_mail_is_both_kept_and_junked(site, sender, headers):
    site.keep([site.deliver(ham(n, sender=sender, **headers)) for n in (1000, 1001)])
    site.mark([site.deliver(spam(n, sender=sender, **headers)) for n in range(1000, 1005)], "spam")
    assert site.outcome(ham(2000, sender=sender, **headers)) == ("ham", "model")
    assert site.outcome(spam(2000, sender=sender, **headers)) == ("spam", "model")
    assert site.trust(ham(2000, sender=sender, **headers)) == 0


def test_a_bounce_of_the_users_own_letter_arrives(site):
    bounce = (CASES / "own-bounce.eml").read_bytes()
    forged = [bounce.replace(b"91b7", b"%d" % n).replace(b"50c1", b"%d" % n) for n in range(4)]
    site.send((CASES / "sent.eml").read_bytes(), "ann@bigmail.example")
    site.mark([site.deliver(raw, sender="") for raw in forged[:3]], "spam")
    only_quoting = bounce.replace(b"In-Reply-To", b"X-1").replace(b"References", b"X-2")
    for raw in (bounce, only_quoting):
        for client in (OWN, ELSEWHERE):
            assert site.outcome(raw, client, sender="") == ("ham", "reply")
    assert site.outcome(forged[3], sender="") == ("spam", "marked")
    assert site.outcome(bounce, to=CAROL, sender="")[1] != "reply"


def bounce(text, address, server, **headers):
    wording = "We could not deliver your message: there is no such mailbox at this server."
    headers |= {"X_Failed_Recipients": address, "sender": f"mailer-daemon@{server}"}
    return message(f"{wording}\n\n{text}", "Delivery failed", **headers)


@pytest.mark.parametrize(("to", "most"), [(CLUB, -4), ("sales-dev@club.example", 5)])
def test_a_bounce_arrives_however_many_the_administrator_has_called_spam(site, to, most):
    site.write(to)
    site.model.teach(Vote(bounce(f"n{n}", f"{n}@x.test", f"{n}.test"), "spam") for n in range(60))
    assert site.outcome(bounce("", to, "host.test"), sender="") == ("spam", "model")
    own = site.judge(bounce("", to, "host.test", **CITING), sender="").decision.result
    assert (own.reason, own.score < most) == ("reply", True)


@pytest.mark.parametrize("junked", [0, 3])
def test_spam_that_poses_as_the_bounce_of_a_letter_is_judged_by_its_content(site, junked):
    """The letter may have gone to a list that nothing shows to be one."""
    site.write(BANK)
    site.mark([bounce(f"n{n}", "a@x.test", "x.test") for n in range(junked)], "spam", CAROL)
    for server, client in (("bank.example", ELSEWHERE), ("firm.example", OWN)):
        raw = spam(1000, sender=f"mailer-daemon@{server}", X_Failed_Recipients=BANK, **CITING)
        assert site.outcome(raw, client, sender="")[0] == "spam"
    site.mark([site.deliver(raw, sender="")], "ham")
    assert site.outcome(raw, sender="") == ("ham", "marked")
    raw = spam(1001, sender="mailer-daemon@bank.example", X_Failed_Recipients=BANK, **CITING)
    from_its_server = checked(raw, "pass")
    assert site.outcome(from_its_server, sender="") == ("ham", "reply")


@pytest.mark.parametrize("sender", [BANK, CLUB])
def test_junking_a_sender_ends_the_trust_in_their_answers(site, sender, monkeypatch):
    site.write(sender)
    assert site.is_answer(spam(1000, sender=sender, **CITING))
    site.mark([site.deliver(spam(1000, sender=sender, **CITING))], "spam")
    for client in (OWN, ELSEWHERE):
        assert site.outcome(spam(1001, sender=sender, **CITING), client)[0] == "spam"
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    site.write(sender)
    assert site.is_answer(spam(1001, sender=sender, **CITING))


@pytest.mark.parametrize("address", [BANK, CLUB])
def test_an_answer_settles_the_verdict_only_if_it_is_verified(site, address):
    """Nothing shows that the address is a list's, whose archive tells everyone the Message-ID."""
    site.write(address)
    citing = spam(1000, sender=address, **CITING)
    assert site.outcome(citing, ELSEWHERE) == ("spam", "model")
    is_verified = site.dns and address == BANK
    assert site.outcome(citing) == (("ham", "reply") if is_verified else ("spam", "model"))


def test_an_unverified_answer_earns_points_wherever_it_comes_from(site):
    site.keep([site.deliver(ham(1000, sender=CLUB))])
    site.mark([site.deliver(ham(1001), ELSEWHERE)], "spam")
    for address in (CLUB, CAROL):
        site.write(address)
        answer = ham(1001, sender=address, **CITING)
        assert site.trust(answer, ELSEWHERE) == history.WRITTEN_TO_POINTS


def test_an_unverified_answer_loses_nothing_of_a_rescue(site):
    site.write(CLUB)
    site.mark([site.deliver(spam(1000, sender=CLUB))], "ham")
    assert site.trust(spam(1001, sender=CLUB, **CITING)) == history.RESCUED_POINTS


def test_a_failed_forgery_harms_no_correspondent(site):
    site.write(BOSS)
    site.write("ann@firm.example")
    forgeries = [checked(spam(n, sender=BOSS, **CITING), "fail") for n in (1000, 1001)]
    site.mark([site.deliver(raw, ELSEWHERE) for raw in forgeries], "spam")
    for sender in (BOSS, "ann@firm.example"):
        assert site.is_answer(spam(1002, sender=sender, **CITING))
        assert site.trust(spam(1002, sender=sender)) < 0


@pytest.mark.parametrize(("sender", "shows_where"), [(BANK, True), (BANK, False), (CLUB, True)])
def test_mail_that_was_junked_before_it_could_be_verified_ends_the_trust_too(
    site, sender, shows_where
):
    site.write(sender)
    unchecked = spam(1000, sender=sender, **CITING)
    site.mark([received(unchecked, OWN) if shows_where else unchecked], "spam")
    again = checked(spam(1001, sender=sender, **CITING), "pass")
    assert site.outcome(again)[0] == "spam"
    # It may have been a forgery, so it settles nothing.
    assert site.trust(again) == (history.JUNKED_POINTS if shows_where else history.DOUBTED_POINTS)
    assert site.outcome(checked(ham(1001, sender=sender), "pass")) == ("ham", "model")


def test_an_unchecked_forgery_from_elsewhere_does_not_harm_a_verified_correspondent(site):
    site.write(BANK)
    site.mark([received(spam(1000, sender=BANK, **CITING), ELSEWHERE)], "spam")
    assert site.outcome(checked(spam(1001, sender=BANK, **CITING), "pass")) == ("ham", "reply")


@pytest.mark.parametrize("address", [TALK, "chess-users@club.example", "go@googlegroups.com"])
def test_a_post_to_a_lists_address_is_no_private_letter(site, address):
    site.write(address)
    bounce = spam(1000, sender="mailer-daemon@club.example", X_Failed_Recipients=address, **CITING)
    for raw in (spam(1000, sender=address, **CITING), bounce):
        assert site.trust(raw) == site.trust(raw, ELSEWHERE) == 0


@pytest.mark.parametrize(
    "headers",
    [
        {"List_Post": f"<mailto:{BANK}>"},
        {"List_Id": "<info.bank.example>"},
        {"List_Id": "<4711.host.example>", "To": BANK},
        {"Precedence": "list", "To": BANK},
    ],
)
def test_a_list_with_any_address_is_known_by_its_posts(site, headers):
    site.write(BANK)
    assert site.trust(spam(1000, sender=BANK, **CITING, **headers)) == 0


def test_through_a_list_a_correspondent_is_still_one_but_gives_no_private_answer(site):
    site.write(CLUB)
    assert site.trust(spam(1000, sender=CLUB, **CITING, **LIST)) == history.WRITTEN_TO_POINTS
    assert site.is_answer(spam(1000, sender=CLUB, Precedence="bulk", **CITING))


@pytest.mark.parametrize("address", [BOSS, CLUB])
def test_kept_mail_that_calls_a_person_a_list_does_not_harm_their_answers(site, address):
    site.write(address)
    site.keep([site.deliver(ham(1000, List_Post=f"<mailto:{address}>"), ELSEWHERE)])
    assert site.is_answer(spam(1000, sender=address, **CITING))


def test_a_letter_from_a_shared_address_with_a_copy_to_oneself_makes_a_correspondent(site):
    site.write(CLUB, sender="info@example.com", Cc=BOB)
    assert site.is_answer(spam(1000, sender=CLUB, **CITING))


def results(raw, text):
    """As the site's gateway reports them, which count while DNS is off."""
    return f"Authentication-Results: mx.test; {text}\n".encode() + raw


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("bank.example", "dmarc=fail header.from=bank.example"),
        ("hard.example", "spf=fail smtp.mailfrom=hard.example"),
        ("soft.example", "spf=softfail smtp.mailfrom=soft.example"),
    ],
)
def test_a_forgery_of_an_allowed_domain_is_judged_by_its_content(site, name, theirs):
    site.model.lists.add([parse_entry("allow", f"@{name}")])
    sender, claim = f"sales@{name}", b"Received-SPF: pass\n"
    assert site.outcome(spam(1000, sender=sender)) == ("ham", "allowed")
    forged = results(claim + spam(1000, sender=sender), theirs)
    for envelope in (sender, "eve@gmail.com", "", f"SRS0=a=b={name}=sales@relay.example"):
        assert site.outcome(forged, ELSEWHERE, sender=envelope) == ("spam", "model")
    forwarded = results(ham(1000, sender=sender), theirs)
    assert site.outcome(forwarded, ELSEWHERE) == ("ham", "model")
    assert site.trust(forwarded, ELSEWHERE) == 0


def test_allowing_covers_mail_that_its_domain_does_not_disown(site):
    site.model.lists.add(parse_entry("allow", one) for one in ("@soft.example", CLUB))
    offer = spam(1000, sender="sales@soft.example")
    assert site.outcome(offer, sender="bounces@mailer.example") == ("ham", "allowed")
    assert site.outcome(signed(offer, "soft.example"), ELSEWHERE) == ("ham", "allowed")
    assert site.outcome(spam(1000, sender=CLUB), ELSEWHERE) == ("ham", "allowed")
    below = site.outcome(spam(1000, sender="sales@new.soft.example"), ELSEWHERE)
    assert below == (("spam", "model") if site.dns else ("ham", "allowed"))


def test_a_mail_servers_unsigned_bounce_gets_no_points_for_dmarc(site):
    def points(author, envelope):
        raw = checked(ham(1000, sender=author), "fail")
        steps = site.judge(raw, ELSEWHERE, sender=envelope).decision.steps
        return sum(step.points for step in steps if step.name == "dmarc")

    assert points("mailer-daemon@bank.example", "") == points("postmaster@bank.example", "") == 0
    assert points(BANK, "") == points("postmaster@bank.example", BANK) == 4


def test_a_relay_inside_the_provider_of_fetched_mail_is_no_client(site):
    relay = b"Received: from in1 (in1.isp.example [198.51.100.7])\n\tby %b with ESMTP id 2\n"
    for server, found in ((b"store.isp.example", "unknown"), (b"mx.test", "failed")):
        raw = f"Return-Path: <{BANK}>\n".encode() + relay % server + ham(1000, sender=BANK)
        message = site.judge_as_it_is(raw, Envelope([BOB])).message
        assert message.identity == (found if site.dns else "unknown")


@pytest.mark.parametrize(
    "headers",
    [
        {"sender": "offers@example.net", "Resent_From": BOB},
        {"sender": "offers@example.net", "Cc": BOB},
        {"X_Auto_Response_Suppress": "All"},
    ],
    ids=["redirected", "redirected without a trace", "automatic"],
)
def test_only_a_users_own_letter_makes_correspondents(site, headers):
    site.write(CLUB, **headers)
    assert not site.model.tables.current().in_use


def test_a_login_cannot_give_a_colleague_correspondents(site):
    site.write(CLUB, sender=CAROL)
    assert site.trust(spam(1000, sender=CLUB, **CITING), to=CAROL) == 0
    assert site.is_answer(spam(1000, sender=CLUB, **CITING))


@pytest.mark.parametrize("allow_tell", [False, True])
def test_spamd_clients_neither_plant_nor_find_correspondents(site, allow_tell):
    site.write(CLUB)
    letters = []
    with Listening("spamd", allow_tell=allow_tell) as spamd:
        spamd.backend.remember = letters.append
        spamd.backend.checker = site.dns and Checker(site.dns)
        spamd.backend.decider.tables = site.model.tables.index()
        ask(spamd.port, request("CHECK", logged_in(message(sender=BOB, To=BANK))))
        answers = {
            ask(spamd.port, request("CHECK", message("9 points", sender=one), f"User: {BOB}"))
            for one in (CLUB, "other@club.example")
        }
    assert (len(letters), len(answers)) == ((1, 2) if allow_tell else (0, 1))


def test_each_user_has_a_cap(site, monkeypatch):
    monkeypatch.setattr(correspondents, "MAX_ROWS", 1000)
    site.send(message(sender=CAROL, To=CLUB), CLUB, login=CAROL)
    for number in range(12):
        site.send(message(sender=BOB, To=None), *(f"a@{number}x{n}.example" for n in range(100)))
    sql = "SELECT user_id, count(*) FROM correspondents GROUP BY user_id"
    assert dict(site.model._database.query(sql)) == {BOB: 1000, CAROL: 2}


def test_past_the_cap_the_oldest_correspondents_go(model, monkeypatch):
    monkeypatch.setattr(correspondents, "MAX_ROWS", 2)
    for age, to in ((2, CLUB), (1, BANK)):
        letter = read_letter(message(sender=BOB, To=to), sent_at=time.time() - age)
        model.correspondents.remember([letter])
    last_steps = [model.decide(ham(1, sender=s), Envelope([BOB])).steps[-1] for s in (CLUB, BANK)]
    assert [step.name for step in last_steps] == ["model", "record"]


@pytest.mark.parametrize("pattern", [TALK, "<Talk.lists.example>", "@lists.example"])
@pytest.mark.parametrize("header", LIST)
def test_a_list_is_blocked_by_its_id_or_its_address(site, pattern, header):
    site.model.lists.add([parse_entry("block", pattern, BOB)])
    post = ham(1000, sender=CLUB, **{header: LIST[header]})
    assert site.outcome(post) == ("spam", "blocked")
    assert site.outcome(post, to=CAROL) == site.outcome(ham(1000, sender=CLUB)) == ("ham", "model")


def test_only_a_verified_list_is_allowed(site):
    entries = [("allow", TALK), ("block", CLUB), ("allow", "ann@gmail.com")]
    site.model.lists.add(parse_entry(*entry) for entry in entries)
    # The list has changed the post, so its author fails.
    post = spam(1000, sender=BOSS, **LIST)
    for raw, client in ((post, OWN), (signed(post, "lists.example"), ELSEWHERE)):
        outcome = site.outcome(raw, client, sender="talk-bounces@lists.example")
        assert outcome == (("ham", "allowed") if site.dns else ("spam", "model"))
    forged = site.judge(signed(post, "bank.example"), ELSEWHERE).decision
    assert forged.result.verdict == "spam"
    assert "does not cover a list that is not verified" in forged.steps[-1].text
    assert site.outcome(ham(1000, sender=CLUB, **LIST), sender=TALK) == ("spam", "blocked")
    posing = spam(1000, sender="eve@gmail.com", List_Post="<mailto:ann@gmail.com>")
    assert site.outcome(posing) == ("spam", "model")


def test_a_junked_phishing_copy_does_not_tag_the_verified_original(site):
    site.mark([site.deliver(ham(1000, sender="bank@bank-login.example"), ELSEWHERE)], "spam")
    original = ham(1000, sender=BANK)
    assert site.model.classify(original, BOB).reason == "marked"
    assert site.model.classify(checked(original, "pass"), BOB).verdict == "ham"


def test_a_user_in_an_international_domain_has_correspondents(site):
    user = "bob@bücher.example"
    site.send(message(sender=user, To=BOSS, Message_ID="<1@example.com>"), BOSS, login=user)
    assert site.is_answer(spam(1000, sender=BOSS, **CITING), to=user)
    assert site.trust(spam(1000, sender=BOSS), to=user) <= history.WRITTEN_TO_POINTS
