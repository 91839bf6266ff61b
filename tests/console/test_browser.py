"""Each job of the console, in real Chromium, on mail that tries to be markup."""

import os
import re
import shutil
import time

import pytest
from playwright.sync_api import expect

import nbfilter
from harness.chromium import new_page
from harness.cli import run
from harness.console import Console
from harness.logged import entry, log
from harness.mail import ham, message, spam
from harness.servers import PATIENCE
from nbfilter.decide.lists import parse_entry
from nbfilter.store.log.reader import DAY
from nbfilter.values import Selection, Vote

MARKUP = '"><img src=/pixel onerror=alert(1)><script>alert(2)</script>{{7*7}}'
SUBJECT = f"{MARKUP} \u202eexe.fdp {'W' * 90}"
ADDRESS = "'onfocus=alert`3`&lt@example.net"
RECIPIENT = '"<b>bob</b>"@example.com'
BODY = f'casino jackpot meeting {MARKUP} <a href="/trap">http://127.0.0.1/trap</a> {"x" * 300}'
HOSTILE = message(BODY, SUBJECT, ADDRESS, Message_ID=f"<{MARKUP}>")
SCORE_OF_DOUBT = {"verdict": "spam", "reason": "model", "required": 5.0}

expect.set_options(timeout=PATIENCE * 1000 / 3)


@pytest.fixture(scope="module")
def site(_trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    db, now = shutil.copy(_trained, folder / "model.db"), time.time()
    with nbfilter.open(db) as model:
        model.lists.add([parse_entry("block", "@blocked.example")])
        log(
            db,
            *(entry(model, ham(n), time=now - 10 * DAY) for n in range(1100, 1160)),
            entry(model, ham(1002), ["ann@example.com"], "all", id="threedays", time=now - 3 * DAY),
            *(entry(model, ham(n, sender="a@blocked.example")) for n in (1003, 1004)),
            entry(model, ham(1001), id="missed", queue_id="4XyZ1k"),
            entry(model, HOSTILE, [RECIPIENT], "all", id="hostile", score=5.2, **SCORE_OF_DOUBT),
            entry(model, spam(1005), id="doubtful", score=7.5, **SCORE_OF_DOUBT),
            entry(model, spam(1006), id="refused", score=30.0, disposition="rejected"),
        )
        model.mark(ham(1001), "spam", "ann@example.com")
        model.teach(Vote(ham(n), "spam", "mark", "bin@example.com") for n in range(2000, 2020))
        model.mark(spam(1007, subject=SUBJECT, sender=ADDRESS), "spam", RECIPIENT)
    with Console(db, folder) as console:
        for _ in range(2):
            assert run("--config", console.config_file, "report").exit_code == 0
            time.sleep(1 - time.time() % 1)  # Reports are named by their second.
        yield console


@pytest.fixture(scope="module")
def tab(site):
    with new_page(base_url=site.url) as page:
        page.set_default_timeout(PATIENCE * 1000)
        page.mishaps = []
        page.on("dialog", lambda dialog: (page.mishaps.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Policy" in line.text and page.mishaps.append(line.text))
        page.on("request", lambda sent: sent.is_navigation_request() or page.mishaps.append(sent))
        assert page.goto("/messages").status == 401
        expect(page.get_by_role("alert")).to_contain_text("nbfilter console --link")
        page.goto(site.link)
        yield page


@pytest.fixture
def page(tab):
    yield tab
    assert tab.mishaps == []


@pytest.fixture
def model(site):
    with nbfilter.open(site.db) as opened:
        yield opened


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name).first.click()


def test_every_page_fits_both_widths_and_themes_and_shows_mail_as_text(page):
    """With NBFILTER_TEST_PICTURES set to a folder, it saves a picture of each."""
    paths = "/ /messages /messages/hostile /messages/missed /review /lists /learning"
    paths += " /users?user=bob@example.com"
    for path in [*paths.split(), "/learning/undo?source=library", "/try", "/reports"]:
        assert page.goto(path).status == 200
        assert (
            page.locator("img, iframe, a[href*=trap], a:not([href^='/'], [href^='#'])").count() == 0
        )
        assert "\u202e" not in page.content()
        for scheme, background in (("light", "rgb(245, 246, 248)"), ("dark", "rgb(15, 18, 24)")):
            page.emulate_media(color_scheme=scheme)
            for width in (360, 1200):
                page.set_viewport_size({"width": width, "height": 800})
                # These outlast a reload, which the overview makes while its check is under way.
                expect(page.locator("body"), path).to_have_css("background-color", background)
                expect(page.locator("html"), path).to_have_js_property("scrollWidth", width)
                if folder := os.environ.get("NBFILTER_TEST_PICTURES"):
                    name = re.sub(r"\W", "_", path)
                    page.screenshot(path=f"{folder}/{name}-{scheme}-{width}.png", full_page=True)


def test_overview(page):
    page.goto("/")
    for period, good in (("Day", "1"), ("Week", "2"), ("Month", "62")):
        follow(page, period)
        expect(page.locator("#verdicts .value")).to_have_text([good, "0", "5", "0"])
    expect(page.locator("#health")).to_contain_text("nothing answers spamd")
    expect(page.locator("#answer")).to_contain_text("systemctl start nbfilter")
    expect(page.locator("#corrections .value")).to_have_text(["0", "1"])
    follow(page, "missed")
    expect(page.locator("#votes")).to_contain_text("ann@example.com")
    expect(page.locator("#no-text")).to_contain_text('keep_text = "all"')


def test_messages(page):
    def minute(days_ago):
        return time.strftime("%Y-%m-%dT%H:%M", time.localtime(time.time() - days_ago * DAY))

    for wanted, id in (
        ({"id": "4XyZ1k"}, "missed"),
        ({"id": f"<{MARKUP}>"}, "hostile"),
        ({"sender": ADDRESS}, "hostile"),
        ({"recipient": "ann@example.com"}, "threedays"),
        ({"since": minute(4), "until": minute(2)}, "threedays"),
        ({}, "refused"),
    ):
        page.goto("/messages")
        for name, value in wanted.items():
            page.fill(f"[name={name}]", value)
        page.select_option("[name=verdict]", "" if wanted else "rejected")
        press(page, "Search")
        expect(page.locator("#found a.whole")).to_have_attribute("href", re.compile(f"/{id}\\?"))
    page.goto("/messages")
    follow(page, "Older")
    expect(page.locator("#found a.whole")).to_have_count(67 - 50)
    follow(page, "Newer")
    expect(page.locator("#pages")).to_contain_text("1 to 50 of 67")


def test_a_message(page, model):
    for id, label, other in (("threedays", "ham", "spam"), ("refused", "spam", "ham")):
        page.goto(f"/messages/{id}")
        assert page.locator(f".text .{label}").count() > 5 + page.locator(f".text .{other}").count()
    page.goto("/messages/hostile")
    expect(page.locator("h1")).to_contain_text(MARKUP)
    expect(page.locator("#steps")).to_contain_text("the words and header fields")
    expect(page.locator("#envelope")).to_contain_text(RECIPIENT)
    press(page, "Mark as good")
    assert model.classify(HOSTILE)[::3] == ("ham", "marked")
    press(page, "Take my mark back")
    assert model.classify(HOSTILE).reason == "model"
    for button, reason in (("Block sender", "blocked"), ("Allow sender", "allowed")):
        page.select_option("[name=owner]", label="the whole site")
        press(page, button)
        expect(page.get_by_role("status")).to_contain_text(ADDRESS)
        assert model.classify(HOSTILE).reason == reason
    model.lists.remove([parse_entry("allow", ADDRESS)])


def test_review(page, model):
    def key(letter):
        with page.expect_navigation():
            page.keyboard.press(letter)

    def labels():
        return [vote.label for vote in model.history(Selection(source="console"))]

    page.goto("/review")
    expect(page.locator(".state")).to_contain_text("Disputed")
    expect(page.locator(".title")).to_contain_text("3 to go")
    key("g")
    expect(page.locator("h1").last).to_contain_text(MARKUP)
    key("s")
    assert labels() == ["spam", "ham"]
    key("u")
    expect(page.locator("h1").last).to_contain_text(MARKUP)
    assert labels() == ["ham"]
    key("n")
    expect(page.locator(".state")).to_contain_text("7.5 points")
    with page.expect_navigation():  # S on a Russian layout.
        page.evaluate("dispatchEvent(new KeyboardEvent('keydown', {key: 'ы', code: 'KeyS'}))")
    expect(page.locator(".empty")).to_contain_text("Nothing more to review")
    expect(page.locator("#last")).to_contain_text("sender1005@example.net")
    key("u")
    key("u")
    assert labels() == []


def test_lists(page, model):
    page.goto("/lists")
    expect(page.locator(".hits")).to_have_text("2 times")
    page.fill("form.fields [name=pattern]", ADDRESS)
    page.fill("form.fields [name=owner]", "ann@example.com")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Press Allow or Block.")
    press(page, "Allow")
    assert model.classify(HOSTILE, "ann@example.com").reason == "allowed"
    page.get_by_label("Search the lists").fill("ANN@")
    press(page, "Search")
    expect(page.locator("#entries tbody tr")).to_contain_text([ADDRESS])
    press(page, "Remove")
    assert [one.pattern for one in model.lists.entries()] == ["@blocked.example"]
    page.fill("form.fields [name=pattern]", MARKUP)
    press(page, "Block")
    expect(page.get_by_role("alert")).to_contain_text("is not a pattern")


def test_learning(page, model):
    page.goto("/learning")
    expect(page.locator("#history")).to_contain_text(MARKUP)
    expect(page.locator("#voters tr", has_text="set aside")).to_contain_text("bin@example.com")
    follow(page, "bin@example.com")
    follow(page, "Undo these")
    expect(page.locator("h1")).to_have_text("Take back 20 votes?")
    model.mark(ham(2020), "spam", "bin@example.com")
    assert len(list(model.history(Selection("bin@example.com")))) == 21
    press(page, "Take them back")
    expect(page.get_by_role("status")).to_have_text("Votes taken back: 20.")
    assert len(list(model.history(Selection("bin@example.com")))) == 1


def test_try(page):
    page.goto("/try")
    page.fill("textarea", spam(1500).decode())
    press(page, "Explain")
    expect(page.locator(".state")).to_contain_text("spam")
    name = "<img src=x onerror=alert(4)>\u202e.eml"
    saved = b"\xef\xbb\xbf" + HOSTILE.replace(b"\n", b"\r\n")
    page.set_input_files("[name=file]", {"name": name, "mimeType": "text/html", "buffer": saved})
    press(page, "Explain")
    expect(page.locator("#answer")).to_contain_text("<img src=x onerror=alert(4)>\\u202e.eml")
    expect(page.locator("#text")).to_contain_text(MARKUP)
    page.fill("textarea", "just some words")
    press(page, "Explain")
    expect(page.get_by_role("alert")).to_contain_text("That is no message")


def test_reports(page):
    page.goto("/reports")
    expect(page.locator("#trend-recall")).to_be_visible()
    with page.expect_navigation():
        page.locator("#reports a").click()
    expect(page.get_by_text("There is no earlier run")).to_be_visible()
    follow(page, "missed")
    expect(page.locator("#envelope")).to_contain_text("4XyZ1k")
