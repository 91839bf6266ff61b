"""The server subclasses aiosmtpd's, and leaves the library as it is for others."""

import subprocess
import sys


def test_aiosmtpd_is_not_patched():
    program = (
        "import aiosmtpd.smtp as module; before = dict(vars(module))\n"
        "import nbfilter.protocols.smtp; assert vars(module) == before"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
