import itertools
import os
import pwd
import shutil
import time

import pytest

import nbfilter
from harness.cli import run
from harness.mail import ham, spam
from nbfilter.errors import SourceError
from nbfilter.mailboxes.maildirs import Maildir
from nbfilter.mailboxes.spool import Spool
from nbfilter.store.snapshots import Snapshots
from nbfilter.values import Selection, Vote

BOB = "bob@example.test"
TAG = b"X-Spam-Flag: YES\nX-Nbfilter: verdict=spam; id=1\n"
DAY = 86_400
_names = itertools.count()


class Site:
    def __init__(self, root, db):
        self.root, self.db = root, db
        self.home = root / "example.test/bob/Maildir"
        (self.home / "cur").mkdir(parents=True)

    def put(self, raw, folder="", flags="", maildir=None):
        path = (maildir or self.home) / folder / f"cur/{next(_names)}.host:2,{flags}"
        path.parent.mkdir(parents=True, exist_ok=True)
        (path.parent.parent / "dovecot-keywords").write_text("0 $Junk\n1 $NotJunk\n")
        path.write_bytes(raw)
        return path

    def move(self, path, folder="", flags=""):
        moved = self.put(path.read_bytes(), folder, flags)
        path.unlink()
        return moved

    def sync(self, *options):
        result = run("--db", str(self.db), "sync", *options, str(self.root))
        assert result.exit_code == 0, result.output
        return result.output

    def lessons(self, user=BOB):
        with nbfilter.open(self.db) as model:
            return sorted((e.label, e.kind) for e in model.history(Selection(user=user)))

    def latest(self):
        with nbfilter.open(self.db) as model:
            return next(((e.label, e.kind) for e in model.history(Selection(user=BOB))), None)

    def scores(self):
        with nbfilter.open(self.db) as model:
            probes = (make(n) for make in (ham, spam) for n in range(901, 911))
            return [result.score for result in model.classify_many(probes)]

    def fill(self, user, numbers):
        for n in numbers:
            self.put(ham(n), flags="S", maildir=self.root / user)
            self.put(spam(n), ".Junk", maildir=self.root / user)

    def hook(self, raw, label):
        """As Dovecot's hook and the daemon do at a move."""
        spool = Spool(self.root.parent / "spool")
        spool.drop(Vote(raw.replace(b"\n", b"\r\n"), label, "mark", BOB.upper(), "imapsieve"))
        with nbfilter.open(self.db) as model:
            spool.learn_batch(model)

    def undo(self):
        with nbfilter.open(self.db) as model:
            return model.undo(Selection(user=BOB))


@pytest.fixture
def new_site(tmp_path, empty_model_path):
    return Site(tmp_path / "vmail", empty_model_path)


@pytest.fixture
def site(new_site):
    new_site.put(ham(999))  # Unread, so it teaches nothing.
    new_site.sync()
    return new_site


def test_one_command_starts_a_site_from_its_mailboxes(new_site):
    for n in range(60):
        new_site.put(ham(n), flags="S")
        new_site.put(spam(n), ".Junk")
    (new_site.home / "dovecot.index.log").write_bytes(b"\x01\x03")
    before = sorted(new_site.root.rglob("*"))
    assert "mark: 0 ham, 60 spam" in new_site.sync()
    assert sorted(new_site.root.rglob("*")) == before
    with nbfilter.open(new_site.db) as model:
        assert [model.classify(m).verdict for m in (ham(1000), spam(1000))] == ["ham", "spam"]
    assert "Nothing new" in new_site.sync()
    assert new_site.undo() == 120


def test_a_small_site_is_told_what_it_lacks(new_site):
    new_site.put(ham(1), flags="S")
    output = new_site.sync()
    with nbfilter.open(new_site.db) as model:
        assert model.status().not_ready_reason in output


