"""From a page's values to HTML. Every value is escaped and made printable on its way in."""

import time
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from nbfilter.console.desk import Done, Page
from nbfilter.mail.addresses import readable_address
from nbfilter.messagelog.entry import shortened, shown_subject
from nbfilter.report import page as report_page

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


def _read(package: str, name: str) -> str:
    return files(f"nbfilter.{package}").joinpath("templates", name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


_STYLE = _read("report", "page.css") + _read("console", "console.css")
_KEYS = _read("console", "keys.js")
# Nothing is ever fetched. Only this very style and this very script are in force.
POLICY = (
    f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_KEYS)}; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def _shown(value: object) -> object:
    """Control characters, such as those that turn text around, are shown by their codes."""
    return report_page.readable(value) if type(value) is str else value


def _link(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def _when(seconds: float) -> str:
    return time.strftime("%-d %b %H:%M", time.localtime(seconds))


def _zone() -> str:
    return time.strftime("%Z")


def _exactly(seconds: float) -> str:
    return time.strftime("%-d %b %Y, %H:%M:%S %Z", time.localtime(seconds))


_TEMPLATES = report_page.environment("nbfilter.console", "nbfilter.report", finalize=_shown)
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
    """Without a token nobody is logged in."""
    section = "/" + path.lstrip("/").partition("/")[0]
    return _TEMPLATES.get_template(page.template).render(
        page.values, section=section, csrf_token=csrf_token, done=done
    )
