"""`config dovecot`."""

from pathlib import Path

import click

from nbfilter.cli.invocation import Invocation
from nbfilter.cli.printing import note
from nbfilter.errors import ConfigError
from nbfilter.mailboxes import dovecot
from nbfilter.mailboxes.doveadm import Site, read_site
from nbfilter.mailboxes.dovecot import FOLDER, VERSIONS, snippet
from nbfilter.mailboxes.spool import spool_path


@click.command("dovecot")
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
