"""The arguments of MAIL, RCPT and XFORWARD.

Addresses are not validated or rewritten: whether one is acceptable is for the next hop to say.
Text is UTF-8 with surrogate escapes, so it encodes back to the bytes that came.
"""

import re
from collections.abc import Container, Mapping
from typing import NamedTuple

XFORWARD_NAMES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")
_MAX_LINE = 510

_EXTENSION_OF = {
    "AUTH": "AUTH",
    "BODY": "8BITMIME",
    "ENVID": "DSN",
    "NOTIFY": "DSN",
    "ORCPT": "DSN",
    "RET": "DSN",
    "SIZE": "SIZE",
    "SMTPUTF8": "SMTPUTF8",
}

# Spaces may stand inside quotes and brackets. Closers are optional, which keeps this linear.
_QUOTED = r'"(?:[^"\\]++|\\.?)*+"?'
_PATH = re.compile(rf'[ \t]*((?:<(?:[^">]++|{_QUOTED})*+>?|{_QUOTED}|[^ \t"<]++)++)')
_WORD = re.compile(r"[^ \t]+")


class Party(NamedTuple):
    """The sender or a recipient."""

    path: str
    parameters: list[str]

    @property
    def address(self) -> str:
        return self.path.removeprefix("<").removesuffix(">")

    @property
    def declared_size(self) -> int:
        for parameter in self.parameters:
            if parameter[:5].upper() == "SIZE=" and parameter[5:].isdecimal():
                return int(parameter[5:25])
        return 0

    def command(self, start: str, offered: Container[str]) -> bytes:
        """Without the parameters of extensions that the next hop did not offer."""
        line = start + self.path
        for parameter in self.parameters:
            extension = _EXTENSION_OF.get(parameter.partition("=")[0].upper())
            if extension is None or extension in offered:
                line += " " + parameter
        return _encode(line)


def parse_party(keyword: str, argument: str | None) -> Party | None:
    """`keyword` is `FROM:` or `TO:`. None means bad syntax."""
    if not argument or argument[: len(keyword)].upper() != keyword or _has_break(argument):
        return None
    path = _PATH.match(argument, len(keyword))
    return Party(path[1], _WORD.findall(argument, path.end())) if path else None


def parse_xforward(argument: str | None) -> dict[str, str] | None:
    """Values stay in xtext. None means bad syntax."""
    if not argument or _has_break(argument):
        return None
    attributes = {}
    for word in _WORD.findall(argument):
        name, equals, value = word.partition("=")
        if not equals or name.upper() not in XFORWARD_NAMES:
            return None
        attributes[name.upper()] = value
    return attributes


def xforward_commands(attributes: Mapping[str, str], offered: str) -> list[bytes]:
    names = offered.split()
    words = [f"{name}={value}" for name, value in attributes.items() if name in names]
    line = " ".join(["XFORWARD", *words])
    if words and len(line) <= _MAX_LINE:
        return [_encode(line)]
    return [_encode(f"XFORWARD {word}") for word in words]


def known(attributes: Mapping[str, str], name: str) -> str:
    """An XFORWARD value, or nothing where the client sent a placeholder."""
    value = attributes.get(name, "")
    return "" if value.upper() in ("[UNAVAILABLE]", "[TEMPUNAVAIL]") else value


def _has_break(argument: str) -> bool:
    return "\r" in argument or "\n" in argument or "\0" in argument


def _encode(line: str) -> bytes:
    return line.encode("utf-8", "surrogateescape") + b"\r\n"
