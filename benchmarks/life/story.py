"""What happens each day. The same seed gives every filter the same mail and the same users."""

from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import Literal, NamedTuple, Protocol

from benchmarks.mail import Mail
from nbfilter.batches import batched
from nbfilter.values import LABELS, Label

A_DAY = 100
CORRECTED = 0.7


class Site(NamedTuple):
    trained: int
    """Messages of each class that the administrator gives it first."""
    users: int
    careless: int = 0
    """Users who move all their mail to Junk."""
    feedback: Literal["mailboxes", "marks", "administrator"] = "mailboxes"


SITES = {
    "untrained": Site(0, 3),
    "one-user": Site(100, 1),
    "careless": Site(100, 10, careless=3),
    "marks": Site(100, 1, feedback="marks"),
    "administrator": Site(100, 1, feedback="administrator"),
}


class Letter(NamedTuple):
    mail: Mail
    user: str


class Filter(Protocol):
    def train(self, mails: Sequence[Mail]) -> None: ...

    def deliver(self, letters: Sequence[Letter]) -> list[Label]:
        """Where each is filed: spam in Junk, ham in the inbox."""

    def follow(self, letters: Sequence[Letter], filed: list[Label], left: list[Label]) -> None:
        """The users have read the day's mail, and left each message as `left` says."""


def spread(mails: Sequence[Mail]) -> list[Mail]:
    """Each class evenly over the whole stream, in its own order."""
    placed = []
    for label in LABELS:
        of_class = [mail for mail in mails if mail.label == label]
        placed += [((n + 0.5) / len(of_class), mail) for n, mail in enumerate(of_class)]
    return [mail for _, mail in sorted(placed, key=lambda pair: pair[0])]


def live(
    filter: Filter, site: Site, mails: Sequence[Mail], seed: int
) -> Counter[tuple[Label, Label]]:
    """Counts true label and folder, for the careful users and the second half of the stream."""
    first = [m for label in LABELS for m in [m for m in mails if m.label == label][: site.trained]]
    if first:
        filter.train(first)
    learned = set(first)
    stream = spread([mail for mail in mails if mail not in learned])
    random = Random(seed)
    users = [f"user{number}@example.test" for number in range(site.users)]
    careless = users[: site.careless]
    counts: Counter[tuple[Label, Label]] = Counter()
    for day, todays in enumerate(batched(stream, A_DAY)):
        letters = [Letter(mail, random.choice(users)) for mail in todays]
        filed, left = filter.deliver(letters), []
        for number, ((mail, user), folder) in enumerate(zip(letters, filed, strict=True)):
            corrects = random.random() < CORRECTED
            left.append("spam" if user in careless else mail.label if corrects else folder)
            if user not in careless and day * A_DAY + number >= len(stream) / 2:
                counts[mail.label, folder] += 1
        filter.follow(letters, filed, left)
    return counts
