"""python -m benchmarks.accuracy.padding INDEX...

How much spam is still tagged when its sender adds the text of good mail.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import click

from benchmarks import mail
from benchmarks.accuracy.filters import FILTERS
from benchmarks.mail import Mail
from benchmarks.markdown import print_head, print_row
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mail.headers import header_end

# Words of good mail before the pitch, and quoted after it.
PADDINGS = {
    "None": (0, 0),
    "100 words before": (100, 0),
    "300 words before": (300, 0),
    "1,000 words before": (1000, 0),
    "300 quoted after": (0, 300),
}
_MIME_FIELD = re.compile(rb"^content-.*\n(?:[ \t].*\n)*", re.I | re.M)


def padded(spam: Mail, before: Sequence[bytes], after: Sequence[bytes]) -> bytes:
    """As plain text, under its own header."""
    header = _MIME_FIELD.sub(b"", spam.raw[: header_end(spam.raw)]).rstrip()
    quoted = [b"\n\nOn Monday, Ann wrote:\n>", *after] if after else []
    body = b" ".join((*before, read_excerpt(spam.raw).text, *quoted))
    return b"%b\nContent-Type: text/plain; charset=utf-8\n\n%b\n" % (header, body)


@click.command()
@click.argument("indexes", nargs=-1, required=True, type=mail.INDEX)
@click.option("--training-only", is_flag=True, help="Use only the first 70% of each index.")
def main(indexes: tuple[Path, ...], training_only: bool) -> None:
    """Train on the first 70% of each index, and pad the later spam with the later ham."""
    for index in indexes:
        with TemporaryDirectory() as name, FILTERS["nbfilter"](Path(name)) as filter:
            mails = mail.load(index, Path(name, "mail"))
            older, newer = mail.split(mail.split(mails)[0] if training_only else mails)
            filter.train(older)
            spam = [one for one in newer if one.label == "spam"]
            texts = (read_excerpt(one.raw).text for one in newer if one.label == "ham")
            words = b" ".join(texts).split()
            starts = Random(0).choices(range(max(len(words) - 1000, 1)), k=len(spam))
            print_head(mail.name_of(index), "Padding", f"Of {len(spam):,} spam, tagged")
            for title, (before, after) in PADDINGS.items():
                raws = (
                    padded(one, words[at : at + before], words[at : at + after])
                    for one, at in zip(spam, starts, strict=True)
                )
                judged = filter.judge(
                    [one._replace(raw=raw) for one, raw in zip(spam, raws, strict=True)]
                )
                print_row(title, f"{sum(one.verdict == 'spam' for one in judged):,}")


if __name__ == "__main__":
    main()
