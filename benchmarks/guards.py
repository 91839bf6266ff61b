"""What wrong and thoughtless votes do to other users: python -m benchmarks.guards INDEX MODERN"""

import random
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.mail import INDEX, Mail, load, split
from benchmarks.markdown import print_head, print_row
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.model import Model
from nbfilter.values import Basis, Label, Selection, Vote

GANG, MARKS_EACH = 100, 10
PROBES = 800
MODERN_LEARNED, MODERN_PROBES, ARCHIVED = 20, 300, 30
COPIES = 3000
ROUNDS = 5
BOB, ANN = "bob@example.test", "ann@example.test"


@click.command()
@click.argument("index", type=INDEX)
@click.argument("modern", type=INDEX)
def main(index: Path, modern: Path) -> None:
    """INDEX has ham and spam, and MODERN spam of another kind."""
    with tempfile.TemporaryDirectory() as folder:
        mails = load(index, Path(folder, "mail"))
        older, newer = split(mails)
        modern_mails = load(modern, Path(folder, "modern"))
        missed_spam(older[::4], newer, modern_mails)
        only_marked(older[::4], modern_mails)
        wrong_marks(older, newer)
        newsletters(mails)


def missed_spam(training: Sequence[Mail], newer: Sequence[Mail], modern: Sequence[Mail]) -> None:
    print_head("Spam that is tagged for other users", "Story", "Of", "Before", "After")

    def row(story: str, model: Model, votes: Iterable[Vote], probes: Sequence[bytes]) -> None:
        before = len(_tagged(model, probes))
        model.teach(votes)
        print_row(story, str(len(probes)), str(before), str(len(_tagged(model, probes))))

    spam = _shuffled(newer, "spam")
    bobs, probes = spam[::2], spam[1::2]
    for count in (10, 30, 100):
        with _trained(training) as model:
            marks = [Vote(raw, "ham", "mark", BOB) for raw in _tagged(model, bobs)[:count]]
            row(f"One user takes {len(marks)} out of Junk", model, marks, probes)
    with _trained(training) as model:
        head, _, body = _tagged(model, bobs)[0].partition(b"\n\n")
        copies = (b"%b\n\n%x\n%b" % (head, n * 2654435761, body) for n in range(COPIES))
        row(f"{COPIES:,} copies of one stay in Junk", model, _left(copies, "spam", "kept"), probes)
    spam = _shuffled(modern, "spam")
    probes, learned = spam[:MODERN_PROBES], spam[-MODERN_LEARNED:]
    with _trained(training) as model:
        model.teach(Vote(raw, "spam") for raw in learned)
        bobs = spam[MODERN_PROBES:-MODERN_LEARNED]
        caught = set(_tagged(model, bobs))
        missed = [raw for raw in bobs if raw not in caught][:ARCHIVED]
        votes = _left(missed, "ham", "kept", users=1)
        row(f"One user archives {len(missed)} missed modern spam", model, votes, probes)


def only_marked(training: Sequence[Mail], modern: Sequence[Mail]) -> None:
    """Three users mark modern spam that was missed. Then others call more of it ham."""
    spam = _shuffled(modern, "spam")
    probes, rest = spam[:MODERN_PROBES], spam[MODERN_PROBES:]
    stories = "One archives 30", "One archives 400", "Two archive 30 each", "One rescues 30"
    print_head(f"Of {len(probes)} modern spam, tagged for others", "Marked", "Before", *stories)
    for count in (10, 30, 100):
        with _trained(training) as model:
            caught = set(_tagged(model, rest))
            missed = [raw for raw in rest if raw not in caught]
            marked, missed = missed[:count], missed[count:]
            model.teach(Vote(raw, "spam", "mark", f"user{n % 3}") for n, raw in enumerate(marked))
            counts = [len(_tagged(model, probes))]
            for votes in (
                _left(missed[:30], "ham", "kept", users=1),
                _left(missed[:400], "ham", "kept", users=1),
                _left(missed[:60], "ham", "kept", users=2),
                [Vote(raw, "ham", "mark", BOB) for raw in _tagged(model, missed)[:30]],
            ):
                model.teach(votes)
                counts.append(len(_tagged(model, probes)))
                model.undo(Selection(label="ham", kind="observed"))
            print_row(str(count), *map(str, counts))


