"""Labelled mail for evaluations, on which the `model_path` fixture's model makes known mistakes."""

from email.utils import formatdate

from harness.mail import ham, spam

START = 1_700_000_000

# tp 38, fp 1, fn 2, tn 59
HAM = [*map(ham, range(1000, 1059)), spam(2000)]
SPAM = [*map(spam, range(1000, 1038)), ham(2000), ham(2001)]


def dated(make, numbers, start=START):
    """One message an hour."""
    return [make(n, Date=formatdate(start + 3600 * hour)) for hour, n in enumerate(numbers)]
