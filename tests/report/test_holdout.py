import tracemalloc

from nbfilter.mailboxes.files import Message
from nbfilter.report.evaluation import Holdout, by_date


def dated(label, day, body="hello"):
    date = f"Date: {day} Jan 2024 10:00:00 +0000\n" if day else ""
    return label, Message(f"{label}{day}", f"From: a@example.org\n{date}\n{body}".encode())


def sources(mail):
    return [message.source for _, message in mail]


def test_the_newest_of_each_class_is_held_out_whatever_the_order():
    mail = [dated("ham", day) for day in (28, 21, None, 25)]
    mail += [dated("spam", day) for day in (3, 8, 1, 7, 2, 6, 4, 5)]
    with Holdout(iter(mail), 0.25) as split:
        assert sources(split.newest()) == ["spam7", "spam8", "ham28"]
        assert sources(split.older())[:5] == ["ham21", "hamNone", "ham25", "spam3", "spam1"]
        assert len(sources(split.older())) == 9


def test_undated_mail_is_split_by_its_order():
    mail = [("ham", Message(str(n), b"Subject: x\n\nhello")) for n in range(10)]
    with Holdout(mail, 0.2) as split:
        assert sources(split.newest()) == ["8", "9"]


def test_by_date_interleaves_the_classes():
    mail = [dated("ham", 3), dated("ham", 1), dated("spam", 4), dated("spam", 2)]
    assert sources(by_date(mail)) == ["ham1", "spam2", "ham3", "spam4"]


def test_memory_does_not_hold_the_mail():
    tracemalloc.start()
    try:
        mail = (dated("ham", 1, f"{n} " + "longish-word " * 500) for n in range(600))
        assert sum(1 for _ in by_date(mail)) == 600
        assert tracemalloc.get_traced_memory()[1] < 600 * 6000 / 4
    finally:
        tracemalloc.stop()
