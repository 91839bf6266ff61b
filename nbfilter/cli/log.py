"""The `log` verb, and what `explain --id` and `mark --id` share with it."""

import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, get_args

import click

from nbfilter.cli.invocation import Invocation, json_option, not_empty, sender_option, time_option
from nbfilter.cli.printing import clue_lines, note, say, step_lines, when
from nbfilter.config import Config
from nbfilter.errors import SourceError
from nbfilter.mailboxes.users import is_for, widened
from nbfilter.store.log.entry import MOVED, Entry, Search, shortened
from nbfilter.store.log.reader import DAY
from nbfilter.store.log.writer import LogWriter
from nbfilter.values import Clue, Excerpt, Step, Verdict, printable

_USUAL_LIMIT = 50


@click.command("log")
@json_option
@time_option("--since", "Judged at or after this local date or time.")
@time_option("--until", "Judged before this local date or time.")
@click.option(
    "--user", "recipient", metavar="ADDR", callback=not_empty, help="Mail to this user, or @domain."
)
@sender_option
@click.option(
    "--search",
    "text",
    metavar="TEXT",
    callback=not_empty,
    help="Mail whose sender, recipient or kept subject holds this text.",
)
@click.option("--verdict", type=click.Choice([*get_args(Verdict), "rejected"]), help="Only these.")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1, 10**9),
    help=f"Only the newest N. Default: {_USUAL_LIMIT} on a terminal, and otherwise all.",
)
@click.argument("id", required=False, callback=not_empty)
@click.pass_obj
def log_command(invocation: Invocation, /, as_json: bool, limit: int | None, **wanted: Any) -> None:
    """List the messages that the daemon judged, newest first.

    ID is nbfilter's id, a queue id or a Message-ID.
    """
    config, search, count = invocation.config(), Search(**wanted), 0
    most = limit or (_USUAL_LIMIT if sys.stdout.isatty() else None)
    with invocation.log() as log:
        for entry in log.search(widened(log, search, config.rulebook), most):
            click.echo(json.dumps(described(entry)) if as_json else log_line(entry))
            count += 1
    if search.id and not count:
        raise _not_found(search.id, config)
    if not count:
        note(f"No message matches. The log holds {_extent(config)}.")
    elif count == most and not limit:
        note(f"These are the newest {count}; --limit shows more.")


def explain_logged(
    invocation: Invocation, id: str, user: str | None, as_json: bool, top: int
) -> None:
    """The steps as they stood. The words behind the model's points are by today's model."""
    config, entries = invocation.config(), _logged(invocation, id)
    if user:
        entries = [one for one in entries if is_for(user, one, config.rulebook)]
        if not entries:
            raise SourceError(f"the message with the id {id} was not for {user}; leave out --user")
    with invocation.model() as model:
        for entry in entries:
            clues = model.scorer().clues(entry.excerpt) if entry.excerpt else []
            clues.sort(key=lambda clue: -abs(clue.points))
            if as_json:
                click.echo(json.dumps(described(entry) | {"clues": [c._asdict() for c in clues]}))
            else:
                click.echo("\n" * (entry is not entries[0]) + "\n".join(account(entry)))
                if clues:
                    total = Clue("(model)", "as it is now", sum(clue.points for clue in clues))
                    click.echo("\n".join(["", *clue_lines(clues, top, total)]))
            if not entry.excerpt:
                note(f"The words cannot be shown, as {config.log.why_no_text(entry)}.")


def _logged(invocation: Invocation, id: str) -> list[Entry]:
    with invocation.log() as log:
        if entries := log.with_id(id):
            return entries
    raise _not_found(id, invocation.config())


def excerpt_to_mark(invocation: Invocation, id: str) -> tuple[str, Excerpt]:
    """A name for the one message that has this id, and its excerpt."""
    entries = _logged(invocation, id)
    kept = [entry for entry in entries if entry.excerpt]
    keys = {entry.excerpt.key for entry in entries if entry.excerpt}
    if len(keys) > 1 or len({entry.header_digest for entry in entries}) > 1:
        ids = ", ".join(list(dict.fromkeys(entry.id for entry in entries))[:5])
        raise SourceError(f"several messages have the id {id}; name one by its own, such as {ids}")
    if kept and (excerpt := kept[0].dated_excerpt()):
        return f"id {kept[0].id}", excerpt
    click.echo("\n".join(account(entries[0])))
    why = invocation.config().log.why_no_text(entries[0])
    raise SourceError(f"cannot mark {entries[0].id} without its file, as {why}")