@pytest.mark.parametrize(
    ("tag", "folder", "flags", "lesson"),
    [
        (b"", "", "", None),
        (b"", "", "S", ("ham", "observed")),
        (b"", "", "R", ("ham", "observed")),
        (b"", "", "ST", None),
        (b"", "", "Sa", ("spam", "mark")),
        (b"", ".Lists", "", None),
        (b"", ".Archive.2026", "", ("ham", "observed")),
        (b"", ".Junk", "", ("spam", "mark")),
        (b"", "Spam", "S", ("spam", "mark")),
        (b"", ".Trash", "Sa", None),
        (b"", ".Deleted Items.Junk", "S", None),
        (b"", ".Sent", "S", None),
        (b"", ".Drafts", "S", None),
        (TAG, ".Junk", "", None),
        (TAG, ".Junk", "S", ("spam", "observed")),
        (TAG, ".Junk", "b", None),
        (b"", ".Junk", "Sb", ("spam", "mark")),
        (b"", "", "b", None),
        (TAG, "", "S", None),
        (TAG, "", "RS", ("ham", "mark")),
        (TAG, ".Archive", "", None),
    ],
)
def test_what_a_message_teaches(site, tag, folder, flags, lesson):
    site.put(tag + ham(1), folder, flags)
    site.sync()
    assert site.lessons() == ([lesson] if lesson else [])


def test_the_filters_own_verdicts_are_never_training(new_site):
    new_site.put(TAG + spam(1), ".Junk")
    new_site.put(TAG + spam(2), ".Junk", "S")
    new_site.sync("--training")
    assert new_site.lessons() == [("spam", "observed")]


def test_what_the_previous_filter_filed_starts_a_site_but_is_no_users_mark(new_site):
    for n, header in enumerate([b"X-Spam-Flag: YES\n", b"X-Spam: Yes\n"]):
        new_site.put(header + spam(n), ".Junk")
        new_site.sync()
    assert new_site.lessons() == [("spam", "observed")] * 2


def test_tagged_mail_read_outside_junk_was_rescued_if_spam_gets_filed(site):
    site.put(ham(2))
    site.sync()
    site.put(TAG + spam(1), ".Junk")
    site.put(TAG + ham(1), flags="S")
    site.sync()
    assert site.lessons() == [("ham", "mark")]


def test_opening_tagged_mail_is_no_rescue_where_users_file_spam_by_hand(new_site):
    by_hand = [new_site.put(TAG + spam(n), ".Junk") for n in range(20)]
    new_site.put(TAG + spam(20), flags="S")
    unread = new_site.put(TAG + spam(21))
    new_site.sync()
    new_site.put(TAG + spam(22), flags="S")
    new_site.sync()
    new_site.move(unread, flags="S")
    new_site.move(by_hand[0], ".Trash")
    new_site.put(TAG + spam(23), ".Junk")
    new_site.put(TAG + spam(24), flags="S")
    new_site.sync()
    assert new_site.lessons() == []


def test_a_first_run_leaves_out_spam_that_was_opened_in_an_inbox(new_site):
    for n in range(0, 200, 2):
        new_site.put(ham(n), flags="S")
        new_site.put(spam(n), ".Junk", maildir=new_site.root / "example.test/eve")
    for n in range(1000, 1010):
        new_site.put(spam(n), flags="S")
    assert "in doubt" in new_site.sync()
    with nbfilter.open(new_site.db) as model:
        opened = model.history(Selection(user=BOB, sender="@example.net"))
        assert [vote.lesson for vote in opened] == [None] * 10
        assert model.status().lessons["ham"] == 100
    assert "Nothing new" in new_site.sync()


def test_opening_a_missed_spam_or_archiving_it_teaches_nothing(tmp_path, model_path):
    site = Site(tmp_path / "vmail", model_path)
    site.put(ham(999))
    site.sync()
    path = site.put(spam(1000), flags="S")
    site.put(ham(1000), flags="S")
    assert "knows 201 ham" in site.sync()
    site.move(path, ".Archive", "S")
    assert "knows 201 ham" in site.sync()


