"""What a message's standing adds to its margin. docs/model.md explains the formulas.

Its few words are common, so they are not fitted with the rare features of the other views. Those
stay as strong as they would be alone, for the spam that comes from a well-known domain.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

import msgspec

SMOOTHING = 0.03
# With so many senders in the rarer class, the view has half of its weight.
HALF_TRUSTED_SENDERS = 5
MARGIN_PER_RATIO = 0.2
# A ratio below this may be chance, and chance must not push good mail towards Junk.
SLIGHT_RATIO = 0.25
# So the other views must speak against a message too, before it is tagged.
MOST_OF_TAG_MARGIN = 0.8
# Spam also comes from a well-known service, and a firm model must outweigh that.
MOST_GAINED = 0.25

Lessons = Mapping[tuple[str, str], float]
"""How many lessons of a class have each word for the sender together with each for the links."""

# Mail that was not checked teaches by its signature, but is judged as if that were in doubt.
_TEACHES = {
    **dict.fromkeys(["verified", "signed"], ("verified", "unchecked")),
    **dict.fromkeys(["unverified", "unsigned", "failed"], ("unverified", "unchecked")),
    "unknown": ("unknown", "stranger"),
    "unusual": ("unusual", "stranger"),
}
# The highest of their ratios counts.
_JUDGED_AS = {
    "signed": ("unchecked",),
    "unsigned": ("unchecked",),
    "failed": ("unverified", "unknown"),
    "unusual": ("unusual", "unknown"),
}
# Only a want of standing counts against mail. A letter from free mail, or without links, has none.
_NEVER_AGAINST = "verified", "unchecked", "free", "none", "known", "mixed"


class Ratios(msgspec.Struct, frozen=True):
    """Each word's log-likelihood ratio."""

    senders: dict[str, float] = {}
    links: dict[str, float] = {}

    @staticmethod
    def of(ham: Lessons, spam: Lessons) -> "Ratios":
        if not (rarer := min(sum(ham.values()), sum(spam.values()))):
            return Ratios()

        def ratio(word: str, in_ham: float, in_spam: float) -> float:
            found = math.log((in_spam + SMOOTHING) / (in_ham + SMOOTHING))
            found *= rarer / (rarer + HALF_TRUSTED_SENDERS)
            return min(found, 0) if word in _NEVER_AGAINST else found

        senders, links = (
            {word: ratio(word, hams[word], spams[word]) for word in sorted({*hams, *spams})}
            for hams, spams in zip(_shares(ham), _shares(spam), strict=True)
        )
        return Ratios(senders, links)

    def terms(self, sender: str, links: str, is_kept: bool) -> tuple[float, float]:
        """For these two words. Only a known sender who is verified can gain."""
        own = max(self.senders.get(word, 0.0) for word in _JUDGED_AS.get(sender, (sender,)))
        own, linked = min(own, 0) if is_kept else own, self.links.get(links, 0.0)
        if (ratio := own + linked) > SLIGHT_RATIO:
            factor = MARGIN_PER_RATIO * (1 - SLIGHT_RATIO / ratio) * self.strictness
        elif ratio < 0 and sender == "verified":
            factor = min(MARGIN_PER_RATIO, MOST_GAINED / -ratio)
        else:
            factor = 0
        return own * factor, linked * factor

    @property
    def strictness(self) -> float:
        """From 1 down to 0 for a site, such as a club, whose good mail is from unknown domains."""
        beyond_chance = self.senders.get("stranger", 0.0) - SLIGHT_RATIO
        return min(max(beyond_chance / SLIGHT_RATIO, 0), 1)


class StandingView(msgspec.Struct, frozen=True):
    """What a fit has found. The domains are hashes, as bayes/domains.py has them."""

    ratios: Ratios = Ratios()
    kept: bytes = b""
    """The domains whose mail people here keep."""
    named: bytes = b""
    """Those that the administrator's list adds to the public one."""
    named_edition: str = ""


def _shares(lessons: Lessons) -> tuple[Mapping[str, float], Mapping[str, float]]:
    senders: dict[str, float] = defaultdict(float)
    links: dict[str, float] = defaultdict(float)
    total = sum(lessons.values())
    for (sender, linked), count in lessons.items():
        links[linked] += count / total
        for word in _TEACHES.get(sender, (sender,)):
            senders[word] += count / total
    return senders, links
