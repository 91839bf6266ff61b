"""The `config` verb: the settings in force, and what to paste into a mail server's config."""

from collections.abc import Callable, Mapping
from typing import Any

import click
import msgspec
import tomlkit

from nbfilter.cli.dovecot import dovecot_command
from nbfilter.cli.invocation import Invocation
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets
from nbfilter.store.location import redact
from nbfilter.values import printable

# What the guides show, for when no such listener is configured yet.
_EXAMPLES = {
    "before-queue": Listener(position="before-queue"),
    "after-queue": Listener(position="after-queue"),
    "lmtp": Listener(protocol="lmtp"),
    "milter": Listener(protocol="milter", listen="127.0.0.1:10030"),
    "spamd": Listener(protocol="spamd", listen="127.0.0.1:10783"),
}
_POSITIONS = ("before-queue", "after-queue", "lmtp")


@click.group("config", invoke_without_command=True)
@click.pass_context
def config_command(ctx: click.Context) -> None:
    """Print the settings in force as TOML or, with a name, a mail server's config to paste."""
    if ctx.invoked_subcommand:
        return
    invocation: Invocation = ctx.obj
    config = invocation.config()
    values = msgspec.to_builtins(config) | {"db": redact(config.db)}
    del values["model"]["authserv_ids"]  # It is a copy of that in [site].
    click.echo(f"# Config file: {printable(str(invocation.config_file or 'none'))}")
    click.echo(tomlkit.dumps(_filled(tomlkit.document(), values)), nl=False)


@config_command.command("postfix")
@click.option("--position", type=click.Choice(_POSITIONS), help="Default: as configured.")
@click.pass_obj
def postfix_command(invocation: Invocation, position: str | None) -> None:
    """Print Postfix's settings for the SMTP or LMTP proxy."""
    _print(invocation, snippets.postfix, *([position] if position else _POSITIONS))


@config_command.command("milter")
@click.pass_obj
def milter_command(invocation: Invocation) -> None:
    """Print Postfix's settings for the milter."""
    _print(invocation, snippets.milter, "milter")


@config_command.command("exim")
@click.pass_obj
def exim_command(invocation: Invocation) -> None:
    """Print Exim's settings for the spamd listener."""
    _print(invocation, snippets.exim, "spamd")


@config_command.command("spamc")
@click.pass_obj
def spamc_command(invocation: Invocation) -> None:
    """Print spamc's settings for the spamd listener."""
    _print(invocation, snippets.spamc, "spamd")


config_command.add_command(dovecot_command, "dovecot")


def _print(invocation: Invocation, snippet: Callable[[Listener], str], *kinds: str) -> None:
    """For the first listener of one of these kinds, or else for an example of the first kind."""
    config = invocation.config()
    listeners = config.listeners
    listener = next((each for each in listeners if _kind(each) in kinds), None)
    if listener is None:
        listener = _EXAMPLES[kinds[0]]
        settings = msgspec.to_builtins(listener)
        usual = msgspec.to_builtins(Listener())
        keys = [
            f"{key} = {tomlkit.item(value).as_string()}"
            for key, value in settings.items()
            if value != usual[key]
        ]
        click.echo(f"No such listener is configured; this is for {', '.join(keys)}.", err=True)
    click.echo(snippet(listener), nl=False)


def _kind(listener: Listener) -> str:
    if listener.protocol != "smtp":
        return listener.protocol
    return "after-queue" if listener.after_queue else "before-queue"


def _filled(table: Any, values: Mapping[str, Any]) -> Any:
    """TOML has no word for a setting without a value, so that becomes a comment."""
    for key, value in values.items():
        if value is None:
            table.add(tomlkit.comment(f"{key} is not set"))
        elif isinstance(value, dict):
            table[key] = _filled(tomlkit.table(), value)
        elif key in ("listener", "policy", "rule", "dnslist"):
            for each in value:
                table.setdefault(key, tomlkit.aot()).append(_filled(tomlkit.table(), each))
        else:
            table[key] = value
    return table
