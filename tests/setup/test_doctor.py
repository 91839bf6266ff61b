import os
import re
import ssl

import pytest
import trustme

import nbfilter
from harness.cli import run
from harness.daemon import Daemon
from harness.mail import ham
from harness.servers import free_port, wait_for
from harness.sink import Sink
from nbfilter.mailboxes.spool import Spool, spool_path
from nbfilter.setup.checks import examine_authserv_ids
from nbfilter.values import Vote


def doctor(config_file):
    """Maps `STATE topic` to its text and remedy."""
    result = run("--config", str(config_file), "doctor")
    findings = {}
    for entry in re.split(r"\n(?! )", result.output.strip()):
        key = f"{entry[:4].strip()} {entry[6:18].strip()}"
        findings[key] = findings.get(key, "") + entry[20:]
        assert key.startswith("ok") or "Remedy: " in entry
    assert result.exit_code == any(key.startswith("FAIL") for key in findings), result.output
    return findings


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture
def examine(tmp_path):
    """With no daemon, and nothing at the listener's or the next hop's address."""

    def examine(db, more="", listen="127.0.0.1", next_hop=None):
        file = tmp_path / "nbfilter.toml"
        file.write_text(
            f'db = "{db}"\n[serve]\nlisten = "{listen}:{free_port()}"\n'
            f'next_hop = "{next_hop or f"127.0.0.1:{free_port()}"}"\n{more}'
        )
        return doctor(file)

    return examine


def test_a_daemon_with_all_four_protocols_is_well(model_path, sink):
    with Sink(lmtp=True) as lmtp:
        daemon = Daemon(model_path)
        listeners = [
            ("smtp", daemon.address, sink.address),
            ("lmtp", f"unix:{daemon.folder}/lmtp", lmtp.address),
            ("milter", f"127.0.0.1:{free_port()}", sink.address),
            ("spamd", f"127.0.0.1:{free_port()}", sink.address),
        ]
        table = '[[listener]]\nprotocol = "{}"\nlisten = "{}"\nnext_hop = "{}"\n'
        daemon.configure("".join(table.format(*listener) for listener in listeners))
        with daemon:
            assert doctor(daemon.config_file)["warn last message"].startswith("none yet")
            daemon.send(ham(1000))
            daemon.run("mark", "ham", "-", input=ham(1000))

            def all_well():
                findings = doctor(daemon.config_file)
                return all(key.startswith("ok") for key in findings) and findings

            findings = wait_for(all_well, lambda: doctor(daemon.config_file))
            assert findings["ok listener"].count("answers") == 4
            assert findings["ok last mark"].endswith("ago")
            assert daemon.metric("faults_total") == 0
            model_path.unlink()
            wait_for(lambda: "FAIL staleness" in doctor(daemon.config_file))
    assert len(sink.messages) == 1 and not lmtp.messages


def test_nothing_set_up(examine, tmp_path):
    findings = examine(tmp_path / "model.db")
    assert "nbfilter init" in findings["FAIL model"]
    assert "systemctl start" in findings["FAIL listener"]
    assert "reinjection port" in findings["FAIL next hop"]
    assert not (tmp_path / "model.db").exists()


def test_a_bad_config(examine, model_path):
    assert "wrokers" in examine(model_path, "wrokers = 1")["FAIL config"]


def test_too_little_training(examine, empty_model_path):
    assert "nbfilter train" in examine(empty_model_path)["FAIL training"]


def test_a_model_that_anyone_can_read(examine, model_path):
    model_path.chmod(0o644)
    assert "chmod o=" in examine(model_path)["FAIL permissions"]


def test_a_model_that_the_daemon_cannot_write(examine, model_path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a folder away")
    os.chown(model_path.parent, 65534, 65534)
    assert "chown" in examine(model_path)["FAIL permissions"]


@pytest.mark.parametrize(
    ("listen", "network", "state"),
    [
        ("0.0.0.0", "0.0.0.0/0", "FAIL"),
        ("0.0.0.0", "::/0", "FAIL"),
        ("0.0.0.0", "10.0.0.0/7", "FAIL"),
        ("0.0.0.0", "10.0.0.0/8", "ok"),
        ("0.0.0.0", "198.51.100.7", "ok"),
        ("127.0.0.1", "0.0.0.0/0", "ok"),
    ],
)
def test_open_relay(examine, model_path, listen, network, state):
    assert f"{state} open relay" in examine(model_path, f'trusted_networks = ["{network}"]', listen)


def test_marks_that_have_waited_long(examine, model_path):
    spool = Spool(spool_path(model_path.parent))
    spool.drop(Vote(ham(1000), "spam"))
    assert "ok spool" in examine(model_path)
    os.utime(next(spool.path.iterdir()), (1, 1))
    assert "start the daemon" in examine(model_path)["FAIL spool"]


def test_a_next_hop_of_another_protocol(examine, model_path):
    with Sink(lmtp=True) as lmtp:
        assert "500" in examine(model_path, next_hop=lmtp.address)["FAIL next hop"]


def test_the_next_hops_certificate_is_verified(examine, model_path, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with Sink(tls=context) as sink:
        more = "next_hop_tls = true\n"
        assert "verify failed" in examine(model_path, more, next_hop=sink.address)["FAIL next hop"]
        more += f'next_hop_ca = "{tmp_path}/ca.pem"'
        assert "ok next hop" in examine(model_path, more, next_hop=sink.address)


def test_a_name_in_a_few_messages_is_not_proposed_as_the_sites_own(tmp_path):
    def proposals():
        return [one.remedy for one in examine_authserv_ids(model, suggest=True)]

    run("--db", tmp_path / "model.db", "init")
    with nbfilter.open(tmp_path / "model.db") as model:
        model.learn(ham(0, Authentication_Results="mx.google.com; dmarc=pass"), "ham")
        assert proposals() == []
        for number in range(1, 11):
            model.learn(ham(number, Authentication_Results="mx.test; dmarc=pass"), "ham")
        assert 'authserv_ids = ["mx.test"]' in proposals()[0]


def test_a_rule_that_never_matches_is_warned_of(model_path, sink):
    rule = '[[rule]]\nheader = "{}"\ncontains = "a"\npoints = 1\n'
    config = rule.format("From") + rule.format("X-Spamd-Result")
    with Daemon(model_path, config=config, next_hop=sink.address) as daemon:
        for number in range(20):
            daemon.send(ham(1000 + number))
        daemon.stop()
        found = doctor(daemon.config_file)
    assert found["ok rule"] == "From contains a: 20 of the last 20 messages"
    assert found["warn rule"].startswith("X-Spamd-Result contains a: 0 of")
