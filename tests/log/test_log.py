"""The log itself, in both stores."""

import random
import sys
import time
from itertools import product
from pathlib import Path

import pytest
from msgspec.structs import replace

import nbfilter
from harness.logged import entry
from harness.mail import ham, spam
from harness.postgres import Postgres
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mail.key import key_of
from nbfilter.mail.stamp import other_verdict
from nbfilter.store.log.entry import LogSettings, Search
from nbfilter.store.log.reader import DAY, MessageLog
from nbfilter.store.log.storage import MIGRATIONS, LogFile
from nbfilter.store.log.writer import LogWriter
from nbfilter.store.opening import connect
from nbfilter.store.postgres import LogTables
from nbfilter.values import Step

NOW = time.time()


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, model_path):
    if request.param == "sqlite":
        return str(model_path)
    nbfilter.init(url := request.getfixturevalue("postgres").new_database())
    return url


@pytest.fixture
def log(location):
    with MessageLog.open(location, "example.com", create=True, wait=1) as opened:
        yield opened


def ids(log, **wanted):
    return [one.id for one in log.search(Search(**wanted))]


def tidy(log, now=NOW, **settings):
    while not LogWriter(log).tidy(LogSettings(**settings), now):
        pass


def test_an_entry_comes_back_as_it_went_in(log, model):
    written = entry(
        model, b"X-Spam-Flag: NO\n" + spam(1000, subject="Größe\t\\N \0"), queue_id="Q1"
    )
    LogWriter(log).add([written])
    assert list(log.search(Search())) == [replace(written, number=1)]
    assert (written.other_verdict, written.sender) == ("ham", "sender1000@example.net")


def test_every_search_finds_what_reading_all_rows_finds(log, model):
    choose, template = random.Random(1).choice, entry(model, ham(1000))
    rows = [
        replace(
            template,
            id=f"{n:012x}",
            time=NOW - 2000 + n,
            sender=choose(["a@x.org", "a+b@x.org", "b@sub.x.org", "c@notx.org"] + ["d@y.org"] * 40),
            recipients=[choose(["Bob+tag@Example.com", "bob"] + ["ann@example.org"] * 20)],
            verdict=choose(["ham", "spam"]),
        )
        for n in range(1500)
    ]
    for part in (rows[:100], rows[100:-200], rows[-200:]):
        LogWriter(log).add(part)
    senders = {"A@x.org": ("a@", "a+"), "@x.org": ("a", "b"), "b@x.org": ()}
    for (sender, starts), to, verdict, since in product(
        senders.items(), [None, "bob@example.com"], [None, "spam"], [None, NOW - 900]
    ):
        assert ids(log, sender=sender, recipient=to, verdict=verdict, since=since) == [
            one.id
            for one in reversed(rows)
            if one.sender.startswith(starts)
            and (not to or one.recipients != ["ann@example.org"])
            and verdict in (None, one.verdict)
            and one.time >= (since or 0)
        ]
    assert ids(log, since=rows[5].time, until=rows[7].time) == [rows[6].id, rows[5].id]
    assert ids(log, sender="bounces@relay.test", before=3) == [rows[1].id, rows[0].id]
    assert ids(log, id=f"550 5.7.1 Message refused as spam (id {rows[9].id})") == [rows[9].id]
    tidy(log, now=rows[700].time + DAY, days=1)
    LogWriter(log).erase("bob")
    left = [one for one in rows[700:] if one.recipients == ["ann@example.org"]]
    assert ids(log, verdict="ham") == [one.id for one in reversed(left) if one.verdict == "ham"]
    for table in ("log_search", "log_recipients"):
        assert log.database.query(f"SELECT count(*) FROM {table}") == [(len(left),)]


def test_any_part_of_a_name_or_kept_subject_is_found_as_people_type_it(log, model):
    wanted = spam(1000, sender="Ann_B@xn--bcher-kva.example", subject="GRÖSSE 100% می\u200cروم")
    LogWriter(log).add(
        [
            entry(model, wanted, ["Carol.Roe+x@example.com"], "all", id="wanted"),
            entry(model, ham(1000, subject="größe, unkept"), ["a@notexample.com"], id="annxb"),
        ]
    )
    copied = ["Ann <ann_b@bücher.example>", "mailto:ann_b%40xn--bcher-kva.example?subject=x"]
    for text in [*copied, "N_B", "BÜCHER", "größe", "%", "میروم", "می\u200cروم", "roe+X", "roe@ex"]:
        assert ids(log, text=text) == ["wanted"], text
    for text in ("wanted", "unkept", "\0", "\u200c", "'", "x" * 10**5):
        assert ids(log, text=text) == []
    for sender in (*copied, "bücher.example"):
        assert ids(log, sender=sender) == ["wanted"]
    for recipient in ("carol.roe", "example.com", '"Roe, C" <carol.roe@example.com>'):
        assert ids(log, recipient=recipient) == ["wanted"]
    assert next(log.search(Search("wanted"))).subject.endswith("می\u200cروم")
    tidy(log, time.time(), text_days=0)
    assert (ids(log, text="größe"), ids(log, text="bücher")) == ([], ["wanted"])


