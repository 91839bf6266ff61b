"""python -m benchmarks.accuracy.kinds FOLDER INDEX...

What happens to a kind of mail that a filter has never seen.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import mail
from benchmarks.accuracy.filters import FILTERS, Filter, Judgement
from benchmarks.mail import Mail
from benchmarks.markdown import print_head, print_row
from benchmarks.peers.processes import leave_the_network
from nbfilter.mail.headers import header_end, header_start

_KEPT_FIELD = re.compile(
    rb"^(?:subject|mime-version|content-type|content-transfer-encoding):.*\n(?:[ \t].*\n)*",
    re.I | re.M,
)


def bare(raw: bytes) -> bytes:
    """With only the subject and the MIME fields, as others would tell the sources apart."""
    end = header_end(raw)
    return b"".join((*_KEPT_FIELD.findall(raw[header_start(raw) : end]), b"\n", raw[end:]))


def judge_left_out(
    filter: Filter, known: Sequence[Mail], kinds: Mapping[str, Sequence[Mail]], left_out: str
) -> list[Judgement]:
    filter.train([*known, *(one for kind in kinds if kind != left_out for one in kinds[kind])])
    return filter.judge(kinds[left_out])


def _kinds(folder: Path) -> Iterator[tuple[str, list[bytes]]]:
    for kind in sorted(folder.iterdir()):
        if files := sorted(kind.glob("*.eml")):
            yield kind.name, [file.read_bytes() for file in files]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("indexes", nargs=-1, required=True, type=mail.INDEX)
@click.option("-f", "--filter", "filters", multiple=True, type=click.Choice(list(FILTERS)))
@click.option("--spam", multiple=True, default=["scams"], help="A kind that is spam.")
@click.option("--training-only", is_flag=True, help="Use only the first 70% of each source.")
def main(
    folder: Path,
    indexes: tuple[Path, ...],
    filters: tuple[str, ...],
    spam: tuple[str, ...],
    training_only: bool,
) -> None:
    """Judge each folder of .eml files in FOLDER, after training on the rest and on the indexes."""
    filters = filters or ("nbfilter",)
    if "rspamd" in filters:
        leave_the_network()

    def used(mails: Sequence[Mail]) -> Sequence[Mail]:
        return mail.split(mails)[0] if training_only else mails

    with TemporaryDirectory() as name:
        work = Path(name)
        sources = [used(mail.load(index, work / str(n))) for n, index in enumerate(indexes)]
        known = mail.save(((m.label, bare(m.raw)) for ms in sources for m in ms), work / "bare")
        kinds = {
            kind: used(
                mail.save(
                    (("spam" if kind in spam else "ham", bare(raw)) for raw in raws),
                    work / f"kind-{kind}",
                )
            )
            for kind, raws in _kinds(folder)
        }
        title = "Unfamiliar kinds" + (", training mail only" if training_only else "")
        print_head(title, "Kind", "Filter", "Tagged", "Unsure", "At reject")
        for kind, filter_name in product(kinds, filters):
            with FILTERS[filter_name](work) as filter:
                judged = judge_left_out(filter, known, kinds, kind)
            verdicts = [judgement.verdict for judgement in judged]
            print_row(
                kind,
                filter_name,
                f"{verdicts.count('spam'):,} of {len(judged):,}",
                f"{verdicts.count('unsure'):,}",
                f"{sum(bool(judgement.rejectable) for judgement in judged):,}",
            )


if __name__ == "__main__":
    main()
