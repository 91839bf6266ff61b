"""python -m benchmarks.speed SMALL MODERN"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import mail
from benchmarks.peers.processes import leave_the_network
from benchmarks.speed import bulk, latency, scale, serving, startup, stores
from benchmarks.speed.bench import Bench
from benchmarks.speed.report import print_targets

SECTIONS = {
    "serving": serving.measure,
    "latency": latency.measure,
    "bulk": bulk.measure,
    "startup": startup.measure,
    "scale": scale.measure,
    "stores": stores.measure,
}


@click.command()
@click.argument("small", type=mail.INDEX)
@click.argument("modern", type=mail.INDEX)
@click.option("-s", "--section", "sections", multiple=True, type=click.Choice(list(SECTIONS)))
def main(small: Path, modern: Path, sections: tuple[str, ...]) -> None:
    """Print what each kind of work costs, then each ratio beside its target.

    SMALL is an index of ham and spam, which also trains the filters. MODERN is one of recent mail.
    """
    sections = sections or tuple(SECTIONS)
    if {"serving", "latency"} & set(sections):
        leave_the_network()
    # Containers often set these two, which make Python compile at each start and write each line.
    not_default = ("NBFILTER_", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
    for name in [name for name in os.environ if name.startswith(not_default)]:
        del os.environ[name]
    with TemporaryDirectory() as folder:
        bench = Bench(Path(folder), small, modern)
        print_targets([target for section in sections for target in SECTIONS[section](bench)])


if __name__ == "__main__":
    main()
