"""The console knows the mailbox behind an alias."""

from harness.console import Console
from harness.logged import entry, log
from harness.mail import spam


def test_mail_to_an_alias_is_found_and_listed_for_its_mailbox(model, model_path, tmp_path):
    (virtual := tmp_path / "virtual").write_text("robert@example.com bob@example.com")
    [id] = log(model_path, entry(model, spam(1000), ["robert@example.com"]))
    console = Console(model_path, tmp_path, f'[site]\nalias_files = ["{virtual}"]')
    with console, console.logged_in(console.link) as client:
        assert id in client.get("/messages?recipient=bob@example.com").text
        assert "<option>bob@example.com</option>" in client.get(f"/messages/{id}").text
