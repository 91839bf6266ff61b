import gzip
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbfilter
from harness.cli import run
from harness.mail import checked, ham, message, spam
from nbfilter.bayes import domains
from nbfilter.bayes.directory import Directory
from nbfilter.config import load
from nbfilter.decide import scorer
from nbfilter.errors import ConfigError
from nbfilter.learn import standing
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.settings import ModelSettings
from nbfilter.setup import checks as doctor
from nbfilter.setup.checks import examine_domains
from nbfilter.values import Envelope, Selection, Vote

SETTINGS = ModelSettings(authserv_ids=("mx.test",))
KNOWN = "paypal.com", "ebay.com", "ikea.com", "etsy.com"
NEW = "marsh-plumbing-4471.com"
# Unlike the addresses of the lessons, so that the header itself says nothing.
STRANGER = "orders@marshqqplumbing"
ENDINGS = st.sampled_from(["com", "co.uk", "xn--p1ai"])
LETTER = "Nic nie wiem o tym."
PITCHES = [" ".join(spam(1000).decode().split()[-count:]) for count in range(5, 60, 3)]


def sent(raw, sender, *hosts, signed=False):
    signature = f"DKIM-Signature: v=1; d={sender.partition('@')[2]}; b=x\n" * signed
    links = "".join(f"https://{host}/a\n" for host in hosts)
    return f"{signature}From: {sender}\n".encode() + raw + links.encode()


def letter(sender, *hosts, text=LETTER, signed=False):
    return sent(message(text, subject=None, sender=None, To=None), sender, *hosts, signed=signed)


def votes(unknown_in_four):
    """Spam comes from unknown domains and links to others. Nothing was checked."""
    for n in range(40):
        domain = f"good-4471-{n}.com" if n % 4 < unknown_in_four else KNOWN[n % 4]
        yield Vote(sent(ham(n, sender=None), f"a{n}@{domain}", KNOWN[n % 3], signed=True), "ham")
        yield Vote(sent(spam(n, sender=None), f"a@s{n}-4471.com", f"l{n}-4471.com"), "spam")


@cache
def site(unknown_in_four):
    model = nbfilter.Model.scratch(SETTINGS)
    model.teach(votes(unknown_in_four))
    return model


@pytest.fixture
def family():
    return site(1)


def points(model, raw):
    return sum(clue.points for clue in model.explain(raw).clues if clue.field == "standing")


def words(raw):
    return Directory(domains.public_list()).standing(read_excerpt(raw), SETTINGS.authserv_ids)


@pytest.mark.parametrize(
    ("raw", "word"),
    [
        (letter("a@gmail.com"), "free"),
        (checked(letter("support@anyone.zendesk.com"), "pass"), "free"),
        (checked(letter("billing@zendesk.com"), "pass"), "verified"),
        (letter(f"a@{NEW}"), "unknown"),
        (letter("a@marsh-plumbing-4471.co.uk"), "unknown"),
        (letter("a@marsh-plumbing-4471.shop"), "unusual"),
        (letter(f"a@paypal.com.{NEW}"), "unknown"),
        (letter(f'"a@paypal.com" <a@{NEW}>'), "unknown"),
        (letter("nobody"), "unknown"),
        (letter("a@Mail.PayPal.com"), "unsigned"),
        (letter("a@mail.paypal.com", signed=True), "signed"),
        (checked(letter("a@paypal.com"), "pass"), "verified"),
        (checked(letter("a@paypal.com"), "pass", "other.test"), "unsigned"),
        (checked(letter("a@paypal.com", signed=True), "none"), "unverified"),
        (checked(letter("a@paypal.com", signed=True), "fail"), "failed"),
    ],
)
def test_the_word_for_the_sender(raw, word):
    assert words(raw).sender == word


@pytest.mark.parametrize(
    ("hosts", "word"),
    [
        ("", "none"),
        ("www.w3.org fonts.googleapis.com", "none"),
        ("www.ebay.com google.com", "known"),
        ("ebay.com other-4471.com", "mixed"),
        ("ebay.com bit.ly", "mixed"),
        (f"www.{NEW}", "own"),
        (f"{NEW} other-4471.com www.w3.org", "unknown"),
        ("192.0.2.1", "unknown"),
        ("bit.ly other-4471.com", "unknown"),
        ("bit.ly sites.google.com storage.googleapis.com a.s3.amazonaws.com a.weebly.com", "open"),
    ],
)
def test_the_word_for_the_links(hosts, word):
    assert words(letter(f"a@{NEW}", *hosts.split())).links == word


