"""What is known of a sender: the results of our checks or the site's servers', and any login.

A sender can write an Authentication-Results field (RFC 8601), so each result is kept under the
authserv-id of the server that claims it, and `site_checks` picks out those of the site's own.
Our own results are kept under no authserv-id, and take the place of all others.

They travel with the message in X-Nbfilter. Anyone can write that header into mail which the daemon
does not stamp, so they are sealed with the model's secret, for the message's key and sender. An
excerpt holds them as a mere claim, until it comes to `decide` or the ledger, which know the secret.
"""

import hmac
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Literal

from nbfilter.mail.addresses import QUOTED, ascii_domain, without_comments
from nbfilter.mail.headers import first_value, header_end, header_start
from nbfilter.mail.key import key_of
from nbfilter.values import Checks, Excerpt, Mail

Identity = Literal["verified", "failed", "unknown"]

# The site's fields are on top, so a sender cannot push them past these bounds.
MAX_FIELDS = 32
MAX_FIELD_BYTES = 8192
MAX_RESULTS = 48

SEVERAL_AUTHORS = "", "several_authors"
"""Our own finding, which needs no authserv-id to be believed."""
ODD_AUTHOR = "", "odd_author"
"""Ours too. OpenDMARC gives no result for a From field such as `x, boss@example.org`."""

# Results that only our own checks give. The first two say why there is no result.
NO_ANSWER = "no_answer"
NO_CLIENT = "no_client"
LENIENT = "dmarc_lenient"
"""The domain's policy asks that nothing be done about a failure."""
NOT_NAMED = "spf_softfail_aligned"
"""Its domain does not name the client, but does not say that it is forged."""
SEALED = "; sealed"
"""In the place of an authserv-id: what X-Nbfilter claims, until `unsealed` has tested it."""
_SEALED = re.compile(rb"checks=([\w:.,-]{1,900}+);\s*+seal=([\da-f]{32})")
_VOUCHER = re.compile(r"[\w.-]{1,100}", re.A)

_IN_WORDS = {
    SEVERAL_AUTHORS[1]: "it has several From addresses",
    "spf_pass_aligned": "its domain names the server that sent it (SPF)",
    "spf_fail_aligned": "its domain forbids the server that sent it (SPF)",
    NOT_NAMED: "its domain does not name the server that sent it (SPF)",
    "spf_neutral_aligned": "its domain does not name the server that sent it (SPF)",
    "spf_none_aligned": "its domain names no servers (SPF)",
    "spf_permerror_aligned": "its domain's list of servers is faulty (SPF)",
    **dict.fromkeys(
        ["spf_pass", "spf_fail", "spf_softfail", "spf_neutral", "spf_none", "spf_permerror"],
        "the envelope sender is of another domain (SPF)",
    ),
    "dkim_pass_aligned": "its domain has signed it (DKIM)",
    "dkim_fail_aligned": "its domain's signature does not hold (DKIM)",
    "dkim_policy_aligned": "its domain's signature is too weak to prove anything (DKIM)",
    "dkim_none": "its domain has not signed it (DKIM)",
    "dmarc_pass_aligned": "it passes its domain's policy (DMARC)",
    "dmarc_fail_aligned": "its domain says that real mail passes SPF or DKIM (DMARC)",
    "dmarc_none_aligned": "its domain has no policy (DMARC)",
    NO_ANSWER: "DNS gave no answer in time",
    NO_CLIENT: "no good signature of its domain (DKIM), and no outside client to check (SPF)",
}
_IDENTITIES = {
    "verified": "is verified",
    "failed": "failed the checks",
    "unknown": "is not verified",
}

# For each method, the properties that name the domain that it checked.
_DOMAIN_IN = {
    "dmarc": ("header.from",),
    "dkim": ("header.d", "header.i"),
    "spf": ("smtp.mailfrom",),
}
_RESULTS = frozenset({"pass", "fail", "softfail", "neutral", "none", "policy", "permerror"})
_DMARC_WITHOUT_PASS = {f"dmarc_{result}_aligned" for result in _RESULTS - {"pass"}}
# With a heap of signatures, a sender could push the site's failure out of what is read.
_TOO_MANY = "too_many_results"
# A DMARC result that is not aligned is for another From address than the one that was read here.
_UNCHECKABLE = {SEVERAL_AUTHORS[1], _TOO_MANY, *(f"dmarc_{result}" for result in _RESULTS)}

_STATEMENT = re.compile(rf'(?>{QUOTED}|[^";]++)++', re.S)
_ID = re.compile(r'\s*+"?([^\s";=]{1,253})"?(?:\s++1)?\s*+')
_METHOD = re.compile(r"\s*+([\w-]++)\s*+(?:/\s*+1\s*+)?=\s*+(\w++)")
_VALUE = rf'(?>{QUOTED}|[^\s"]++)++'
# The last choice steps over whatever is no property, such as a quoted reason, in one piece.
_PROPERTY = re.compile(rf"(\w++)\s*+\.\s*+([\w-]++)\s*+=\s*+({_VALUE})|{_VALUE}", re.S)

