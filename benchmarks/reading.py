"""`python -m benchmarks.reading SOURCE...`: what the HTML of a message costs to read."""

import statistics
import time
from unittest.mock import patch

import click

from benchmarks.markdown import figure, print_head, print_row
from nbfilter.mail.body import Body
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mailboxes.files import Reader


def html_seconds(raw: bytes) -> float:
    spent = 0.0
    read_page = Body._read_page

    def timed(body: Body, source: bytes) -> bool:
        nonlocal spent
        start = time.thread_time()
        shows_text = read_page(body, source)
        spent += time.thread_time() - start
        return shows_text

    with patch.object(Body, "_read_page", timed):
        read_excerpt(raw, identify=False)
    return spent


@click.command()
@click.argument("sources", nargs=-1, required=True)
def main(sources: tuple[str, ...]) -> None:
    """Read each message of SOURCES once, as `nbfilter train` takes them."""
    html_seconds(b"Content-Type: text/html\n\nFor the imports")
    print_head("CPU for HTML", "Mail", "Messages", "Mean ms", "Median ms", "Most ms")
    for source in sources:
        costs = [1000 * html_seconds(found.raw) for found in Reader().messages(source)]
        figures = statistics.mean(costs), statistics.median(costs), max(costs)
        print_row(source, f"{len(costs):,}", *map(figure, figures))


if __name__ == "__main__":
    main()
