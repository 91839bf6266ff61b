"""What an administrator does to a server. Each story yields what it has just seen to be true."""

import re
from collections.abc import Iterator

from benchmarks.install.client import PASSWORD
from benchmarks.install.container import DOMAIN, Server
from harness.manual import examples

CLIENT = "python3 /srv/project/benchmarks/install/client.py"
CORPUS = "/srv/project/corpus"
BOB = f"bob@{DOMAIN}"
OFFLINE = "export PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv/wheels\n"
INSTALL = "apt-get install --yes --reinstall /srv/nbfilter.deb"
CONFIG_SUMS = "find /etc/postfix /etc/dovecot -type f | sort | xargs md5sum"
QUEUE_IS_EMPTY = 'test -z "$(postqueue -j)"'
TEST_SPAM = f"nbfilter doctor --send {BOB} --spam"


def fresh(server: Server) -> Iterator[str]:
    give_bob_mail(server)
    before = server.run(CONFIG_SUMS)
    server.run(INSTALL)
    server.run("zcat /usr/share/man/man1/nbfilter.1.gz | grep -q setup")
    assert "setup" in server.run(
        "COMP_WORDS='nbfilter se' COMP_CWORD=1 _NBFILTER_COMPLETE=bash_complete nbfilter"
    )
    yield "The package installs with no network"

    output = server.run("nbfilter setup", input=b"y\n")
    assert "To do" not in output and "FAIL" not in output, output
    assert "Nothing needs to change" in server.run("nbfilter setup")
    yield "`setup` leaves nothing to do, and a second run changes nothing"

    yield spam_lands_in_junk(server)
    assert "it is in Junk" in server.run(TEST_SPAM)
    server.run(f"nbfilter doctor --send root@{DOMAIN}; grep -q 'Test of the spam' /var/mail/root")
    yield "`doctor --send` follows mail to Junk, and root still gets mail"

    a_move_teaches(server)
    yield "A move to Junk teaches"

    server.run("systemctl start nbfilter-console")
    link = "$(nbfilter console --link | grep -o 'http[^ ]*')"
    server.wait_until(f'{CLIENT} browse "{link}" /messages | grep -q {BOB}')
    yield "The console starts under its unit, and lists the mail"

    _timers_run(server)
    yield "The timers run `sync` and mail the report"

    pid = main_pid(server)
    server.run(f"kill -STOP {pid}")
    server.wait_until(f"! test -e /proc/{pid} && systemctl is-active nbfilter")
    server.run("journalctl -u nbfilter | grep -q 'Watchdog timeout'")
    server.run(TEST_SPAM)
    yield "The watchdog restarts a stopped daemon"

    server.shut_down()
    server.boot()
    server.run("systemctl is-active nbfilter nbfilter-sync.timer nbfilter-report.timer")
    assert "it is in Junk" in server.run(TEST_SPAM)
    a_move_teaches(server)
    yield "A reboot keeps it all"

    pid = main_pid(server)
    server.run(f"{INSTALL}; test -s /var/backups/nbfilter/before-upgrade.db")
    assert main_pid(server) != pid and "it is in Junk" in server.run(TEST_SPAM)
    yield "An upgrade backs up and restarts"

    remove(server)
    assert server.run(CONFIG_SUMS) == before
    yield "Removal restores every file of Postfix and Dovecot, and mail flows"

    assert "Kept /var/lib/nbfilter" in server.run("apt-get purge --yes nbfilter")
    server.run("test ! -e /usr/lib/nbfilter; test ! -e /etc/nbfilter")
    yield "Purging says where the model is kept"


def unix_socket(server: Server) -> Iterator[str]:
    """With the very lines of the manual."""
    give_bob_mail(server)
    settings, folder = examples("servers.md", "A Unix socket")
    server.run(f"{INSTALL}; mkdir /etc/nbfilter; {folder}")
    server.run("cat > /etc/nbfilter/nbfilter.toml; nbfilter setup --yes", settings.encode())
    assert "it is in Junk" in server.run(TEST_SPAM)
    yield "A milter socket in Postfix's chroot works"

    drop_in, commands = examples("operations.md", "Socket activation")
    _drop_in(server, "nbfilter.socket", drop_in)
    server.run(f"{commands}systemctl stop nbfilter")
    server.run(f"{CLIENT} send {BOB} {CORPUS}/holdout/ham/001.eml")
    server.wait_until("systemctl is-active nbfilter")
    assert "it is in Junk" in server.run(TEST_SPAM)
    yield "It works under socket activation too, and mail starts the daemon"

    server.run("systemctl stop nbfilter.socket nbfilter; rm -r /run/systemd/system/nbfilter.*")
    _drop_in(server, "nbfilter.socket", drop_in.replace("SocketGroup=postfix", ""))
    _drop_in(server, "nbfilter.service", "[Service]\nSupplementaryGroups=postfix\n")
    server.run(f"rm /var/spool/postfix/nbfilter/milter; {commands}")
    assert "it is in Junk" in server.run(TEST_SPAM)
    yield "Without `SocketGroup=`, the daemon gives the socket to its `socket_group`"


