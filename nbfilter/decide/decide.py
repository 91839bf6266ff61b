"""The one place where a message is judged.

Theory of operation

For each recipient, or each mailbox behind an alias, a message goes through these steps. The first
that settles the verdict ends it. For mail to an alias, that is another name of the user.

1. Mail from a user who logged in is left alone. It is the site's own, and on its way out.
2. GTUBE is spam, so that a test works whatever has been learned. Our own sealed digest is ham.
3. The lists are orders, and so come before all that is inferred. An allowed address is the first
   that a forger tries, so allowing does not cover mail that its domain disowns.
4. A bounce of the user's own letter is wanted if it is verified to be from where the letter went.
   Others may have seen the letter, so any other goes to step 9. There it earns points, and what was
   learned from bounces of forged mail does not count.
5. A mark on a near copy from this sender is a person's verdict on this very mail.
6. An answer is wanted if it is verified to be from the person to whom the letter went, until the
   user junks their mail. Any other answer only earns points.
7. The history of a verified sender who speaks for one author settles the verdict where it is clear.
8. A spam mark on a near copy from anyone, unless this sender has a good history.
9. Else the model decides, with points from other answers and histories, DMARC, DNS lists and rules.

Each step adds points, and the verdict always follows from their sum and the recipient's thresholds.
A step that settles the verdict adds what it takes to be clear of the threshold.

Refusing mail cannot be undone, so it takes more than a high score: GTUBE, the site's block list, or
the settled model together with the administrator's rules. Nothing that a user did is enough.
"""

import math
import os
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, get_args

from nbfilter.decide import correspondents, history, lists
from nbfilter.decide.index import Tables
from nbfilter.decide.message import Incoming
from nbfilter.decide.scorer import Score, Scorer
from nbfilter.decide.settings import Policies, Rulebook, Rules, Treatment
from nbfilter.mail.addresses import domain_of, is_list_address
from nbfilter.mail.authentication import LENIENT, failed_dmarc, in_words, is_own, login_in
from nbfilter.mail.body import Opener, open_attachment
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.mail.origin import trace_fields
from nbfilter.settings import Thresholds
from nbfilter.store.tables import SITE
from nbfilter.values import (
    UNSCORED,
    Action,
    Decision,
    Envelope,
    Label,
    Mail,
    Reason,
    Result,
    Step,
    Verdict,
    user_id,
)

GTUBE_POINTS = 1000.0
CLEARANCE = 5.0

_NO_ENVELOPE = Envelope()
_NOT_REFUSED = Step(
    "reject", "not refused: only rules, and the model without users' recent votes, count for that"
)
_UNREADY = Step("model", "it has not learned enough to tag mail")
_ANSWER = Step(
    "reply", "it answers a letter that was sent to this sender", history.WRITTEN_TO_POINTS
)
_BOUNCE = _ANSWER._replace(text="it is a bounce of the recipient's own letter")
_SPARED = Step("recipients", "mail to postmaster or abuse is never refused")

# They must be reachable by anyone, also to report spam (RFC 5321, 4.5.1; RFC 2142).
_NEVER_REFUSED = ("postmaster", "abuse")
_MILDEST_FIRST = get_args(Action)
# A row of the log has no room for a thousand recipients' entries.
_MOST_NAMED = 100


class _Ruling(NamedTuple):
    """What settles a verdict, whatever the points were."""

    label: Label
    reason: Reason
    text: str
    refuses: bool = False


_LOGGED_IN = _Ruling("ham", "authenticated", "the sender logged in")