_MAX_DELIVERY_HOPS = 3

# The whole field: cut short, it could end before the server's own clauses.
_RECEIVED = re.compile(rb"\n(?i:received):([^\n]*+(?>\n[ \t][^\n]*+)*+)")
_CLAUSES = re.compile(r"\s*+from\s++\S++\s++by\s++(\S++)\s++with\s++([\w-]++)")
_BY_WITH = re.compile(r"\bby\s++\S++\s++(?:\([^()]*+\)\s*+)?with\b")
WITH_LOGIN = re.compile(r"(?:local-)?(?:e|utf8e?)smtps?a")
LMTP = re.compile(r"(?:utf8)?lmtps?a?")
_LOGIN = re.compile(r"\(authenticated sender: ([^)\r\n]++)\)")
# Past any top line. Most mail shows no sign of a login there, and is spared the parsing.
_GLANCE_BYTES = 32 * 1024

OWN_MAIL = "X-Nbfilter-Digest"
# A digest has a short header, and other mail is spared a search of all its bytes.
_DIGEST_HEADER_BYTES = 32 * 1024


def read_checks(values: Sequence[bytes], domain: str, only: Collection[str] | None) -> Checks:
    """Results such as `dkim_pass`, with `_aligned` added where they speak of `domain`."""
    found: list[tuple[str, str]] = []
    for value in values[:MAX_FIELDS]:
        text = value[:MAX_FIELD_BYTES].decode(errors="replace").lower()
        if only is not None and not any(id in text for id in only):
            continue
        first, *statements = _STATEMENT.findall(without_comments(text)) or [""]
        if server := _ID.fullmatch(first):
            room = max(MAX_RESULTS - len(found), 0)
            results = list(islice(_results(statements, domain), room + 1))
            if len(results) > room or len(value) > MAX_FIELD_BYTES:
                results[room:] = [_TOO_MANY]
            found += [(server[1], result) for result in results]
    return tuple(dict.fromkeys(found))


def read_sealed(value: bytes) -> Checks:
    """From the value of X-Nbfilter."""
    found = _SEALED.search(value, 0, MAX_FIELD_BYTES)
    return ((SEALED, b" ".join(found.groups()).decode()),) if found else ()


def site_checks(checks: Checks, authserv_ids: Collection[str]) -> set[str]:
    """The results that the site believes. `authserv_ids` are in lower case."""
    if not checks:
        return set()
    believed = {result for server, result in checks if not server or server in authserv_ids}
    believed -= {NO_ANSWER, NO_CLIENT}
    if not authserv_ids:  # There are no checks to evade.
        believed.discard(ODD_AUTHOR[1])
    if "dmarc_pass_aligned" in believed and believed & _DMARC_WITHOUT_PASS:
        # A message has one DMARC result. The site failed to remove a forged field.
        return {result for result in believed if "_pass" not in result}
    return believed


def with_own(checks: Checks, results: Sequence[str]) -> Checks:
    """Only where we had no client to check, as behind a gateway, do other servers' results stay."""
    others = [check for check in checks if check[0] not in ("", SEALED) or check == ODD_AUTHOR]
    kept = [SEVERAL_AUTHORS] * (SEVERAL_AUTHORS in checks) + others * (NO_CLIENT in results)
    return tuple(dict.fromkeys([*kept, *(("", result) for result in results)]))


def own_results(checks: Checks) -> tuple[str, ...]:
    """What `with_own` was given."""
    of_author = SEVERAL_AUTHORS, ODD_AUTHOR
    return tuple(check[1] for check in checks if not check[0] and check not in of_author)


def vouched_by(method: str, domain: str) -> list[str]:
    """The result for a pass of this registered domain, whether or not it is the sender's."""
    return [f"{method}_pass:{domain}"] if _VOUCHER.fullmatch(domain) else []


def vouchers(believed: Collection[str]) -> set[str]:
    """The registered domains that we found to have sent or signed it, such as a mailing list's."""
    return {result.partition("_pass:")[2] for result in believed} - {""}


def in_words(checks: Checks, believed: set[str]) -> str:
    """What was checked, to follow the sender's address. Empty if nothing was."""
    known_as = identity(believed)
    found = believed or {result for server, result in checks if not server}
    if known_as == "verified":
        found = {result for result in found if result.endswith("_pass_aligned")}
    reasons = "; ".join(
        dict.fromkeys(text for result, text in _IN_WORDS.items() if result in found)
    )
    if not reasons:
        return "" if known_as == "unknown" else _IDENTITIES[known_as]
    return f"{_IDENTITIES[known_as]}: {reasons}"


def failed_dmarc(believed: Collection[str]) -> bool:
    return "dmarc_fail" in believed or "dmarc_fail_aligned" in believed


