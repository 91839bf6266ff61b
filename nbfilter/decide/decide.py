"""The one place where a message is judged.

Theory of operation

For each recipient, or each mailbox behind an alias, `_judge` goes through these steps. The first
that settles the verdict ends it. For mail to an alias, that is another name of the user.

1. Mail from a user who logged in is left alone. It is the site's own, and on its way out.
2. GTUBE is spam, so that a test works whatever has been learned. Our own sealed digest is ham.
3. The lists are orders, and so come before all that is inferred. An allowed address is the first
   that a forger tries, so allowing does not cover mail that failed the site's checks.
4. A bounce of the user's own letter is wanted, however many forged ones they have junked.
5. A mark on a near copy from this sender is a person's word on this very mail.
6. An answer to a private letter is wanted if it is from the person to whom the letter went, until
   the user junks their mail.
7. The history of a verified sender who speaks for one author settles the verdict where it is clear.
8. A spam mark on a near copy from anyone, unless this sender has a good history.
9. Else the model decides, with points from any other history, DMARC, DNS lists and the rules.

A sender who is not verified is an address together with where it came from.

Each step adds points, and the verdict always follows from their sum and the recipient's thresholds.
A step that settles the verdict adds what it takes to be clear of the threshold.

Refusing mail cannot be undone, so it takes more than a high score: GTUBE, the site's block list, or
the settled model together with the administrator's rules. Nothing that a user did is enough.
"""

import math
import os
from collections.abc import Sequence
from typing import get_args

from nbfilter.decide import correspondents, history, lists, marks
from nbfilter.decide.index import Tables
from nbfilter.decide.message import Message
from nbfilter.decide.scorer import Score, Scorer
from nbfilter.decide.settings import Policies, Rulebook, Rules, Treatment
from nbfilter.mail.authentication import LENIENT, failed_dmarc, in_words, login_in, with_own
from nbfilter.mail.excerpt import Opener, open_attachment, read_excerpt
from nbfilter.mail.origin import trace_fields
from nbfilter.mail.seal import is_own, sealed, unsealed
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

