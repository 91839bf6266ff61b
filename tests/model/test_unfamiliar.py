"""What a site has seen only in spam, or not at all, must not junk a message by itself."""

import random
from functools import cache

import pytest

from harness.mail import ham, message, spam
from nbfilter import Model
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.settings import ModelSettings
from nbfilter.values import Vote

CODE = "Your code is 482913."
PASSED = "mx.example.com; dkim=pass header.d=example.org; dmarc=pass header.from=example.org"
HOP = "from a (out.mailer.example [8.8.4.4]) by mx.example.com"


def trained(hams, spams):
    model = Model.scratch(ModelSettings(authserv_ids=("mx.example.com",)))
    model.teach([*(Vote(one, "ham") for one in hams), *(Vote(one, "spam") for one in spams)])
    return model


SCRIPTS = {
    "Chinese": (0x4E00, 1500),
    "Korean": (0xAC00, 1500),
    "Thai": (0xE01, 46),
    "Arabic": (0x627, 20),
    "Greek": (0x3B1, 24),
    "Russian": (0x430, 32),
    "Latin": (0x61, 26),
}


@cache
def language(script):
    first, size = SCRIPTS[script]
    letters = [chr(first + n) for n in range(size)]
    return ["".join(random.Random(n).choices(letters, k=2 + n % 4)) for n in range(1500)]


def words(script, number, count=60):
    """All are in one language: the same words are common, in ever new order."""
    weights = [1 / n for n in range(1, 1501)]
    return " ".join(random.Random(number).choices(language(script), weights, k=count))


def letter(script, number):
    return message(words(script, number), words(script, -number, 3), f"sender{number}@example.com")


@pytest.mark.parametrize("script", ["Chinese", "Korean", "Thai", "Arabic", "Greek"])
@pytest.mark.parametrize("russian_ham", [0, 20])
def test_a_script_seen_only_in_spam_tags_copies_of_that_spam_but_no_new_letter(script, russian_ham):
    hams = [*map(ham, range(100)), *(letter("Russian", 50 + n) for n in range(russian_ham))]
    with trained(hams, [*map(spam, range(70)), *(letter(script, n) for n in range(30))]) as model:
        assert "spam" not in {model.classify(letter(script, n)).verdict for n in range(100, 120)}
        assert model.classify(letter(script, 3).replace(b"sender3", b"other")).verdict == "spam"


def test_a_language_seen_only_in_spam_counts_less_except_in_a_copy(monkeypatch):
    spams = [*map(spam, range(70)), *(letter("Latin", n) for n in range(60))]
    new, copy = letter("Latin", 100), letter("Latin", 3).replace(b"sender3", b"other")
    with trained(map(ham, range(100)), spams) as model:
        doubted = [model.classify(raw).score for raw in (new, copy)]
        monkeypatch.setattr("nbfilter.bayes.weights.MOST_DOUBTED", 0)
        assert doubted[0] < model.classify(new).score - 3
        assert doubted[1] == model.classify(copy).score


@pytest.mark.parametrize(
    "header",
    [
        {"Authentication_Results": PASSED},
        {"List_Unsubscribe": "<https://mailer.example/u>", "Received": HOP},
    ],
    ids=["passing check", "route"],
)
def test_a_header_seen_only_in_spam_does_not_tag_a_short_message(header):
    with trained(map(ham, range(100)), (spam(n, **header) for n in range(100))) as model:
        plain, with_header = (model.classify(message(CODE, **more)) for more in ({}, header))
        assert with_header.verdict != "spam"
        if "Authentication_Results" in header:
            assert with_header.score - plain.score < 1


@pytest.mark.parametrize("old", ["ham", "spam"])
def test_what_excerpts_of_release_1_lack_says_nothing(old):
    def stored(make, number):
        excerpt = read_excerpt(make(number, Received=HOP, Authentication_Results=PASSED))
        return excerpt._replace(origin=b"", checks=()) if make.__name__ == old else excerpt

    with trained(*([stored(make, n) for n in range(60)] for make in (ham, spam))) as model:
        routed = message(CODE, Received=HOP, Authentication_Results=PASSED)
        lacking = read_excerpt(routed)._replace(origin=b"", checks=())
        assert model.classify(routed).score == pytest.approx(model.classify(lacking).score)


def test_what_old_and_new_mail_of_one_class_share_is_weighed_among_the_new():
    hams = [read_excerpt(ham(n, Received=HOP)) for n in range(200)]
    hams[20:] = [one._replace(origin=b"") for one in hams[20:]]
    with trained(hams, (spam(n, Received=HOP) for n in range(100))) as model:
        clues = model.explain(message(CODE, Received=HOP)).clues
        [host] = [clue for clue in clues if clue.text == "host:mailer.example"]
        assert host.points == pytest.approx(0, abs=1e-3)


def test_who_sent_it_tells_the_same_text_apart():
    def sent(number, network):
        return ham(number, Received=f"from a (unknown [{network}.{number}]) by mx.example.com")

    hams, spams = (sent(n, "8.8.4") for n in range(80)), (sent(n, "9.9.9") for n in range(80, 160))
    with trained(hams, spams) as model:
        good, bad = (model.classify(sent(200, network)).score for network in ("8.8.4", "9.9.9"))
        assert bad > good + 2


def test_only_the_sites_own_checks_are_features():
    def checks(results):
        clues = model.explain(message(Authentication_Results=results)).clues
        return {clue.text for clue in clues if clue.field == "origin"}

    with trained(map(ham, range(30)), map(spam, range(30))) as model:
        assert checks(PASSED) == {"from:example.org", "verified:example.org"}
        assert checks(PASSED.replace("mx.", "forged.")) == {"from:example.org"}
        assert checks("mx.example.com; dkim=fail") == {"from:example.org", "dkim_fail"}


def test_where_a_script_is_usual_its_spam_is_tagged_though_no_ham_has_those_words():
    def pitch(number):
        vocabulary = sorted(set(words("Russian", 0, 300).split()))
        chosen = random.Random(number).choices(vocabulary[:30], k=40)
        return message(" ".join(f"щ{word[::-1]}ъя" for word in chosen), "скидки", "a@example.com")

    with trained((letter("Russian", n) for n in range(200)), map(pitch, range(50))) as model:
        assert {model.classify(pitch(n)).verdict for n in range(100, 110)} == {"spam"}
        assert "spam" not in {model.classify(letter("Russian", n)).verdict for n in range(300, 320)}
