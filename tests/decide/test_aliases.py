"""A user's own verdicts hold for mail to their aliases."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbfilter
from harness.mail import GTUBE, ham, message, spam
from harness.postfix import Postfix
from harness.sink import Sink
from nbfilter.decide.aliases import MAX_NAMES, Aliases
from nbfilter.decide.lists import parse_entry
from nbfilter.decide.settings import Policy, Rulebook, SiteSettings
from nbfilter.setup import programs
from tests.decide.test_decide import ANN, BOB, CAROL, decide, last_step, outcome, write

ROBERT, SALES = "robert@example.com", "sales@example.com"
VIRTUAL = """\
# Comments, blank lines and continuations are as in virtual(5).
Robert@example.com  bob@example.com
sales@example.com   robert@example.com,

  # Carol joined.
    carol@example.com
bob+old@example.com  carol@example.com
dan@example.com      dan@example.com, carol@example.com
example.org          anything
@example.org         @example.com
@example.net         bob
eve@example.net      eve@example.net
"""
ALIASES = """\
postmaster:root
root : \\bob, /var/log/root
robert: carol
tickets: "|/usr/bin/ticket --to carol", :include:/etc/staff
staff: bob, :include: /etc/staff
ping: pong
pong: ping
"""


def mailboxes(user, files, domain):
    return Rulebook(SiteSettings(alias_files=tuple(files)), domain=domain).mailboxes(user)


@pytest.fixture(params=[("\n", "utf-8"), ("\r\n", "utf-8-sig")], ids=["plain", "Windows"])
def files(request, tmp_path):
    newline, encoding = request.param
    for name, text in (("virtual", VIRTUAL), ("aliases", ALIASES)):
        (tmp_path / name).write_text(text, encoding, newline=newline)
    return tuple(str(tmp_path / name) for name in ("virtual", "missing", "aliases"))


@pytest.fixture
def site(model_path, files):
    policies = (Policy(BOB, subject_tag="[SPAM]"), Policy(SALES, subject_tag="[JUNK]"))
    rulebook = Rulebook(SiteSettings(alias_files=files), policies=policies, domain="example.com")
    with nbfilter.open(model_path, rulebook=rulebook) as model:
        yield model


def test_the_mailboxes_behind_each_kind_of_alias(files):
    itself = ["dan@example.com", "eve@example.net", "tickets@example.com", "ping@example.com"]
    expected = {name: [name] for name in (BOB, "", *itself)} | {
        ROBERT: [BOB],
        "staff@example.com": ["staff@example.com", BOB],
        SALES: [CAROL, BOB],
        "robert@example.org": [BOB],
        "anyone@example.net": [BOB],
        "postmaster@example.com": [BOB],
    }
    assert {name: mailboxes(name, files, "example.com") for name in expected} == expected


def test_the_mailboxes_are_those_to_which_postfix_delivers():
    texts = {
        "virtual": """\
postmaster@example.com postmaster
kept@example.com kept@example.com
both@example.com carol
host@example.org robert@localhost
named@example.org Bob Smith <bob@example.com>, "carol"@example.com
""",
        "aliases": """\
postmaster: root
root: bob (Smith, Bob)
kept: "bob"
both: bob
hop: both
robert: bob@example.com
out: named@example.org
""",
    }
    names = [f"{name}@example.com" for name in ("postmaster", "kept", "both", "hop", "out")]
    names += ["host@example.org", "named@example.org"]
    with Sink(lmtp=True) as sink:
        postfix = Postfix(f"""\
mydestination = example.com, localhost
myorigin = example.com
local_recipient_maps =
virtual_alias_domains = example.org
virtual_alias_maps = texthash:$config_directory/virtual
alias_maps = hash:$config_directory/aliases
mailbox_transport = lmtp:inet:{sink.address}
# master.cf
local unix - n n - - local
""")
        files = [str(postfix.folder / name) for name in texts]
        for name, text in texts.items():
            (postfix.folder / name).write_text(text)
        programs.run("postalias", "-c", postfix.folder, f"hash:{files[1]}")
        found = [(name, one) for name in names for one in mailboxes(name, files, "example.com")]
        asked = Aliases(str(postfix.folder), (), "+", "example.com").look_up(names)
        assert [(name, one) for name in names for one in asked[name]] == found
        with postfix:
            for name in names:
                postfix.send(message(), [name], sender=name)
            postfix.wait_for_log(": removed", len(names) + 1)  # `out` is queued twice.
    delivered = [
        tuple(path.decode()[1:].partition(">")[0] for path in (one.mail, one.recipients[0]))
        for one in sink.messages
    ]
    assert sorted(found) == sorted(delivered)


def test_a_change_counts_at_once_and_a_long_list_is_a_user_of_its_own(tmp_path):
    for count, found in ((1, 1), (MAX_NAMES - 1, MAX_NAMES - 1), (MAX_NAMES, 1)):
        (tmp_path / "aliases").write_text("all: " + ", ".join(f"user{n}" for n in range(count)))
        assert len(mailboxes("all", [str(tmp_path / "aliases")], "")) == found


@given(text=st.text('ab@:,"<>()|\\# \t\n', max_size=60))
def test_any_file_leads_to_somebody(tmp_path_factory, text):
    (file := tmp_path_factory.mktemp("aliases") / "aliases").write_text(text)
    assert 0 < len(mailboxes("a@b", [str(file)], "b")) <= MAX_NAMES


def test_a_rescue_and_a_letter_hold_for_the_alias(site):
    write(site)
    answer = spam(1002, sender=ANN, In_Reply_To="<1@example.com>")
    site.mark(spam(1000, sender="shop@example.net"), "ham", BOB)
    for raw, reason in ((spam(1001, sender="shop@example.net"), "record"), (answer, "reply")):
        assert last_step(site, raw, ROBERT) == last_step(site, raw, SALES) == reason
        assert decide(site, raw, CAROL).result.verdict == "spam"


def test_one_of_several_mailboxes_cannot_block_for_all_but_the_alias_can(site):
    raw = ham(1000, sender=ANN)
    site.lists.add([parse_entry("block", ANN, BOB)])
    assert [outcome(site, raw, one)[0] for one in (ROBERT, SALES)] == ["tag", "pass"]
    site.lists.add([parse_entry("allow", ANN, ROBERT), parse_entry("block", ANN, SALES)])
    assert [outcome(site, raw, one)[0] for one in (ROBERT, SALES)] == ["pass", "tag"]


def test_policies_hold_for_the_alias_and_postmaster_is_still_not_refused(site):
    raw = message(GTUBE)
    assert [decide(site, raw, one).subject_tag for one in (ROBERT, SALES)] == ["[SPAM]", "[JUNK]"]
    assert outcome(site, raw, "postmaster@example.com") == ("tag", "gtube")
