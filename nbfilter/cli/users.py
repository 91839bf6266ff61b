"""What the commands say of one user."""

import json

import click
import msgspec

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.log import described, line, opened
from nbfilter.cli.printing import say
from nbfilter.mailboxes.users import in_words, profile


def show_user(invocation: Invocation, user: str, as_json: bool) -> None:
    config = invocation.config()
    with invocation.model() as model, opened(invocation) as log:
        found = profile(model, log, config.rulebook, user)
    if as_json:
        policy = found.policy._asdict() | msgspec.to_builtins(found.policy.thresholds)
        del policy["thresholds"]
        entries = [one._asdict() for one in found.entries]
        doubtful = list(map(described, found.doubtful))
        fields = {"entries": entries, "policy": policy, "doubtful": doubtful}
        click.echo(json.dumps(found._asdict() | fields))
        return
    mail = ", ".join(f"{count} {verdict}" for verdict, count in found.mail.items())
    rows = {
        "User": user + f", an alias of {', '.join(found.mailboxes)}" * bool(found.mailboxes),
        "Mail": f"{mail}, in {config.log.days} days" if config.log.days else "the log is off",
        "Corrections": "{} to ham, {} to spam".format(*found.corrections.values()),
        "Held back": "{} ham votes, {} spam votes".format(*found.held_back.values()),
        "Entries": "; ".join(map(str, found.entries)) or "none",
        "Aliases": ", ".join(found.aliases) or "none",
        "Policy": in_words(found.policy),
    }
    for name, value in rows.items():
        say(f"{name:<12} {value}")
    for title, items in {
        "If their mail goes to Junk": found.against_junking,
        "If they get too much spam": found.against_spam,
        "The most doubtful of their tagged mail": list(map(line, found.doubtful)),
    }.items():
        if items:
            click.echo(f"\n{title}:")
        for item in items:
            say(f"  {item}")
