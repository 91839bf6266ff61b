"""Subject tags and banners that another filter or a gateway has left in the mail of one class.

A model that learns them needs nothing else to tell the classes apart, and then fails on new mail,
which lacks them. No list could name them all. They are known by being the same, digits aside, in
different messages from many unrelated senders of one class, and much rarer in the other.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import cached_property, lru_cache
from itertools import islice
from typing import TypeVar

import msgspec

from nbfilter.mail.origin import without_links
from nbfilter.values import LABELS, Excerpt, Label

SAMPLE = 400
"""Messages of each class that are enough to look at."""

_MIN_SENDERS = 10
# The share of a class's senders that must have it. Less than this does less harm. Writers share
# a plain word, "!!" or a greeting by themselves, so those need more.
_SUBJECT_SHARE, _BANNER_SHARE = 0.125, 0.2
_PLAIN_SUBJECT_SHARE, _PLAIN_TEXT_SHARE = 0.3, 0.6
# It must be so many times as common as in the other class, or on so much larger a share: a banner
# for mail from outside is on all the spam, and on much of the ham too.
_RATIO, _GAP = 3, 0.25

# Enough for a whole banner in a script without spaces, which has no phrases to be known by.
_EDGE_CHARACTERS, _EDGE_TOKENS = 400, 48
# A tag that is glued to the subject ends inside one of the first words, after so many letters.
_GLUED_TOKENS, _GLUED_LETTERS = 4, range(2, 25)
_GLUED = ""
"""The last token of such an edge."""
_OPENING, _CLOSING = "[({<【", "])}>】"
_PAIRS = zip(_OPENING + _CLOSING, _CLOSING + _OPENING, strict=True)
_BRACKETS = "|".join(rf"\{a}[^\{b}]{{1,80}}\{b}" for a, b in _PAIRS)
_ID = r"\b(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[0-9A-Fa-f]{6,}\b"
# Brackets with all that is in them, read either way; a number or an id; a word; a run of one sign.
_TOKEN = re.compile(
    rf"(?P<brackets>{_BRACKETS})|(?P<number>[-+]?(?:{_ID}|\d+(?:[.,]\d+)*)[-+]?)"
    r"|[^\W\d]+|(?P<sign>[^\w\s])(?P=sign)*"
)
_WORD = re.compile(rf"{_ID}|([^\W\d]+)")
_REPLY = re.compile(r"(?:\s*(?:re|fwd?|aw|wg|sv|vs|antw|tr|res|enc|rv|odp) ?(?:\[\d+\])?:)*", re.I)

# A banner is a run of phrases of this many words, within the first or last _REACH words.
_PHRASE, _REACH = 6, 200
_DIGITS = b"0123456789"

T = TypeVar("T")
Edge = tuple[str, ...]
"""The first tokens of a text, or those of the text read backwards."""
Edges = tuple[frozenset[Edge], frozenset[Edge]]
Phrase = tuple[bytes, ...]

_NO_EDGES: Edges = (frozenset(), frozenset())


class Leftovers(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """What was found in a model's mail. It is stored, to be stripped from new mail too."""

    subject: Edges = _NO_EDGES
    text: Edges = _NO_EDGES
    phrases: frozenset[Phrase] = frozenset()
    hosts: frozenset[bytes] = frozenset()
    """Those that banners link to."""
    found: tuple[str, ...] = ()
    """For people: each thing, with its class."""

    @staticmethod
    @lru_cache(maxsize=4)
    def load(stored: bytes) -> "Leftovers":
        return msgspec.msgpack.decode(stored, type=Leftovers) if stored else Leftovers()

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(self, order="deterministic") if self.found else b""

    def strip(self, excerpt: Excerpt) -> Excerpt:
        """What this does is part of the features: a change needs a new `hashing.VERSION`."""
        if not self.found:
            return excerpt
        fields, text, links, origin = excerpt.fields, excerpt.text, excerpt.links, excerpt.origin
        if any(self.subject):
            subject = _without_edges(fields.get(b"subject", b""), self.subject)
            fields = fields | {b"subject": subject}
        if self.phrases:
            words = text.split(b" ")
            if covered := _covered(text, self.phrases, self._first_words):
                text = b" ".join(word for at, word in enumerate(words) if at not in covered)
                links = b" ".join(host for host in links.split() if host not in self.hosts)
                origin = without_links(origin, self.hosts)
        if any(self.text):
            text = _without_edges(text, self.text)
        return excerpt._replace(fields=fields, text=text, links=links, origin=origin)

    @cached_property
    def _first_words(self) -> set[bytes]:
        return {phrase[0] for phrase in self.phrases}


