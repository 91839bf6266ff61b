"""The check of a model's mail for what tells ham from spam only because of where the two have been.

A model that learns such a thing needs nothing else, and then fails on new mail, which lacks it.

Another filter's subject tag, or a gateway's banner, is stripped. No list could name them all. It is
an *edge*: a start or an end that the mail of many unrelated senders shares in one class, and that
is much rarer in the other. Other differences cannot be undone, as when all the spam was forwarded
or lost its header in an export. Those *telltales* give a warning.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from operator import itemgetter
from os.path import commonprefix
from typing import Literal

import msgspec

from nbfilter.mail.origin import without_links
from nbfilter.values import LABELS, Excerpt, Label

SAMPLE = 400
"""Messages of each class that are enough to look at."""
HEADLINE = "the ham and the spam differ in how they were stored"

Kind = Literal["subject tag", "banner"]
Sample = Mapping[Label, Sequence[Excerpt]]

_MIN_SENDERS = 10
# The share of a class's senders that must have an edge. Less than this does less harm.
_SHARE: dict[Kind, float] = {"subject tag": 0.125, "banner": 0.2}
# Writers share a plain word or a greeting by themselves, so those need more.
_PLAIN_SHARE: dict[Kind, float] = {"subject tag": 0.3, "banner": 0.6}
_PLAIN = re.compile(r"[\w\s.,!?'<>]{0,19}|.{0,2}")
_MIN_BYTES = 3
# It must be so many times as common as in the other class, or on so much larger a share: a banner
# for mail from outside is on all the spam, and on much of the ham too.
_RATIO, _GAP = 3, 0.25
# Of the messages with a banner: a host to which so many link is the banner's.
_LINKED_SHARE = 0.8

# Banners that are longer than this are found piece by piece.
_REACH, _MAX_EDGES = 300, 8
# A long edge may follow a few words that vary, such as the sender's name.
_LONG, _SKIPPED_WORDS = 30, 8
# In an edge, `0` stands for a number, an id, an address or `a=b`, and `*` for a row of stars.
_VARYING = {"0": r"(?a:(?<![\w.@=-])[A-Za-z_.-]*+[\d@=][\w.@=-]*+)", "*": r"[*+]++"}
_OPPOSITE = dict(zip("[({<【】>})]", "])}>】【<{([", strict=True))
_REPLY = r"(?>(?i:re|fwd?|aw|wg|sv|vs|antw|tr|res|enc|rv|odp) ?(?:\[\d+\])?: *)*+"

# A telltale is on nearly all of one class and nearly none of the other, which few messages show.
_TELLTALE_GAP, _FEWEST_MESSAGES, _ENOUGH_MESSAGES = 0.85, 25, 100
_TELLTALES_SHOWN = 3
# Good mail answers people and comes from lists, and spam does not. That is no accident.
_NATURAL = (b"in-reply-to", b"list-id", b"list-post", b"precedence", b"received")
_WITH_ADDRESS = (b"from", b"to", b"cc", b"reply-to", b"message-id")
_ROUTE = {
    b"envelope": (b"the field Return-Path", b'"%s" in Return-Path'),
    b"host": (b"a Received field from outside", b"passed through %s"),
}
_DOMAIN = re.compile(rb"@(?:[\w-]+\.)*?([\w-]+(?:\.[\w-]+)?)(?![\w.-])")
_COMMENT = re.compile(rb"\([^)]*\)|\[[^]]*\]")
_DIGITS = re.compile(rb"\d+")


class Edge(msgspec.Struct, frozen=True, dict=True):
    kind: Kind
    step: int
    """1 for a start. -1 for an end, which is the start of the text read backwards."""
    shape: str
    hosts: frozenset[bytes] = frozenset()
    """Those that a banner links to."""

    def strip(self, excerpt: Excerpt) -> Excerpt:
        """The very same excerpt, if it does not have this edge."""
        line = _line(excerpt, self.kind, self.step)
        if not (found := self._pattern.match(line + " ")):  # There may be nothing after it.
            return excerpt
        # "Re:" is the writer's, and stays.
        rest = (found[1] + line[found.end() :].lstrip()).rstrip()[:: self.step].encode()
        if self.kind == "subject tag":
            return excerpt._replace(fields=excerpt.fields | {b"subject": rest})
        links = b" ".join(host for host in excerpt.links.split() if host not in self.hosts)
        origin = without_links(excerpt.origin, self.hosts)
        return excerpt._replace(text=rest, links=links, origin=origin)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        pattern = "".join(_VARYING.get(one) or re.escape(one) for one in self.shape)
        if len(self.shape) >= _LONG:
            pattern = rf"(?:\S++ ){{0,{_SKIPPED_WORDS}}}?{pattern}"
        # Within a tag's brackets may follow a score, an id or the names of rules.
        elif (closing := _OPPOSITE.get(self.shape[0])) and closing not in self.shape:
            pattern += rf"(?:[^\{closing}]{{0,80}}+\{closing})?"
        return re.compile(f"({_REPLY}){pattern}")


class Leftovers(msgspec.Struct, frozen=True):
    """What was found in a model's mail. It is stored, to be stripped from new mail too."""

    edges: tuple[Edge, ...] = ()
    found: tuple[str, ...] = ()
    """For people: each edge, with its class."""

    @staticmethod
    @lru_cache(maxsize=4)
    def load(stored: bytes) -> "Leftovers":
        return msgspec.msgpack.decode(stored, type=Leftovers) if stored else Leftovers()

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(self, order="deterministic") if self.edges else b""

    def strip(self, excerpt: Excerpt) -> Excerpt:
        """What this does is part of the features: a change needs a new `hashing.VERSION`."""
        for edge in self.edges * 2:  # Replies and other filters pile tags up, in any order.
            excerpt = edge.strip(excerpt)
        return excerpt


