from harness.console import Console
from harness.logged import entry, log
from harness.mail import spam


def test_spam_that_passed_unscored_shows_no_first_guess(model, model_path, tmp_path):
    log(model_path, entry(model, spam(1000), verdict="unscored", score=32.8))
    model.mark(spam(1000), "spam", "bob@example.com")
    with Console(model_path, tmp_path) as console, console.logged_in(console.link) as client:
        page = client.get("/").text
    assert '<td class="number">unscored</td>' in page and ">32.8<" not in page


def test_it_speaks_of_a_trial_and_of_outgoing_mail_as_the_report_does(model, model_path, tmp_path):
    sent = entry(model, spam(1001), verdict="ham", reason="authenticated", action="leave")
    log(model_path, entry(model, spam(1000), trial=True), sent)
    with Console(model_path, tmp_path) as console, console.logged_in(console.link) as client:
        assert "it would have tagged 1 of 1 live message." in client.get("/").text


def test_its_period_is_no_longer_than_the_log(model, model_path, tmp_path):
    log(model_path, entry(model, spam(1000), trial=True))
    console = Console(model_path, tmp_path, "[log]\ndays = 10")
    with console, console.logged_in(console.link) as client:
        assert "In the last 10 days" in client.get("/?days=30").text