def identity(believed: set[str]) -> Identity:
    """Whether the From address is real. A failure outweighs any pass."""
    if not believed:
        return "unknown"
    if failed_dmarc(believed) or believed & _UNCHECKABLE:
        return "failed"
    if believed & {"dmarc_pass_aligned", "dkim_pass_aligned", "spf_pass_aligned"}:
        return "verified"
    # A broken signature is no failure: it counts as none (RFC 6376, section 6.1).
    return "failed" if believed & {"spf_fail_aligned", ODD_AUTHOR[1]} else "unknown"


def _results(statements: list[str], domain: str) -> Iterator[str]:
    for statement in statements:
        head = _METHOD.match(statement)
        if not head or head[1] not in _DOMAIN_IN or head[2] not in _RESULTS:
            continue
        properties = {
            f"{kind}.{name}": value
            for kind, name, value in reversed(_PROPERTY.findall(statement, head.end()))
        }
        named = next((properties[name] for name in _DOMAIN_IN[head[1]] if name in properties), "")
        checked = ascii_domain(named.rpartition("@")[2].strip('"<>')[:253])
        # A domain speaks for its subdomains. Looser alignment is for a DMARC check to find.
        aligned = "." in checked and f".{domain}".endswith(f".{checked}")
        aligned |= head[1] == "dmarc" and not checked
        yield f"{head[1]}_{head[2]}" + "_aligned" * aligned


def server_and_protocol(line: str) -> tuple[str, str]:
    """From a Received line in lower case. Both are empty where they are in doubt."""
    clauses = _CLAUSES.match(without_comments(line))
    # A client's greeting and a recipient are quoted in the line, and could imitate a clause.
    return (clauses[1], clauses[2]) if clauses and len(_BY_WITH.findall(line)) == 1 else ("", "")


def login_in(raw: bytes, servers: Collection[str] = ()) -> str | None:
    """The login in the site's Received line (RFC 3848): "" if it is not named, None without one.

    Only the top line is surely the site's. Below a line of final delivery by LMTP stands that of
    the mail server which delivered. Any line below that one could be the sender's work.

    In mail that was fetched, the top line may be a provider's. So with `servers`, one of them must
    have written it. A name without a domain stands for that host in any domain.
    """
    start = header_start(raw)
    top = b"\n" + raw[start : start + _GLANCE_BYTES]
    for hop, field in enumerate(_RECEIVED.finditer(top)):
        line = field[1].decode(errors="replace").lower()
        if "smtpa" not in line and "smtpsa" not in line and "lmtp" not in line:
            return None
        if start + field.start() >= header_end(raw, start):
            return None
        server, protocol = server_and_protocol(line)
        if WITH_LOGIN.fullmatch(protocol):
            if servers and {server, server.partition(".")[0]}.isdisjoint(map(str.lower, servers)):
                return None
            return named[1] if (named := _LOGIN.search(line)) else ""
        if not LMTP.fullmatch(protocol) or hop == _MAX_DELIVERY_HOPS:
            return None
    return None


def sealed(results: Sequence[str], mail: Mail, excerpt: Excerpt, secret: bytes) -> str:
    """The part of X-Nbfilter that holds them."""
    listed = ",".join(results)
    return f"checks={listed}" + (f"; seal={_seal(listed, mail, excerpt, secret)}" if secret else "")


def unsealed(mail: Mail, excerpt: Excerpt, secret: bytes) -> list[str]:
    """The results that our daemon wrote on this very message, if any."""
    for server, claim in excerpt.checks:
        if server == SEALED and secret:
            listed, _, seal = claim.partition(" ")
            if hmac.compare_digest(seal, _seal(listed, mail, excerpt, secret)):
                return listed.split(",")
    return []


def opened(excerpt: Excerpt, secret: bytes) -> Excerpt:
    """With our own results in the place of a true claim, and without a false one."""
    if results := unsealed(excerpt, excerpt, secret):
        return excerpt._replace(checks=with_own(excerpt.checks, results))
    return excerpt._replace(checks=tuple(one for one in excerpt.checks if one[0] != SEALED))


def own_seal(raw: bytes, secret: bytes) -> str:
    """For OWN_MAIL."""
    return hmac.digest(secret, b"digest" + key_of(raw), "sha256")[:16].hex()


def is_own(raw: bytes, secret: bytes) -> bool:
    """Whether it is a digest that this site wrote. It quotes spam, and is not to be judged so."""
    if not secret or raw.find(OWN_MAIL.encode(), 0, _DIGEST_HEADER_BYTES) < 0:
        return False
    return hmac.compare_digest(first_value(raw, OWN_MAIL).encode(), own_seal(raw, secret).encode())


def _seal(listed: str, mail: Mail, excerpt: Excerpt, secret: bytes) -> str:
    key = excerpt.key if excerpt.key or isinstance(mail, Excerpt) else key_of(mail)
    text = key + f"{listed} {excerpt.sender}".encode(errors="replace")
    return hmac.digest(secret, text, "sha256")[:16].hex()
