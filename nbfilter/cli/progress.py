"""A progress bar for the verbs that read much mail and then fit the model."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def progress(
    items: Iterable[T], unit: str, total: int | None = None, detail: Callable[[], str] = str
) -> Iterator[Iterable[T]]:
    """Counts the items as they are taken, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield items
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, ProgressColumn, Task, TimeElapsedColumn
    from rich.text import Text

    class Count(ProgressColumn):
        def render(self, task: Task) -> Text:
            return Text(f"{task.completed:,}{f' of {total:,}' if total else ''} {unit}{detail()}")

    columns = ("{task.description}", BarColumn(), Count(), TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Reading", total=total and total + 1)  # Fitting is the last step.

        def counted() -> Iterator[T]:
            for item in items:
                yield item
                bar.advance(task)
            bar.update(task, description="Fitting")

        yield counted()
