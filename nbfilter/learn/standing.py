"""What the lessons teach about standing: its ratios, and the domains whose mail people keep."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from nbfilter.bayes.directory import Directory, Standing
from nbfilter.bayes.domains import boil, edition, public_list, read_list
from nbfilter.bayes.standing import Ratios, StandingView
from nbfilter.errors import ConfigError
from nbfilter.mail.addresses import domain_of, registered_domain
from nbfilter.values import Excerpt, Label

log = logging.getLogger("nbfilter")

# A domain is known here if it has sent more than so many ham lessons for each of spam.
KEPT_PER_JUNKED = 2


def fit_standing(
    lessons: Iterable[tuple[Excerpt, Label]],
    authserv_ids: tuple[str, ...],
    known_domains: str,
    last_fit: Callable[[], StandingView],
) -> StandingView:
    """`known_domains` is the path of the administrator's list, or empty."""
    if not (public := public_list()):
        return StandingView()
    named, named_edition = b"", edition(known_domains) if known_domains else ""
    if known_domains and (last := last_fit()).named_edition == named_edition:
        named = last.named  # To boil a list down takes seconds.
    elif known_domains:
        try:
            named = boil(read_list(known_domains), beyond=public.known)
        except ConfigError as error:
            log.warning("%s", error)

    # What people keep is left out here. Or all ham would seem known, and each newcomer suspect.
    directory = Directory(public, named)
    sent: Counter[tuple[Label, Standing, str]] = Counter()
    leads: Counter[bytes] = Counter()
    for excerpt, label in lessons:
        if standing := directory.standing(excerpt, authserv_ids):
            sent[label, standing, excerpt.sender] += 1
            if standing.sender != "free" and not standing.has_failed:
                domain = registered_domain(domain_of(excerpt.sender).encode(errors="replace"))
                leads[domain] += 1 if label == "ham" else -KEPT_PER_JUNKED
    counts: dict[Label, dict[tuple[str, str], float]] = defaultdict(lambda: defaultdict(float))
    # The view matters for new senders, so a regular one must not speak for all.
    for (label, standing, _), count in sorted(sent.items()):
        counts[label][standing.sender, standing.links] += math.sqrt(count)
    kept = boil(domain for domain, lead in leads.items() if lead > 0 and b"." in domain)
    return StandingView(Ratios.of(counts["ham"], counts["spam"]), kept, named, named_edition)
