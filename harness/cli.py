"""Running the command, in this process or another."""

import sys

from click.testing import CliRunner

from nbfilter.cli.main import main

NBFILTER = [sys.executable, "-m", "nbfilter"]


def run(*args, input=None):
    return CliRunner().invoke(main, [str(arg) for arg in args], input, catch_exceptions=False)
