"""Whether the site's own Received line says that the sender logged in (RFC 3848).

Only the top line is surely the site's. Below a line of final delivery by LMTP stands that of the
mail server which delivered. Any line below that one could be the sender's work.
"""

import re

from nbfilter.mail.headers import header_end, header_start
from nbfilter.mail.tokens import without_comments

_MAX_DELIVERY_HOPS = 3

# The whole field: cut short, it could end before the server's own clauses.
_RECEIVED = re.compile(rb"\n(?i:received):([^\n]*+(?:\n[ \t][^\n]*+)*+)")
_CLAUSES = re.compile(r"\s*+from\s++\S++\s++by\s++\S++\s++with\s++([\w-]++)")
_BY_WITH = re.compile(r"\bby\s++\S++\s++(?:\([^()]*+\)\s*+)?with\b")
_WITH_LOGIN = re.compile(r"(?:local-)?(?:e|utf8e?)smtps?a")
_LMTP = re.compile(r"(?:utf8)?lmtps?a?")
_SIGN = re.compile(rb"(?i:smtps?a)\b")
_LOGIN = re.compile(r"\(authenticated sender: ([^()\s]++)\)")
# Past any top line. Most mail shows no sign of a login there, and is spared the parsing.
_GLANCE_BYTES = 32 * 1024


def login_in(raw: bytes) -> str | None:
    """The login, or "" if the line does not name it. None if nobody logged in."""
    start = header_start(raw)
    top = b"\n" + raw[start : start + _GLANCE_BYTES]
    for hop, field in enumerate(_RECEIVED.finditer(top)):
        if not (_SIGN.search(field[1]) or b"lmtp" in field[1].lower()):
            return None
        line = field[1].decode(errors="replace").lower()
        clauses = _CLAUSES.match(without_comments(line))
        # A client's greeting and a recipient are quoted in the line, and could imitate a clause.
        if not clauses or len(_BY_WITH.findall(line)) != 1:
            return None
        if start + field.start() >= header_end(raw, start):
            return None
        if _WITH_LOGIN.fullmatch(clauses[1]):
            return named[1] if (named := _LOGIN.search(line)) else ""
        if not _LMTP.fullmatch(clauses[1]) or hop == _MAX_DELIVERY_HOPS:
            return None
    return None
