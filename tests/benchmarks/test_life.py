from pathlib import Path

import pytest

from benchmarks.life import story
from benchmarks.life.filters import FILTERS
from benchmarks.life.story import Site, live
from benchmarks.mail import Mail, save
from harness.mail import ham, spam


class TagsNothing:
    def __init__(self):
        self.trained, self.left = [], []

    def train(self, mails):
        self.trained += mails

    def deliver(self, letters):
        return ["ham"] * len(letters)

    def follow(self, letters, filed, left):
        self.left += zip(letters, left, strict=True)


def test_the_story():
    mails = [Mail("ham" if n < 3100 else "spam", b"%d" % n, Path()) for n in range(4200)]
    filter = TagsNothing()
    counts = live(filter, Site(100, 2, careless=1), mails, seed=0)
    assert filter.trained == mails[:100] + mails[3100:3200]
    assert [letter.mail.label for letter, _ in filter.left[:100]].count("spam") == 25
    careless, careful = (
        [(letter.mail.label, left) for letter, left in filter.left if letter.user[4] == number]
        for number in "01"
    )
    assert {left for _, left in careless} == {"spam"}
    assert ("ham", "spam") not in careful
    assert careful.count(("spam", "spam")) == pytest.approx(0.7 * 500, rel=0.1)
    assert counts.total() == sum(letter.user[4] == "1" for letter, _ in filter.left[2000:])


def test_a_new_server_comes_to_tag_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(story, "A_DAY", 60)
    labelled = [(make.__name__, make(1000 + n)) for make in (ham, spam) for n in range(120)]
    with FILTERS["nbfilter"](Site(0, 3), tmp_path) as filter:
        counts = live(filter, Site(0, 3), save(labelled, tmp_path / "mail"), seed=0)
    assert counts["ham", "ham"] == 60
    assert counts["spam", "spam"] > 50