class Decider:
    """It reads memory or `tables`, and never writes."""

    def __init__(
        self, scorer: Scorer | None, tables: Tables, thresholds: Thresholds, rulebook: Rulebook
    ) -> None:
        """Without a scorer, mail passes unscored."""
        self.scorer = scorer
        self.tables = tables
        self.secret = b""
        """The model's, which seals our checks in X-Nbfilter."""
        self.mailboxes = rulebook.mailboxes
        self.server_names = rulebook.site.server_names
        self._rulebook = rulebook
        self._policies = Policies(thresholds, rulebook)
        self._rules = Rules(rulebook.rules)
        most_ruled = sum(rule.points for rule in rulebook.rules)
        self._least_refusable = self._policies.lowest_reject - most_ruled

    def user(self, name: str | None) -> str:
        return user_id(name, self._rulebook.domain)

    def envelope(self, mail: Mail, user: str | None = None) -> Envelope:
        """For mail that comes by no listener, as from a file."""
        servers = self.server_names or [os.uname().nodename]
        return Envelope(
            [user] if user else (),
            login=login_in(mail, servers) if isinstance(mail, bytes) else None,
            filter_authenticated=self._rulebook.filter_authenticated,
        )

    def read(
        self,
        mail: Mail,
        envelope: Envelope = _NO_ENVELOPE,
        identify: bool = False,
        opener: Opener = open_attachment,
    ) -> Incoming:
        ids = self.scorer.authserv_ids if self.scorer else ()
        trace = trace_fields(envelope.sender, *envelope.client)
        excerpt = read_excerpt(mail, identify, ids, trace, opener)
        return Incoming(mail, excerpt, ids, self.secret, envelope.before_checks)

    def score(self, messages: Sequence[Incoming], may_reject: bool = True) -> None:
        """`decide` does this for its one message. For a whole batch at once it is faster.

        Without `may_reject`, the model is not asked a second time whether it would refuse them.
        """
        if self.scorer:
            excerpts = [message.excerpt for message in messages]
            scores = self.scorer.scores(excerpts, self._least_refusable if may_reject else math.inf)
            for message, score in zip(messages, scores, strict=True):
                message.score = score

    def decide(self, message: Incoming | None, envelope: Envelope) -> Decision:
        """For one copy that serves all the recipients: the mildest of their decisions.

        Without a message, as when it could not be read, the verdict is `unscored`.
        """
        if len(envelope.recipients) < 2:
            return self._for_recipient(message, envelope, "".join(envelope.recipients))
        decisions = self.decide_each(message, envelope)
        # Or else a spammer could add postmaster, whom a policy may spare, to spare everyone.
        others = [one for one in decisions if not _is_never_refused(one.user)]
        chosen, notes = min(others or decisions, key=_severity), []
        if chosen.action == "reject" and len(others) < len(decisions):
            kept = envelope._replace(recipients=[one.user for one in others], may_reject=False)
            chosen, notes = min(self.decide_each(message, kept), key=_severity), [_SPARED]
        elif len({_severity(one)[:2] for one in decisions}) > 1:
            text = f"one copy serves all, and {chosen.user} has the mildest verdict"
            notes = [Step("recipients", text)]
        return with_entries(chosen._replace(steps=(*chosen.steps, *notes)), decisions)

    def decide_each(self, message: Incoming | None, envelope: Envelope) -> list[Decision]:
        """For a copy of their own for each of the recipients."""
        return [self._for_recipient(message, envelope, one) for one in envelope.recipients]

    def _for_recipient(self, message: Incoming | None, envelope: Envelope, name: str) -> Decision:
        user = self.user(name)
        found = [self._for_mailbox(message, envelope, user, one) for one in self.mailboxes(user)]
        return found[0] if len(found) == 1 else with_entries(min(found, key=_severity), found)

    def _for_mailbox(
        self, message: Incoming | None, envelope: Envelope, user: str, mailbox: str
    ) -> Decision:
        treatment = self._policies.of(user, mailbox)
        thresholds = treatment.thresholds
        steps = [Step("recipients", f"{user} is an alias of {mailbox}")] if mailbox != user else []
        if envelope.is_left_alone:
            result = self._settle(_LOGGED_IN, steps, thresholds)
        elif message is None or self.scorer is None:
            result = UNSCORED
        else:
            if policy := treatment.policy:
                steps.append(Step("policy", f"{policy} tags from {thresholds.tag:g} points"))
            names = (user,) if mailbox == user else (mailbox, user)
            result = self._judge(message, envelope, names, thresholds, steps)

        if result.rejectable and _is_never_refused(user):
            result = result._replace(rejectable=False)
            steps.append(_SPARED)
        elif envelope.may_reject and not result.rejectable and result.verdict == "spam":
            steps += [_NOT_REFUSED] * (result.score >= thresholds.reject)
        action = _action(result, envelope, treatment)
        subject_tag = treatment.subject_tag if action in ("inbox", "tag", "reject") else ""
        checks = message.sealed if message else ""
        return Decision(result, action, tuple(steps), user, thresholds.tag, subject_tag, checks)

    def _judge(
        self,
        message: Incoming,
        envelope: Envelope,
        names: Sequence[str],
        thresholds: Thresholds,
        steps: list[Step],
    ) -> Result:
        """`names` has the user's mailbox, and then any alias to which the message is addressed."""
        score, findings = self._score(message), self._findings(message)
        ready = self.scorer and not self.scorer.not_ready_reason
        steps.append(Step("model", score.grounds, score.points) if ready else _UNREADY)
        steps += findings
        ruled = sum(step.points for step in findings if step.name == "rule") if findings else 0.0
        refusable = ruled + (min(score.points, score.settled) if ready else 0) >= thresholds.reject

        if message.excerpt.gtube:
            steps.append(Step("gtube", "the standard test string", GTUBE_POINTS - _sum(steps)))
            return Result("spam", 1.0, GTUBE_POINTS, "gtube", rejectable=True)
        if ruling := self._ruling(message, envelope, names, steps):
            return self._settle(ruling, steps, thresholds, refusable)
        total = _sum(steps)
        if not ready and not (total > 0 and any(step.points for step in findings)):
            # The score is a first guess that still ranks mail. Headers never show it.
            steps[steps.index(_UNREADY)] = _UNREADY._replace(points=score.points)
            return Result("unscored", 0.5, total + score.points, "untrained")
        rejectable = refusable and total >= thresholds.reject
        return self._result(total, _reason(steps, total, thresholds), thresholds, rejectable)

    def _ruling(
        self, message: Incoming, envelope: Envelope, names: Sequence[str], steps: list[Step]
    ) -> _Ruling | None:
        """What people have ordered, written and marked. What settles nothing joins `steps`."""
        if is_own(message.start, self.secret):
            return _Ruling("ham", "allowed", "it is this site's own digest")
        if not (tables := self.tables).in_use:
            return None

        for entry, doubt in lists.entries_for(tables, message, names[-1], names[0]):
            if entry.list == "block":
                return _Ruling("spam", "blocked", str(entry), refuses=entry.owner == SITE)
            if not doubt:
                return _Ruling("ham", "allowed", str(entry))
            steps.append(Step("sender", f"{entry} does not cover {doubt}"))

        marks = history.marks_on_copies(tables, names, message)
        label = history.marked_for_sender(marks, message)
        # A bounce of forged mail that was junked can be a near copy of the user's own.
        if label != "ham" and (bounced := correspondents.bounced(tables, names, message)):
            return self._own_bounce(message, bounced, steps)
        if label:
            return _Ruling(label, "marked", f"a copy from this sender was marked as {label}")
        is_answer = correspondents.is_answer(tables, names, message)
        if is_answer and message.identity == "verified":
            return _Ruling("ham", "reply", _ANSWER.text)

        past = None
        if self._rulebook.site.sender_records:
            wrote = 0 if envelope.is_anonymous else correspondents.wrote_at(tables, names, message)
            past = history.weigh(tables, names, message, wrote)
        if past and past.label:
            return _Ruling(past.label, "record", past.text)
        trust = past and Step("record", past.text, past.points)
        if is_answer and not (trust and trust.points < _ANSWER.points):
            trust = _ANSWER
        if history.is_spam_from_another(marks, message):
            # Phishing copies real mail, so a mark on one must not tag the original.
            is_original = message.identity == "verified" and _sum(steps) < 0
            if not (is_original or (trust and trust.points < 0)):
                return _Ruling("spam", "marked", "a copy from another sender was marked as spam")
        if trust:
            steps.append(trust)
        return None

    def _own_bounce(
        self, message: Incoming, bounced: Sequence[str], steps: list[Step]
    ) -> _Ruling | None:
        is_verified = message.identity == "verified" and message.is_from_a_mail_server
        if is_verified and domain_of(message.sender) in map(domain_of, bounced):
            return _Ruling("ham", "reply", _BOUNCE.text)
        if not all(map(is_list_address, bounced)):
            steps.append(_BOUNCE)
        if self.scorer and not self.scorer.not_ready_reason:
            [plain] = self.scorer.for_own_bounces.scores([message.excerpt], math.inf)
            if (points := plain.points - self._score(message).points) < 0:
                steps.append(Step("reply", "what junked bounces taught does not count", points))
        return None

    def _score(self, message: Incoming) -> Score:
        if message.score is None:
            self.score([message])
        if message.score is None or not math.isfinite(message.score.points):
            raise ArithmeticError("the model gave no score")
        return message.score

    def _findings(self, message: Incoming) -> list[Step]:
        """Of the checks, the rules and the DNS lists. They are the same for all recipients."""
        if message.findings is None:
            message.findings = found = []
            if message.excerpt.checks and (
                text := in_words(message.excerpt.checks, message.checks)
            ):
                found.append(Step("sender", f"{message.sender or 'the sender'} {text}"))
            found += (*self._rules.steps(message.start), *message.listings)
            if failed_dmarc(message.checks) and (points := self._rulebook.site.dmarc_fail_points):
                # Much honest mail fails: that of domains which ask for no action, once lists have
                # changed it, and bounces, which few servers sign.
                is_excused = LENIENT in message.checks or message.is_from_a_mail_server
                found += [] if is_excused else [Step("dmarc", "DMARC failed", points)]
        return message.findings

    def _settle(
        self, ruling: _Ruling, steps: list[Step], thresholds: Thresholds, refusable: bool = False
    ) -> Result:
        before = _sum(steps)
        if ruling.label == "spam":
            score = max(before, thresholds.tag + CLEARANCE)
        else:
            score = min(before, thresholds.unsure - CLEARANCE)
        steps.append(Step(ruling.reason, ruling.text, score - before))
        rejectable = ruling.refuses or (refusable and score >= thresholds.reject)
        return self._result(score, ruling.reason, thresholds, rejectable)

    def _result(
        self, score: float, reason: Reason, thresholds: Thresholds, rejectable: bool
    ) -> Result:
        probability = self.scorer.probability(score) if self.scorer else 0.0
        return Result(verdict(score, thresholds), probability, score, reason, rejectable)


