"""The `erase` verb."""

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.options import one_user
from nbfilter.cli.printing import say
from nbfilter.mailboxes.spool import Spool, spool_path
from nbfilter.mailboxes.users import erase, names_of, remaining
from nbfilter.messagelog.log import MessageLog
from nbfilter.store.location import is_url
from nbfilter.values import printable


@click.command("erase")
@click.argument("user", metavar="ADDR", callback=one_user)
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.pass_obj
def erase_command(invocation: Invocation, user: str, yes: bool) -> None:
    """Erase all that is stored of one user, and say what remains.

    Remove their mailbox first, or `sync` will learn it again. Remove their aliases afterwards.
    """
    config = invocation.config()
    with (
        invocation.model() as model,
        MessageLog.open(config.db, config.feedback.domain, create=True) as log,
    ):
        names = names_of(user, model, log, config.rulebook)
        who = user + f", and the logged mail of {', '.join(names[1:])}" * bool(names[1:])
        if not yes:
            click.confirm(printable(f"Erase {who}? This cannot be undone."), abort=True)
        waiting = Spool(spool_path(config.state_dir)).waiting()
        removed = erase(model, log, names)
        remains = list(remaining(model, log, config.rulebook, names))
    say(f"Erased {who}:")
    say(f"  Votes: {removed['votes']:,}, and the excerpts on which nobody else has voted.")
    say(f"  Entries on the lists: {removed['entries']:,}.")
    say(f"  Messages in the log: {removed['messages']:,}.")
    say("  Their correspondents, and what `sync` and `digest` had noted.")
    if waiting:
        remains.append(
            f"Marks in the spool, of any user: {waiting:,}. Run this again when it is empty."
        )
    if is_url(config.db):
        remains.append("PostgreSQL's dead rows. `VACUUM FULL` removes them.")
    say("What remains:")
    for line in remains:
        say(f"  {line}")
    say("  Any kept text of mail that others got too, until `text_days` have passed.")
    say("  Backups, the last report.html, systemd's journal, and their mailbox.")
