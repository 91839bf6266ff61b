"""`python -m benchmarks.seen_text SOURCE...`: does nbfilter read the words that Chromium draws?"""

import random
import re
from collections import Counter
from collections.abc import Iterator

import click

from benchmarks.markdown import print_head, print_row
from harness.seen_text import oracle
from nbfilter.mail import charsets, mime
from nbfilter.mail.html.budget import Budget
from nbfilter.mail.html.page import read_page
from nbfilter.sources.files import Reader

_WORD = re.compile(r"\w+")
_MAX_PAGE_BYTES = 400 * 1024


def pages(source: str) -> Iterator[tuple[str, bytes]]:
    """The first HTML part of each message that has one, in UTF-8."""
    for found in Reader().messages(source):
        parts = mime.Walk().leaves(mime.parse(found.raw))
        if part := next((part for part in parts if part.media_type == b"text/html"), None):
            html = charsets.to_utf8(part.content(_MAX_PAGE_BYTES), part.parameter(b"charset"))
            yield found.source, html


def words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text.lower()))


@click.command()
@click.argument("sources", nargs=-1, required=True)
@click.option("--pages", "count", default=200, show_default=True, help="From each source.")
@click.option("--seed", default=0, show_default=True, help="Chooses the pages.")
@click.option("--differences", is_flag=True, help="List the pages that differ, on standard error.")
def main(sources: tuple[str, ...], count: int, seed: int, differences: bool) -> None:
    """Compare the words of HTML mail in each of SOURCES, as `nbfilter train` takes them."""
    columns = "Pages", "Same words", "Within 5%", "Drawn words not read", "Read words not drawn"
    print_head("Agreement with Chromium", "Mail", *columns)
    with oracle() as chromium:
        for source in sources:
            found = list(pages(source))
            chosen = random.Random(seed).sample(found, min(count, len(found)))
            total: Counter[str] = Counter()
            for where, html in chosen:
                drawn = words(" ".join(chromium.words(html)))
                read = words(read_page(html, Budget()).visible)
                missed, extra = drawn - read, read - drawn
                wrong = missed.total() + extra.total()
                total.update(same=not wrong, near=wrong <= 0.05 * drawn.total())
                total.update(drawn=drawn.total(), missed=missed.total())
                total.update(read=read.total(), extra=extra.total())
                if wrong and differences:
                    lists = (f"{some.total()} {list(some)[:6]}" for some in (missed, extra))
                    click.echo("{}: not read {}, not drawn {}".format(where, *lists), err=True)
            total["pages"] = len(chosen)
            shares = ("same", "pages"), ("near", "pages"), ("missed", "drawn"), ("extra", "read")
            cells = (f"{total[part] / max(total[whole], 1):.1%}" for part, whole in shares)
            print_row(source, str(len(chosen)), *cells)


if __name__ == "__main__":
    main()