@pytest.mark.parametrize("folder", [".Offers", ".Archive.Offers"])
def test_tagged_mail_that_a_users_own_rule_has_filed_is_no_rescue(site, folder):
    site.put(ham(0), flags="S")
    site.sync()
    for number in range(5):
        site.put(TAG + spam(number), ".Junk")
    paths = [site.put(TAG + spam(number), folder) for number in range(10, 13)]
    site.put(TAG + spam(20), folder, "S")
    site.sync()
    for path in paths:
        site.move(path, folder, "S")
    site.sync()
    assert site.lessons() == [("ham", "observed")]


@pytest.mark.parametrize("seen_before", [True, False])
def test_an_undone_mark_of_the_hook_does_not_return_by_sync(new_site, seen_before):
    site, path = new_site, new_site.put(ham(1), flags="S")
    if seen_before:
        site.sync()
    path = site.move(path, ".Junk", "S")
    site.hook(ham(1), "spam")
    assert site.undo() == 1 + seen_before
    site.sync()
    assert site.lessons() == []
    # Later moves count even if the hook misses them.
    for folder, label in [("", "ham"), (".Junk", "spam")]:
        path = site.move(path, folder, "S")
        site.sync()
        assert site.latest() == (label, "mark")


def test_a_rescue_during_a_run_outlasts_that_run(site, monkeypatch):
    path, fetch = site.put(ham(1), ".Junk"), Maildir.fetch

    def rescue_once_all_is_read(*args):
        yield from fetch(*args)
        monkeypatch.setattr(Maildir, "fetch", fetch)
        site.move(path, flags="S")
        site.hook(ham(1), "ham")

    monkeypatch.setattr(Maildir, "fetch", rescue_once_all_is_read)
    for _ in range(2):
        site.sync()
    assert site.latest() == ("ham", "mark")


def test_moves_are_marks_and_emptying_junk_is_not(site):
    path = site.put(ham(1), flags="S")
    for folder, label in [(".Junk", "spam"), ("", "ham"), (".Junk", "spam"), (".Trash", "spam")]:
        site.sync()
        path = site.move(path, folder)
        site.sync()
        assert site.latest() == (label, "mark")


def test_a_move_outranks_a_keyword_that_was_left_behind(site):
    path = site.put(ham(1), flags="Sb")
    site.sync()
    site.move(path, ".Junk", "Sb")
    site.sync()
    assert site.latest() == ("spam", "mark")


def test_the_same_spam_delivered_again_is_no_move_out_of_junk(site):
    first = site.put(b"Received: by mx id 1\n" + spam(1), ".Junk")
    site.sync()
    first.unlink()
    site.put(b"Received: by mx id 2\n" + spam(1), flags="S")
    site.sync()
    assert site.lessons() == [("ham", "observed"), ("spam", "mark")]


def test_what_undo_took_back_stays_away_until_the_user_acts_again(site):
    good, junked = site.put(ham(1), flags="S"), site.put(ham(2), ".Junk")
    site.sync()
    assert site.undo() == 2
    site.sync()
    site.move(good, ".Lists", "S")
    junked = site.move(junked, ".Trash")
    site.sync()
    junked = site.move(junked, ".Junk", "S")
    site.sync()
    assert site.lessons() == []
    site.move(junked)
    site.sync()
    assert site.lessons() == [("ham", "mark")]


def test_erasing_a_user_makes_the_mailbox_new_again(site):
    site.put(ham(1), flags="S")
    site.sync()
    site.hook(ham(1), "spam")
    assert run("--db", site.db, "erase", "--yes", BOB.upper()).exit_code == 0
    assert "observed: 1 ham" in site.sync()


def test_a_later_run_reads_only_new_files(site, monkeypatch):
    site.put(ham(1), flags="S")
    site.put(ham(2))
    site.sync()
    monkeypatch.setattr("nbfilter.mailboxes.maildirs.read_message", pytest.fail)
    assert "Nothing new" in site.sync()


def test_no_run_is_special(site, tmp_path):
    """`site` has had an empty run. It then has one mailbox, and only then all."""
    site.fill("user0", range(30))
    site.sync()
    for number in range(1, 4):
        site.fill(f"user{number}", range(30 * number, 30 * number + 30))
    site.sync()
    nbfilter.init(tmp_path / "other.db")
    in_steps, site.db = site.scores(), tmp_path / "other.db"
    site.sync()
    assert site.scores() == in_steps


