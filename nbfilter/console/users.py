"""One user's page."""

from nbfilter.console.desk import Asked, Desk, Page
from nbfilter.errors import ConfigError
from nbfilter.mail.addresses import as_copied
from nbfilter.mailboxes.users import in_words, profile


def show(desk: Desk, asked: Asked) -> Page:
    values = {"typed": asked("user"), "found": None, "log_days": desk.config.log.days}
    if asked.error or not asked("user"):
        return Page("user.html", values)
    user = desk.config.feedback.user(as_copied(asked("user")))
    if not user or user.startswith("@") or not user.isprintable():
        raise ConfigError("name one user, such as bob@example.com")
    found = profile(desk.model, desk.log, desk.config.rulebook, user)
    return Page("user.html", values | {"found": found, "policy": in_words(found.policy)})
