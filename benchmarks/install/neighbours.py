"""nbfilter beside rspamd and behind OpenSMTPD, each with the very lines of the manual."""

import re
from collections.abc import Iterator

from benchmarks.install.container import DOMAIN, RSPAMD, Server
from benchmarks.install.stories import (
    BOB,
    CLIENT,
    CORPUS,
    INSTALL,
    TEST_SPAM,
    a_move_teaches,
    bob_gets_mail,
    count,
    give_bob_mail,
    spam_lands_in_junk,
)
from harness.manual import examples

ADD = "DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends"
_SIGNING = f"""
rspamadm dkim_keygen -s mail -d {DOMAIN} -k /var/lib/rspamd/dkim.key
chown _rspamd /var/lib/rspamd/dkim.key
cat > /etc/rspamd/local.d/dkim_signing.conf <<END
path = "/var/lib/rspamd/dkim.key";
selector = "mail";
END
# With no network, each look-up would wait.
echo 'dns {{ timeout = 0.05s; retransmits = 1; }}' > /etc/rspamd/local.d/options.inc
postconf -e smtpd_milters=inet:127.0.0.1:11332 'non_smtpd_milters=$smtpd_milters'
postfix reload
"""
_WITH_PROGRAM = """\
From: ann@example.org\\nSubject: Here\\nMIME-Version: 1.0\\nContent-Type: application/octet-stream
Content-Disposition: attachment; filename=run.scr\\n\\nMZ\\n"""


def rspamd(server: Server) -> Iterator[str]:
    actions, commands, headers, rule = _examples("migration.md", "Keeping rspamd")
    give_bob_mail(server)
    server.run(f"{ADD} {RSPAMD}; {_SIGNING}{INSTALL}")
    _restart_rspamd(server)
    assert "This is a trial" in server.run("nbfilter setup --yes")
    assert "docs/migration.md" in server.run("nbfilter setup --no-trial --dry-run")
    yield "While rspamd judges, `setup` starts a trial"

    server.run("cat > /etc/rspamd/local.d/actions.conf", actions)
    _restart_rspamd(server)
    _, set_up, test = commands.decode().replace("you@example.com", BOB).splitlines()
    assert "To do" not in (said := server.run(set_up, b"y\n")), said
    assert "it is in Junk" in server.run(test)
    yield "With rspamd's verdicts off, `setup` has nothing left to do, and `doctor` passes"

    server.run(f"printf 'From: {BOB}\\nSubject: Signed\\n\\nHello.\\n' | sendmail -f {BOB} {BOB}")
    server.wait_until(f'test "$({CLIENT} count bob INBOX HEADER DKIM-Signature s=mail)" = 1')
    yield "rspamd still signs"

    server.run("cat >> /etc/nbfilter/nbfilter.toml; systemctl restart nbfilter", b"\n" + rule)
    yield spam_lands_in_junk(server)
    assert re.search(r"warn +rule", server.run(TEST_SPAM))
    # The container has no client but itself.
    server.run("cat > /etc/rspamd/local.d/milter_headers.conf", headers + b"skip_local = false;\n")
    _restart_rspamd(server)
    server.run(f"printf '{_WITH_PROGRAM}' > /tmp/letter; {CLIENT} send {BOB} /tmp/letter")
    server.wait_until("nbfilter doctor | grep '^ok  *rule .*: 1 of'")
    yield "`doctor` warns of a rule until rspamd adds its header, and then the rule counts"


def opensmtpd(server: Server) -> Iterator[str]:
    settings, commands, config = _examples("servers.md", "OpenSMTPD")
    port = _examples("servers.md", "Between Postfix and Dovecot")[-1]
    give_bob_mail(server)
    # Its package conflicts with Postfix's, so it is unpacked.
    server.run(f"""systemctl disable --now postfix postfix@-
        {INSTALL}
        for name in opensmtpd libevent-2.1-7; do
            dpkg-deb --fsys-tarfile /var/cache/apt/archives/${{name}}_*.deb |
                tar -xC / --keep-directory-symlink
        done
        useradd --system opensmtpd; useradd --system opensmtpq
        chgrp opensmtpq /usr/sbin/smtpctl; chmod g+s /usr/sbin/smtpctl
        mkdir -p /var/lib/opensmtpd/empty /etc/nbfilter
        echo 'robert: bob' > /etc/aliases""")
    if server.run("dovecot --version").startswith("2.4"):
        port = port.replace(b"address", b"listen")
    ours = b"example.com", DOMAIN.encode()
    server.run("cat > /etc/nbfilter/nbfilter.toml", settings.replace(*ours))
    server.run("cat > /etc/dovecot/conf.d/90-lmtp-port.conf", port)
    assert "FAIL" not in (said := server.run(commands.decode(), b"y\n")), said
    server.run("cat > /etc/smtpd.conf", b"listen on 127.0.0.1\n" + config.replace(*ours))
    server.run("systemctl daemon-reload; systemctl restart opensmtpd; nbfilter doctor")
    is_empty = 'test -z "$(smtpctl show queue 2>&1)"'
    yield spam_lands_in_junk(server, is_empty)
    a_move_teaches(server, is_empty)
    yield "A move to Junk teaches"

    junk = count(server, "Junk")
    server.run(f"""nbfilter block ann@example.org --user {BOB}; sleep 1
        printf 'From: ann@example.org\\nSubject: Dots\\n\\n.\\n..\\nEnd\\n' > /tmp/letter
        {CLIENT} send robert@{DOMAIN} /tmp/letter""")
    server.wait_until(f'test "$({CLIENT} count bob Junk)" -gt {junk}')
    assert "\n.\n..\nEnd" in server.run("doveadm fetch -u bob body subject Dots")
    yield "Bob's block holds for his alias, and the body arrives unchanged"

    server.run(f"systemctl stop nbfilter; {CLIENT} send {BOB} {CORPUS}/holdout/ham/002.eml")
    server.wait_until("smtpctl show queue | grep -q mail.lmtp")
    before = count(server, "INBOX")
    server.run("systemctl start nbfilter; smtpctl schedule all")
    server.wait_until(f'test "$({CLIENT} count bob INBOX)" -gt {before}')
    yield "Mail waits in the queue while nbfilter is down"

    server.run(f"""nbfilter block ann@example.org --user {BOB} --remove
        echo '{BOB} bob' > /etc/virtuals
        sed -i 's|alias <aliases>|rcpt-to virtual <aliases>|; s|/etc/aliases|/etc/virtuals|' \\
            /etc/smtpd.conf
        echo 'auth_username_format = {_bare_name(server)}' > /etc/dovecot/conf.d/91-bare.conf
        systemctl restart dovecot opensmtpd""")
    bob_gets_mail(server, "HEADER X-Nbfilter verdict")
    server.run("nbfilter report --mail-to bob")
    yield "It works with a `virtual` table too, and the report reaches a user"


def _bare_name(server: Server) -> str:
    return "%n" if server.run("dovecot --version").startswith("2.3") else "%{user|username}"


def _examples(page: str, heading: str) -> list[bytes]:
    return [block.encode() for block in examples(page, heading)]


def _restart_rspamd(server: Server) -> None:
    server.run("systemctl restart rspamd")
    server.wait_until("echo | rspamc")