def test_a_run_writes_the_table_once_however_many_mailboxes_it_reads(site, monkeypatch):
    written, write = [], Snapshots.save
    monkeypatch.setattr(Snapshots, "save", lambda *args: written.append(write(*args)) or 1)
    for number in range(40):
        site.fill(f"user{number}", range(3 * number, 3 * number + 3))
    site.sync()
    assert len(written) == 1


@pytest.mark.parametrize("options", [[], ["--training"]])
def test_the_same_mail_by_another_route_or_under_other_names_changes_nothing(site, options):
    site.fill(BOB, range(40))
    shutil.rmtree(site.root / "example.test")
    site.sync(*options)
    before = site.scores()
    for path in list(site.root.glob("**/cur/*")):
        path.with_name(f"new.{path.name}").write_bytes(b"X-Migrated: yes\n" + path.read_bytes())
        path.unlink()
    assert "Nothing new" in site.sync()
    assert (
        run("--db", site.db, "mark", "spam", "--user", BOB, site.root / BOB / ".Junk").exit_code
        == 0
    )
    assert site.scores() == before


@pytest.mark.parametrize("option", ["--again", "--training"])
def test_all_can_be_learned_again_after_undo(site, option):
    site.put(ham(9))
    assert "--again" not in site.sync()
    site.fill("ann", range(3))
    site.sync()
    run("--db", site.db, "undo", "--source", "sync")
    assert "use --again" in site.sync()
    for _ in range(2):
        assert "knows 3 ham and 3 spam" in site.sync(option)
        assert len(site.lessons("ann")) == 6


@pytest.mark.parametrize("corrector", [None, BOB])
def test_reading_again_does_not_repeat_the_hooks_mark_over_a_later_one(site, corrector):
    site.put(ham(1), ".Junk")
    site.hook(ham(1), "spam")
    site.sync()
    with nbfilter.open(site.db) as model:
        model.mark(ham(1), "ham", corrector)
    site.sync("--again")
    with nbfilter.open(site.db) as model:
        assert model.status().votes == 2
        assert model.classify(ham(1), BOB).verdict == "ham"


def test_a_run_for_training_is_not_guarded(tmp_path, model_path):
    site = Site(tmp_path / "vmail", model_path)
    site.put(ham(1000), ".Junk")
    assert "200 spam" in site.sync()
    assert "201 spam" in site.sync("--training")


def test_tagged_mail_votes_once_it_has_lain_in_junk_for_three_days(site):
    path = site.put(TAG + spam(1), ".Junk")
    for days, lessons in ((2, []), (4, [("spam", "observed")])):
        os.utime(path, (time.time() - days * DAY,) * 2)
        site.sync()
        assert site.lessons() == lessons


def test_mail_that_is_read_and_soon_deleted_was_not_kept(site):
    new, old = site.put(ham(1), flags="S"), site.put(ham(2), flags="S")
    os.utime(old, (time.time() - 9 * DAY,) * 2)
    site.sync()
    new, old = site.move(new, ".Trash", "S"), site.move(old, ".Trash", "S")
    site.sync()
    assert len(site.lessons()) == 1
    site.move(new, flags="S")
    site.sync()
    assert len(site.lessons()) == 2


def test_passive_ham_is_erased_180_days_after_it_has_left_every_mailbox(site, monkeypatch):
    def senders_on(day):
        monkeypatch.setattr(time, "time", lambda: start + day * DAY)
        site.sync()
        with nbfilter.open(site.db) as model:
            return {vote.sender[6] for vote in model.history(Selection())}

    start = time.time()
    ann, eve = site.root / "ann", site.root / "eve"
    _stays, *leave = (site.put(ham(n), ".Archive") for n in range(4))
    site.put(ham(2), ".Archive", maildir=ann)
    site.put(ham(4), ".Archive", maildir=eve)
    site.hook(ham(3), "ham")
    senders_on(0)
    for path in leave:
        path.unlink()
    shutil.rmtree(eve)
    assert senders_on(1) == senders_on(178) == set("01234")
    assert senders_on(180) == set("023")
    assert b"sender1@" not in site.db.read_bytes()