def from_source(server: Server) -> Iterator[str]:
    """Release 1.0.0, after the queue and with Dovecot's hooks, as its own manual installs it."""
    give_bob_mail(server)
    manual = (server.root / "srv/release/docs/install.md").read_text()
    program, units = re.findall(r"(?s)```sh\n(.*?)```", manual)[:2]
    server.run(f"""{OFFLINE}cd /srv/release\n{program}{units}
        printf '[serve]\\nposition = "after-queue"\\n' > /etc/nbfilter/nbfilter.toml
        nbfilter init
        nbfilter train --ham {CORPUS}/train/ham --spam {CORPUS}/train/spam
        systemctl enable --now nbfilter nbfilter-report.timer
        postconf -MX smtp/inet
        nbfilter config postfix >> /etc/postfix/master.cf
        postfix reload
        groupadd --system nbfilter-marks
        version=$(dovecot --version | cut -c1-3) file=/etc/dovecot/conf.d/95-nbfilter.conf
        nbfilter config dovecot --version $version --install --group nbfilter-marks > $file
        doveadm reload
        nbfilter mark spam --user bob {CORPUS}/holdout/spam/001.eml""")
    bob_gets_mail(server, "HEADER X-Nbfilter reason=model")

    server.run(INSTALL)
    server.run("""test -s /var/backups/nbfilter/before-upgrade.db
        test "$(command -v nbfilter)" = /usr/bin/nbfilter
        systemctl is-enabled nbfilter nbfilter-report.timer
        nbfilter history --user bob | grep -q spam
        rm -r /opt/nbfilter""")
    server.run(f"grep -q /usr/bin/nbfilter /proc/{main_pid(server)}/cmdline")
    bob_gets_mail(server, "HEADER X-Nbfilter reason=model")
    yield "From a source install of 1.0.0, the package backs up, migrates, restarts and scores"

    assert "sends mail to 127.0.0.1:10025" in server.run("nbfilter setup --yes")
    assert "Nothing needs to change" in server.run("nbfilter setup")
    assert "it is in Junk" in server.run(TEST_SPAM)
    a_move_teaches(server)
    yield "`setup` keeps that site's position, and adds the rest"

    waiting = count(server, "INBOX")
    server.run(f"systemctl stop nbfilter; {CLIENT} send {BOB} {CORPUS}/holdout/ham/002.eml")
    server.wait_until("postqueue -j | grep -q delay_reason")
    assert "wait for the filter: 1" in server.attempt("nbfilter doctor")[1]
    remove(server)
    assert count(server, "INBOX") == waiting + 2
    server.run("! grep -r nbfilter /etc/postfix && ! doveconf -n | grep nbfilter")
    yield "Removal takes out pasted config too, and mail that waited for the filter arrives"


def give_bob_mail(server: Server) -> None:
    server.boot()
    server.run(f"""useradd --create-home bob; echo bob:{PASSWORD} | chpasswd
        {CLIENT} fill bob Archive {CORPUS}/train/ham/*
        {CLIENT} fill bob Junk {CORPUS}/train/spam/*""")
    bob_gets_mail(server)


def count(server: Server, folder: str, keys: str = "") -> int:
    return int(server.run(f"{CLIENT} count bob {folder} {keys}"))


def bob_gets_mail(server: Server, keys: str = "") -> None:
    before = count(server, "INBOX", keys)
    letter = "From: ann@example.org\\nMessage-ID: <%s@example.org>\\nSubject: Lunch\\n\\nAt %s?\\n"
    server.run(f"printf '{letter}' $$ $$ > /tmp/letter; {CLIENT} send {BOB} /tmp/letter")
    server.wait_until(f'test "$({CLIENT} count bob INBOX {keys})" -gt {before}')


def spam_lands_in_junk(server: Server, is_delivered: str = QUEUE_IS_EMPTY) -> str:
    junked, sent = {}, {}
    for label in ("spam", "ham"):
        before, files = count(server, "Junk"), f"{CORPUS}/holdout/{label}/*"
        sent[label] = int(server.run(f"{CLIENT} send {BOB} {files}; ls {files} | wc -l"))
        server.wait_until(is_delivered)
        junked[label] = count(server, "Junk") - before
    assert junked["spam"] and not junked["ham"], junked
    return f"Spam lands in Junk ({junked['spam']} of {sent['spam']}), and none of {sent['ham']} ham"


def a_move_teaches(server: Server, is_delivered: str = QUEUE_IS_EMPTY) -> None:
    marks = "nbfilter history --source imapsieve | grep -c bob"
    before = int(server.attempt(marks)[1].split()[-1])
    server.run(f"{CLIENT} send {BOB} {CORPUS}/holdout/ham/01{before}.eml")
    server.wait_until(is_delivered)
    server.run(f"{CLIENT} move bob INBOX Junk")
    server.wait_until(f'test "$({marks})" -gt {before}')


def _timers_run(server: Server) -> None:
    _drop_in(server, "nbfilter-report.timer", "[Timer]\nOnActiveSec=1\nRandomizedDelaySec=0\n")
    server.run("systemctl restart nbfilter-report.timer")
    for name in ("sync", "report"):
        server.wait_until(f"journalctl -u nbfilter-{name} | grep -q -e Finished -e Failed")
        assert "Failed" not in (log := server.run(f"journalctl -u nbfilter-{name}")), log
    server.wait_until("grep -q 'Subject: nbfilter report' /var/mail/root")


def _drop_in(server: Server, unit: str, text: str) -> None:
    folder = f"/run/systemd/system/{unit}.d"
    server.run(f"mkdir {folder}; cat > {folder}/own.conf; systemctl daemon-reload", text.encode())


def main_pid(server: Server) -> int:
    return int(server.run("systemctl show --value --property=MainPID nbfilter"))


def remove(server: Server) -> None:
    server.run("apt-get remove --yes nbfilter; ! pgrep -u nbfilter")
    bob_gets_mail(server)
    server.wait_until(QUEUE_IS_EMPTY)