def examine(sample: Sample) -> tuple[Leftovers, tuple[str, ...]]:
    """What to strip, and the clearest few telltales that remain, each as a clause."""
    mail = {label: _unrelated(sample[label]) for label in LABELS}
    found: dict[Edge, str] = {}
    for kind, step in ((kind, step) for kind in _SHARE for step in (1, -1)):
        while len(found) < _MAX_EDGES and (best := _longest_edge(mail, kind, step)):
            edge, description = best
            if edge in found:
                break
            found[edge] = description
            mail = {label: list(map(edge.strip, mail[label])) for label in LABELS}
    leftovers = Leftovers(tuple(found), tuple(found.values()))
    few = {label: sample[label][:_ENOUGH_MESSAGES] for label in LABELS}
    return leftovers, _telltales({label: list(map(leftovers.strip, few[label])) for label in few})


def describe_telltales(telltales: Sequence[str]) -> str:
    return (
        f"{'; '.join(telltales)}. New mail may not differ in that way. Take that mail back with "
        "`nbfilter undo --source train` (or `sync`), and learn both classes as they were "
        "delivered, from the same mailboxes"
    )


def _unrelated(mail: Sequence[Excerpt]) -> list[Excerpt]:
    """One message from each domain, and from each list: its tag and footer belong to its mail."""

    def origin(excerpt: Excerpt, sender: str) -> bytes:
        fields = excerpt.fields
        address_of_list = fields.get(b"precedence") and fields.get(b"to", b"").rpartition(b"@")[2]
        return fields.get(b"list-id") or address_of_list or sender.encode() or excerpt.key

    by_domain = {origin(one, one.sender.rpartition("@")[2]): one for one in mail}
    if len(by_domain) >= _MIN_SENDERS:
        return list(by_domain.values())
    return list({origin(one, one.sender): one for one in mail}.values())


def _line(excerpt: Excerpt, kind: Kind, step: int) -> str:
    text = excerpt.text if kind == "banner" else excerpt.fields.get(b"subject", b"")
    return text.decode(errors="ignore")[::step]


def _longest_edge(mail: Sample, kind: Kind, step: int) -> tuple[Edge, str] | None:
    """With its description."""
    for label, other in (LABELS, LABELS[::-1]) if all(mail.values()) else ():
        senders = len(mail[label])
        starts = [start for one in mail[label] for start in _starts(_line(one, kind, step), kind)]
        shapes = _shared(sorted(starts), max(_SHARE[kind] * senders, _MIN_SENDERS))
        for shape in sorted(shapes, key=len, reverse=True):
            edge = Edge(kind, step, shape)
            own, others = _carriers(edge, mail[label]), _carriers(edge, mail[other])
            share, elsewhere = len(own) / senders, len(others) / len(mail[other])
            least = (_PLAIN_SHARE if _PLAIN.fullmatch(shape) else _SHARE)[kind]
            is_one_sided = share >= min(_RATIO * elsewhere, elsewhere + _GAP)
            if share >= max(least, _MIN_SENDERS / senders) and is_one_sided and _differ(edge, own):
                linked = Counter(host for one in own for host in set(one.links.split()))
                hosts = [host for host in linked if linked[host] >= _LINKED_SHARE * len(own)]
                shown = _example(edge, own[0])
                description = f'the {kind} "{shown}" ({share:.0%} of {label})'
                return Edge(kind, step, shape, frozenset(hosts)), description
    return None


