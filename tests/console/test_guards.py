"""The login and the other guards, on an empty site."""

import re
import shutil
import ssl
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
import trustme

import nbfilter
from harness.cli import run
from harness.console import Console, csrf_token
from harness.nginx import SETTINGS, Nginx
from harness.servers import (
    PATIENCE,
)
from nbfilter.console import login
from nbfilter.console.app import routes

ROOT = Path(__file__).parents[2]
ROUTES = [(method, re.sub(r"{.*}", "1", path)) for method, path, _ in routes(None)]
ROUTES += [("POST", "/logout")]


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    nbfilter.init(folder / "model.db")
    with Console(folder / "model.db", folder, SETTINGS) as running:
        yield running
    assert running.process.returncode == 0
    assert "token" not in running.log_file.read_text()
    assert (
        "no console is running" in run("--config", running.config_file, "console", "--link").stderr
    )


def new_link(console):
    link = run("--config", console.config_file, "console", "--link").stdout.strip()
    return link.removeprefix("https://console.example.com")


@pytest.fixture
def client(console):
    with console.logged_in(new_link(console)) as opened:
        yield opened


def test_no_route_answers_without_a_login(console):
    with console.client() as stranger:
        for method, path in [*ROUTES, ("GET", "/nothing"), ("POST", "/login"), ("PUT", "/")]:
            answer = stranger.request(method, path)
            assert (answer.status_code, "<nav" in answer.text) == (401, False), path
            assert answer.headers["content-security-policy"].startswith("default-src 'none'")
            assert answer.headers["cache-control"] == "no-store"


def test_a_link_works_once_and_only_as_it_was_printed(console):
    link = new_link(console)
    with console.client() as first, console.client() as second:
        for wrong in (link[:-1], link.replace("token=1", "token=2"), "/login", "/login?token=é.é"):
            assert first.get(wrong).status_code == 403
        cookie = first.get(link).headers["set-cookie"].lower()
        assert "httponly" in cookie and "samesite=lax" in cookie
        assert first.get("/").status_code == 200
        assert (second.get(link).status_code, second.get("/").status_code) == (403, 401)
    assert (console.config_file.parent / "console.key").stat().st_mode & 0o077 == 0


def test_links_and_sessions_expire(monkeypatch):
    logins = login.Logins("http://localhost", 3600)
    used, late = (logins.link().partition("=")[2] for _ in range(2))
    session, now = logins.log_in(used), time.time()
    monkeypatch.setattr(time, "time", lambda: now + login.LINK_SECONDS + 2)
    assert (logins.log_in(late), logins.session(session.id)) == (None, session)
    monkeypatch.setattr(time, "time", lambda: now + 3601)
    assert logins.session(session.id) is None


def test_logging_out_ends_the_session_on_the_server(client):
    cookies = dict(client.cookies)
    client.post("/logout", data={"csrf_token": client.csrf_token})
    client.cookies.update(cookies)
    assert client.get("/").status_code == 401


def test_a_change_needs_this_sessions_token_and_our_own_page(console, client):
    entry = {"list": "allow", "pattern": "a@example.org"}
    with console.logged_in(new_link(console)) as other:
        for path in [path for method, path in ROUTES if method == "POST"]:
            for token in ({}, {"csrf_token": ""}, {"csrf_token": other.csrf_token}):
                assert client.post(path, data=entry | token).status_code == 403, path
    entry["csrf_token"] = client.csrf_token
    elsewhere = {"Sec-Fetch-Site": "same-site"}
    assert client.post("/lists/add", data=entry, headers=elsewhere).status_code == 403
    assert client.get("/lists/add", params=entry).status_code == 405
    assert "The lists are empty" in client.get("/lists").text


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9999", 200),
        ("[::1]:80", 200),
        ("Console.example.com", 200),
        ("other.example", 400),
        ("127.0.0.1.other.example", 400),
        ("localhost@other.example", 400),
    ],
)
def test_the_host_is_checked(client, host, status):
    answer = client.get("/lists", headers={"Host": host})
    assert (answer.status_code, client.csrf_token in answer.text) == (status, status == 200)


def test_behind_the_documented_tls_proxy(console):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    with (
        Nginx(console, authority.issue_cert("127.0.0.1")) as proxy,
        httpx.Client(
            base_url=f"https://127.0.0.1:{proxy.port}",
            headers={"Host": "console.example.com"},
            verify=context,
            trust_env=False,
            timeout=PATIENCE,
        ) as browser,
    ):
        answer = browser.get(new_link(console))
        assert "; Secure" in answer.headers["set-cookie"] and answer.headers["location"] == "/"
        form = {"csrf_token": csrf_token(browser)}
        large = {"file": ("large.eml", b"Subject: Large one\n\n" + b"word\n" * 500_000)}
        assert "Large one" in browser.post("/try", data=form, files=large).text


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("/", "has judged no mail in this period"),
        ("/messages", "The log is empty"),
        ("/messages?sender=example.org", "No message matches"),
        ("/messages/abc", "not in the log"),
        ("/users?user=bob", "The log has no mail to them"),
        ("/review", "Nothing to review"),
        ("/lists?search=%25", "No entry holds"),
        ("/learning", "Nobody has taught it"),
        ("/learning/undo?user=bob", "No vote matches"),
        ("/reports", "There is no report yet"),
    ],
)
def test_a_page_with_nothing_to_show_says_why(client, path, why):
    assert why in client.get(path).text


def test_bad_input_gets_a_clear_answer(client):
    names = "id sender recipient verdict since until before search start user kind source days "
    names += "key number after final skipped copy list pattern owner label previewed_at text"
    for method, path in ROUTES[:-1]:
        for value in ("\0", "9" * 30, "²", "@", "0001-01-01", "nan"):
            fields = dict.fromkeys(names.split(), value) | {"csrf_token": client.csrf_token}
            for given in (fields, fields | {"since": "", "until": ""}):
                where = {"params" if method == "GET" else "data": given}
                assert client.request(method, path, **where).status_code < 500, (path, value)
    assert "is no time" in client.get("/messages?since=soon").text
    assert client.post("/lists/add", content=b"x" * 100_000).status_code == 413


def test_it_refuses_to_face_the_network_without_being_told_its_url(model_path):
    result = run("--db", model_path, "console", "--listen", "0.0.0.0:0")
    assert (result.exit_code, "SSH tunnel" in result.stderr) == (1, True)


def test_a_second_start_says_how_to_get_a_link(console):
    result = run("--config", console.config_file, "console", "--listen", console.url[7:])
    assert (result.exit_code, "console --link" in result.stderr) == (1, True)


def test_systemd_accepts_the_unit(tmp_path):
    program = shutil.which("systemd-analyze") or pytest.skip("systemd is not installed")
    unit = tmp_path / "nbfilter-console.service"
    text = (ROOT / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("/opt/nbfilter/bin/nbfilter", sys.executable))
    checked = subprocess.run([program, "verify", unit], capture_output=True, text=True)
    assert (checked.returncode, unit.name in checked.stderr) == (0, False), checked.stderr
