"""Users' complaints from start to finish: Postfix, Dovecot, PostgreSQL, nginx and Chromium."""

import re
from contextlib import ExitStack
from functools import partial

import trustme
from playwright.sync_api import expect

import nbfilter
from harness import cli
from harness.chromium import new_page
from harness.console import Console
from harness.daemon import Daemon
from harness.dovecot import Dovecot
from harness.mail import ham
from harness.nginx import Nginx
from harness.postfix import Postfix
from harness.postgres import Postgres
from harness.servers import PATIENCE, wait_for
from harness.sink import Sink
from nbfilter.decide.lists import parse_entry
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets

BOB = "bob@example.test"

expect.set_options(timeout=PATIENCE * 1000 / 3)


def test_where_is_my_mail_and_too_much_spam(model, model_path, tmp_path):
    model.lists.add(
        [parse_entry("block", "@old.example", BOB), parse_entry("block", "@far.example")]
    )
    with ExitStack() as stack:
        start = stack.enter_context
        nbfilter.Model.restore(db := start(Postgres()).new_database(), model_path)
        daemon = start(Daemon(db, protocol="milter", reject=True))
        dovecot, outside = start(Dovecot([BOB])), start(Sink())
        postfix = start(
            Postfix(
                snippets.milter(Listener(listen=daemon.address, protocol="milter"))
                + "\n# main.cf\nvirtual_mailbox_domains = example.test\n"
                f"virtual_transport = lmtp:inet:127.0.0.1:{dovecot.lmtp_port}\n",
            )
        )
        home = f"inline:{{far.example=smtp:[127.0.0.1]:{outside.port}}}"
        far = f"myhostname = mx.far.example\ntransport_maps = {home}"
        senders = start(Postfix(far, relay=postfix.port))
        settings = f'[feedback]\ndovecot_config = "{dovecot.config}"\n'
        settings += f'[report]\nnext_hop = "127.0.0.1:{postfix.port}"'
        console = start(Console(db, tmp_path, settings))
        run = partial(cli.run, "--config", console.config_file)
        proxy = start(Nginx(console, trustme.CA().issue_cert("127.0.0.1")))
        page = start(new_page(base_url=f"https://127.0.0.1:{proxy.port}", ignore_https_errors=True))

        def click(role, name):
            with page.expect_navigation():
                page.get_by_role(role, name=name).first.click()

        postfix.send(ham(1000, sender="ann@old.example", subject="The invoice"))
        senders.send(ham(1001, sender="eve@far.example"), sender="eve@far.example")
        for number in (1002, 1003):
            postfix.send(ham(number, sender="news@pest.example"))
        dovecot.wait(1, BOB, "Junk"), dovecot.wait(2, BOB)
        bounce = outside.wait(1)[0].data.decode()
        wait_for(lambda: run("log", "--user", BOB).stdout.count("\n") == 4)

        # "My mail goes to Junk."
        assert run("digest", "--user", BOB).exit_code == 0
        assert re.search(rb"(?s)reason=allowed.*    The invoice", dovecot.wait(3, BOB)[2])
        page.goto(console.link.removeprefix(console.url))
        page.goto(f"/users?user={BOB}")
        expect(page.locator("#junked")).to_contain_text(f"block @old.example for {BOB}")
        click("link", "The invoice")
        expect(page.locator(".lead")).to_contain_text("it lies in Junk")
        command = page.locator("#move code").inner_text().split()[1:]
        assert "Moved it from Junk" in run(*command).stdout
        assert (len(dovecot.messages(BOB)), dovecot.messages(BOB, "Junk")) == (4, [])
        assert "has it in INBOX" in run(*command).stdout
        page.reload()
        expect(page.locator(".lead")).to_contain_text(f"to the inbox of {BOB}")

        # "They got a bounce."
        page.goto("/messages")
        page.fill("[name=id]", re.sub(r"(?m)^", "> ", bounce))
        click("button", "Search")
        click("link", "eve@far.example")
        expect(page.locator(".lead")).to_contain_text("refused with 550")
        assert "must send it again" in run("mark", "ham", "--move", "--id", bounce).stderr

        # "I get too much spam."
        for raw in dovecot.messages(BOB):
            if b"From: news@pest" in raw:
                run("mark", "spam", "--user", BOB, "-", input=raw)
        page.goto(f"/users?user={BOB}")
        assert run(*page.locator("#spammed code").first.inner_text().split()[1:]).exit_code == 0

        def is_blocked():
            postfix.send(ham(1004, sender="news@pest.example"))
            return b"reason=blocked" in b"".join(dovecot.messages(BOB, "Junk"))

        wait_for(is_blocked)
