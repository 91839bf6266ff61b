"""python -m benchmarks.accuracy.standing SPAM_INDEX KINDS_FOLDER TEXTS_INDEX

What the sender's standing changes. No corpus has today's ham and spam from one mailbox, so the
sites here are stand-ins: real texts, with made-up senders.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import click
import msgspec

from benchmarks import mail
from benchmarks.accuracy.kinds import bare
from benchmarks.markdown import print_head, print_row
from harness.letters import letters
from nbfilter.bayes.directory import Directory, Standing
from nbfilter.bayes.domains import public_list
from nbfilter.bayes.standing import StandingView
from nbfilter.decide.scorer import Scorer
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mailboxes.files import Reader
from nbfilter.model import Model
from nbfilter.values import LABELS, Excerpt, Label, Vote

SEEDS = range(5)
LIFE, FIT_EVERY = 500, 25
GOOD_KINDS = "accounts", "marketing", "outages", "parcels"
KNOWN = "amazon.com paypal.com ebay.com ups.com booking.com ikea.com etsy.com nytimes.com".split()  # noqa: SIM905

# In per cent. One family's mail had these shares of known senders, and of links that all go to
# unknown domains. The other shares are guesses.
FAMILY = {"signed": 66, "unsigned": 6, "free": 3, "unknown": 25}
FAMILY_SPAM = {"unsigned": 2, "free": 4, "unknown": 94}
CLUB = {"signed": 15, "free": 10, "unknown": 75}
LINKS_OF_KNOWN = {"known": 30, "mixed": 65, "none": 5}
LINKS_OF_OTHERS = {"known": 13, "mixed": 55, "none": 25, "own": 5, "unknown": 2}
LINKS_OF_SPAM = {"known": 3, "mixed": 18, "none": 5, "own": 37, "unknown": 37}
LINKS_OF_LETTERS = "none", "own", "unknown"

Labelled = tuple[Label, Excerpt]


def draw(random: Random, shares: dict[str, int]) -> str:
    return random.choices(list(shares), list(shares.values()))[0]


def unknown_domain(random: Random) -> str:
    return "".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=11)) + ".com"


def sent_by(random: Random, kind: str, excerpt: Excerpt, links: str | None = None) -> Excerpt:
    """With a made-up sender of this kind and, if `links` is given, made-up links."""
    own = {"free": "gmail.com", "unknown": unknown_domain(random)}.get(kind, random.choice(KNOWN))
    if links is not None:
        hosts = [random.choice(KNOWN)] * (links in ("known", "mixed"))
        hosts += [unknown_domain(random)] * (links in ("unknown", "mixed"))
        hosts += [own] * (links == "own")
        excerpt = excerpt._replace(links=" ".join(hosts).encode())
    return excerpt._replace(
        sender=f"{random.getrandbits(32):x}@{own}",
        origin=excerpt.origin + f" signer:{own}".encode() * (kind == "signed"),
    )


def of_family(random: Random, label: Label, excerpt: Excerpt) -> Labelled:
    kind = draw(random, FAMILY if label == "ham" else FAMILY_SPAM)
    of_ham = LINKS_OF_KNOWN if "signed" in kind else LINKS_OF_OTHERS
    links = draw(random, of_ham if label == "ham" else LINKS_OF_SPAM)
    return label, sent_by(random, kind, excerpt, links)


def tagged(model: Model, excerpts: Sequence[Excerpt]) -> Iterator[tuple[str, int]]:
    """Without the view, and with it."""
    snapshot = model.scorer().snapshot
    findings = msgspec.structs.replace(snapshot.findings, standing=StandingView())
    for name, one in ("without", snapshot._replace(findings=findings)), ("with", snapshot):
        scorer = Scorer(one, model.settings)
        scores = [scorer.scores([excerpt])[0].points for excerpt in excerpts]
        yield name, 0 if scorer.not_ready_reason else sum(score >= 5 for score in scores)


def life(mails: Sequence[Labelled]) -> Counter[tuple[Label, str]]:
    """From no training, each message is judged and then learned. The second half is counted."""
    counts: Counter[tuple[Label, str]] = Counter()
    with Model.scratch() as model:
        model.teach(Vote(excerpt, label) for label, excerpt in mails[: LIFE // 2])
        for at in range(LIFE // 2, LIFE, FIT_EVERY):
            batch = mails[at : at + FIT_EVERY]
            for label in LABELS:
                own = [excerpt for its, excerpt in batch if its == label]
                counts[label, "all"] += len(own)
                counts.update({(label, name): count for name, count in tagged(model, own)})
            model.teach(Vote(excerpt, label) for label, excerpt in batch)
    return counts


def print_words(spam: Sequence[Excerpt]) -> None:
    directory, began = Directory(public_list()), time.process_time()
    standings = [directory.standing(excerpt, ()) for excerpt in spam]
    spent = (time.process_time() - began) / len(spam)
    print_head(f"The words of the spam, at {spent * 1000:.3f} ms a message", "Of", "Word", "Share")
    for field in Standing._fields[:2]:
        for word, count in Counter(getattr(one, field) for one in standings if one).most_common():
            print_row(field, word, f"{count / len(spam):.1%}")


def print_lives(sites: dict[str, dict[Label, list[Excerpt]]]) -> None:
    print_head("A family's life", "Texts", "View", "Ham tagged", "Spam not tagged")
    for name, texts in sites.items():
        counts: Counter[tuple[Label, str]] = Counter()
        for random in map(Random, SEEDS):
            mails = [
                of_family(random, label, excerpt)
                for label in LABELS
                for excerpt in random.sample(texts[label], LIFE // 2)
            ]
            counts += life(random.sample(mails, LIFE))
        ham, spam = counts["ham", "all"], counts["spam", "all"]
        for view in "without", "with":
            missed = spam - counts["spam", view]
            print_row(name, view, f"{counts['ham', view]} of {ham}", f"{missed} of {spam}")


def print_letters(spam: Sequence[Excerpt], ham: Sequence[Excerpt]) -> None:
    print_head("Letters from new unknown domains", "Site", "Links", "Without the view", "With it")
    everyday = [read_excerpt(raw) for raw in letters().values()]
    for site, senders in ("club", CLUB), ("family", FAMILY):
        counts: Counter[tuple[str, str]] = Counter()
        for random in map(Random, SEEDS):
            with Model.scratch() as model:
                good = [sent_by(random, draw(random, senders), e) for e in random.sample(ham, 100)]
                votes = [Vote(excerpt, "spam") for excerpt in random.sample(spam, 100)]
                model.teach([*votes, *(Vote(excerpt, "ham") for excerpt in good)])
                for links in LINKS_OF_LETTERS:
                    new = [sent_by(random, "unknown", excerpt, links) for excerpt in everyday]
                    counts.update({(links, name): count for name, count in tagged(model, new)})
        for links in LINKS_OF_LETTERS:
            cells = (counts[links, view] for view in ("without", "with"))
            print_row(site, links, *(f"{n} of {len(everyday) * len(SEEDS)}" for n in cells))


@click.command()
@click.argument("spam_index", type=mail.INDEX)
@click.argument("kinds", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("texts_index", type=mail.INDEX)
def main(spam_index: Path, kinds: Path, texts_index: Path) -> None:
    """SPAM_INDEX has today's spam. TEXTS_INDEX has ham and spam that are harder to tell apart."""
    raws = [found.raw for _, found in Reader().index(str(spam_index))]
    print_words(whole := list(map(read_excerpt, raws)))
    files = [file for kind in GOOD_KINDS for file in sorted((kinds / kind).glob("*.eml"))]
    ham = [read_excerpt(bare(file.read_bytes())) for file in files]
    spam = [read_excerpt(bare(raw)) for raw in raws]
    texts: dict[Label, list[Excerpt]] = {label: [] for label in LABELS}
    for label, found in mail.split(list(Reader().index(str(texts_index))))[0]:
        texts[label].append(read_excerpt(bare(found.raw)))
    print_lives({"today's": {"ham": ham, "spam": spam}, mail.name_of(texts_index): texts})
    print_letters([e._replace(sender=w.sender) for e, w in zip(spam, whole, strict=True)], ham)


if __name__ == "__main__":
    main()