# They must be reachable by anyone, also to report spam (RFC 5321, 4.5.1; RFC 2142).
_NEVER_REFUSED = ("postmaster", "abuse")
_MILDEST_FIRST = get_args(Action)
_NO_ENVELOPE = Envelope()
_SPARED = Step("recipients", "mail to postmaster or abuse is never refused")
_NOT_REFUSED = Step(
    "reject", "not refused: only rules, and the model without users' recent votes, count for that"
)
_UNREADY = Step("model", "it has not learned enough to tag mail")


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
    ) -> Message:
        ids = self.scorer.authserv_ids if self.scorer else ()
        trace = trace_fields(envelope.sender, *envelope.client)
        excerpt = read_excerpt(mail, identify, ids, trace, opener)
        message = Message(mail, excerpt, ids, envelope.before_checks)
        if excerpt.checks and (words := unsealed(mail, excerpt, self.secret)):
            return self.checked(mail, message, words)
        return message

    def checked(
        self, mail: Mail, message: Message, words: Sequence[str], listings: Sequence[Step] = ()
    ) -> Message:
        """The message, with what our own checks found."""
        excerpt = message.excerpt._replace(checks=with_own(message.excerpt.checks, words))
        message = Message(mail, excerpt, self.scorer.authserv_ids if self.scorer else (), False)
        message.sealed = f"; sender={message.identity}; {sealed(words, mail, excerpt, self.secret)}"
        message.listings = listings
        return message

    def score(self, messages: Sequence[Message], may_reject: bool = True) -> None:
        """`decide` does this for its one message. For a whole batch at once it is faster.

        Without `may_reject`, the model is not asked a second time whether it would refuse them.
        """
        if self.scorer:
            excerpts = [message.excerpt for message in messages]
            scores = self.scorer.scores(excerpts, self._least_refusable if may_reject else math.inf)
            for message, score in zip(messages, scores, strict=True):
                message.score = score

    def decide(self, message: Message | None, envelope: Envelope) -> Decision:
        """For one copy that serves all the recipients: the mildest of their decisions.

        Without a message, as when it could not be read, the verdict is `unscored`.
        """
        if len(envelope.recipients) < 2:
            return self._decide_for(message, envelope, "".join(envelope.recipients))
        decisions = self.decide_each(message, envelope)
        # Or else a spammer could add postmaster, whom a policy may spare, to spare everyone.
        others = [one for one in decisions if not _is_never_refused(one.user)]
        mildest = min(others or decisions, key=_severity)
        if mildest.action == "reject" and len(others) < len(decisions):
            kept = envelope._replace(may_reject=False)
            mildest = min(
                (self._decide_for(message, kept, one.user) for one in others), key=_severity
            )
            note = _SPARED
        elif len({_severity(one)[:2] for one in decisions}) > 1:
            note = Step(
                "recipients", f"one copy serves all, and {mildest.user} has the mildest verdict"
            )
        else:
            return lists.with_entries(mildest, decisions)
        return lists.with_entries(mildest._replace(steps=(*mildest.steps, note)), decisions)

    def decide_each(self, message: Message | None, envelope: Envelope) -> list[Decision]:
        """For a copy of their own for each of the recipients."""
        return [self._decide_for(message, envelope, one) for one in envelope.recipients]

    def _decide_for(self, message: Message | None, envelope: Envelope, recipient: str) -> Decision:
        user = self.user(recipient)
        mailboxes = self.mailboxes(user)
        decisions = [self._decide_as(message, envelope, user, mailbox) for mailbox in mailboxes]
        if len(decisions) == 1:
            return decisions[0]
        return lists.with_entries(min(decisions, key=_severity), decisions)

    def _decide_as(
        self, message: Message | None, envelope: Envelope, user: str, mailbox: str
    ) -> Decision:
        treatment = self._policies.of(user, mailbox)
        steps = [Step("recipients", f"{user} is an alias of {mailbox}")] if mailbox != user else []
        if envelope.is_left_alone:
            steps.append(Step("authenticated", "the sender logged in"))
            result = self._settled("ham", steps, treatment.thresholds)
        elif message is None or self.scorer is None:
            result = UNSCORED
        else:
            if treatment.policy:
                text = f"{treatment.policy} tags from {treatment.thresholds.tag:g} points"
                steps.append(Step("policy", text))
            names = (user,) if mailbox == user else (mailbox, user)
            result = self._judge(message, envelope, names, treatment.thresholds, steps)
        if not result.rejectable:
            is_high = result.verdict == "spam" and result.score >= treatment.thresholds.reject
            if is_high and envelope.may_reject:
                steps.append(_NOT_REFUSED)
        elif _is_never_refused(user):
            result = result._replace(rejectable=False)
            steps.append(_SPARED)
        action = _action(result, envelope, treatment)
        subject_tag = treatment.subject_tag if action in ("inbox", "tag", "reject") else ""
        required, checks = treatment.thresholds.tag, message.sealed if message else ""
        return Decision(result, action, tuple(steps), user, required, subject_tag, checks)

    def _judge(
        self,
        message: Message,
        envelope: Envelope,
        names: Sequence[str],
        thresholds: Thresholds,
        steps: list[Step],
    ) -> Result:
        """`names` has the user's mailbox, and then any alias to which the message is addressed."""
        tables, score, findings = self.tables, self._score(message), self._findings(message)
        ready = self.scorer and not self.scorer.not_ready_reason
        steps.append(Step("model", score.grounds, score.points) if ready else _UNREADY)
        if message.excerpt.checks and (found := in_words(message.excerpt.checks, message.checks)):
            steps.append(Step("sender", f"{message.sender or 'the sender'} {found}"))
        steps += findings
        ruled = sum(step.points for step in findings if step.name == "rule") if findings else 0.0
        refusable = ruled + (min(score.points, score.settled) if ready else 0) >= thresholds.reject

        def settle(label: Label, name: Reason, text: str) -> Result:
            steps.append(Step(name, text))
            return self._settled(label, steps, thresholds, refusable)

        if message.excerpt.gtube:
            steps.append(Step("gtube", "the standard test string", GTUBE_POINTS - _sum(steps)))
            return Result("spam", 1.0, GTUBE_POINTS, "gtube", rejectable=True)

        if is_own(message.start, self.secret):
            return settle("ham", "allowed", "it is this site's own digest")
        for entry, doubt in lists.entries_for(tables, message, names[-1], names[0]):
            if entry.list == "block":
                result = settle("spam", "blocked", str(entry))
                return result._replace(rejectable=True) if entry.owner == SITE else result
            if not doubt:
                return settle("ham", "allowed", str(entry))
            steps.append(Step("sender", f"{entry} does not cover {doubt}"))

        if correspondents.is_own_bounce(tables, names, message):
            return settle("ham", "reply", "it is a bounce of the recipient's own letter")
        copies = marks.on_copies(tables, names, message)
        if label := marks.latest_for_sender(copies, message):
            return settle(label, "marked", f"a copy from this sender was marked as {label}")
        if correspondents.is_answer(tables, names, message):
            return settle("ham", "reply", "it answers a letter that was sent to this sender")

        past = None
        if self._rulebook.site.sender_records:
            wrote = 0 if envelope.is_anonymous else correspondents.wrote_at(tables, names, message)
            past = history.weigh(tables, names, message, wrote)
        if past and past.label:
            return settle(past.label, "record", past.text)
        # Phishing copies real mail, so a mark on one must not tag the original.
        is_original = message.identity == "verified" and _sum(steps) < 0
        if not (is_original or (past and past.points < 0)) and marks.is_spam_from_another(
            copies, message
        ):
            return settle("spam", "marked", "a copy from another sender was marked as spam")

        if past:
            steps.append(Step("record", past.text, past.points))
        total = _sum(steps)
        if not ready and not (findings and total > 0):
            # The score is a first guess that still ranks mail. Headers never show it.
            steps[steps.index(_UNREADY)] = _UNREADY._replace(points=score.points)
            return Result("unscored", 0.5, total + score.points, "untrained")
        return self._result(total, _reason(steps, total, thresholds), thresholds, refusable)

    def _score(self, message: Message) -> Score:
        if message.score is None:
            self.score([message])
        if message.score is None or not math.isfinite(message.score.points):
            raise ArithmeticError("the model gave no score")
        return message.score

    def _findings(self, message: Message) -> list[Step]:
        if message.findings is None:
            message.findings = [*self._rules.steps(message.start), *message.listings]
            # Lists and forwarders break much honest mail of domains that ask for no action.
            points = 0 if LENIENT in message.checks else self._rulebook.site.dmarc_fail_points
            if points and failed_dmarc(message.checks):
                message.findings.append(Step("dmarc", "DMARC failed", points))
        return message.findings

    def _settled(
        self, label: Label, steps: list[Step], thresholds: Thresholds, refusable: bool = False
    ) -> Result:
        """The last of the steps settles the verdict, and is given the points for that."""
        before = _sum(steps)
        if label == "spam":
            score = max(before, thresholds.tag + CLEARANCE)
        else:
            score = min(before, thresholds.unsure - CLEARANCE)
        steps[-1] = steps[-1]._replace(points=score - before)
        return self._result(score, steps[-1].name, thresholds, refusable)  # type: ignore[arg-type]

    def _result(
        self, score: float, reason: Reason, thresholds: Thresholds, refusable: bool
    ) -> Result:
        return Result(
            verdict(score, thresholds),
            self.scorer.probability(score) if self.scorer else 0.0,
            score,
            reason,
            refusable and score >= thresholds.reject,
        )


def verdict(score: float, thresholds: Thresholds) -> Verdict:
    if score >= thresholds.tag:
        return "spam"
    return "unsure" if score >= thresholds.unsure else "ham"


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


def _sum(steps: Sequence[Step]) -> float:
    return sum([step.points for step in steps])