def find_leftovers(sample: Mapping[Label, Sequence[Excerpt]]) -> Leftovers:
    if min(map(len, sample.values())) < _MIN_SENDERS:
        return Leftovers()
    mail = {label: _unrelated(sample[label]) for label in LABELS}
    found: list[str] = []
    phrases, hosts = _banners(mail, found)
    bare = Leftovers(phrases=phrases, found=tuple(found))
    subjects = {label: [one.fields.get(b"subject", b"") for one in mail[label]] for label in LABELS}
    texts = {label: [bare.strip(one).text for one in mail[label]] for label in LABELS}
    subject = _edges(subjects, _SUBJECT_SHARE, _share_of_tag, "subject tag", found, glued=True)
    text = _edges(texts, _BANNER_SHARE, _share_of_short_banner, "banner", found)
    return Leftovers(subject, text, phrases, hosts, tuple(found))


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


def _needed(share: float, senders: int) -> float:
    return max(share * senders, _MIN_SENDERS)


def _one_sided(
    traits: Mapping[Label, list[set[T]]], share: float
) -> Iterator[tuple[Label, set[T]]]:
    """For each class, what is common in it and much rarer in the other."""
    counts = {label: Counter(one for each in traits[label] for one in each) for label in LABELS}
    for label, other in (LABELS, LABELS[::-1]):
        size, other_size = len(traits[label]), len(traits[other])
        least = _needed(share, size)
        if other_size:
            yield label, {
                trait
                for trait, count in counts[label].items()
                if count >= least and _exceeds(count / size, counts[other][trait] / other_size)
            }  # fmt: skip


def _exceeds(share: float, other: float) -> bool:
    return share >= min(_RATIO * other, other + _GAP)


def _differ(rests: Sequence[bytes]) -> bool:
    """Whether it was added to different messages, and is not the text of one campaign."""
    return 2 * len({rest.translate(None, _DIGITS) for rest in rests if rest}) > len(rests)


def _described(what: str, example: str, label: Label, count: int, senders: int) -> str:
    shown = example if len(example) <= 50 else f"{example[:50]}..."
    return f'the {what} "{shown}" ({count / senders:.0%} of {label})'


def _share_of_tag(edge: Edge) -> float:
    is_plain = len({letter.isalnum() for letter in "".join(edge)}) == 1
    return _PLAIN_SUBJECT_SHARE if is_plain else _SUBJECT_SHARE


def _share_of_short_banner(edge: Edge) -> float:
    words = sum(token.isalpha() for token in edge)
    has_signs = any(not token[0].isalnum() and token[0] not in ",.!:<>" for token in edge)
    stands_out = words > 2 or (has_signs and len("".join(edge)) > 3)
    return _BANNER_SHARE if stands_out else _PLAIN_TEXT_SHARE


def _edges(
    texts: Mapping[Label, list[bytes]],
    least_share: float,
    share_of: Callable[[Edge], float],
    what: str,
    found: list[str],
    glued: bool = False,
) -> Edges:
    sides: list[frozenset[Edge]] = []
    for backwards in (False, True):
        lines = {label: [_facing(text, backwards) for text in texts[label]] for label in LABELS}
        traits = {
            label: [set(dict(_starts(line, _EDGE_TOKENS, glued))) for line in lines[label]]
            for label in LABELS
        }
        kept = set()
        commonest = dict(_one_sided(traits, _PLAIN_SUBJECT_SHARE)) if glued else {}
        for label, common in _one_sided(traits, least_share):
            # Many words begin alike by themselves.
            candidates = {e for e in common if e[-1] != _GLUED or e in commonest[label]}
            # Each message counts for the longest that it has, so that "*" is no tag by itself.
            carriers: dict[Edge, list[tuple[str, str]]] = {}
            for line in lines[label] if candidates else ():
                if cut := _longest(line, candidates):
                    edge, start, end = cut
                    carriers.setdefault(edge, []).append((line[start:end], line[end:]))
            for edge, cuts in carriers.items():
                senders = len(lines[label])
                least = _needed(share_of(edge), senders)
                if len(cuts) >= least and _differ([r.encode() for _, r in cuts]):
                    kept.add(edge)
                    example = cuts[0][0].strip()[:: -1 if backwards else 1]
                    found.append(_described(what, example, label, len(cuts), senders))
        sides.append(frozenset(kept))
    return sides[0], sides[1]


