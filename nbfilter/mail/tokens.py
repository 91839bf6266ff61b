"""The words of a structured header field, apart from its comments (RFC 5322, section 3.2)."""

import re

QUOTED = r'"(?:[^"\\]++|\\.?)*+"?'
"""The closing quote is optional, which keeps a search linear."""

_PIECE = re.compile(rf"{QUOTED}|[^\"(]++|\(", re.S)
_IN_COMMENT = re.compile(r"\\.|[()]", re.S)


def without_comments(value: str) -> str:
    """A space takes the place of each. Comments nest, and a quoted bracket begins none."""
    if "(" not in value:
        return value
    kept = []
    position = 0
    while piece := _PIECE.match(value, position):
        if piece[0] == "(":
            kept.append(" ")
            position = _comment_end(value, position)
        else:
            kept.append(piece[0])
            position = piece.end()
    return "".join(kept)


def _comment_end(value: str, start: int) -> int:
    depth = 0
    for mark in _IN_COMMENT.finditer(value, start):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if not depth:
            return mark.end()
    return len(value)
