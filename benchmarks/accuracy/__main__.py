"""python -m benchmarks.accuracy INDEX..."""

from itertools import product
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import click

from benchmarks import mail
from benchmarks.accuracy.filters import FILTERS, Judgement
from benchmarks.accuracy.regimes import REGIMES, Judged
from benchmarks.mail import Mail
from benchmarks.markdown import figure, print_head, print_row
from benchmarks.peers.processes import leave_the_network
from nbfilter.report.measures import Confusion, one_minus_roca_percent
from nbfilter.values import LABELS

COLUMNS = (
    "(1-ROCA)%", "Ham tagged", "Spam not tagged", "Ham at reject", "Unscored", "Unsure ham, spam",
)  # fmt: skip


def cells(judged: Judged) -> list[str]:
    pairs = [(message.label, judgement) for message, judgement in judged]
    ham, spam = ([j for label, j in pairs if label == wanted] for wanted in LABELS)
    confusion = Confusion.of((label, judgement.verdict) for label, judgement in pairs)
    rejectable = [j.rejectable for j in ham if j.rejectable is not None]
    return [
        figure(one_minus_roca_percent([j.score for j in ham], [j.score for j in spam])),
        f"{confusion.fp:,} of {confusion.ham:,}",
        f"{confusion.fn:,} of {confusion.spam:,}",
        f"{sum(rejectable):,}" if rejectable else "-",
        f"{confusion.unscored_ham + confusion.unscored_spam:,}",
        ", ".join(str(sum(j.verdict == "unsure" for j in one)) for one in (ham, spam)),
    ]


@click.command()
@click.argument("indexes", nargs=-1, required=True, type=mail.INDEX)
@click.option("-f", "--filter", "filters", multiple=True, type=click.Choice(list(FILTERS)))
@click.option("-r", "--regime", "regimes", multiple=True, type=click.Choice(list(REGIMES)))
@click.option("--training-only", is_flag=True, help="Use only the first 70% of each index.")
@click.option(
    "--seed",
    "seeds",
    multiple=True,
    default=[0],
    help="Chooses the training samples and the wrong labels. Several give a row each, and a sum.",
)
def main(
    indexes: tuple[Path, ...],
    filters: tuple[str, ...],
    regimes: tuple[str, ...],
    training_only: bool,
    seeds: tuple[int, ...],
) -> None:
    """Print a table of errors for each index. By default all filters run in all regimes."""
    filters, regimes = filters or tuple(FILTERS), regimes or tuple(REGIMES)
    if "rspamd" in filters:
        leave_the_network()
    with TemporaryDirectory() as folder:
        for number, index in enumerate(indexes):
            everything = mail.load(index, Path(folder, str(number)))
            mails = mail.split(everything)[0] if training_only else everything
            title = mail.name_of(index) + (", training mail only" if training_only else "")
            print_head(title, "Regime", "Filter", *COLUMNS)
            for regime, name in product(regimes, filters):
                together: list[tuple[Mail, Judgement]] = []
                for seed in seeds:
                    with FILTERS[name](Path(folder)) as filter:
                        judged = list(REGIMES[regime](filter, mails, Random(seed)))
                    together += judged
                    print_row(regime, name, *cells(judged))
                if len(seeds) > 1:
                    print_row(f"{regime}, all seeds", name, "-", *cells(together)[1:])


if __name__ == "__main__":
    main()
