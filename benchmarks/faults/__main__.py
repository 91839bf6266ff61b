"""python -m benchmarks.faults"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

import nbfilter
from benchmarks.faults.run import FAULTS, run
from benchmarks.markdown import figure, print_head, print_row
from harness.mail import ham, spam
from nbfilter.values import Vote


@click.command()
@click.option("--messages", default=100_000, show_default=True)
@click.option("--connections", default=200, show_default=True)
@click.option("--rounds", default=10, show_default=True, help="How often each fault happens.")
def main(messages: int, connections: int, rounds: int) -> None:
    """Exits 1 if mail was lost, altered, refused or wrongly tagged, or if memory grew."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.db")
        nbfilter.init(path)
        with nbfilter.open(path) as model:
            model.teach(Vote(ham(n), "ham") for n in range(500))
            model.teach(Vote(spam(n), "spam") for n in range(500))
        outcome = run(path, messages, connections, [*FAULTS] * rounds)
    tally = outcome.tally
    print_head(f"{messages:,} messages over {connections} connections", "", "Count")
    counts = {**outcome.faults, "training runs": outcome.trainings, "retries": outcome.retries}
    counts["rows in the message log"] = outcome.logged
    for name, value in (counts | tally._asdict()).items():
        print_row(name.replace("_", " "), f"{value:,}")
    print_head("Memory (PSS, MB) after the last fault", "", *map(str, range(1, 11)))
    workers, whole = zip(*outcome.memory, strict=True)
    print_row("workers", *[figure(size / 1e6) for size in workers])
    print_row("whole daemon", *[figure(size / 1e6) for size in whole])
    # The least of each half, as a sample may catch two models in the middle of a hand-over.
    # The margin is for one model's worth that the allocator may keep.
    grew = min(whole[5:]) > min(whole[:5]) + 16e6
    sys.exit(bool(tally.missing or tally.altered or tally.refused or tally.ham_tagged or grew))


if __name__ == "__main__":
    main()
