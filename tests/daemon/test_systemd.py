import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness.daemon import Daemon, verdict
from harness.mail import ham, spam
from harness.servers import (
    PATIENCE,
    free_port,
    is_listening,
    program_for_root,
    public_folder,
    wait_for,
)

UNITS = Path(__file__).parents[2] / "systemd"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def test_the_units_pass_verify(tmp_path):
    units = []
    for unit in UNITS.iterdir():
        if unit.suffix in (".service", ".socket", ".timer"):
            units.append(tmp_path / unit.name)
            # It insists that the program is installed.
            text = unit.read_text().replace("/opt/nbfilter/bin/nbfilter", sys.executable)
            units[-1].write_text(text)
    done = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True)
    assert done.returncode == 0 and b"nbfilter" not in done.stderr + done.stdout, done.stderr


def test_the_exposure_is_under_two():
    command = [program("systemd-analyze"), "security", "--offline=true", UNITS / "nbfilter.service"]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) < 2.0


def test_readiness_and_the_watchdog(model_path, sink):
    daemon = Daemon(model_path, next_hop=sink.address)
    daemon.env |= {"NOTIFY_SOCKET": str(daemon.folder / "notify"), "WATCHDOG_USEC": "400000"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(daemon.env["NOTIFY_SOCKET"])
        manager.settimeout(PATIENCE)

        def hear(text):
            wait_for(lambda: manager.recv(100) == text)

        try:
            daemon.launch()
            hear(b"READY=1")
            assert verdict(daemon, sink, spam(1000)) == "spam"
            hear(b"WATCHDOG=1")
            hear(b"WATCHDOG=1")
            daemon.process.terminate()
            hear(b"STOPPING=1")
        finally:
            daemon.close()


def activate(daemon, *addresses):
    options = [f"--listen={address}" for address in addresses]
    daemon.prefix = [program("systemd-socket-activate"), *options]
    daemon.launch()
    wait_for(lambda: is_listening(daemon.port), daemon.log)


def test_socket_activation(model_path, sink):
    daemon = Daemon(model_path)
    spamd = daemon.folder / "spamd"
    daemon.configure(
        f'[[listener]]\nlisten = "{daemon.address}"\nnext_hop = "{sink.address}"\n'
        f'[[listener]]\nlisten = "unix:{spamd}"\nprotocol = "spamd"'
    )
    try:
        activate(daemon, spamd, daemon.address)
        assert verdict(daemon, sink, spam(1000)) == "spam"
        daemon.wait_for_log("ready with")
        daemon.reload()
        assert f"spamd on unix:{spamd} answers" in daemon.run("doctor").stdout.decode()
        assert daemon.stop() == 0
        assert spamd.exists(), "the socket is systemd's"
    finally:
        daemon.close()


def test_a_passed_socket_that_no_listener_names_is_an_error(model_path):
    daemon = Daemon(model_path)
    stray = f"127.0.0.1:{free_port()}"
    try:
        activate(daemon, stray, daemon.address)
        assert daemon.process.wait(PATIENCE) == 1
        assert f"no listener has the address {stray}" in daemon.log()
    finally:
        daemon.close()


def test_training_as_root_does_not_lock_the_daemon_out(sink, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can run the daemon as another user")
    for make in (ham, spam):
        (tmp_path / make.__name__).mkdir()
        for n in range(100):
            (tmp_path / make.__name__ / f"{n}.eml").write_bytes(make(n))
    state = public_folder()
    os.chown(state, 65534, 65534)
    # It may read anything, as Python may be in root's home, but write only what is its own.
    caps = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    prefix = [program("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", *caps]
    daemon = Daemon(state / "model.db", next_hop=sink.address, prefix=prefix)
    assert daemon.run("init").returncode == 0
    with daemon:
        daemon.run("train", "--ham", tmp_path / "ham", "--spam", tmp_path / "spam")
        wait_for(lambda: verdict(daemon, sink, spam(1000)) == "spam", daemon.log)
        assert daemon.run("doctor").returncode == 0
        assert daemon.stop() == 0
        assert "cannot" not in daemon.log()
    assert {path.stat().st_uid for path in state.iterdir()} == {65534}
    shutil.rmtree(state)


def test_a_passed_socket_is_given_to_its_socket_group(model_path):
    program_for_root("postconf")
    daemon = Daemon(model_path)
    path = daemon.folder / "milter"
    daemon.configure(
        f'[[listener]]\nlisten = "{daemon.address}"\n'
        f'[[listener]]\nlisten = "unix:{path}"\nprotocol = "milter"\nsocket_group = "postfix"'
    )
    try:
        activate(daemon, path, daemon.address)
        daemon.wait_for_log("ready with")
        assert (path.group(), path.stat().st_mode & 0o777) == ("postfix", 0o660)
    finally:
        daemon.close()