def give_back(invocation: Invocation, id: str, user: str | None) -> None:
    """Move the message from Junk to the inbox, for this user or for all who got it."""
    from nbfilter.mailboxes.doveadm import move_to_inbox, socket_in

    config, entries = invocation.config(), _logged(invocation, id)
    copies = {
        mailbox: entry
        for entry in entries
        if entry.fate in ("tagged", "passed")
        for address in map(config.feedback.user, entry.recipients or [user or ""])
        for mailbox in config.rulebook.mailboxes(address)
        if mailbox and user in (None, address, mailbox)
    }
    if not copies:
        why = f"it was not for {user}" if user else "the log names no recipient; give --user"
        if entries[0].fate not in ("tagged", "passed"):
            why = f"it was {entries[0].fate}; its sender must send it again"
        raise SourceError(f"it is marked, but there is nothing to move, as {why}")
    socket, is_found = socket_in(config.sync.sources, config.feedback.dovecot_config), False
    for mailbox, entry in copies.items():
        domain, since = config.feedback.domain, entry.time - DAY
        is_moved, folders = move_to_inbox(socket, mailbox, domain, entry.id, since)
        is_found |= bool(folders)
        if is_moved:
            say(f"Moved it from Junk to the inbox of {mailbox}.")
            with invocation.log() as log:
                LogWriter(log).add_step(entry, Step("recipients", MOVED + mailbox))
        else:
            where = ", ".join(folders) or "no folder of this Dovecot"
            say(f"Not moved: {mailbox} has it in {where}.")
    if not is_found:
        raise SystemExit(1)


def account(entry: Entry) -> Iterator[str]:
    """Lines that say what came, and what became of it."""
    trial = ", in a trial" * entry.is_trial
    facts = {
        "Id": entry.id,
        "Time": when(entry.time),
        "Queue id": ", then ".join(filter(None, [entry.queue_id, entry.next_queue_id])),
        "Message-ID": entry.message_id,
        "Client": entry.client,
        "Envelope": f"from <{entry.envelope_sender}> to {', '.join(entry.recipients) or 'nobody'}",
        "From": entry.sender,
        "Subject": entry.subject,
        "Verdict": f"{entry.verdict}, with {entry.score:.1f} points; {entry.fate}{trial}",
        "Old filter": entry.other_verdict,
    }
    yield from (printable(f"{name + ':':<12}{fact}") for name, fact in facts.items() if fact)
    yield ""
    yield from step_lines(entry.steps)


def described(entry: Entry) -> dict[str, object]:
    return {
        "id": entry.id,
        "time": datetime.fromtimestamp(entry.time, UTC).isoformat(timespec="milliseconds"),
        "queue_id": entry.queue_id or entry.next_queue_id or None,
        "next_queue_id": entry.next_queue_id or None,
        "message_id": entry.message_id or None,
        "client": entry.client or None,
        "envelope_sender": entry.envelope_sender,
        "sender": entry.sender,
        "recipients": entry.recipients,
        "subject": entry.subject,
        "verdict": entry.verdict,
        "score": entry.score,
        "required": entry.required,
        "reason": entry.reason,
        "disposition": entry.disposition,
        "trial": entry.is_trial,
        "other_verdict": entry.other_verdict,
        "steps": [step._asdict() for step in entry.steps],
    }


def log_line(entry: Entry) -> str:
    more = f" and {len(entry.recipients) - 1} more" * (len(entry.recipients) > 1)
    return printable(
        f"{when(entry.time)}  {entry.id}  {entry.verdict:<8} {entry.score:6.1f}  "
        f"{entry.reason:<8}  {entry.fate:<8}  "
        f"{entry.sender or entry.envelope_sender or '<>'} to "
        f"{''.join(entry.recipients[:1]) or 'nobody'}{more}"
        + (f": {shortened(entry.subject, 60)}" if entry.subject else "")
    )


def _not_found(id: str, config: Config) -> SourceError:
    return SourceError(f"no message with the id {id} is in the log; it holds {_extent(config)}")


def _extent(config: Config) -> str:
    if not config.log.days:
        return "nothing, as `days` in [log] is 0"
    return f"what `nbfilter serve` judged in the last {config.log.days} days, up to 2 seconds ago"