@pytest.mark.parametrize("breaks_off", [False, True])
def test_passive_ham_is_erased_when_no_mailbox_is_left(new_site, monkeypatch, breaks_off):
    site, start, fetch = new_site, time.time(), Maildir.fetch

    def break_off(*args):
        yield from fetch(*args)
        raise SourceError("the connection was lost")

    if breaks_off:
        monkeypatch.setattr(Maildir, "fetch", break_off)
    site.put(ham(1), ".Archive")
    for day, count in ((0, 1), (178, 1), (180, 0)):
        monkeypatch.setattr(time, "time", lambda day=day: start + day * DAY)
        run("--db", site.db, "sync", site.root)
        assert len(site.lessons()) == count
        shutil.rmtree(site.home, ignore_errors=True)


@pytest.mark.parametrize(
    ("path", "user"),
    [
        ("Ann@Example.org/Maildir", "ann@example.org"),
        ("example.org/ann.lee", "ann.lee@example.org"),
        ("ann/.maildir", "ann@example.net"),
    ],
)
def test_a_path_names_its_user(site, monkeypatch, path, user):
    monkeypatch.setenv("NBFILTER_FEEDBACK_DOMAIN", "example.net")
    site.put(ham(1), flags="S", maildir=site.root / path)
    site.sync()
    assert site.lessons(user) == [("ham", "observed")]


def test_links_and_folders_in_a_home_speak_for_nobody_else(site, tmp_path, monkeypatch):
    other = site.put(ham(1), flags="S", maildir=tmp_path / "elsewhere")
    (site.home / "cur/1:2,S").symlink_to(other)
    (site.home / ".Linked").symlink_to(other.parent.parent)
    site.put(ham(2), ".Junk", maildir=site.root / "eve/example.test/bob")
    eve = pwd.struct_passwd(("eve", "", 1, 1, "", str(site.root / "eve"), ""))
    monkeypatch.setattr(pwd, "getpwnam", {"eve": eve}.__getitem__)
    site.sync()
    assert site.lessons() == []


def test_one_bad_source_does_not_stop_the_rest(site, tmp_path):
    site.put(ham(1), flags="S")
    junk = site.put(spam(1), ".Junk", "ST").parent.parent
    os.mkdir(tmp_path / "empty")
    sources = [str(path) for path in (tmp_path / "absent", tmp_path / "empty", junk, site.root)]
    result = run("--db", str(site.db), "sync", *sources)
    assert result.exit_code == 1
    assert "absent is not a folder" in result.stderr
    assert "Junk is one folder of a mailbox" in result.stderr
    assert "empty holds no Maildir" in result.stderr
    assert site.lessons() == [("ham", "observed")]


def test_no_mail_at_all_is_an_error_but_not_for_the_timer(new_site, tmp_path):
    result = run("--db", str(new_site.db), "sync", str(new_site.root))
    assert result.exit_code == 1 and "hold no mail" in result.stderr
    config = tmp_path / "nbfilter.toml"
    config.write_text(f'[sync]\nsources = ["{new_site.root}"]\n')
    assert run("--config", str(config), "--db", str(new_site.db), "sync").exit_code == 0


@pytest.mark.parametrize("options", [(), ("--training",)])
@pytest.mark.parametrize("reason", ["blocked", "marked", "record", "gtube"])
def test_mail_tagged_on_somebodys_word_teaches_only_if_it_is_rescued(site, reason, options):
    tag = TAG.replace(b"id=", f"reason={reason}; id=".encode())
    site.put(tag + spam(1), ".Junk", "S")
    site.put(tag + spam(2), flags="S")  # Rescued before `sync` saw it in Junk.
    site.sync(*options)
    assert [label for label, _ in site.lessons()] == ["ham"]
