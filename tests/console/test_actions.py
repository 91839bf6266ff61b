"""What the console says must be what happened. Over HTTP, on one site."""

import html
import json
import re
import shutil
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

import nbfilter
from harness.cli import run
from harness.console import Console
from harness.logged import entry, log
from harness.mail import checked, ham, message, spam
from nbfilter.console.reading import as_sent
from nbfilter.decide.lists import parse_entry
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.settings import ModelSettings
from nbfilter.store.log.reader import DAY
from nbfilter.values import Selection, Vote

ANN, BOB = "ann@example.com", "bob@example.com"
DOUBTFUL = {"verdict": "spam", "reason": "model", "score": 6.0}


@pytest.fixture(scope="module")
def site(_trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    db = shutil.copy(_trained, folder / "model.db")
    console = Console(db, folder, '[site]\nauthserv_ids = ["mx.test"]')
    settings = ModelSettings(authserv_ids=("mx.test",))
    with (
        console,
        console.logged_in(console.link) as client,
        nbfilter.Model.open(db, settings) as model,
    ):
        model.tidy()
        client.model, client.db, client.config = model, db, console.config_file
        yield client


def words(response):
    return " ".join(
        html.unescape(re.sub(r"(?s)<style.*?/style>|<.*?>", " ", response.text)).split()
    )


def post(site, path, **form):
    return site.post(path, data=form | {"csrf_token": site.csrf_token}, follow_redirects=True)


def test_one_mark_settles_the_copies_and_undo_takes_back_the_latest(site):
    copies = [spam(1100, sender=f"a{n}@example.net", Message_ID=f"<{n}@x>") for n in range(8)]
    log(site.db, *(entry(site.model, raw, **DOUBTFUL) for raw in [spam(1101), *copies]))
    page = site.get("/review")
    for label, left in (("ham", 2), ("spam", 1)):
        assert f"{left} to go" in page.text
        form = dict(re.findall(r'name="(key|number)" value="(\w+)"', page.text))
        page = post(site, "/review", label=label, **form)
    assert "Nothing to review" in page.text
    for left in (["ham"], []):
        assert "Mark taken back" in post(site, "/review", label="forget").text
        assert [one.label for one in site.model.history(Selection(source="console"))] == left
    assert "nothing to undo" in post(site, "/review", label="forget").text


def test_an_action_says_what_each_recipient_would_now_get(site):
    good, forged = ham(1200), checked(spam(1201), "fail")
    both, failed = log(site.db, entry(site.model, good, [ANN, BOB]), entry(site.model, forged))
    page = post(site, f"/messages/{both}/list", list="block", pattern="@example.org", owner=BOB)
    assert f"for {ANN}, judged by its content; for {BOB}, spam (block" in words(page)
    assert "tagged for none" in page.text and "notice warning" in page.text
    assert f"On the lists now: block @example.org for {BOB}" in words(page)
    page = post(site, f"/messages/{failed}/list", list="allow", pattern="@example.net", owner="")
    assert f"for {BOB}, spam" in page.text and "does not cover" in page.text
    page = post(site, f"/messages/{failed}/mark", label="ham")
    assert f"for {BOB}, good" in page.text and "notice warning" not in page.text
    site.model.lists.add([parse_entry("block", "@example.net")])
    assert "notice warning" in post(site, f"/messages/{failed}/mark", label="ham").text
    site.model.lists.remove(site.model.lists.entries())


def test_lists_take_domains_as_people_type_them(site):
    post(site, "/lists/add", list="block", pattern="Bücher.example", owner="example.com")
    post(site, "/lists/add", list="allow", pattern="Ann <a@b.example>", owner="john.doe")
    assert list(map(str, site.model.lists.entries())) == [
        "block @xn--bcher-kva.example for @example.com",
        "allow a@b.example for john.doe",
    ]
    assert "xn--bcher" in site.get("/lists?search=BÜCH").text
    site.model.lists.remove(site.model.lists.entries())


@pytest.mark.parametrize("search", ["", "paged"])
def test_the_lists_come_in_pages_with_the_newest_first(site, search):
    for n in range(60):
        site.model.lists.add([parse_entry("block", f"@paged{n}.example")])
    pages = [site.get(f"/lists?search={search}&start={start}").text for start in (0, 50)]
    site.model.lists.remove(site.model.lists.entries())
    shown = [list(map(int, re.findall(r"<bdi>@paged(\d+)", page))) for page in pages]
    assert shown == [list(range(59, 9, -1)), list(range(9, -1, -1))]
    assert [">More<" in page for page in pages] == [True, False]


def test_a_message_shows_the_entries_that_cover_it_and_no_others(site):
    covering = [("<talk.lists.example>", ""), ("@posted.example", BOB)]
    others = [("@posted.example", ANN), ("@other.example", BOB)]
    site.model.lists.add(parse_entry("block", *one) for one in covering + others)
    raw = b"List-Post: <mailto:talk@lists.example>\r\n" + spam(1240, sender="a@posted.example")
    [id] = log(site.db, entry(site.model, raw, [BOB], keep="all"))
    page = words(site.get(f"/messages/{id}"))
    site.model.lists.remove(site.model.lists.entries())
    assert "On the lists now: block <talk.lists.example> for the site" in page
    assert f"block @posted.example for {BOB}" in page
    assert ANN not in page and "other.example" not in page


def test_each_recipients_entry_is_counted(site):
    site.model.lists.add(parse_entry("allow", "@both.example", user) for user in (ANN, BOB))
    log(site.db, entry(site.model, spam(1250, sender="a@both.example"), [ANN, BOB]))
    assert site.get("/lists").text.count(">1 time<") == 2
    site.model.lists.remove(site.model.lists.entries())


def test_a_form_keeps_what_was_typed(site):
    for page in (
        site.get("/messages?search=typed&since=soon"),
        site.get("/learning?user=typed&until=soon"),
        site.get("/learning/undo?user=typed&until=soon"),
        post(site, "/lists/add", list="allow", pattern="no pattern", owner="typed"),
        post(site, "/try", text="typed"),
    ):
        assert page.status_code == 400 and 'role="alert"' in page.text
        assert re.search(r'value="typed"|>typed</textarea', page.text)


def test_each_tile_opens_what_it_counted(site):
    now, unsure = time.time(), entry(site.model, ham(1300), verdict="unsure")
    times = [
        (now, "delivered"),
        (now, "deferred"),
        (now - 3 * DAY, "answered"),
        (now - 9 * DAY, "delivered"),
    ]
    log(site.db, *(replace(unsure, time=at, disposition=end) for at, end in times))
    tiles = re.findall(r'href="(/messages\?verdict=unsure.*?)">(\d+)', site.get("/").text)
    assert [count for _, count in tiles] == ["2", "1"]
    for link, count in tiles:
        page = words(site.get(html.unescape(link)))
        assert f"1 to {count} of {count}" in page and "answered" not in page


def test_older_votes_can_be_reached(site):
    votes = (Vote(spam(n), "spam", "mark", "many@example.com") for n in range(3000, 3060))
    site.model.teach(votes, fit=False)
    pages = [site.get(f"/learning?user=many@example.com&start={n}").text for n in (0, 50)]
    assert (
        len(set(re.findall(r"sender3\d+@", "".join(pages)))) == 60 and "51 to 60 of 60" in pages[1]
    )


def test_text_is_readable_and_shows_where_it_is_cut(site):
    subject = "a" + "\u0301" * 50 + " \U0001fae9 " + "ж" * 200
    [id] = log(site.db, entry(site.model, message("word " * 900, subject), keep="all"))
    page = words(site.get(f"/messages/{id}"))
    assert "a" + "\u0301" * 4 + " \U0001fae9" in page and "\u0301" * 5 not in page
    assert "ж…" in page and "word…" in page and "\ufffd" not in page


def test_a_paste_is_read_as_its_file_is(site):
    raw = (Path(__file__).parents[2] / "corpus/train/spam/018.eml").read_bytes()
    assert read_excerpt(as_sent(raw.decode("gbk"))) == read_excerpt(raw)
    form = {"csrf_token": site.csrf_token, "text": ham(1).decode()}
    assert "pasted text was not judged" in site.post("/try", data=form, files={"file": raw}).text


def test_a_users_page_and_status_say_what_would_help(site):
    user = "carol@example.com"
    site.model.lists.add([parse_entry("block", "@shop.example", user)])
    log(
        site.db,
        entry(site.model, ham(1400, sender="a@shop.example"), [user]),
        entry(site.model, ham(1401), [user], verdict="unsure"),
    )
    site.model.mark(spam(1402, sender="o'neil@example.net"), "ham", user)
    status = run("--config", site.config, "status", "--user", f"Carol <{user}>").stdout
    assert "0 ham, 1 unsure, 1 spam" in status and "1 to ham, 0 to spam" in status
    for text in (status, words(site.get(f"/users?user={user}"))):
        assert f"“block @shop.example for {user}” tagged 1 message" in text
        assert f"nbfilter allow --user {user} -- 'o'\"'\"'neil@example.net'" in text
        assert "They have marked no spam" in text and "unsure mail would be tagged" in text
    described = json.loads(run("--config", site.config, "status", "--json", "--user", user).stdout)
    assert (described["mail"]["spam"], described["policy"]["tag"]) == (1, 5.0)


def test_the_overview_does_not_deny_marks_that_are_set_aside(model, model_path, tmp_path):
    log(model_path, entry(model, spam(1500)))
    with Console(model_path, tmp_path) as console, console.logged_in(console.link) as client:
        assert "Nobody corrected it" in words(client.get("/"))
        model.teach(Vote(spam(n), "ham", "mark", BOB) for n in range(1500, 1530))
        model.fit()
        assert "Nobody corrected it" not in words(client.get("/"))
