"""Running the mail servers' own tools."""

import os
import shutil
import subprocess

from nbfilter.errors import SetupError

TIMEOUT = 180
RELOAD_SECONDS = 0.5
"""To wait after a reload, since the tools only send a signal."""
_ADMIN_PATH = "/usr/local/sbin:/usr/sbin:/usr/bin"


def find(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:{_ADMIN_PATH}")


def run(name: str, *arguments: object, environment: dict[str, str] | None = None) -> str:
    """The program's output. Raises SetupError, with its last words, unless it succeeds."""
    words = [str(argument) for argument in arguments]
    shown = " ".join([name, *words])
    try:
        done = subprocess.run(
            [find(name) or name, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            env=os.environ | (environment or {}),
            timeout=TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    else:
        if not done.returncode:
            return done.stdout
        cause = " ".join(done.stderr.strip().splitlines()[-3:]) or f"status {done.returncode}"
    raise SetupError(f"`{shown}` failed: {cause}; mend that and try again")


def succeeds(name: str, *arguments: object) -> bool:
    try:
        run(name, *arguments)
    except SetupError:
        return False
    return True
