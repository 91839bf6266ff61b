"""The manual's examples, so that tests and benchmarks run the very config that it shows."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
_BLOCK_OR_HEADING = re.compile(r"(?ms)^```\w*\n(.*?)^```|^#+ ([^\n]*)")


def sections(text):
    """The code blocks under each heading. A comment in a block is no heading."""
    found = {}
    for block, heading in _BLOCK_OR_HEADING.findall(text):
        if heading:
            blocks = found.setdefault(heading, [])
        else:
            blocks.append(block)
    return found


def examples(page, heading):
    return sections((DOCS / page).read_text())[heading]
