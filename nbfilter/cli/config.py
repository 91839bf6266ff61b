"""The `config` verb: the settings in force, and what to paste into a mail server's config."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
import msgspec
import tomlkit

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note
from nbfilter.errors import ConfigError
from nbfilter.mailboxes import dovecot
from nbfilter.mailboxes.doveadm import Site, read_site
from nbfilter.mailboxes.dovecot import FOLDER, VERSIONS, snippet
from nbfilter.mailboxes.spool import spool_path
from nbfilter.protocols.settings import Listener
from nbfilter.setup import snippets
from nbfilter.store.database import redact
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


def _add_snippet(name: str, snippet: Callable[[Listener], str], kind: str, help: str) -> None:
    command = click.pass_obj(lambda invocation: _print(invocation, snippet, kind))
    config_command.command(name, help=help)(command)


_add_snippet("milter", snippets.milter, "milter", "Print Postfix's settings for the milter.")
_add_snippet("exim", snippets.exim, "spamd", "Print Exim's settings for the spamd listener.")
_add_snippet("spamc", snippets.spamc, "spamd", "Print spamc's settings for the spamd listener.")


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


@config_command.command("dovecot")
@click.option("--version", type=click.Choice(VERSIONS), help="Default: that of this host.")
@click.option("--junk", multiple=True, help="The full name of a Junk folder. May be repeated.")
@click.option("--install", is_flag=True, help="Also write the scripts and prepare the spool.")
@click.option("--group", default="vmail", show_default=True, help="The group of Dovecot's mail.")
@click.option("--dovecot-config", metavar="FILE", help="Merge with this, not the usual one.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=FOLDER,
    show_default=True,
    help="Where the scripts go.",
)
@click.pass_obj
def dovecot_command(
    invocation: Invocation,
    version: str | None,
    junk: tuple[str, ...],
    install: bool,
    group: str,
    dovecot_config: str | None,
    folder: Path,
) -> None:
    """Print Dovecot's settings for filing spam and for learning from users' moves.

    They are merged with the Sieve settings that Dovecot has on this host.
    """
    config = invocation.config({"feedback.dovecot_config": dovecot_config})
    sites = _sites(version, config.feedback.dovecot_config)
    if install:
        if len(sites) > 1:
            raise click.UsageError("--install needs --version, which `dovecot --version` shows.")
        spool = spool_path(config.state_dir)
        dovecot.share_spool(spool, group)
        dovecot.install(dovecot.scripts(sites[0], spool, folder, junk, config.feedback.domain))
        note(f"Wrote the scripts to {folder}; {group} may add marks to {spool}.")
    snippets = (snippet(site, folder, group, config.daemon_user, junk=junk) for site in sites)
    click.echo("\n".join(snippets), nl=False)


def _sites(version: str | None, config_file: str) -> list[Site]:
    try:
        site = read_site(config_file)
        if site.version != (version or site.version) or site.version not in VERSIONS:
            raise ConfigError(f"this host has Dovecot {site.version}; check --version")
    except ConfigError as error:
        if config_file:
            raise
        note(
            f"Warning: these settings are not merged with yours, as {error}. "
            "In Dovecot 2.3 they replace any of the same name, such as imapsieve_mailbox1_name."
        )
        return [Site(each) for each in ([version] if version else VERSIONS)]
    return [site]
