"""The addresses in a From, To or Cc field.

They are read before any encoded word is decoded, so that no display name can pose as one.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from nbfilter.mail.tokens import QUOTED, without_comments

MAX_FIELD_BYTES = 32 * 1024
MAX_ADDRESS = 320
_MAX_DOMAIN, _MAX_LABEL = 253, 63

_USUAL = re.compile(r'\s*+(?:"[^"\\]*+"|[^"(<,;:]*+)\s*+<([\w.+=-]++@[\w.-]*\w)>\s*+')
_MAILBOX = re.compile(rf"(?:{QUOTED}|<[^<>]*+>?|[^\"<,;:]++)++", re.S)
_WORD = re.compile(rf"<([^<>]*+)>?|((?:{QUOTED}|[^\s\"<]++)++)", re.S)
_ADDRESS = re.compile(rf"({QUOTED}|[^\s\"@]++)@([^\s\"@]++)", re.S)

_ATOM = rb"[\w.!#$%&'*+/=?^`{|}~-]++"
_BARE = rb"%b@(?:[\w-]{1,63}+\.)*+[\w-]{1,63}+" % _ATOM
_COMMENT = rb'\([^"()\\]*+\)'
_NAME = rb'(?:[^"(),:;<>\[\]\\]++|"(?:[^"\\]++|\\.)*+"|%b)*+' % _COMMENT
_PLAIN = re.compile(rb"(?:%b<(%b)>|\s*+(%b))\s*+(?:%b\s*+)?" % (_NAME, _BARE, _BARE, _COMMENT))
_MAX_PLAIN_BYTES = 998
_LAST_BRACKETS = re.compile(rb"<([^<>]*+)>[\s)]*+\Z")


def plain_author(fields: Sequence[bytes]) -> str:
    """The address in these From fields, if every program that checks mail would read it alike."""
    if len(fields) != 1 or len(fields[0]) > _MAX_PLAIN_BYTES:
        return ""
    plain = _PLAIN.fullmatch(fields[0])
    address = (plain[1] or plain[2]).decode().lower() if plain else ""
    return address if len(address) <= MAX_ADDRESS else ""


def addresses(value: bytes) -> list[str]:
    """In lower case."""
    if len(value) > MAX_FIELD_BYTES:  # What is cut in two could read as another address.
        value = value[: max(value.rfind(b",", 0, MAX_FIELD_BYTES), 0)]
    text = value.decode(errors="replace").lower()
    if usual := _USUAL.fullmatch(text):
        found = [usual[1]]
    else:
        found = [a for box in _MAILBOX.findall(without_comments(text)) for a in _in_mailbox(box)]
    return [address for address in found if len(address) <= MAX_ADDRESS]


def authors(value: bytes) -> list[str]:
    """Of one From field. If it has no proper address, mail programs show what ends it in <>."""
    if (found := addresses(value)) or not (last := _LAST_BRACKETS.search(value)):
        return found
    return addresses(last[1].replace(b'"', b""))


def domain_of(address: str) -> str:
    """In lower-case ASCII, as DNS has it. Empty if there is none."""
    _, at, domain = address.lower().rpartition("@")
    return ascii_domain(domain) if at else ""


def ascii_domain(domain: str) -> str:
    return (domain if domain.isascii() else _encoded(domain)).rstrip(".")


@lru_cache(maxsize=256)
def _encoded(domain: str) -> str:
    # Punycode takes quadratic time, and DNS has no room for a longer name.
    labels = domain.split(".")
    if len(domain) > _MAX_DOMAIN or max(map(len, labels)) > _MAX_LABEL:
        return domain
    return ".".join(
        label if label.isascii() else "xn--" + label.encode("punycode").decode() for label in labels
    )


def _in_mailbox(mailbox: str) -> list[str]:
    words = _WORD.findall(mailbox)
    # Beside an address in angle brackets, all else is a display name.
    candidates = [inside.strip() for inside, _ in words if inside] or [word for _, word in words]
    matches = map(_ADDRESS.fullmatch, candidates)
    return [f"{_unquoted(match[1])}@{match[2].rstrip('.')}" for match in matches if match]


def _unquoted(local_part: str) -> str:
    return local_part[1:-1] if re.fullmatch(r'"[\w.+=-]+"', local_part) else local_part