def _starts(line: str, kind: Kind) -> list[str]:
    """Its shape, from each place at which an edge may begin."""
    shape = re.sub(rf"\A{_REPLY}", "", line[:_REACH], count=1)
    for symbol, pattern in _VARYING.items():
        shape = re.sub(pattern, symbol, shape)
    starts = [shape]
    for _ in range(_SKIPPED_WORDS if kind == "banner" else 0):
        starts.append(starts[-1].partition(" ")[2])
    return starts


def _shared(lines: list[str], least: float) -> Iterator[str]:
    """The starts after which at least so many of these sorted lines go their own ways."""
    start = commonprefix(lines[:1] + lines[-1:])  # noqa: RUF071, as these are no paths.
    groups = groupby(lines, itemgetter(slice(len(start), len(start) + 1)))
    branches = [one for letter, group in groups if letter and len(one := list(group)) >= least]
    if len(lines) - sum(map(len, branches)) >= least and len(start.encode()) >= _MIN_BYTES:
        yield start
    else:
        for branch in branches:
            yield from _shared(branch, least)


def _carriers(edge: Edge, mail: Sequence[Excerpt]) -> list[Excerpt]:
    return [one for one in mail if edge.strip(one) is not one]


def _differ(edge: Edge, carriers: Sequence[Excerpt]) -> bool:
    """Whether it was added to different messages, and is not the text of one campaign."""
    rests = {re.sub(r"\d", "", _line(edge.strip(one), edge.kind, 1)) for one in carriers}
    return 2 * len(rests - {""}) > len(carriers)


def _example(edge: Edge, carrier: Excerpt) -> str:
    line, rest = (_line(one, edge.kind, edge.step) for one in (carrier, edge.strip(carrier)))
    example = line[: len(line) - len(rest)].strip()[:: edge.step]
    return example if len(example) <= 50 else f"{example[:50]}..."


def _telltales(sample: Sample) -> tuple[str, ...]:
    if min(map(len, sample.values())) < _FEWEST_MESSAGES:
        return ()
    counts = {
        label: Counter(trait for excerpt in sample[label] for trait in set(_traits(excerpt)))
        for label in LABELS
    }
    clauses = []
    for label, other in (LABELS, LABELS[::-1]):
        for trait, count in counts[label].items():
            here, there = count / len(sample[label]), counts[other][trait] / len(sample[other])
            if here - there >= _TELLTALE_GAP:
                what = trait.decode(errors="replace")[:80]
                clause = f"{here:.0%} of the {label} and {there:.0%} of the {other} has {what}"
                clauses.append((there - here, clause))
    return tuple(clause for _, clause in sorted(clauses)[:_TELLTALES_SHOWN])


def _traits(excerpt: Excerpt) -> Iterator[bytes]:
    for name, value in excerpt.fields.items():
        if name in _NATURAL or not value:
            continue
        title, shape = name.title(), _DIGITS.sub(b"0", value.lower())
        yield b"the field " + title
        if name in _WITH_ADDRESS:
            marks = [*_DOMAIN.findall(value.lower()), *_COMMENT.findall(shape)]
            yield from (b'"%s" in %s' % (mark, title) for mark in marks)
        elif name == b"subject":
            yield from (b'"%s" in the subject' % word for word in shape.split() if word != b"re:")
        elif name != b"date":
            yield b'"%s" as %s' % (shape, title)
    held = {b"text": excerpt.text, b"hidden text": excerpt.hidden_text, b"links": excerpt.links}
    yield from filter(held.get, held)
    yield from (b"links to " + b".".join(host.split(b".")[-2:]) for host in excerpt.links.split())
    yield from (b"a part of type " + kind for kind in excerpt.parts.split())
    for word in excerpt.origin.split():
        kind, _, value = word.partition(b":")
        if what := _ROUTE.get(kind):
            yield what[0]
            yield what[1] % value
    if any(server for server, _ in excerpt.checks):
        yield b"the field Authentication-Results"
