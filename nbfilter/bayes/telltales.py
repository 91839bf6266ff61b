"""What tells a model's ham from its spam only because of how the two were stored.

Spam that was forwarded, exported without its header or taken from another site differs from the
ham in ways that new mail will not. Such a model scores well on more of the same, and badly in use.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from nbfilter.values import LABELS, Excerpt, Label

HEADLINE = "the ham and the spam differ in how they were stored"

_MIN_MESSAGES = 25
# How much larger its share of one class must be than its share of the other.
_GAP = 0.85
_SHOWN = 3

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


def find_telltales(sample: Mapping[Label, Sequence[Excerpt]]) -> tuple[str, ...]:
    """The clearest few, each as a clause."""
    if min(map(len, sample.values())) < _MIN_MESSAGES:
        return ()
    counts = {
        label: Counter(trait for excerpt in sample[label] for trait in set(_traits(excerpt)))
        for label in LABELS
    }
    clauses = []
    for label, other in (LABELS, LABELS[::-1]):
        for trait, count in counts[label].items():
            here, there = count / len(sample[label]), counts[other][trait] / len(sample[other])
            if here - there >= _GAP:
                what = trait.decode(errors="replace")[:80]
                clause = f"{here:.0%} of the {label} and {there:.0%} of the {other} has {what}"
                clauses.append((there - here, clause))
    return tuple(clause for _, clause in sorted(clauses)[:_SHOWN])


def describe_telltales(telltales: Sequence[str]) -> str:
    return (
        f"{'; '.join(telltales)}. New mail may not differ in that way. Take that mail back with "
        "`nbfilter undo --source train` (or `sync`), and learn both classes as they were "
        "delivered, from the same mailboxes"
    )


def _traits(excerpt: Excerpt) -> Iterator[bytes]:
    for name, value in excerpt.fields.items():
        if name in _NATURAL or not value:
            continue
        title, value = name.title(), value.lower()
        yield b"the field " + title
        if name in _WITH_ADDRESS:
            marks = [*_DOMAIN.findall(value), *_COMMENT.findall(_DIGITS.sub(b"0", value))]
            yield from (b'"%s" in %s' % (mark, title) for mark in marks)
        elif name == b"subject":
            words = _DIGITS.sub(b"0", value).split()
            marks = [word for word in words if word != b"re:"]
            yield from (b'"%s" in the subject' % mark for mark in marks)
        elif name != b"date":
            yield b'"%s" as %s' % (_DIGITS.sub(b"0", value), title)
    if words := _DIGITS.sub(b"0", excerpt.text).split():
        yield b"text"
        yield b'"%s" at the start of its text' % b" ".join(words[:3])
        yield b'"%s" at the end of its text' % b" ".join(words[-3:])
    if excerpt.hidden_text:
        yield b"hidden text"
    if excerpt.links:
        yield b"links"
    yield from (b"links to " + b".".join(host.split(b".")[-2:]) for host in excerpt.links.split())
    yield from (b"a part of type " + kind for kind in excerpt.parts.split())
    for word in excerpt.origin.split():
        kind, _, value = word.partition(b":")
        if what := _ROUTE.get(kind):
            yield what[0]
            yield what[1] % value
    if any(server for server, _ in excerpt.checks):
        yield b"the field Authentication-Results"
