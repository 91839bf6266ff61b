"""Running the console: its routes, and the guards that every request passes first."""

import asyncio
import gc
import logging
import re
import secrets
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from nbfilter.config import Config
from nbfilter.console import messages, overview, people, reading
from nbfilter.console.desk import POLICY, Asked, Desk, Done, Page, compile_all, problem, render
from nbfilter.console.login import Logins, Session, same
from nbfilter.console.overview import Checkup
from nbfilter.daemon import logs
from nbfilter.errors import ConfigError, NbfilterError, SourceError, StoreError
from nbfilter.protocols.settings import is_loopback, parse_address
from nbfilter.values import printable

log = logging.getLogger("nbfilter")

View = Callable[[Desk, Asked], Page | Done]

# For any form but the one that takes a message.
_FORM_BYTES = 64 * 1024
_HOST = re.compile(r"(?:\[([\da-f:]+)\]|([\w.-]+))(?::\d{1,5})?", re.A)
_HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_NEW_LINK = "On the server, `nbfilter console --link` prints a login link."
_NOT_LOGGED_IN = problem(401, "Please log in", f"You have no session, or it has ended. {_NEW_LINK}")
_BAD_LINK = problem(403, "This link is used up", f"A link works once, for 15 minutes. {_NEW_LINK}")
_FOREIGN_FORM = problem(403, "Nothing was changed", "That form is old, or not ours. Load it again.")
_WRONG_HOST = problem(
    400, "Unknown host", "To reach the console by this name, set `url` in `[console]`."
)


def routes(checkup: Checkup) -> list[tuple[str, str, View]]:
    """A GET never changes anything."""
    return [
        ("GET", "/", partial(overview.overview_page, checkup)),
        ("GET", "/messages", messages.search_page),
        ("GET", "/messages/{id}", messages.message_page),
        ("POST", "/messages/{id}/mark", messages.mark),
        ("POST", "/messages/{id}/list", messages.list_sender),
        ("GET", "/users", people.user_page),
        ("GET", "/review", messages.review_page),
        ("POST", "/review", messages.review_mark),
        ("GET", "/lists", people.lists_page),
        ("POST", "/lists/add", people.add_to_list),
        ("POST", "/lists/remove", people.remove_from_list),
        ("GET", "/learning", people.learning_page),
        ("GET", "/learning/undo", people.undo_page),
        ("POST", "/learning/undo", people.undo),
        ("GET", "/try", reading.try_page),
        ("POST", "/try", reading.try_message),
        ("GET", "/reports", overview.reports_page),
        ("GET", "/reports/{made_at}", overview.reports_page),
    ]


# After bad input to the first, the second shows the form again with what was typed.
_FORMS: dict[View, Callable[[Desk, Asked], Page]] = {
    messages.search_page: messages.search_page,
    messages.mark: messages.message_page,
    messages.list_sender: messages.message_page,
    people.user_page: people.user_page,
    people.add_to_list: people.lists_page,
    people.learning_page: people.learning_page,
    people.undo_page: people.learning_page,
    reading.try_message: reading.try_page,
}


def _answer(view: View, asked: Asked, desk: Desk) -> Page | Done:
    try:
        return view(desk, asked)
    except (ConfigError, SourceError) as error:
        if view not in _FORMS:
            raise
        page = _FORMS[view](desk, asked._replace(error=str(error)))
        return Page(page.template, page.values | {"error": error}, max(page.status, 400))