def test_an_unknown_domain_tips_doubtful_mail(family):
    def verdicts(text):
        raws = (letter(f"a@{name}", name, "qqzz.de", text=text) for name in ("zoom.us", "zqqm.us"))
        return [family.classify(raw).verdict for raw in raws]

    assert ["unsure", "spam"] in map(verdicts, PITCHES)


@pytest.mark.parametrize("ending", ["com", "shop"])
def test_being_unknown_tags_nothing_by_itself(family, ending):
    raw = letter(f"{STRANGER}.{ending}", "other.qq4471.de")
    assert points(family, raw) > 3
    assert family.classify(raw).verdict != "spam"


def test_being_unknown_tags_no_letter_in_a_script_that_only_spam_has_had():
    greek = "κερδίστε χρήματα τώρα με την προσφορά μας σήμερα για όλους"
    junk = (letter(f"a@g{n}-4471.com", f"h{n}-4471.com", text=f"{greek} {n}") for n in range(20))
    with nbfilter.Model.scratch() as model:
        model.teach([*votes(1), *(Vote(raw, "spam") for raw in junk)])
        raw = letter("x@zo.qqzz.gr", "qqzy.gr", text="σας στέλνω σήμερα την προσφορά μας")
        assert points(model, raw) > 0
        assert model.classify(raw).verdict != "spam"


def test_being_unknown_helps_to_refuse_nothing(family):
    raws = [letter(f"a@{NEW}", "other-4471.com", text=text) for text in PITCHES]
    results = [family.classify(raw) for raw in raws]
    assert any(result.score >= 15 and not result.rejectable for result in results)


def test_a_friend_at_a_free_provider_is_not_blamed(family):
    assert points(family, letter("friend@gmail.com")) == 0


def test_only_a_verified_sender_gains(family):
    raw = letter("a@booking.com", "booking.com", signed=True)
    assert -3.2 < points(family, checked(raw, "pass")) < -1
    assert [points(family, one) for one in (raw, checked(raw, "none"))] == [0, 0]
    assert points(family, checked(raw, "fail")) == 0


def test_a_faked_signature_changes_nothing(family):
    plain, signed = (letter("a@booking.com", "other-4471.com", signed=s) for s in (False, True))
    assert points(family, plain) == points(family, signed)


@pytest.mark.parametrize("domain", ["booking.com", "good-4471-0.com"])
def test_a_forgery_is_no_better_than_an_unknown_sender(family, domain):
    forged = checked(letter(f"a@{domain}", "other-4471.com"), "fail")
    assert points(family, forged) > 3


@pytest.mark.parametrize("hosts", [(), (NEW,), ("other-4471.com",)])
def test_where_good_mail_is_from_unknown_domains_a_newcomer_is_not_blamed(hosts):
    assert points(site(3), letter(f"a@{NEW}", *hosts)) == 0


def test_a_domain_is_known_while_people_keep_its_mail():
    raw = letter(f"b@{NEW}", NEW)
    with nbfilter.Model.scratch() as model:
        model.teach(votes(1))
        before = model.classify(raw), points(model, letter("c@qq4471.com", NEW))
        model.mark(letter(f"a@{NEW}", text="The tap is mended."), "ham", "bob@example.com")
        assert points(model, raw) == points(model, letter("c@qq4471.com", NEW)) == 0
        assert "is known here" in model.decide(raw, Envelope()).steps[0].text
        model.undo(Selection(user="bob@example.com"))
        assert (model.classify(raw), points(model, letter("c@qq4471.com", NEW))) == before
        assert before[1] > 3


def test_it_is_said_in_words_and_adds_up(family):
    raw = letter(f"{STRANGER}.com", "other.qq4471.de")
    result, clues = family.explain(raw)
    said = [
        "the sender's domain is not well known",
        "none of its links goes to a well-known domain",
    ]
    assert {clue.text for clue in clues if clue.field == "standing"} == set(said)
    assert all(text in family.decide(raw, Envelope()).steps[0].text for text in said)
    [start] = [clue.points for clue in clues if clue.field == "(start)"]
    assert start == pytest.approx(family.classify(b"\n").score, abs=0.1)
    assert sum(clue.points for clue in clues) == pytest.approx(result.score)


def test_the_order_of_the_votes_leaves_no_trace(family):
    with nbfilter.Model.scratch(SETTINGS) as other:
        other.teach(list(votes(1))[::-1])
        assert other.scorer().snapshot.findings == family.scorer().snapshot.findings


def test_a_named_list_is_followed_as_it_changes(tmp_path, empty_model_path, monkeypatch):
    (listed := tmp_path / "list.csv").write_text(f"origin,rank\nhttps://www.{NEW},1000\n")
    (config := tmp_path / "config.toml").write_text('[model]\nknown_domains = "list.csv"\n')
    raw = letter(f"a@{NEW}", NEW, "other-4471.com")
    with nbfilter.open(empty_model_path) as model:

        def sender():
            model.tidy()
            assert model.fit()
            return "unknown" if points(model, raw) else "known"

        model.teach(votes(1), fit=False)
        assert sender() == "unknown"
        assert run("--config", config, "--db", empty_model_path, "retrain").exit_code == 0
        with monkeypatch.context() as patch:
            patch.delattr(standing, "read_list")  # It is boiled down once.
            model.teach([Vote(ham(500), "ham")], fit=False)
            assert sender() == "known"
        listed.write_bytes(gzip.compress(NEW.encode())[:-6])
        assert sender() == "unknown"
        assert "is damaged" in doctor.examine_domains(str(listed)).text
        listed.write_bytes(gzip.compress(NEW.encode()))
        assert sender() == "known"
        listed.unlink()
        assert sender() == "unknown"
        assert doctor.examine_domains(str(listed)).state == "warn"


def test_without_the_public_list_only_this_view_is_lost(family, monkeypatch):
    for module in scorer, standing, doctor:
        monkeypatch.setattr(module, "public_list", lambda: None)
    raw = letter("a@booking.com", "booking.com", text=spam(1000).decode())
    with nbfilter.Model.scratch() as model:
        model.teach(votes(1))
        assert model.classify(raw).verdict == "spam"
        assert points(model, letter(f"a@{NEW}", "other-4471.com")) == 0
    assert doctor.examine_domains("").state == "warn"


def test_damage_to_the_public_list_is_noticed(tmp_path):
    whole, path = domains.dump_public([b"www.a.example"], [b"b.example"]), tmp_path / "list"
    assert domains.load_public(path) is None
    for damaged in b"", bytes(4), whole[:-1], whole[:9] + b"?" + whole[10:]:
        path.write_bytes(damaged)
        assert domains.load_public(path) is None
    path.write_bytes(whole)
    known, open_hosts, _ = domains.load_public(path)
    assert (b"a.example" in known, b"b.example" in known) == (True, False)
    assert open_hosts == {b"b.example"}


@given(
    st.lists(st.builds("{}a.{}".format, st.text("ab0-", max_size=9), ENDINGS), min_size=1),
    st.sampled_from(["{}", "7,{}", "https://{}:8443,1000", '  "{}",', '"7","{}"', "{}. # note"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_lists_are_read_in_their_usual_forms(tmp_path_factory, hosts, form, newline, encoding):
    lines = [*(form.format(host.upper()) for host in hosts), "# from example.org", "origin,rank"]
    (path := tmp_path_factory.getbasetemp() / "list").write_text(newline.join(lines), encoding)
    assert domains.read_list(str(path)) == [host.encode() for host in hosts]


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"PK\3\4\0\na.example\n"])
def test_what_is_no_list_is_refused(tmp_path, content):
    (path := tmp_path / "list").write_bytes(content)
    with pytest.raises(ConfigError, match="is no text with a domain on each line"):
        domains.read_list(str(path))


def test_doctor_warns_of_a_named_list_that_is_missing(tmp_path):
    (config := tmp_path / "config.toml").write_text('[model]\nknown_domains = "gone.csv"\n')
    found = examine_domains(load(config, {}).model.known_domains)
    assert "gone.csv cannot be read" in found.text
    assert found.state == "warn"
