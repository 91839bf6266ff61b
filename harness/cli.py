"""Running the command, in this process or another."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

from click.testing import CliRunner

from nbfilter.cli.main import main

NBFILTER = [sys.executable, "-m", "nbfilter"]


def run(*args, input=None):
    return CliRunner().invoke(main, [str(arg) for arg in args], input, catch_exceptions=False)


def on_a_terminal(*args):
    """What the command writes to standard error if that is a terminal."""
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([*NBFILTER, *args], stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.decode()