def _facing(text: bytes, backwards: bool) -> str:
    line = text.decode(errors="ignore")
    return line[::-1] if backwards else line


def _after_reply(line: str, at: int = 0) -> int:
    return reply.end() if (reply := _REPLY.match(line, at)) else at


def _starts(line: str, tokens: int, glued: bool) -> Iterator[tuple[Edge, int]]:
    """Ever longer beginnings, each with its end. "Re:" is the writer's, before or after a tag."""
    edge: Edge = ()
    start = _after_reply(line)
    for token in islice(_TOKEN.finditer(line, start, start + _EDGE_CHARACTERS), tokens):
        if edge and _after_reply(line, token.start()) > token.start():
            return
        if glued and len(edge) < _GLUED_TOKENS and token[0].isalpha():
            for size in _GLUED_LETTERS[: len(token[0]) - 1]:
                if size > 2 or not token[0].isascii():
                    yield (*edge, token[0][:size].lower(), _GLUED), token.start() + size
        edge += (_shape(token),)
        yield edge, token.end()


def _shape(token: re.Match[str]) -> str:
    if token["brackets"]:  # After their first word may come a score, an id or the names of rules.
        return token[0][0] + next(filter(None, _WORD.findall(token[0])), "0").lower()
    return "0" if token["number"] else token["sign"] or token[0].lower()


def _longest(line: str, edges: Set[Edge]) -> tuple[Edge, int, int] | None:
    """With its start and its end."""
    starts = _starts(line, max(map(len, edges)), any(edge[-1] == _GLUED for edge in edges))
    matches = [(edge, end) for edge, end in starts if edge in edges]
    return (matches[-1][0], _after_reply(line), matches[-1][1]) if matches else None


def _without_edges(text: bytes, sides: Edges) -> bytes:
    line = text.decode(errors="ignore")
    for edges in sides:
        # Replies and other filters pile tags up.
        for _ in range(3):
            if not (edges and (cut := _longest(line, edges))):
                break
            line = f"{line[: cut[1]]} {line[cut[2] :].lstrip()}".strip()
        line = line[::-1]
    return line.encode()


def _shapes(text: bytes) -> list[bytes]:
    """Banners often name the sender, so all addresses are alike."""
    words = text.lower().translate(None, _DIGITS).split(b" ")
    return [b"@" if b"@" in word else word for word in words] if b"@" in text else words


def _phrases(text: bytes) -> set[Phrase]:
    words = _shapes(text)
    ends = (words[:_REACH], words[-_REACH:]) if len(words) > 2 * _REACH else (words,)
    return {p for end in ends for p in zip(*(end[at:] for at in range(_PHRASE)), strict=False)}


def _covered(text: bytes, phrases: frozenset[Phrase], first_words: set[bytes]) -> set[int]:
    """The places of a banner's words, with the few that vary among them, such as a name."""
    words = _shapes(text)
    covered: set[int] = set()
    end = -_PHRASE
    for at, word in enumerate(words):
        if word in first_words and tuple(words[at : at + _PHRASE]) in phrases:
            covered.update(range(end if 0 <= end > at - _PHRASE else at, at + _PHRASE))
            end = at + _PHRASE
    return covered


def _banners(
    mail: Mapping[Label, list[Excerpt]], found: list[str]
) -> tuple[frozenset[Phrase], frozenset[bytes]]:
    traits = {label: [_phrases(one.text) for one in mail[label]] for label in LABELS}
    phrases: set[Phrase] = set()
    hosts: set[bytes] = set()
    for label, candidates in _one_sided(traits, _BANNER_SHARE):
        banner = Leftovers(phrases=frozenset(candidates), found=("",))
        own = zip(mail[label], traits[label], strict=True)
        carriers = [one for one, its_phrases in own if its_phrases & candidates]
        rests = [banner.strip(one).text for one in carriers]
        if _differ([rest if rest.count(b" ") >= _PHRASE else b"" for rest in rests]):
            phrases |= candidates
            linked = Counter(host for one in carriers for host in set(one.links.split()))
            hosts |= {host for host, count in linked.items() if count >= 0.8 * len(carriers)}
            words = carriers[0].text.split(b" ")
            places = sorted(_covered(carriers[0].text, banner.phrases, banner._first_words))
            example = b" ".join(words[at] for at in places).decode(errors="ignore")
            found.append(_described("banner", example, label, len(carriers), len(mail[label])))
    return frozenset(phrases), frozenset(hosts)