class Console:
    """The ASGI application."""

    def __init__(self, config: Config, logins: Logins, url: str) -> None:
        self._logins = logins
        self._url = urlsplit(url)
        self._message_bytes = config.limits.message_bytes
        # Cookies ignore ports, and two tunnels may lead to two consoles.
        self._cookie = f"nbfilter-{secrets.token_hex(4)}"
        self._notices: dict[str, Done] = {}
        # So that pages are served while a change waits for the model's lock.
        self.reading, self._changing = Desk(config), Desk(config)
        self.checkup = Checkup(config)
        self._routes = Starlette(
            routes=[
                Route("/logout", self._log_out, methods=["POST"]),
                *(
                    Route(path, self._endpoint(view), methods=[method])
                    for method, path, view in routes(self.checkup)
                ),
            ],
            exception_handlers={HTTPException: self._refuse, Exception: self._fail},
        )
        self._routes.router.redirect_slashes = False

    def close(self) -> None:
        self.reading.close()
        self._changing.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope)
        scope["session"] = self._logins.session(request.cookies.get(self._cookie, ""))
        await (self._guard(request) or self._routes)(scope, receive, send_guarded)

    def _guard(self, request: Request) -> Response | None:
        """The answer to a request that is not to reach the routes."""
        headers, path = request.headers, request.scope["path"]
        # Another site can point a name of its own at this address. Tunnels change the port.
        named = _HOST.fullmatch(headers.get("host", "").lower())
        host = named and (named[1] or named[2])
        if not host or not (is_loopback(host) or host == self._url.hostname):
            request.scope["session"] = None
            return self._respond(request, _WRONG_HOST)
        if (request.method, path) == ("GET", "/login"):
            return self._log_in(request, self._url.scheme == "https" and not is_loopback(host))
        if not request.scope["session"]:
            return self._respond(request, _NOT_LOGGED_IN)
        if request.method == "POST":
            if headers.get("sec-fetch-site", "same-origin") != "same-origin":
                return self._respond(request, _FOREIGN_FORM)
            most = _FORM_BYTES + self._message_bytes * (path == "/try")
            if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > most:
                text = f"The limit here is {most // 1024:,} KB."
                return self._respond(request, problem(413, "That is too large", text))
        return None

    def _log_in(self, request: Request, secure: bool) -> Response:
        session = self._logins.log_in(request.query_params.get("token", ""))
        if not (session or request.scope["session"]):
            return self._respond(request, _BAD_LINK)
        response = RedirectResponse("/", 303)
        if session:
            log.info("logged in from %s", request.client.host if request.client else "a socket")
            seconds = int(self._logins.session_seconds) + 1
            response.set_cookie(self._cookie, session.id, seconds, secure=secure, httponly=True)
        return response

    async def _log_out(self, request: Request) -> Response:
        if await self._read(request) is None:
            return self._respond(request, _FOREIGN_FORM)
        self._logins.log_out(request.scope["session"])
        response = RedirectResponse("/", 303)
        response.delete_cookie(self._cookie)
        return response

    def _endpoint(self, view: View) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            if (asked := await self._read(request)) is None:
                return self._respond(request, _FOREIGN_FORM)
            changes = request.method == "POST" and view is not reading.try_message
            desk = self._changing if changes else self.reading
            try:
                answer = await desk.do(partial(_answer, view, asked))
            except NbfilterError as error:
                status = 503 if isinstance(error, StoreError) else 400
                answer = Page(
                    "problem.html", {"title": "That did not work", "error": error}, status
                )
            if isinstance(answer, Page):
                return self._respond(request, answer)
            if answer.notice:
                log.info("%s", printable(answer.notice))
                self._notices[request.scope["session"].id] = answer
            return RedirectResponse(answer.path, 303)

        return endpoint

    async def _read(self, request: Request) -> Asked | None:
        """None for a form without this session's token."""
        reviewed = request.scope["session"].reviewed
        if request.method != "POST":
            return Asked({**request.query_params, **request.path_params}, reviewed)
        async with request.form(max_files=1, max_part_size=self._message_bytes) as form:
            fields = {name: value for name, value in form.items() if isinstance(value, str)}
            if not same(fields.get("csrf_token", ""), request.scope["session"].csrf_token):
                return None
            fields |= request.path_params
            if isinstance(file := form.get("file"), UploadFile):
                return Asked(fields, reviewed, file.filename or "", await file.read())
            return Asked(fields, reviewed)

    def _refuse(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        text = "There is no such page." if error.status_code in (404, 405) else "Load it again."
        return self._respond(request, problem(error.status_code, "That did not work", text))

    def _fail(self, request: Request, error: Exception) -> Response:
        text = "The console's own log says where. Please report this."
        return self._respond(request, problem(500, "The console failed", text))

    def _respond(self, request: Request, page: Page) -> Response:
        session: Session | None = request.scope["session"]
        done = self._notices.pop(session.id, None) if session else None
        html = render(page, request.scope["path"], session and session.csrf_token, done)
        return HTMLResponse(html, page.status)


def serve(config: Config, announce: Callable[[str], object]) -> None:
    """Until SIGTERM or SIGINT. `announce` gets a login link."""
    logs.configure(config.serve.log_format)
    # A page makes many short queries, and after each would wait 5 ms for the health check's thread.
    sys.setswitchinterval(0.0002)
    with _bind(config) as sock:
        host, port = sock.getsockname()[:2]
        url = (
            config.console.url.rstrip("/")
            or f"http://{f'[{host}]' if ':' in host else host}:{port}"
        )
        logins = Logins(url, config.console.session_hours * 3600)

        async def run(console: Console) -> None:
            await console.reading.do(lambda desk: desk.model)
            compile_all()
            with suppress(StoreError):  # The pages will say what is wrong with the log.
                await console.reading.do(overview.warm_up)
            gc.freeze()  # Or every few pages would go through all that is loaded by now.
            console.checkup.refresh()
            logins.publish(config.state_dir)
            announce(logins.link())
            # No access log: addresses of pages hold tokens, and people's addresses.
            settings = uvicorn.Config(
                console,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=30,
            )
            await uvicorn.Server(settings).serve([sock])

        try:
            with closing(Console(config, logins, url)) as console:
                asyncio.run(run(console))
        finally:
            logins.withdraw(config.state_dir)


def _bind(config: Config) -> socket.socket:
    listen = config.console.listen
    try:
        address = parse_address(listen)
    except ValueError:
        address = ""
    if isinstance(address, str):
        raise ConfigError(f"the console cannot listen on {listen!r}; write host:port or [v6]:port")
    if not (is_loopback(address[0]) or config.console.url):
        raise ConfigError(
            f"on {listen} the console would show people's mail to the network without TLS; use an "
            "SSH tunnel, or a TLS proxy and `url` in [console], as docs/reports.md shows"
        )
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        sock = socket.create_server(address, family=family)
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {listen}: {error.strerror}; if a console is running there, "
            "`nbfilter console --link` prints a login link"
        ) from None
    # Connections inherit it. Without it a small page waits 40 ms for the header's acknowledgement.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock
