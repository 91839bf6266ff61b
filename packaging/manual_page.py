"""Prints nbfilter(1), from the help of the verbs."""

import inspect
from collections.abc import Iterator
from importlib.metadata import version

import click

from nbfilter.cli.main import main

END = """\
.SH EXAMPLES
.TP
.B nbfilter setup \\-\\-trial
Try nbfilter beside the old filter.
.TP
.B nbfilter allow ann@example.net
Never junk this sender.
.TP
.B nbfilter log \\-\\-user bob@example.org \\-\\-verdict spam
Find the id of a message that was junked.
.TP
.B nbfilter explain \\-\\-id 3f2e05be2dc7
Find out why.
.TP
.B nbfilter mark ham \\-\\-id 3f2e05be2dc7
Correct the verdict.
.SH EXIT STATUS
0 for success, 1 for a failure, and 2 for a mistake on the command line.
evaluate and report exit with 3 if a figure is under its minimum.
.SH FILES
.TP
/etc/nbfilter/nbfilter.toml
The settings.
.TP
/var/lib/nbfilter
The model, which holds excerpts of mail, and the daemon's state.
.SH SEE ALSO
The manual begins at /usr/share/doc/nbfilter/README.md."""


def escaped(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("\b", "")
    return "\n".join(rf"\&{line}" if line else ".PP" for line in text.splitlines())


def described(context: click.Context) -> Iterator[str]:
    command = context.command
    yield escaped(inspect.cleandoc(command.help or ""))
    for parameter in command.params:
        if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
            yield f".TP\n.B {escaped(record[0])}\n{escaped(record[1])}"
    if isinstance(command, click.Group):
        if not context.parent:
            yield ".SH COMMANDS"
        for name in command.list_commands(context):
            verb = command.get_command(context, name)
            inner = click.Context(verb, context, name)
            names = [context.info_name] * bool(context.parent) + [name]
            yield f".SS {escaped(' '.join([*names, *verb.collect_usage_pieces(inner)]))}"
            yield from described(inner)


print(f'.TH NBFILTER 1 "" "nbfilter {version("nbfilter-mail")}"')
print(".SH NAME\nnbfilter \\- spam filter for mail servers")
print(".SH SYNOPSIS\n.B nbfilter\n[OPTIONS] COMMAND [ARGS]...\n.SH DESCRIPTION")
print(*described(click.Context(main, info_name="nbfilter")), END, sep="\n")
