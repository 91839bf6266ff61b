"""`python -m benchmarks.fuzz TARGET`, after `pip install atheris`."""

import sys
import tempfile
from pathlib import Path

import atheris
import click

with atheris.instrument_imports(include=["nbfilter"]):
    from benchmarks.fuzz.seeds import SEEDS, WORDS
    from benchmarks.fuzz.targets import TARGETS


@click.command()
@click.argument("target", type=click.Choice(list(TARGETS)))
@click.option("--seconds", default=600, show_default=True)
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keeps the inputs, to resume from, and any failure. Default: a new temporary one.",
)
@click.option("--seeds", type=click.Path(exists=True, file_okay=False), help="More first inputs.")
def main(target: str, seconds: int, folder: Path | None, seeds: str | None) -> None:
    """Fuzz TARGET. An exception, a broken invariant or a slow input ends the run with an error."""
    folder = folder or Path(tempfile.mkdtemp(prefix="nbfilter-fuzz-"))
    inputs, words = folder / target, folder / f"{target}.words"
    inputs.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]):
        (inputs / f"seed-{number}").write_bytes(seed)
    # atheris cannot see inside regular expressions, so it is given their words.
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in WORDS[target])
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    options = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=10", f"-dict={words}"]
    options += [f"-artifact_prefix={inputs}-", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *options, str(inputs), *filter(None, [seeds])], TARGETS[target])
    atheris.Fuzz()


if __name__ == "__main__":
    main()
