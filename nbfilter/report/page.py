"""An evaluation as one HTML page that loads nothing and runs nothing."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from nbfilter.mail.spacing import unstacked
from nbfilter.ownership import owner_of
from nbfilter.report import charts, wording
from nbfilter.report.evaluation import Evaluation
from nbfilter.report.finding import finding
from nbfilter.report.history import Run
from nbfilter.values import printable


def render(
    evaluation: Evaluation, past: Sequence[Run], discreet: bool = False, whole: bool = True
) -> str:
    """`discreet` quotes nothing of any mail. Unless `whole`, it is a part of a console page."""
    return (
        environment("nbfilter.report")
        .get_template("page.html" if whole else "report.html")
        .render(
            evaluation=evaluation,
            finding=finding(evaluation, discreet),
            runs=[*past, evaluation.as_run()],
            discreet=discreet,
            in_console=not whole,
            charts=charts,
        )
    )


def environment(*packages: str, finalize: Callable[..., Any] | None = None) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in packages]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=finalize,
    )
    templates.filters |= {"printable": readable, "prose": _prose, "number": "{:,}".format}
    templates.globals["wording"] = wording
    return templates


def write(path: Path, page: str, anew: bool = False) -> None:
    """The page quotes people's mail, so a new file is not for all to read."""
    with owner_of(path).acting():
        if anew:
            path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
        private = partial(os.open, mode=0o640)
        with open(path, "x" if anew else "w", encoding="utf-8", opener=private) as out:
            out.write(page)


def readable(text: str) -> str:
    return printable(unstacked(text))


def _prose(text: str) -> Markup:
    """Our own sentences, with `commands` set as code."""
    parts = text.split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )
