import json

import pytest

from harness.cli import run
from harness.mail import checked, ham, spam
from nbfilter import config
from nbfilter.decide.settings import Policies
from nbfilter.errors import ConfigError
from nbfilter.settings import Thresholds


@pytest.fixture
def nb(model_path):
    return lambda *args, **kwargs: run("--db", model_path, *args, **kwargs)


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "n.toml").write_text(text)
        return config.load(tmp_path / "n.toml", {})

    return loaded


def test_policies_apply_key_by_key_and_are_printed(load, tmp_path):
    text = """
        site = {authserv_ids = ["MX.test"]}
        serve = {subject_tag = "[SPAM]"}
        rule = [{header = "A", contains = "b", points = 1}]
        policy = [
            {recipient = "Bob+x@eu.example.org", subject_tag = "", unsure = 0},
            {recipient = "@eu.example.org", tag = 20},
            {recipient = "@example.org", tag = 4, keep_in_inbox = true},
        ]
    """
    settings = load(text)
    policies = Policies(settings.thresholds, settings.rulebook)
    assert policies.of("bob@eu.example.org")[:3] == (Thresholds(0, 20, 20), "", True)
    assert policies.of("ann@example.org")[:3] == (Thresholds(tag=4), "[SPAM]", True)
    assert policies.of("ann@myexample.org")[:3] == (Thresholds(), "[SPAM]", False)
    assert settings.model.authserv_ids == ("mx.test",)
    assert load(run("--config", tmp_path / "n.toml", "config").stdout) == settings


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('policy = [{recipient = "example.org"}]', "'example.org' is not a pattern"),
        ('policy = [{recipient = "@a.org", reject = 1}]', "policy for @a.org"),
        ('policy = [{recipient = "@a.org", tag = nan}]', "policy for @a.org"),
        ('policy = [{recipient = "@a.org", subject_tag = "Hi"}]', "policy for @a.org"),
        ('serve = {subject_tag = "[Werbung]"}', "subject_tag must be the word SPAM or JUNK"),
        ('policy = [{recipient = "@a.org"}, {recipient = "@A.org"}]', "two policies for @a.org"),
        ('policy = [{recipient = "@a.org", tagg = 1}]', "tagg.*policy\\[0\\]"),
        ('rule = [{header = "X-Good", contains = "yes", points = -5}]', "X-Good.*can only add"),
        ('rule = [{header = "X-Bad:", contains = "yes", points = 1}]', "'X-Bad:'"),
        ('rule = [{header = "X-Bad", contains = " ", points = 1}]', "X-Bad"),
        ('site = {authserv_ids = ["*.example.org"]}', "is no authserv-id"),
        ('model = {authserv_ids = ["mx"]}', "belongs in \\[site\\]"),
    ],
)
def test_a_bad_setting_is_named(load, text, named):
    with pytest.raises(ConfigError, match=named):
        load(text)


def test_the_list_verbs(nb):
    def listed():
        rows = map(json.loads, nb("lists", "--json").stdout.splitlines())
        return [(row["list"], row["pattern"], row["user"]) for row in rows]

    saved = "\ufeff# Partners\r\n@Bücher.example\r\n\r\n <Ann@example.net> \r\n".encode()
    assert nb("allow", "-", input=saved).stdout.count("Added") == 2
    assert nb("allow", "ann@example.net").stdout.startswith("Already there")
    assert nb("block", "ann@example.net").stdout.startswith("Moved")
    nb("block", "@example.net", "--user", "Bob+x@example.com")
    assert listed() == [
        ("allow", "@xn--bcher-kva.example", None),
        ("block", "ann@example.net", None),
        ("block", "@example.net", "bob@example.com"),
    ]
    assert nb("classify", "-", input=spam(1000, sender="a@bücher.example")).stdout.startswith("ham")
    absent = nb("allow", "ann@example.net", "--remove")
    assert absent.exit_code == 1 and "no entry to allow ann@example.net" in absent.stderr
    assert nb("block", "ann@example.net", "--remove").exit_code == 0
    assert nb("classify", "-", input=ham(1000, sender="ann@example.net")).stdout.startswith("ham")
    assert len(listed()) == len(nb("lists").stdout.splitlines()) == 2


@pytest.mark.parametrize(
    "bad", ["example.org", "*@example.org", "@", "a@", "a b@c.org", "@a..org", ""]
)
def test_a_bad_pattern_is_named_and_nothing_is_added(nb, bad):
    result = nb("allow", "@good.example", bad)
    assert result.exit_code == 1 and f"{bad!r} is not a pattern" in result.stderr
    assert nb("allow", "@good.example", "--user", "a b").exit_code == 1
    assert nb("allow", "@good.example", "--user", "").exit_code == 2
    assert nb("lists").stdout == ""


def test_doctor_does_not_suggest_a_server_that_checked_little_mail(nb, model, monkeypatch):
    for number in range(1000, 1003):
        model.learn(checked(checked(ham(number), "pass", "relay.example"), "pass"), "ham")
    model.learn(checked(spam(1000), "pass", "evil.example"), "spam")
    assert "authserv_ids" not in nb("doctor").stdout
    monkeypatch.setenv("NBFILTER_SITE_AUTHSERV_IDS", "mx.test")
    assert "3 recently learned messages were checked by mx.test" in nb("doctor").stdout


@pytest.mark.parametrize("suffix", ["@com", "@CO.uk.", "@github.io", "@any.ck", "@ck", "@рф"])
def test_a_public_suffix_can_be_blocked_but_not_allowed(nb, suffix):
    refused = nb("allow", "@example.org", suffix)
    assert refused.exit_code == 1 and "public suffix" in refused.stderr
    assert not nb("lists").stdout
    assert nb("block", suffix).exit_code == 0
    assert nb("allow", "@localhost", "@example.co.uk", "@www.ck", "ann@gov.uk").exit_code == 0
