"""The verbs of the sender lists: allow, block and lists."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note
from nbfilter.decide.lists import SAID, Entry, parse_entry
from nbfilter.errors import ConfigError
from nbfilter.mailboxes.settings import unaddressed
from nbfilter.store.tables import ListName

_MOST_LINES = 20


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
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.pass_obj
def lists_command(invocation: Invocation, as_json: bool) -> None:
    """Print the allow and block lists."""
    with invocation.model() as model:
        entries = model.lists.entries()
    sys.stdout.writelines(map(_json_line if as_json else _text_line, entries))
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


def _text_line(entry: Entry) -> str:
    return f"{entry.list}  {entry.pattern:<40}  for {entry.owner or 'the site'}\n"


def _json_line(entry: Entry) -> str:
    time = datetime.fromtimestamp(entry.added_at, UTC).isoformat(timespec="seconds")
    fields = {"list": entry.list, "pattern": entry.pattern, "user": entry.owner or None}
    return json.dumps(fields | {"time": time}) + "\n"
