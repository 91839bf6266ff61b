"""The verbs that go on running: serve and console."""

import signal
from contextlib import suppress
from importlib.util import find_spec
from typing import get_args

import click
import msgspec
from msgspec.structs import replace

from nbfilter.cli.invocation import Invocation, like_ctrl_c
from nbfilter.cli.printing import note
from nbfilter.config import Config
from nbfilter.errors import ConfigError, NbfilterError
from nbfilter.protocols.settings import Listener, Protocol


@click.command("serve")
@click.option("--listen", metavar="ADDR", help="host:port, [v6]:port or unix:PATH.")
@click.option("--next-hop", metavar="ADDR", help="Where SMTP and LMTP mail goes on to.")
@click.option("--protocol", type=click.Choice(get_args(Protocol)), help="Default: smtp.")
@click.option("--reject", is_flag=True, default=None, help="Refuse the surest spam with 550.")
@click.option("--trial", is_flag=True, default=None, help="Add X-Nbfilter; change nothing else.")
@click.option("--workers", type=int, metavar="N", help="Default: one for each core, up to 8.")
@click.option("--metrics", metavar="ADDR", help="Serve /metrics and /health over HTTP.")
@click.pass_obj
def serve_command(invocation: Invocation, /, **flags: object) -> None:
    """Run the daemon. SIGHUP reloads the config; SIGTERM finishes the mail under way and stops."""
    from nbfilter.daemon.supervisor import Supervisor

    Supervisor(lambda: daemon_config(invocation, flags)).run()


def daemon_config(invocation: Invocation, flags: dict[str, object]) -> Config:
    """`flags` are keys of `[serve]`. With `listen`, that listener replaces any in the file."""
    config = invocation.config({f"serve.{key}": value for key, value in flags.items()})
    if flags["listen"]:
        return replace(config, listener=())
    if config.listener and (flags["next_hop"] or flags["protocol"] or flags.get("reject")):
        raise ConfigError(
            "the config file lists listeners: change them there, "
            "or add --listen to have one other listener in their place"
        )
    if config.listener and config.serve.trial:
        listeners = config.listeners
        config = replace(config, listener=listeners, serve=replace(config.serve, trial=False))
    usual = msgspec.structs.asdict(Listener())
    unused = [key for key, value in usual.items() if getattr(config.serve, key) != value]
    if config.listener and unused:
        raise ConfigError(
            f"[[listener]] tables take the place of the listener in [serve], which sets "
            f"{', '.join(unused)}; move those keys to a [[listener]] table"
        )
    return config


@click.command("console")
@click.option("--listen", metavar="ADDR", help="host:port or [v6]:port. Default: 127.0.0.1:10081.")
@click.option("--link", is_flag=True, help="Only print a login link for the running console.")
@click.option("--quiet", is_flag=True, help="Print no login link, as for a service's journal.")
@click.pass_obj
def console_command(invocation: Invocation, listen: str | None, link: bool, quiet: bool) -> None:
    """Serve the web console, and print a login link, which works once and for 15 minutes."""
    config = invocation.config({"console.listen": listen})
    if link:
        from nbfilter.console.login import new_link

        click.echo(new_link(config.state_dir))
        return
    if missing := missing_extra():
        raise NbfilterError(missing)
    from nbfilter.console.app import serve

    def announce(login_link: str) -> None:
        if not quiet:
            click.echo(login_link)
        note("The console is ready. `nbfilter console --link` prints a new login link.")

    # uvicorn sends the signal on once it has stopped.
    with suppress(KeyboardInterrupt), like_ctrl_c(signal.SIGTERM):
        serve(config, announce)


def missing_extra() -> str | None:
    if all(map(find_spec, ("starlette", "uvicorn", "python_multipart"))):
        return None
    return (
        "the console's libraries are missing; install nbfilter with its `console` extra: "
        'pip install ".[console]" in its checkout'
    )