def verdict(score: float, thresholds: Thresholds) -> Verdict:
    if score >= thresholds.tag:
        return "spam"
    return "unsure" if score >= thresholds.unsure else "ham"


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


def _is_never_refused(user: str) -> bool:
    return user.partition("@")[0] in _NEVER_REFUSED


def _reason(steps: Sequence[Step], total: float, thresholds: Thresholds) -> Reason:
    """The model, unless other points carried the message across the threshold: then the most."""
    if len(steps) == 1:
        return "model"
    sign = 1 if total >= thresholds.tag else -1
    others = [step for step in steps if step.name != "model" and step.points]
    if _UNREADY in steps:
        sign = 1
    elif (total - _sum(others) >= thresholds.tag) == (total >= thresholds.tag):
        return "model"
    return max(others, key=lambda step: sign * step.points).name  # type: ignore[return-value]


def _action(result: Result, envelope: Envelope, treatment: Treatment) -> Action:
    if envelope.is_left_alone:
        return "leave"
    if envelope.trial:
        return "note"
    if result.verdict != "spam":
        return "pass"
    if result.rejectable and envelope.may_reject:
        return "reject"
    return "inbox" if treatment.keep_in_inbox else "tag"


def _sum(steps: Sequence[Step]) -> float:
    return sum([step.points for step in steps])
