"""python -m benchmarks.speed SMALL MODERN"""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import mail
from benchmarks.peers.processes import leave_the_network
from benchmarks.speed import (
    bulk,
    checking,
    fitting,
    latency,
    marking,
    reporting,
    scale,
    serving,
    startup,
    stores,
    verbs,
)
from benchmarks.speed.bench import Bench
from benchmarks.speed.report import print_targets

MAIN_SECTIONS = {"serving": serving.measure, "checks": checking.measure, "bulk": bulk.measure}
SECTIONS = MAIN_SECTIONS | {
    "mark": marking.measure,
    "report": reporting.measure,
    "verbs": verbs.measure,
    "fit": fitting.measure,
    "full": fitting.measure_full,
    "latency": latency.measure,
    "startup": startup.measure,
    "scale": scale.measure,
    "stores": stores.measure,
}


@click.command()
@click.argument("small", type=mail.INDEX)
@click.argument("modern", type=mail.INDEX)
@click.option("-s", "--section", "sections", multiple=True, type=click.Choice(list(SECTIONS)))
@click.option("--size", default=2000, show_default=True, help="The lessons of a usual site.")
def main(small: Path, modern: Path, sections: tuple[str, ...], size: int) -> None:
    """Print the costs of work, then each ratio beside its target. Fail if one is missed.

    SMALL is an index of ham and spam, which also trains the filters. MODERN is one of recent mail.
    """
    leave_the_network()
    # Containers often set these two, which make Python compile at each start and write each line.
    not_default = ("NBFILTER_", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
    for name in [name for name in os.environ if name.startswith(not_default)]:
        del os.environ[name]
    with TemporaryDirectory() as folder:
        bench, targets = Bench(Path(folder), small, modern, size), []
        try:
            for section in sections or MAIN_SECTIONS:
                start = time.monotonic()
                targets += SECTIONS[section](bench)
                click.echo(f"`{section}` took {time.monotonic() - start:.0f} s.", err=True)
        finally:
            print_targets(targets)
    if missed := sum(not target.met for target in targets):
        raise click.ClickException(f"{missed} of {len(targets)} targets were missed")


if __name__ == "__main__":
    main()
