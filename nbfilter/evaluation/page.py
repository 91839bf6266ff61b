"""An evaluation as one HTML page that loads nothing and runs nothing."""

import os
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from nbfilter.evaluation import charts, wording
from nbfilter.evaluation.evaluation import Evaluation
from nbfilter.evaluation.finding import finding
from nbfilter.evaluation.history import Run
from nbfilter.values import printable


def render(evaluation: Evaluation, past: Sequence[Run]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nbfilter.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "prose": _prose, "number": "{:,}".format}
    return environment.get_template("page.html").render(
        evaluation=evaluation,
        finding=finding(evaluation),
        runs=[*past, evaluation.as_run()],
        charts=charts,
        wording=wording,
    )


def write(path: Path, page: str, mode: str = "w") -> None:
    """The page quotes people's mail, so a new file is not for all to read."""
    with open(
        path, mode, encoding="utf-8", opener=lambda p, flags: os.open(p, flags, 0o640)
    ) as out:
        out.write(page)


def _prose(text: str) -> Markup:
    """Our own sentences, with `commands` set as code."""
    parts = text.split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )
