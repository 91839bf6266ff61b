"""Another filter's marks are not the message."""

import json
import re
from pathlib import Path

import pytest

import nbfilter
from harness.cli import run
from harness.daemon import Daemon
from harness.mail import ham, message, spam
from harness.sink import Sink
from harness.spamassassin import through_spamassassin
from nbfilter.bayes.leftovers import Leftovers, examine
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mailboxes.files import Reader
from nbfilter.mailboxes.spool import Spool
from nbfilter.model import Model
from nbfilter.values import Selection, Vote

CORPUS = Path(__file__).parents[2] / "corpus"
BANNER = (
    "CAUTION: gateway {n} believes that this message from {sender} is unwanted. Do not open its "
    "links unless you know the sender, see https://help.example.org/why for what to do."
)
NAMES = [f"{a}{b}" for a in ("Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus") for b in ("", " van Dam")]


def mail_of(folder):
    found = list(Reader().labelled_folder(str(CORPUS / folder)))
    return {label: [m.raw for own, m in found if own == label] for label in ("ham", "spam")}


@pytest.fixture(scope="module")
def clean():
    return {label: list(map(read_excerpt, raws)) for label, raws in mail_of("train").items()}


def find_leftovers(sample):
    return examine(sample)[0]


def with_subject(excerpt, form, n):
    varying = {"score": n * 0.7, "stars": "*" * (n % 9 + 2), "n": n, "id": excerpt.key.hex()[:10]}
    subject = form.format(subject=excerpt.subject, **varying)
    return excerpt._replace(fields=excerpt.fields | {b"subject": subject.encode()})


def with_text(excerpt, form, n):
    banner = BANNER.format(n=n, sender=excerpt.sender)
    varying = {"n": n, "sender": excerpt.sender, "name": NAMES[n % len(NAMES)]}
    text = form.format(text=excerpt.text.decode(), banner=banner, **varying)
    links = excerpt.links + b" help.example.org" * ("banner" in form)
    return excerpt._replace(text=text.encode(), links=links.strip())


@pytest.mark.parametrize("label", ["spam", "ham"])
@pytest.mark.parametrize(
    ("alter", "form"),
    [
        (with_subject, "SPAM: {subject}"),
        (with_subject, "Werbung {subject}"),
        (with_subject, "*****SPAM({score:.1f})***** {subject}"),
        (with_subject, "[Junk {stars} {score:g}/5]{subject}"),
        (with_subject, "[held id=x{n:x}y] {subject}"),
        (with_subject, "【迷惑メール】{subject}"),
        (with_subject, "{subject} (scanned, score {score:.2f})"),
        (with_subject, "SPAM-{id}: {subject}"),
        (with_subject, "[{id}] {subject}"),
        (with_text, "{banner} {text}"),
        (with_text, "{text} {banner}"),
        (with_text, "You rarely get any mail from {sender}. See why that matters {text}"),
        (
            with_text,
            "組織の外から届きました。添付を開かないでください。" * 9 + " {text}",
        ),
        (with_text, "[Scanned: {n}] {text}"),
        (with_text, "This is from {name} who is outside of your organisation. Take care! {text}"),
        (with_text, "{text} " + "This is confidential, and only for those named. " * 20 + "."),
    ],
)
def test_tags_and_banners_of_any_shape_are_stripped(clean, label, alter, form):
    altered = [alter(excerpt, form, n) for n, excerpt in enumerate(clean[label])]
    leftovers = Leftovers.load(find_leftovers(clean | {label: altered}).dump())
    assert leftovers.found and all(f"of {label})" in one for one in leftovers.found)
    pairs = zip(altered, clean[label], strict=True)
    assert sum(leftovers.strip(one) == original for one, original in pairs) >= 0.95 * len(altered)


@pytest.mark.parametrize("label", ["spam", "ham"])
@pytest.mark.parametrize(
    "form", ["Werbung{subject}", "** Possible SPAM{subject}", "{subject}Werbung", "广告{subject}"]
)
def test_so_are_tags_that_are_glued_to_the_subject(clean, label, form):
    altered = [with_subject(excerpt, form, n) for n, excerpt in enumerate(clean[label])]
    strip = Leftovers.load(find_leftovers(clean | {label: altered}).dump()).strip
    # Where many are replies, "WerbungRe:" is a tag too.
    assert [strip(one).subject.replace("Re: ", "") for one in altered] == [
        one.subject.replace("Re: ", "") for one in clean[label]
    ]


def test_a_tag_or_a_banner_is_stripped_from_mail_that_has_nothing_else(clean):
    def marked(one, n):
        return with_text(with_subject(one, "SPAM: {subject}", n), "{banner} {text}", n)

    strip = find_leftovers(clean | {"spam": list(map(marked, clean["spam"], range(999)))}).strip
    bare = strip(read_excerpt(message(BANNER.format(n=1, sender="a@b.example"), "SPAM:")))
    assert (bare.subject, bare.text, bare.links) == ("", b"", b"")


def test_two_tags_on_a_part_of_the_spam(clean):
    forms = ["SPAM: {subject}", "{{Spam {n}}} {subject}", "{subject}"]
    altered = [with_subject(one, forms[n % 3], n) for n, one in enumerate(clean["spam"])]
    leftovers = find_leftovers(clean | {"spam": altered})
    assert list(map(leftovers.strip, altered)) == clean["spam"]


@pytest.mark.parametrize(
    ("alter", "form"), [(with_subject, "[EXT] {subject}"), (with_text, "{banner} {text}")]
)
def test_a_mark_on_all_the_spam_and_half_of_the_ham(clean, alter, form):
    marked = {
        label: [
            alter(one, form, n) if label == "spam" or n % 2 else one for n, one in enumerate(mail)
        ]
        for label, mail in clean.items()
    }
    strip = find_leftovers(marked).strip
    for label, mail in clean.items():
        assert [(one.subject, one.text) for one in map(strip, marked[label])] == [
            (one.subject, one.text) for one in mail
        ]


def test_what_belongs_to_the_mail_stays(clean):
    def listed(n):
        raw = ham(n, subject=f"Re: [garden] Topic {n}", List_Id="<garden.example.org>")
        return read_excerpt(raw + BANNER.encode())

    campaign = [message(BANNER, f"Your parcel {n}", f"shop@shop{n}.example") for n in range(200)]
    for sample in (
        clean,
        clean | {"ham": [*clean["ham"], *map(listed, range(200))]},
        clean | {"ham": [with_subject(one, "Re: {subject}", 0) for one in clean["ham"]]},
        clean | {"spam": [*clean["spam"], *map(read_excerpt, campaign)]},
    ):
        assert find_leftovers(sample) == Leftovers()
    assert examine(clean) == (Leftovers(), ())


def trained(ham_raws, spam_raws):
    model = Model.scratch()
    model.teach([*(Vote(raw, "ham") for raw in ham_raws), *(Vote(r, "spam") for r in spam_raws)])
    return model


@pytest.mark.parametrize("report_safe", [0, 1])
def test_spam_from_the_real_spamassassin_teaches_as_the_originals_do(report_safe):
    mail, new = mail_of("train"), mail_of("holdout")
    settings = f"report_safe {report_safe}\nrewrite_header Subject SPAM(_SCORE_):"
    stored = through_spamassassin(mail["spam"], settings)
    with trained(mail["ham"], mail["spam"]) as plain, trained(mail["ham"], stored) as model:
        for raws in new.values():
            got, right = ([r.score for r in m.classify_many(raws)] for m in (model, plain))
            # The keys differ, and with them the order of fitting.
            assert sum(got) / len(raws) == pytest.approx(sum(right) / len(raws), abs=1)
        assert bool(model.status().leftovers) == (not report_safe)

        before = model.classify(new["spam"][0]).score
        [later] = through_spamassassin(new["spam"][:1], settings)
        model.learn(later, "spam")
        model.verify()
        model.forget(later)
        model.verify()
        assert model.classify(new["spam"][0]).score == before


def test_every_route_learns_the_original_and_none_judges_it(model_path, tmp_path):
    raws = [spam(2000 + n) for n in range(5)]
    wrappers = through_spamassassin([*raws, ham(2000)])
    for name, raw in zip(["trained", "marked", "bob/.Junk/cur/1"], wrappers, strict=False):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(raw)
    for verb, name in (("train --spam", "trained"), ("mark spam", "marked"), ("sync", "bob")):
        assert run("--db", str(model_path), *verb.split(), str(tmp_path / name)).exit_code == 0
    spool = Spool(tmp_path / "spool")
    spool.drop(Vote(wrappers[3], "spam", "mark", "bob", "imapsieve"))
    with nbfilter.open(model_path) as model:
        spool.learn_batch(model)
        model.learn(wrappers[4], "spam")
        keys = {vote.key for vote in model.history(Selection())}
        assert keys >= {read_excerpt(raw).key for raw in raws}
        [evaluated] = model.assess(wrappers[5:])
        assert evaluated.result == model.classify(ham(2000)) != model.classify(wrappers[5])


def test_a_banner_that_the_gateway_goes_on_adding_changes_no_score(empty_model_path):
    def bannered(raw):
        return raw.replace(b"\n\n", b"\n\n%s\n" % BANNER.encode(), 1)

    mail, new = mail_of("train"), [spam(2000), bannered(spam(2000))]
    with nbfilter.open(empty_model_path) as model:
        votes = [Vote(bannered(raw), "spam") for raw in mail["spam"]]
        model.teach([*votes, *(Vote(raw, "ham") for raw in mail["ham"])])
        assert model.classify(new[0]) == model.classify(new[1])
        assert model.explain(new[0]) == model.explain(new[1])
    with Sink() as sink, Daemon(empty_model_path, next_hop=sink.address) as daemon:
        for raw in new:
            daemon.send(raw)
        scores = [re.search(rb"score=\S+", one.data)[0] for one in sink.messages]
    assert scores[0] == scores[1]


def forwarded(raw, n):
    head = b"From: boss@corp.example\nSubject: Fwd: %d\nContent-Type: message/rfc822\n\n"
    return head % n + raw


@pytest.mark.parametrize(
    ("stored", "found"),
    [
        (forwarded, "the field Message-Id"),
        (lambda raw, _: raw.replace(b"Message-ID", b"X-Id"), "the field Message-Id"),
        (lambda raw, _: raw.partition(b"\n\n")[0] + b"\n\n", "has text"),
        (lambda raw, n: raw + b"https://r%d.safe.example/\n" % n, "links to safe.example"),
    ],
)
def test_a_model_that_learned_the_storage_is_not_called_good(
    empty_model_path, tmp_path, stored, found
):
    for n in range(160):
        for label, box, raw in (("ham", "", ham(n)), ("spam", ".Junk", stored(spam(n), n))):
            folder = tmp_path / (f"bob/{box}/cur" if n < 100 else f"later/{label}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{n}:2,S").write_bytes(raw)

    def output(*words):
        return run("--db", str(empty_model_path), *map(str, words)).output

    for command in (
        ("train", "--ham", tmp_path / "bob", "--spam", tmp_path / "bob/.Junk"),
        ("sync", tmp_path / "bob"),
        ("evaluate", tmp_path / "later"),
        ("status",),
    ):
        said = " ".join(output(*command).split())
        assert "differ in how they were stored" in said and found in said
        assert "is working" not in said
    assert json.loads(output("evaluate", "--json", tmp_path / "later"))["telltales"]
    output("undo", "--source", "sync")
    output("undo", "--source", "train")
    assert "were stored" not in output("status")


def test_a_tag_on_mail_whose_votes_are_held_back_changes_nothing(model):
    def state():
        probes = [tagged(spam(n), n) for n in range(900, 910)]
        scores = [result.score for result in model.classify_many(probes)]
        return scores, model.scorer().snapshot.findings.bounce_wording

    def tagged(raw, n):
        raw = re.sub(rb"From: .*", b"From: a@host%d.test" % n, raw)
        return raw.replace(b"Subject: ", b"Subject: [EXTERNAL MAIL] ")

    bounce = message("No such mailbox here.", "Undeliverable", "mailer-daemon@host.test")
    model.teach([Vote(bounce, "spam"), *(Vote(tagged(spam(n), n), "spam") for n in (500, 501))])
    before = state()
    model.teach(Vote(tagged(ham(n), n), "spam", "mark", "eve") for n in range(2000, 2080))
    assert (model.status().set_aside, state()) == (["eve"], before)
    assert before[1]