def test_the_log_of_release_2_opens_whole(location, model, tmp_path):
    steps = (Step("copy", "a step that only that release took", 1.5),)
    rows = [
        entry(model, spam(1000, subject="Größe"), ["bob"]),
        entry(model, ham(1001), ["a@b.c"], steps=steps),
    ]
    with MessageLog.open(str(tmp_path / "other"), create=True) as source:
        LogWriter(source).add(rows)
        is_file = "://" not in location
        old = LogFile(f"{location}-messages", True, 1) if is_file else LogTables(location, 1)
        old.migrate(MIGRATIONS[:1], lambda _: None)
        with old.writing():
            old.insert("log", source.database.query("SELECT * FROM log"))
            texts = source.database.query("SELECT * FROM log_texts")
            old.insert("log_texts", [row[:6] for row in texts])
        old.close()
        with MessageLog.open(location, "example.com") as log:
            assert list(log.search(Search())) == list(source.search(Search()))
            assert next(log.search(Search())).steps == steps
            assert ids(log, text="größe", recipient="bob@example.com") == [rows[0].id]


@pytest.mark.parametrize("damaged", [b"\xc1", b"\x01", b"\x92\x01\x02", b"\x80", b"\xa1\xff"])
def test_a_damaged_text_costs_no_row(log, model, damaged):
    LogWriter(log).add([entry(model, spam(1000), id="damaged")])
    log.database.query("UPDATE log_texts SET excerpt = ?", [damaged])
    assert [(one.id, one.excerpt) for one in log.search(Search())] == [("damaged", None)]


def test_the_log_of_a_later_release_is_left_alone(log, location):
    log.database.migrate([*MIGRATIONS, lambda _: None], lambda _: None)
    with pytest.raises(nbfilter.NbfilterError, match="upgrade nbfilter"):
        MessageLog.open(location, create=True)


