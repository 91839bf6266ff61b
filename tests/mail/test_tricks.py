import pytest

from harness.seen_text import oracle
from nbfilter.mail.html.budget import Budget
from nbfilter.mail.html.page import read_page
from tests.mail.tricks import GENERATED, TRICKS


@pytest.fixture(scope="module")
def chromium():
    with oracle() as started:
        yield started


@pytest.mark.parametrize("html", TRICKS + GENERATED)
def test_the_reader_sees_only_the_pitch(html):
    assert read_page(html.encode(), Budget()).visible.split() == ["pitch"]


@pytest.mark.parametrize("html", TRICKS)
def test_and_so_does_chromium(chromium, html):
    assert chromium.words(html.encode(), height=100) == ["pitch"]


@pytest.mark.parametrize("html", GENERATED)
def test_only_the_pitch_changes_what_chromium_draws(chromium, html):
    pages = html, html.replace("filler", "filled"), html.replace("tch", "nch")
    drawn, other_filler, other_pitch = (chromium.pixels(page.encode()) for page in pages)
    assert drawn == other_filler
    assert drawn != other_pitch
