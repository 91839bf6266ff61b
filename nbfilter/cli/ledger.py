"""The verbs that correct: mark, history and undo for votes; allow, block and lists for senders."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal, get_args

import click

from nbfilter.cli.invocation import (
    Invocation,
    id_option,
    json_option,
    one_user,
    require_one,
    sender_option,
    time_option,
    together,
)
from nbfilter.cli.printing import note, note_unread, say, tally, when
from nbfilter.decide.lists import SAID, ListEntry, parse_entry
from nbfilter.errors import ConfigError
from nbfilter.mail.unwrapping import read_original
from nbfilter.mailboxes.files import Reader
from nbfilter.mailboxes.settings import unaddressed
from nbfilter.store.tables import ListName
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

_selection_options = together(
    click.option("--user", metavar="ADDR", callback=one_user, help="Only this user's votes."),
    sender_option,
    click.option("--source", type=click.Choice(SOURCES), help="Only votes that came this way."),
    click.option("--kind", type=click.Choice(get_args(Kind)), help="Only votes of this kind."),
    click.option("--label", type=click.Choice(LABELS), help="Only votes for this."),
    click.option("--held-back", is_flag=True, help="Only votes that a guard holds back."),
    time_option("--since", "Votes at or after this local date or time."),
    time_option("--until", "Votes before this local date or time."),
)

_MOST_LINES = 20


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
@json_option
@click.pass_obj
def history_command(
    invocation: Invocation, /, limit: int | None, as_json: bool, **wanted: Any
) -> None:
    """List the votes, newest first: who said what, when and how."""
    with invocation.model() as model:
        for entry in model.history(Selection(**wanted), limit):
            described = entry._asdict() | {"key": entry.key.hex()}
            click.echo(json.dumps(described) if as_json else _vote_line(entry))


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
            click.echo(_vote_line(entry))
            count += 1
        say(f"Votes that would be taken back from {model.location}: {count}.")


def _vote_line(entry: HistoryEntry) -> str:
    return printable(
        f"{when(entry.time)}  {entry.label:<4}  {entry.kind:<8}  {entry.source:<9}  "
        f"{entry.user or 'administrator'}  from {entry.sender or 'nobody'}: {entry.subject[:60]}"
        + "  (not heeded)"
        * (entry.held_back or entry.lesson != entry.label)
    )


def _list_command(name: ListName, summary: str) -> click.Command:
    @click.command(
        name,
        help=f"""{summary}

        PATTERN is an address, @domain with its subdomains, or a mailing list's address or
        <List-Id>. With -, patterns are read from standard input, one on each line.""",
    )
    @click.option("--user", metavar="ADDR|@DOMAIN", help="For whom. Default: the whole site.")
    @click.option("--remove", is_flag=True, help="Take the entry off the list.")
    @click.argument("patterns", metavar="PATTERN...", nargs=-1, required=True)
    @click.pass_obj
    def command(
        invocation: Invocation, user: str | None, remove: bool, patterns: tuple[str, ...]
    ) -> None:
        if user is not None and not user.strip():  # An unset shell variable must not mean the site.
            raise click.BadParameter("it is empty.", param_hint="--user")
        owner = invocation.config().feedback.owner(user or "")
        entries = [parse_entry(name, pattern, owner) for pattern in _expanded(patterns)]
        if not entries:
            note("Nothing was changed, as standard input holds no pattern.")
            return
        with invocation.model() as model:
            changes = model.lists.remove(entries) if remove else model.lists.add(entries)
            believes_nobody = invocation.config().dns == "off" and not model.authserv_ids()
        if changes == ["absent"]:
            raise ConfigError(f"there is no entry to {entries[0]}; see `nbfilter lists`")
        if len(entries) > _MOST_LINES:
            for change, count in Counter(changes).items():
                click.echo(f"{SAID[change]}: {count:,} entries")
        else:
            for change, entry in zip(changes, entries, strict=True):
                click.echo(f"{SAID[change]}: {entry}")
        if not remove and (why := unaddressed(owner)):
            note(f"Note: {why}.")
        if name == "allow" and believes_nobody and not remove:
            list_ids = [entry.pattern.startswith("<") for entry in entries]
            if not all(list_ids):
                note("Note: while dns is off, forged mail is allowed too; see docs/senders.md.")
            if any(list_ids):
                note("Note: while dns is off, no mailing list is allowed; see docs/senders.md.")

    return command


allow_command = _list_command(
    "allow", "Never tag mail from these senders, unless your checks show that it is forged."
)
block_command = _list_command("block", "Treat all mail from these senders as spam.")


@click.command("lists")
@json_option
@click.pass_obj
def lists_command(invocation: Invocation, as_json: bool) -> None:
    """Print the allow and block lists."""
    with invocation.model() as model:
        entries = model.lists.entries()
    sys.stdout.writelines(map(_entry_json if as_json else _entry_line, entries))
    sys.stdout.flush()
    if not entries and not as_json:
        note("The lists are empty; add to them with `nbfilter allow` and `nbfilter block`.")


def _expanded(patterns: tuple[str, ...]) -> Iterator[str]:
    for pattern in patterns:
        if pattern != "-":
            yield pattern
            continue
        for line in sys.stdin.buffer.read().decode("utf-8-sig", "replace").splitlines():
            if line.strip() and not line.lstrip().startswith("#"):
                yield line


def _entry_line(entry: ListEntry) -> str:
    return f"{entry.list}  {entry.pattern:<40}  for {entry.owner or 'the site'}\n"


def _entry_json(entry: ListEntry) -> str:
    time = datetime.fromtimestamp(entry.added_at, UTC).isoformat(timespec="seconds")
    fields = {"list": entry.list, "pattern": entry.pattern, "user": entry.owner or None}
    return json.dumps(fields | {"time": time}) + "\n"
