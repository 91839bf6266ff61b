"""The `serve` verb."""

from typing import get_args

import click
import msgspec
from msgspec.structs import replace

from nbfilter.cli.invocation import Invocation
from nbfilter.config import Config
from nbfilter.errors import ConfigError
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
