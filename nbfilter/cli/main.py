"""The `nbfilter` command. A verb's module is imported only when that verb runs."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from nbfilter.errors import NbfilterError
from nbfilter.store.database import redact

# Verb: (module that defines `<verb>_command`, summary), in the order that --help shows.
VERBS = {
    "demo": ("demo", "Train on the bundled sample and relay mail through the proxy."),
    "setup": ("setup", "Connect this host's Postfix and Dovecot."),
    "init": ("maintain", "Create or migrate the model."),
    "train": ("learn", "Learn from mailboxes in bulk."),
    "sync": ("learn", "Learn from how users file their mail."),
    "serve": ("serve", "Run the daemon."),
    "classify": ("score", "Print a verdict for each message."),
    "filter": ("score", "Copy a message from standard input, with verdict headers."),
    "explain": ("score", "Show why a message got its verdict."),
    "log": ("log", "List the messages that the daemon judged."),
    "mark": ("ledger", "Mark messages as spam or ham, or forget them."),
    "allow": ("ledger", "Never tag mail from a sender or a domain."),
    "block": ("ledger", "Treat all mail from a sender or a domain as spam."),
    "lists": ("ledger", "Print the allow and block lists."),
    "history": ("ledger", "List the votes: who said what, when and how."),
    "undo": ("ledger", "Take votes back."),
    "erase": ("users", "Erase all that is stored of one user."),
    "retrain": ("maintain", "Rebuild the model from its votes."),
    "evaluate": ("report", "Measure accuracy on mail that the model has not learned."),
    "report": ("report", "Report on recent mail and accuracy, as a page or by mail."),
    "digest": ("users", "Mail users what went to their Junk."),
    "console": ("serve", "Serve the web console, to review and correct."),
    "status": ("maintain", "Show what the model has learned."),
    "doctor": ("setup", "Check that everything works."),
    "config": ("config", "Print the settings in force, or mail server config to paste."),
    "backup": ("maintain", "Copy the whole model to a file."),
    "restore": ("maintain", "Replace the model with a checked backup."),
}

_VERBS_THAT_READ_MAIL = ("classify", "filter", "explain", "train", "evaluate")


class Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            return None
        if cmd_name in _VERBS_THAT_READ_MAIL:
            _spare_memory_work()
        module = import_module(f"nbfilter.cli.{VERBS[cmd_name][0]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(verb, summary) for verb, (_, summary) in VERBS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args:  # Click shows the help by raising a usage error.
            return super().parse_args(ctx, args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            _exit_with_usage(ctx, error)

    def invoke(self, ctx: click.Context) -> Any:
        # Nothing here multiplies matrices, and starting BLAS threads costs CPU at every import.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Once a block this large is freed, glibc keeps the memory of one message for the next.
        # See M_MMAP_THRESHOLD in mallopt(3).
        bytes(8 << 20)
        # Subjects and file names come in scripts that the locale may lack.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (NbfilterError, OSError) as error:
            from nbfilter.values import printable

            raise click.ClickException(printable(str(error))) from None
        except click.UsageError as error:
            _exit_with_usage(ctx, error)


def _spare_memory_work() -> None:
    """For a command that soon ends. Reading mail makes many objects, and no cycles."""
    gc.set_threshold(200_000)
    # The last collection would go through every imported module, for a sixth of `filter`'s time.
    atexit.register(gc.freeze)


def _exit_with_usage(ctx: click.Context, error: click.UsageError) -> NoReturn:
    verb = f" {ctx.invoked_subcommand}" if ctx.invoked_subcommand else ""
    cause = redact(" ".join(error.format_message().split())).rstrip(".")
    if isinstance(error, click.NoSuchOption) and error.option_name in ("--db", "--config"):
        cause = f"{error.option_name} goes before the verb"
    click.echo(f"Error: {cause}. See `nbfilter{verb} --help`.", err=True)
    sys.exit(error.exit_code)


def _not_empty(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    # An unset shell variable must not point a command at the default model.
    if value == "":
        raise click.BadParameter("it is empty.")
    return value


@click.group(cls=Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--config",
    metavar="FILE",
    callback=_not_empty,
    help="Default: /etc/nbfilter/nbfilter.toml, if present.",
)
@click.option(
    "--db",
    metavar="PATH|URL",
    callback=_not_empty,
    help="The model: an SQLite file or a PostgreSQL URL.",
)
@click.version_option(package_name="nbfilter-mail")
@click.pass_context
def main(ctx: click.Context, config: str | None, db: str | None) -> None:
    """A Naive Bayes spam filter for mail servers."""
    from nbfilter.cli.invocation import Invocation

    ctx.obj = Invocation(config, db)
