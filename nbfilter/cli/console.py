"""The `console` verb."""

import signal
from contextlib import suppress
from importlib.util import find_spec

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note
from nbfilter.console.login import new_link
from nbfilter.errors import NbfilterError


@click.command("console")
@click.option("--listen", metavar="ADDR", help="host:port or [v6]:port. Default: 127.0.0.1:10081.")
@click.option("--link", is_flag=True, help="Only print a login link for the running console.")
@click.option("--quiet", is_flag=True, help="Print no login link, as for a service's journal.")
@click.pass_obj
def console_command(invocation: Invocation, listen: str | None, link: bool, quiet: bool) -> None:
    """Serve the web console, and print a login link, which works once and for 15 minutes."""
    config = invocation.config({"console.listen": listen})
    if link:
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
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(config, announce)


def missing_extra() -> str | None:
    if all(map(find_spec, ("starlette", "uvicorn", "python_multipart"))):
        return None
    return (
        "the console's libraries are missing; install nbfilter with its `console` extra: "
        'pip install ".[console]" in its checkout'
    )
