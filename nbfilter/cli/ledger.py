"""The verbs for single votes: mark, history and undo."""

import json
from collections.abc import Callable
from typing import Any, Literal, get_args

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.options import id_option, one_user, require_one, sender_option, time_option
from nbfilter.cli.printing import note, note_unread, say, tally, when
from nbfilter.mail.unwrapping import read_original
from nbfilter.mailboxes.files import Reader
from nbfilter.values import (
    LABELS,
    SOURCES,
    HistoryEntry,
    Kind,
    Label,
    Selection,
    Vote,
    printable,
    user_id,
)


def _selection_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        time_option("--until", "Votes before this local date or time."),
        time_option("--since", "Votes at or after this local date or time."),
        click.option("--held-back", is_flag=True, help="Only votes that a guard holds back."),
        click.option("--label", type=click.Choice(LABELS), help="Only votes for this."),
        click.option("--kind", type=click.Choice(get_args(Kind)), help="Only votes of this kind."),
        click.option("--source", type=click.Choice(SOURCES), help="Only votes that came this way."),
        sender_option,
        click.option("--user", metavar="ADDR", callback=one_user, help="Only this user's votes."),
    ):
        command = option(command)
    return command


@click.command("mark")
@click.argument("what", type=click.Choice(["spam", "ham", "forget"], case_sensitive=False))
@click.option(
    "--user", metavar="ADDR", callback=one_user, help="Whose mark. Default: the administrator."
)
@id_option
@click.option(
    "--move", is_flag=True, help="With ham and --id: also move it from Junk to the inbox."
)
@click.argument("sources", metavar="SRC...", nargs=-1)
@click.pass_obj
def mark_command(
    invocation: Invocation,
    what: Label | Literal["forget"],
    user: str | None,
    id: str | None,
    move: bool,
    sources: tuple[str, ...],
) -> None:
    """Mark messages as spam or ham, or forget them, and print each score before and after.

    SRC is a message file or a mailbox. The administrator's mark holds for everyone, and a user's
    for that user.
    """
    require_one(id, sources)
    if move and not (id and what == "ham"):
        raise click.UsageError("--move goes with `ham` and --id.")
    label = None if what == "forget" else what
    reader = Reader()
    with invocation.model() as model:
        messages = [
            (name, read_original(raw))
            for source in sources
            for name, raw in reader.messages(source, label)
        ]
        note_unread(reader)
        if id:
            from nbfilter.cli.log import excerpt_to_mark

            messages.append(excerpt_to_mark(invocation, id))
        excerpts = [excerpt for _, excerpt in messages]
        before = list(model.classify_many(excerpts, user))
        votes = (Vote(one, label, "mark", user_id(user), "mark") for one in excerpts)
        outcomes = model.teach(votes, fit=False)
        is_fitted = model.fit_if_quick()
        after = model.classify_many(excerpts, user)
        for (name, _), old, new in zip(messages, before, after, strict=True):
            change = f"{old.verdict} {old.score:.1f} -> {new.verdict} {new.score:.1f}"
            say(f"{change}  {name}")
            if label and new.verdict != label and new.reason in ("allowed", "blocked"):
                note(
                    f"Note: its sender is {new.reason}, which outranks marks; see `nbfilter lists`."
                )
        note(f"{tally(outcomes)} in {model.location}.")
        if not is_fitted:
            note(
                "Note: this holds now for the mail and its near copies. The shared model follows "
                "at the next fit, by the daemon, `sync` or `retrain`."
            )
        elif label and user:
            opinions = map(model.opinions.on_key, {excerpt.key for excerpt in excerpts})
            if unheeded := sum(one is not None and one.lesson != label for one in opinions):
                note(
                    f"Note: the shared model does not heed {unheeded} of these marks, as others "
                    f"disagree or a guard holds them back. They hold for {user}. To teach "
                    "everyone, leave out --user."
                )
    if move and id:
        from nbfilter.cli.log import give_back

        give_back(invocation, id, user)


@click.command("history")
@_selection_options
@click.option("--limit", metavar="N", type=click.IntRange(1, 10**9), help="Only the newest N.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.pass_obj
def history_command(
    invocation: Invocation, /, limit: int | None, as_json: bool, **wanted: Any
) -> None:
    """List the votes, newest first: who said what, when and how."""
    with invocation.model() as model:
        for entry in model.history(Selection(**wanted), limit):
            described = entry._asdict() | {"key": entry.key.hex()}
            click.echo(json.dumps(described) if as_json else _line(entry))


@click.command("undo")
@_selection_options
@click.option("--dry-run", is_flag=True, help="List the votes, and change nothing.")
@click.pass_obj
def undo_command(invocation: Invocation, /, dry_run: bool, **wanted: Any) -> None:
    """Take back the votes that match all the options given. Earlier votes count again."""
    selection = Selection(**wanted)
    if selection == Selection():
        raise click.UsageError("Say which votes, as with --user, --sender, --source or --since.")
    with invocation.model() as model:
        if not dry_run:
            say(f"Votes taken back from {model.location}: {model.undo(selection)}.")
            return
        count = 0
        for entry in model.history(selection):
            click.echo(_line(entry))
            count += 1
        say(f"Votes that would be taken back from {model.location}: {count}.")


def _line(entry: HistoryEntry) -> str:
    return printable(
        f"{when(entry.time)}  {entry.label:<4}  {entry.kind:<8}  {entry.source:<9}  "
        f"{entry.user or 'administrator'}  from {entry.sender or 'nobody'}: {entry.subject[:60]}"
        + "  (not heeded)"
        * (entry.held_back or entry.lesson != entry.label)
    )
