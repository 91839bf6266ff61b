"""For mail to an alias, the alias is another name of the user."""

import pytest

import nbfilter
from harness.mail import ham, message, spam
from nbfilter.decide.correspondents import read_letter
from nbfilter.decide.settings import Rulebook, SiteSettings
from tests.decide.test_decide import BOB, keep, last_step, outcome, record_points

ROBERT, SHOP = "robert@example.com", "shop@example.net"


@pytest.fixture
def site(model_path, tmp_path):
    (virtual := tmp_path / "virtual").write_text(f"{ROBERT} {BOB}")
    rulebook = Rulebook(SiteSettings(alias_files=(str(virtual),)))
    with nbfilter.open(model_path, rulebook=rulebook) as model:
        yield model


def test_what_was_marked_under_the_alias_still_holds(site):
    site.mark(spam(1000, sender=SHOP), "ham", ROBERT)
    assert outcome(site, spam(1000, sender=SHOP), ROBERT) == ("pass", "marked")
    assert outcome(site, spam(1001, sender=SHOP), ROBERT) == ("pass", "record")
    site.mark(spam(1000, sender=SHOP), "spam", BOB)
    assert site.classify(spam(1000, sender=SHOP), ROBERT).verdict == "spam"


def test_a_letter_that_was_sent_as_the_alias_may_be_answered(site):
    letter = read_letter(message(sender=ROBERT, To=SHOP, Message_ID="<1@example.com>"))
    site.correspondents.remember([letter])
    answer = spam(1000, sender=SHOP, In_Reply_To="<1@example.com>")
    assert last_step(site, answer, ROBERT) == "reply"


def test_spam_that_claims_to_be_from_the_alias_gains_nothing_from_the_users_own_notes(site):
    keep(site, ham(1000, sender=ROBERT))
    assert record_points(site, spam(1000, sender=ROBERT), ROBERT) == 0