def wrong_marks(older: Sequence[Mail], newer: Sequence[Mail]) -> None:
    """Users mark held-out ham as spam, and other held-out ham is judged for someone else."""
    chance, ham = random.Random(0), _shuffled(newer, "ham")
    cut = min(PROBES, len(ham) * 2 // 3)
    probes, rest = ham[:cut], ham[cut:]
    marked, others = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    gang = [(f"user{n}", raw) for n in range(GANG) for raw in chance.sample(marked, MARKS_EACH)]
    stories = {
        "One user marks 200": ([], [(BOB, raw) for raw in marked[:200]]),
        f"{GANG} users mark {MARKS_EACH} each, after others have kept such mail": (others, gang),
        f"{GANG} users mark {MARKS_EACH} each, with no such mail kept": ([], gang),
        f"3 users mark {MARKS_EACH} each, with no such mail kept": ([], gang[: 3 * MARKS_EACH]),
    }
    print_head(f"Wrong marks: of {len(probes)} other ham", "Who", "Before", "Tagged", "Refused")
    for name, (kept, marks) in stories.items():
        with _trained(older) as model:
            model.teach(_left(kept, "ham", "read"))
            before = len(_tagged(model, probes))
            model.teach(Vote(raw, "spam", "mark", user) for user, raw in marks)
            refused = sum(result.rejectable for result in model.classify_many(probes, ANN))
            print_row(name, str(before), str(len(_tagged(model, probes))), str(refused))


def newsletters(mails: Sequence[Mail]) -> None:
    """Good mail in HTML is left out of training. Users read what arrives, and never open Junk."""

    def is_newsletter(mail: Mail) -> bool:
        excerpt = read_excerpt(mail.raw)
        is_reply = b"in-reply-to" in excerpt.fields
        return mail.label == "ham" and b"text/html" in excerpt.parts and not is_reply

    letters, counts = _shuffled(list(filter(is_newsletter, mails)), "ham"), []
    with _trained([mail for mail in split(mails)[0][::4] if not is_newsletter(mail)]) as model:
        for number in range(ROUNDS):
            arriving = letters[number::ROUNDS]
            tagged = _tagged(model, arriving)
            read = (raw for raw in arriving if raw not in tagged)
            model.teach([*_left(tagged, "spam", "kept"), *_left(read, "ham", "read")])
            counts.append(f"{len(tagged)} of {len(arriving)}")
    print_head("Newsletters of a new kind that are tagged", *map(str, range(1, ROUNDS + 1)))
    print_row(*counts)


@contextmanager
def _trained(mails: Sequence[Mail]) -> Iterator[Model]:
    with Model.scratch() as model:
        model.teach(Vote(mail.raw, mail.label) for mail in mails)
        yield model


def _left(raws: Iterable[bytes], label: Label, basis: Basis, users: int = 3) -> Iterator[Vote]:
    for number, raw in enumerate(raws):
        yield Vote(raw, label, "observed", f"reader{number % users}", "sync", basis)


def _shuffled(mails: Sequence[Mail], label: Label) -> list[bytes]:
    raws = [mail.raw for mail in mails if mail.label == label]
    random.Random(0).shuffle(raws)
    return raws


def _tagged(model: Model, raws: Sequence[bytes]) -> list[bytes]:
    results = model.classify_many(raws, ANN)
    return [raw for raw, result in zip(raws, results, strict=True) if result.verdict == "spam"]


if __name__ == "__main__":
    main()
