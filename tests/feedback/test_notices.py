"""The commands and the console both say when a mark or an entry may have no effect."""

from harness.cli import run
from harness.console import Console
from harness.logged import entry, log
from harness.mail import spam

SENDER = "ann@partner.example"


def test_an_entry_for_a_domain_without_its_at_sign(model_path, tmp_path):
    with Console(model_path, tmp_path) as console, console.logged_in(console.link) as client:
        for owner, warned in {"example.com": True, "@example.com": False, "b@x.org": False}.items():
            output = run("--db", model_path, "block", SENDER, "--user", owner).output
            form = {"csrf_token": client.csrf_token, "list": "block", "pattern": SENDER}
            page = client.post("/lists/add", data=form | {"owner": owner}, follow_redirects=True)
            assert ("may never apply" in output) == ("may never apply" in page.text) == warned


def test_a_mark_in_the_console_that_a_list_outranks(model, model_path, tmp_path):
    logged = entry(model, spam(1000))
    [id] = log(model_path, logged)
    run("--db", model_path, "block", logged.sender, "--user", "bob@example.com")
    with Console(model_path, tmp_path) as console, console.logged_in(console.link) as client:
        for label, warned in {"ham": True, "spam": False, "forget": False}.items():
            form = {"csrf_token": client.csrf_token, "label": label}
            page = client.post(f"/messages/{id}/mark", data=form, follow_redirects=True)
            assert ("its sender is blocked, which outranks marks" in page.text) == warned
