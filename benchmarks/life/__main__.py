"""python -m benchmarks.life INDEX..."""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import mail
from benchmarks.life.filters import FILTERS
from benchmarks.life.story import SITES, live
from benchmarks.markdown import print_head, print_row


@click.command()
@click.argument("indexes", nargs=-1, required=True, type=mail.INDEX)
@click.option("-f", "--filter", "filters", multiple=True, type=click.Choice(list(FILTERS)))
@click.option("-s", "--site", "sites", multiple=True, type=click.Choice(list(SITES)))
@click.option("--training-only", is_flag=True, help="Use only the first 70% of each index.")
@click.option("--seed", default=0, help="Chooses the recipients, and which errors they correct.")
def main(
    indexes: tuple[Path, ...],
    filters: tuple[str, ...],
    sites: tuple[str, ...],
    training_only: bool,
    seed: int,
) -> None:
    """Print a table of errors for each index. By default all filters serve all sites."""
    for index in indexes:
        with TemporaryDirectory() as work:
            everything = mail.load(index, Path(work, "mail"))
            mails = mail.split(everything)[0] if training_only else everything
            title = mail.name_of(index) + (", training mail only" if training_only else "")
            print_head(title, "Site", "Filter", "Ham tagged", "Spam missed")
            for site, name in product(sites or SITES, filters or FILTERS):
                with (
                    TemporaryDirectory(dir=work) as folder,
                    FILTERS[name](SITES[site], Path(folder)) as filter,
                ):
                    counts = live(filter, SITES[site], mails, seed)
                tagged, missed = counts["ham", "spam"], counts["spam", "ham"]
                ham, spam = tagged + counts["ham", "ham"], missed + counts["spam", "spam"]
                print_row(site, name, f"{tagged} of {ham:,}", f"{missed / spam:.1%} of {spam:,}")


if __name__ == "__main__":
    main()
