"""DNS lists, against the real rbldnsd."""

import re

import pytest

from harness.cli import run
from harness.daemon import Daemon
from harness.dns import ListServer, Resolver, received
from harness.mail import ham, message
from harness.servers import wait_for
from harness.spamd import ask, request
from nbfilter import config
from nbfilter.decide.checks import resolver
from nbfilter.decide.checks.checker import Checker
from nbfilter.decide.settings import DnsList
from nbfilter.errors import ConfigError
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.values import Envelope

LISTS = {
    "bl.example:ip4set": "127.0.0.2\n192.0.2.66\n192.0.2.67 :10\n192.0.2.68 :127.255.255.254",
    "bl.example:ip6trie": "2001:db8:bad::/48",
    "dbl.example:dnset": "test\nevil.example\nabused.example :68\nrefused.example :127.0.0.1",
    "all.example:ip4trie": "0.0.0.0/1\n128.0.0.0/1",
    "blocked.example:ip4trie": ":127.255.255.254\n0.0.0.0/1\n128.0.0.0/1",
    "untested.example:ip4set": "192.0.2.66",
}
CLIENTS, DOMAINS = DnsList("bl.example", "client", 3), DnsList("dbl.example", "domains", 4)
TABLE = '[[dnslist]]\nzone = "{}"\nchecks = "{}"\npoints = 40\n'


@pytest.fixture(scope="module")
def lists():
    with ListServer(LISTS) as server:
        yield server


@pytest.fixture
def dns(name_server, lists):
    zones = tuple(f".{name.partition(':')[0]}" for name in LISTS)
    with Resolver(None, route=lambda name: lists if name.endswith(zones) else name_server) as both:
        yield both


async def listed(dns, *lists, client="192.0.2.1", sender="a@example.org", **mail):
    raw, envelope = message(**mail), Envelope(sender=sender, peer=(client, "mail.test"))
    _, steps = await Checker(dns.address, (), lists).check(raw, read_excerpt(raw), envelope)
    return [step.text for step in steps]


async def test_clients(dns):
    for client in ("192.0.2.66", "2001:db8:bad::1"):
        right = [f"the client {client} is listed in bl.example"]
        assert await listed(dns, CLIENTS, DOMAINS, client=client) == right
    for client in ("192.0.2.1", "192.0.2.68", "10.0.0.1"):
        assert await listed(dns, CLIENTS, DOMAINS, client=client) == []
    assert "1.0.0.10.bl.example" not in dns.asked


async def test_domains(dns):
    link, sender = "a link's domain", "the sender's domain"
    for what, mail in (
        (link, {"body": "http://a.example/ https://www.evil.example/ http://abused.example"}),
        (sender, {"sender": "bounces@mail.evil.example"}),
        (sender, {"From": "a@evil.example"}),
    ):
        assert await listed(dns, DOMAINS, **mail) == [f"{what} is listed in dbl.example"]
    assert await listed(dns, DOMAINS, body="http://refused.example http://192.0.2.66/") == []
    dns.asked.clear()
    await listed(dns, DOMAINS, body=" ".join(f"http://d{n}.example" for n in range(99)))
    assert sum("dbl" in name for name in dns.asked) == 22


async def test_codes_and_bits_choose_what_counts(dns):
    some = DnsList("bl.example", "client", 3, codes=("127.0.0.3", "127.0.0.9-127.0.0.11"))
    assert not await listed(dns, some, client="192.0.2.66")
    assert await listed(dns, some, client="192.0.2.67")
    some = DnsList("dbl.example", "domains", 3, bits=64 + 8)
    assert not await listed(dns, some, body="http://evil.example")
    assert await listed(dns, some, body="http://abused.example")


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("all.example", "may list everything"),
        ("blocked.example", "the error 127.255.255.254"),
        ("untested.example", "lacks its test entry"),
    ],
)
async def test_a_list_that_fails_its_tests_is_not_believed(dns, model_path, name, fault):
    assert await listed(dns, DnsList(name, "client", 3), client="192.0.2.66") == []
    daemon = Daemon(model_path, dns=dns.address, config=TABLE.format(name, "client"))
    said = " ".join(daemon.run("doctor").stdout.decode().split())
    daemon.close()
    assert re.search(f"{name} is not believed: [^:]*{fault}", said)


@pytest.mark.parametrize("delay", [0.1, None])
async def test_a_slow_or_dead_list_costs_only_itself(dns, monkeypatch, delay):
    monkeypatch.setattr(resolver, "WAIT_SECONDS", 1)
    dns.delay = lambda name: delay if name.endswith(".bl.example") else 0
    found = await listed(dns, CLIENTS, DOMAINS, client="192.0.2.66", body="http://evil.example")
    assert len(found) == (2 if delay else 1) and "dbl.example" in found[-1]


@pytest.mark.parametrize("db", ["empty_model_path", "model_path"])
def test_a_listing_tags_from_the_first_day_and_never_refuses(dns, db, request):
    table = TABLE.format("bl.example", "client").replace("40", "400")
    path = request.getfixturevalue(db)
    with Daemon(path, dns=dns.address, config=table, protocol="spamd", reject=True) as daemon:
        report = check(daemon, received(ham(1001), "192.0.2.66"))
        assert "verdict=spam" in report and "reason=dnslist" in report and "reject" not in report
        id = re.search(r"id=(\w+)", report)[1]
        explained = wait_for(lambda: daemon.run("explain", "--id", id).stdout.decode())
        assert "the client 192.0.2.66 is listed in bl.example" in explained
        assert 'zone = "bl.example"' in run("--config", daemon.config_file, "config").stdout


def check(daemon, raw):
    return ask(daemon.port, request("REPORT", raw)).decode()


@pytest.mark.parametrize(
    ("key", "named"),
    [
        ('codes = ["2"]', "is no code"),
        ('codes = ["8.8.8.8"]', "is no code"),
        ("bits = 256", "bits"),
    ],
)
def test_bad_settings(tmp_path, key, named):
    (tmp_path / "file").write_text(TABLE.format("bl.example", "client") + key)
    with pytest.raises(ConfigError, match=named):
        config.load(tmp_path / "file", {})
