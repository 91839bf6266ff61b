"""What a page has to work with, what it gives back, and how that becomes HTML."""

import asyncio
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from nbfilter.config import Config
from nbfilter.errors import ConfigError, StoreError
from nbfilter.mail.addresses import readable_address
from nbfilter.model import Model
from nbfilter.report.page import environment, readable
from nbfilter.settings import ModelSettings
from nbfilter.store.log.entry import shortened, shown_subject
from nbfilter.store.log.reader import MessageLog

T = TypeVar("T")

PAGE_ROWS = 50
# Somebody is waiting at a browser.
_LOCK_WAIT = 20.0

SECTIONS = {
    "/": "Overview",
    "/messages": "Messages",
    "/users": "Users",
    "/review": "Review",
    "/lists": "Lists",
    "/learning": "Learning",
    "/try": "Try",
    "/reports": "Reports",
}


class Asked(NamedTuple):
    fields: Mapping[str, str]
    """From the path, the query and the form."""
    reviewed: list[tuple[bytes, int]]
    """The session's marks in Review, the latest last."""
    file_name: str = ""
    file: bytes = b""
    error: str = ""
    """Why the form is shown again."""

    def __call__(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def number(self, name: str) -> int:
        """0 unless it is a number that the stores can hold."""
        text = self(name)
        return int(text) if text.isdecimal() and len(text) < 16 else 0

    def moment(self, name: str) -> float | None:
        text = self(name)
        try:
            return datetime.fromisoformat(text).timestamp() if text else None
        except (ValueError, OverflowError):
            remedy = "write 2027-01-31, or 2027-01-31 14:00"
            raise ConfigError(f"{text!r} is no time; {remedy}") from None

    def form(self, *names: str) -> dict[str, str]:
        """What was typed, to show it again."""
        return {name: self(name) for name in names}


class Page(NamedTuple):
    template: str
    values: dict[str, Any]
    status: int = 200


class Done(NamedTuple):
    """After a change: where to go on, and what to say there."""

    path: str
    notice: str = ""
    warns: bool = False


def problem(status: int, title: str, text: str) -> Page:
    return Page("problem.html", {"title": title, "text": text}, status)


class Desk:
    """The model and the log, in a thread of their own. They are opened anew after a failure."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._thread = ThreadPoolExecutor(1)
        self._model: Model | None = None
        self._log: MessageLog | None = None

    @property
    def model(self) -> Model:
        if self._model is None:
            config = self.config
            # The settings that the model remembers are the daemon's to change. Ours may be older.
            settings = ModelSettings(config.model.classifier, config.model.min_lessons)
            self._model = Model.open(
                config.db, settings, config.thresholds, _LOCK_WAIT, config.rulebook
            )
        return self._model

    @property
    def log(self) -> MessageLog:
        if not (self._log and self._log.exists):
            self._log = self.config.open_log()
        return self._log

    async def do(self, work: Callable[["Desk"], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._do, work))

    def close(self) -> None:
        self._thread.submit(self._let_go)
        self._thread.shutdown()

    def _do(self, work: Callable[["Desk"], T]) -> T:
        try:
            return work(self)
        except StoreError:
            self._let_go()
            raise

    def _let_go(self) -> None:
        for opened in (self._model, self._log):
            if opened:
                with suppress(StoreError):
                    opened.close()
        self._model = self._log = None


def _template_text(package: str, name: str) -> str:
    return files(f"nbfilter.{package}").joinpath("templates", name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


_STYLE = _template_text("report", "page.css") + _template_text("console", "console.css")
_KEYS = _template_text("console", "keys.js")
# Nothing is ever fetched. Only this very style and this very script are in force.
POLICY = (
    f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_KEYS)}; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def _shown(value: object) -> object:
    """Control characters, such as those that turn text around, are shown by their codes."""
    return readable(value) if type(value) is str else value


def _link(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def _when(seconds: float) -> str:
    return time.strftime("%-d %b %H:%M", time.localtime(seconds))


def _zone() -> str:
    return time.strftime("%Z")


def _exactly(seconds: float) -> str:
    return time.strftime("%-d %b %Y, %H:%M:%S %Z", time.localtime(seconds))


_TEMPLATES = environment("nbfilter.console", "nbfilter.report", finalize=_shown)
_TEMPLATES.filters |= {
    "when": _when,
    "exactly": _exactly,
    "cut": shortened,
    "readable": readable_address,
    "subject": shown_subject,
}
_TEMPLATES.globals |= {
    "style": Markup(_STYLE),
    "keys_script": Markup(_KEYS),
    "sections": SECTIONS,
    "link": _link,
    "zone": _zone,
}


def compile_all() -> None:
    for name in jinja2.PackageLoader("nbfilter.console").list_templates():
        if name.endswith(".html"):
            _TEMPLATES.get_template(name)


def render(page: Page, path: str, csrf_token: str | None, done: Done | None) -> str:
    """Every value is escaped and made printable. Without a token nobody is logged in."""
    section = "/" + path.lstrip("/").partition("/")[0]
    return _TEMPLATES.get_template(page.template).render(
        page.values, section=section, csrf_token=csrf_token, done=done
    )
