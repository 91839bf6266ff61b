import pytest

from harness.chromium import new_page
from harness.cli import run
from harness.mail import spam
from harness.samples import HAM, SPAM

MARKUP = "</h4><img src=a.png><script>document.title='ran'</script><a href=b.html>`{{7*7}}`</a>"
CHARTS = {
    "distribution",
    "roc",
    "precision-recall",
    "calibration",
    "trend-recall",
    "trend-false-positives",
}


@pytest.fixture(scope="module")
def browser():
    # The page must be safe without its Content-Security-Policy too.
    with new_page(bypass_csp=True) as browser:
        browser.asked_for = []
        browser.on("request", lambda request: browser.asked_for.append(request.url))
        yield browser


def load(browser, path, width=1200, scheme="light", media="screen"):
    """Returns the other URLs that the file asked for."""
    browser.set_viewport_size({"width": width, "height": 800})
    browser.emulate_media(media=media, color_scheme=scheme)
    browser.asked_for.clear()
    browser.goto(path.as_uri())
    return [url for url in browser.asked_for if url != path.as_uri()]


@pytest.fixture
def page(model_path, folder, tmp_path):
    awkward = [spam(2001, subject=MARKUP), spam(2002, subject="x" * 900, sender="<b>@example.net")]
    held_out = folder([*HAM, *awkward], SPAM, "<img src=c.png>")
    for _ in range(2):
        assert run("--db", model_path, "report", held_out).exit_code == 0
    return tmp_path / "report.html"


def test_the_browser_sees_requests(browser, tmp_path):
    (tmp_path / "raw.html").write_text(MARKUP)
    assert load(browser, tmp_path / "raw.html") == [(tmp_path / "a.png").as_uri()]


def test_mail_stays_text_and_nothing_is_loaded(browser, page):
    assert load(browser, page) == []
    assert MARKUP in browser.evaluate("document.querySelector('#mistakes').innerText")
    live = "script, img, a, iframe, form, [src], [href]:not(link[href='data:,'])"
    assert browser.evaluate(f'document.querySelectorAll("{live}").length') == 0
    assert browser.evaluate("document.querySelectorAll('#mistakes li').length") > 0


@pytest.mark.parametrize("width", [320, 1200])
def test_the_charts_are_drawn_and_the_page_fits(browser, page, width):
    load(browser, page, width)
    drawn = browser.evaluate("""
        [...document.querySelectorAll('figure')].filter(figure => {
            const boxes = [...figure.querySelectorAll('path')].map(p => p.getBoundingClientRect());
            const span = (low, high) =>
                Math.max(...boxes.map(b => b[high])) - Math.min(...boxes.map(b => b[low]));
            return span('left', 'right') > 50 && span('top', 'bottom') > 50;
        }).map(figure => figure.id)""")
    assert set(drawn) == CHARTS
    assert browser.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("scheme", "media", "dark"),
    [("light", "screen", False), ("dark", "screen", True), ("dark", "print", False)],
)
def test_the_page_is_dark_only_on_a_dark_screen(browser, page, scheme, media, dark):
    load(browser, page, scheme=scheme, media=media)
    red = browser.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")
    assert (red < 128) == dark