@pytest.mark.parametrize(
    ("url", "said"), [("postgresql://127.0.0.1:1/a", "driver is missing"), ("pg://a", "neither")]
)
def test_a_url_that_cannot_be_used_is_explained(url, said, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(nbfilter.NbfilterError, match=said):
        MessageLog.open(url)


def test_a_sender_cannot_take_an_id_by_choosing_it_as_message_id(log, model):
    real = entry(model, ham(1000), queue_id="ABC123")
    LogWriter(log).add(
        [real, *(entry(model, spam(1, Message_ID=x)) for x in (real.id, "<abc123>"))]
    )
    for name in (real.id, "ABC123", "1000@mail.example", "<1000@mail.example>"):
        assert [one.id for one in log.with_id(name)] == [real.id]


def test_text_goes_after_14_days_and_the_row_after_30(log, model):
    LogWriter(log).add([entry(model, spam(1000 + n), time=NOW - n * DAY) for n in (13, 15, 29, 31)])
    tidy(log)
    assert [bool(one.excerpt) for one in log.search(Search())] == [True, False, False]
    assert sum(count for _, _, count in log.counts(["spam"], 0)) == 3
    tidy(log, days=0)
    for table in ("log", "log_texts", "log_search", "log_recipients"):
        assert log.database.query(f"SELECT * FROM {table}") == []
    LogWriter(log).add([entry(model, spam(1000), id="next")])
    assert ids(log, verdict="spam") == ["next"]


def test_the_file_stays_near_its_size_and_text_crowds_out_no_rows(model, model_path):
    kept = entry(model, spam(1000))
    kept.excerpt = kept.excerpt._replace(text=b"word " * 600)
    with MessageLog.open(str(model_path), create=True) as log:
        for _ in range(50):
            LogWriter(log).add(
                [replace(kept, id=f"{random.getrandbits(48):x}") for _ in range(100)]
            )
            tidy(log, max_megabytes=2)
        found = list(log.search(Search()))
    assert len(found) > 1500 and found[0].excerpt and not found[500].excerpt
    assert 1.6e6 < Path(f"{model_path}-messages").stat().st_size < 2.8e6


def test_erasing_a_user_leaves_nothing_of_theirs(log, model, location):
    named = (Step("allowed", "allow @x.org for zed@example.com"),)
    LogWriter(log).add(
        [
            entry(model, spam(1000, subject="secretword"), ["Zed+x@example.com"]),
            entry(model, ham(1001), ["zed"], steps=named, reason="allowed"),
            entry(model, ham(1002, sender="zed@example.com"), ["friend@example.org"]),
            entry(model, ham(1003), ["zed@example.com", "ann@example.com"], id="both", steps=named),
            entry(model, ham(1004), id="other"),
        ]
    )
    LogWriter(log).add_report(NOW, "warning", "Set aside", ["zed@example.com"], "zed@example.com")
    assert LogWriter(log).erase("zed") == 4
    assert (ids(log), ids(log, recipient="ann@example.com")) == (["other", "both"], ["both"])
    tables = ("log", "log_search", "log_recipients", "log_texts", "log_counts", "log_reports")
    stored = repr([log.database.query(f"SELECT * FROM {table}") for table in tables]).encode()
    stored += b"".join(path.read_bytes() for path in Path("/").glob(f"{location[1:]}-messages*"))
    assert b"zed@" not in stored.lower() and b"secretword" not in stored
    with pytest.raises(nbfilter.NbfilterError, match="one user"):
        LogWriter(log).erase("@example.com")


@pytest.mark.parametrize("typed", ["zed@bücher.example", "zed@xn--bcher-kva.example"])
@pytest.mark.parametrize("sent_to", ["zed@bücher.example", "zed@xn--bcher-kva.example"])
def test_a_user_is_erased_in_both_spellings_of_their_domain(log, model, typed, sent_to):
    steps = (
        Step("allowed", "allow @x.org for zed@xn--bcher-kva.example"),
        Step("recipients", f"one copy serves all, and {sent_to} has the mildest verdict"),
    )
    shared = entry(model, ham(1000), [sent_to, "ann@example.com"], user=sent_to, steps=steps)
    LogWriter(log).add([shared])
    LogWriter(log).add_report(NOW, "warning", "Set aside", [sent_to], sent_to)
    assert LogWriter(log).erase(typed) == 1
    for table in ("log", "log_search", "log_recipients", "log_counts", "log_reports"):
        assert "zed@" not in repr(log.database.query(f"SELECT * FROM {table}")), table


def test_neither_waits_for_the_other_and_backups_leave_the_log_out(log, model, location, tmp_path):
    database = connect(location)
    with database.writing():
        LogWriter(log).add([entry(model, spam(1000, subject="onlyinthelog"))])
    database.close()
    with log.database.writing(), nbfilter.Model.open(location, wait=1) as learner:
        assert learner.mark(ham(1000), "spam") == "learned"
        learner.backup(tmp_path / "backup")
    assert b"onlyinthelog" not in (tmp_path / "backup").read_bytes()
    nbfilter.Model.restore(location, tmp_path / "backup")
    assert len(ids(log)) == 1


def test_reading_makes_no_log(location):
    for _ in range(2):
        with MessageLog.open(location) as log:
            assert (log.exists, ids(log), log.reports()) == (False, [], [])


def test_the_key_is_the_one_that_learning_finds():
    for path in sorted(Path(__file__).parents[2].glob("corpus/holdout/*/*.eml")):
        raw = path.read_bytes()
        assert key_of(raw.replace(b"\n", b"\r\n")) == read_excerpt(raw).key


@pytest.mark.parametrize(
    ("header", "verdict"),
    [
        (b"X-Spam-Status: Yes, score=7.0 required=5.0 tests=BAYES_99", "spam"),
        (b"To: a\r\nx-spam-status: No, score=1.0\r\n\ttests=BAYES_00", "ham"),
        (b"X-Spam-Flag: NO\nX-Spam: Yes", "spam"),
        (b"X-Spamd-Result: default: False [0.30 / 15.00];", "ham"),
        (b"X-Spamd-Result: default: True [21.00 / 15.00];", "spam"),
        (b"X-Bogosity: Unsure, tests=bogofilter", "ham"),
        (b"Subject: X-Spam-Flag: YES\nX-Spam: notchecked", None),
        (b"X-Spam-Status: Yes, score=6.0 required=5.0\nX-Spam-Level: ******\nX-Nbfilter: v", None),
    ],
)
def test_another_filters_verdict(header, verdict):
    assert other_verdict(header) == verdict


def test_an_id_is_found_as_people_paste_it(log, model):
    real = entry(model, spam(1000, Message_ID="<a@x.org> (added by postmaster@x.org)"))
    LogWriter(log).add([real])
    wrapped = f"<bob@example.com>: 550 5.7.1 Message refused as spam (id\n    {real.id}) (in reply"
    quoted = f"> X-Nbfilter: id={'0' * 12}\n> 550 refused as spam (id\n>     {real.id}) (in"
    for text in (
        wrapped,
        quoted,
        quoted.replace("\n", ""),
        f"reason=model;\n\tid={real.id}",
        "a@x.org",
        "Message-ID: <a@x.org>",
    ):
        assert ids(log, id=text) == [real.id]


def test_many_forged_message_ids_do_not_hide_the_real_message(log, model):
    real = entry(model, ham(1000))
    LogWriter(log).add([real, *[entry(model, spam(1, Message_ID=real.id))] * 150])
    for text in (real.id, f"refused as spam (id {real.id})"):
        assert [one.id for one in log.with_id(text)] == [real.id]


def test_erasing_finds_a_user_who_logged_in_without_a_domain(log, model):
    sent = entry(model, ham(1000), user="zed", reason="authenticated", action="leave")
    LogWriter(log).add([sent])
    assert ids(log, sender="zed") == [sent.id]
    assert (LogWriter(log).erase("zed"), ids(log)) == (1, [])


def test_erasing_a_user_leaves_longer_names_whole(log, model):
    named = (Step("allowed", "allow ann@example.com.au for joann@example.com"),)
    LogWriter(log).add(
        [entry(model, ham(1000), ["ann@example.com", "joann@example.com"], steps=named)]
    )
    assert LogWriter(log).erase("ann") == 1
    assert [one.steps for one in log.search(Search())] == [named]
