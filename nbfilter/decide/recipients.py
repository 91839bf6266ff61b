"""One copy of a message that serves several recipients gets the mildest of their decisions."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import get_args

from nbfilter.values import Action, Decision, Envelope, Step

SPARED = Step("recipients", "mail to postmaster or abuse is never refused")

# They must be reachable by anyone, also to report spam (RFC 5321, 4.5.1; RFC 2142).
_NEVER_REFUSED = ("postmaster", "abuse")
_MILDEST_FIRST = get_args(Action)
# A row of the log has no room for a thousand recipients' entries.
_MOST_NAMED = 100


def is_never_refused(user: str) -> bool:
    return user.partition("@")[0] in _NEVER_REFUSED


def for_all(envelope: Envelope, decide_each: Callable[[Envelope], list[Decision]]) -> Decision:
    decisions = decide_each(envelope)
    # Or else a spammer could add postmaster, whom a policy may spare, to spare everyone.
    others = [one for one in decisions if not is_never_refused(one.user)]
    chosen, notes = min(others or decisions, key=_severity), []
    if chosen.action == "reject" and len(others) < len(decisions):
        kept = envelope._replace(recipients=[one.user for one in others], may_reject=False)
        chosen, notes = min(decide_each(kept), key=_severity), [SPARED]
    elif len({_severity(one)[:2] for one in decisions}) > 1:
        text = f"one copy serves all, and {chosen.user} has the mildest verdict"
        notes = [Step("recipients", text)]
    return with_entries(chosen._replace(steps=(*chosen.steps, *notes)), decisions)


def for_an_alias(decisions: Sequence[Decision]) -> Decision:
    """From those of its mailboxes."""
    return with_entries(min(decisions, key=_severity), decisions)


def with_entries(chosen: Decision, decisions: Iterable[Decision]) -> Decision:
    """Where one decision stands for several, it also names the entries that the others met."""
    named = {step.text for step in chosen.steps}
    others = {
        step._replace(points=0.0): None
        for one in decisions
        for step in one.steps
        if step.is_entry and step.text not in named
    }
    return chosen._replace(steps=(*chosen.steps, *islice(others, _MOST_NAMED)))


def _severity(decision: Decision) -> tuple[int, bool, bool, float, str]:
    result = decision.result
    return (
        _MILDEST_FIRST.index(decision.action),
        result.verdict == "spam",
        result.verdict != "ham",
        result.score - decision.required,
        decision.user,
    )
