"""The server leans on aiosmtpd's private names, which are pinned, and on nobody else's."""

import ast
import asyncio
import inspect
import re
import subprocess
import sys

from nbfilter.protocols import smtp as server


def test_no_private_name_of_asyncio_is_used():
    used = {
        node.attr
        for node in ast.walk(ast.parse(inspect.getsource(server)))
        if isinstance(node, ast.Attribute)
    }
    classes = (*asyncio.StreamReaderProtocol.__mro__[:2], asyncio.StreamWriter)
    theirs = set(re.findall(r"self\.(_[a-z]\w*)", "".join(map(inspect.getsource, classes))))
    # aiosmtpd has a `_reader` of its own.
    assert "_paused" in theirs and used & theirs == {"_reader"}


def test_aiosmtpd_is_not_patched():
    program = (
        "import aiosmtpd.smtp as module; before = dict(vars(module))\n"
        "import nbfilter.protocols.smtp; assert vars(module) == before"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
