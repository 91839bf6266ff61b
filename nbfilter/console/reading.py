"""Explaining a message: the words that decided its score, and what it would get now."""

import re
from contextlib import suppress
from math import inf
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from nbfilter.console.desk import Asked, Desk, Page
from nbfilter.errors import SourceError
from nbfilter.mail import decoding
from nbfilter.mail.addresses import as_copied
from nbfilter.mail.excerpt import (
    MAX_FIELD_BYTES,
    MAX_HIDDEN_BYTES,
    MAX_SUBJECT_BYTES,
    MAX_TEXT_BYTES,
)
from nbfilter.mail.spacing import MAX_WORDS
from nbfilter.mailboxes.files import Reader
from nbfilter.model import Model
from nbfilter.store.log.entry import Entry, shown, shown_subject
from nbfilter.values import Clue, Decision, Envelope, Excerpt, Label

_FIELDS = ("from", "to", "cc", "reply-to", "date", "subject")
_CUT_AT = dict.fromkeys(_FIELDS, MAX_FIELD_BYTES) | {
    "body": MAX_TEXT_BYTES,
    "subject": MAX_SUBJECT_BYTES,
    "hidden": MAX_HIDDEN_BYTES,
}
_LISTED_CLUES = 12
# As a share of the strongest word's points: the least for each depth of colour.
_DEPTHS = (0.08, 0.25, 0.55)

_MOST_NAMED = 5
_VERDICTS = {"ham": "good", "unsure": "unsure", "spam": "spam", "unscored": "unscored"}
_BY_CONTENT = "judged by its content"

_CHARSET = re.compile(r"""(?i)(?:content-type:|[ \t]).*?\bcharset\s*=\s*["']?([\w:.-]{1,40})""")


class ShownWord(NamedTuple):
    text: str
    style: str = ""
    """`spam` or `ham`, and a depth from 1 to 3."""
    points: float = 0.0


class Reading(NamedTuple):
    fields: list[tuple[str, list[ShownWord]]]
    text: list[ShownWord]
    clues: list[Clue]
    """The strongest, with those that are not in the text."""
    points: float


def reading(model: Model, excerpt: Excerpt) -> Reading:
    """By the model as it is now."""
    clues = sorted(model.scorer().clues(excerpt), key=lambda clue: -abs(clue.points))
    points = {(clue.field, clue.text): clue.points for clue in clues}
    written = (abs(clue.points) for clue in clues if clue.field in ("body", "subject"))
    strongest = max(next(written, 0), 0.05)

    def words(field: str, text: bytes) -> list[ShownWord]:
        found = []
        is_cut = len(text) >= _CUT_AT.get(field, inf) or text.count(b" ") + 1 >= MAX_WORDS
        for word in shown(text, is_cut).split(" "):
            weight = points.get((field, word.lower()), 0.0)
            depth = sum(abs(weight) >= least * strongest for least in _DEPTHS)
            style = f"{'spam' if weight > 0 else 'ham'} depth-{depth}" if depth else ""
            found.append(ShownWord(word, style, weight))
        return found

    present = [(name, excerpt.fields.get(name.encode())) for name in _FIELDS]
    present += [("link", excerpt.links), ("hidden", excerpt.hidden_text)]
    return Reading(
        [(name, words(name, value)) for name, value in present if value],
        words("body", excerpt.text) if excerpt.text else [],
        [clue for clue in clues if clue.field != "(start)"][:_LISTED_CLUES],
        sum(clue.points for clue in clues),
    )


def outlook(
    desk: Desk, entry: Entry | None, excerpt: Excerpt | None, meant: Label | None
) -> tuple[str, bool]:
    """What it would get if it came again, and whether for someone that is not what was meant."""
    copies = desk.log.with_id(entry.id) if entry else []
    recipients = list(dict.fromkeys(one for copy in copies for one in copy.recipients))
    decider, envelope = desk.model.decider(), Envelope(recipients or [""])
    # Without its text, only the lists can be asked.
    message = decider.read(excerpt or f"From: <{entry and entry.sender}>\n\n".encode())
    decisions = decider.decide_each(message, envelope)
    users: dict[str, list[str]] = {}
    for one in decisions:
        users.setdefault(_in_words(one, bool(excerpt)), []).append(one.user or "the site")
    text = "; ".join(f"for {_few(names)}, {words}" for words, names in users.items())
    text = f"Such mail would now be: {text}."
    if len({one.result.verdict == "spam" for one in decisions}) > 1 and len(copies) == 1:
        is_tagged = decider.decide(message, envelope).result.verdict == "spam"
        if any(listener.protocol != "lmtp" for listener in desk.config.listeners):
            whom = "all" if is_tagged else "none"
            text += f" But one copy serves them all, so it is tagged for {whom}."
    is_void = any(
        (one.result.verdict == "spam") != (meant == "spam") or not (excerpt or _is_listed(one))
        for one in decisions
    )
    return text, is_void and meant is not None


def _in_words(decision: Decision, has_text: bool) -> str:
    result = decision.result
    if not (has_text or _is_listed(decision)):
        return _BY_CONTENT
    why = [step.text for step in decision.steps if step.name in (result.reason, "sender")]
    if result.reason == "model":
        why.append(f"{result.score:.1f} points")
    if result.reason == "allowed" and not has_text:
        why.append("unless it fails the checks of its sender")
    return _VERDICTS[result.verdict] + f" ({'; '.join(why)})" * bool(why)


def _is_listed(decision: Decision) -> bool:
    return decision.result.reason in ("allowed", "blocked")


def _few(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)


def try_page(desk: Desk, asked: Asked) -> Page:
    return Page("try.html", {"user": asked("user"), "text": asked("text"), "tried": None})


def try_message(desk: Desk, asked: Asked) -> Page:
    """Explain a pasted or uploaded message. Nothing of it is logged or learned."""
    if not (raws := _messages_in(asked.file if asked.file_name else as_sent(asked("text")))):
        raise SourceError(
            "that is no message; give its whole source, which begins with lines such as From:"
        )
    model, raw = desk.model, raws[0]
    decider = model.decider()
    message = decider.read(raw)
    decision = decider.decide(message, decider.envelope(raw, as_copied(asked("user"))))
    tried = {
        "name": asked.file_name,
        "is_first_of_more": len(raws) > 1,
        "subject": shown_subject(message.excerpt),
        "decision": decision,
        "reading": reading(model, message.excerpt),
    }
    return Page("try.html", try_page(desk, asked).values | {"tried": tried})


def as_sent(text: str) -> bytes:
    """A paste has characters, where the message had bytes in the charsets that it names."""
    lines, codec, in_header = [], None, True
    for line in text.replace("\r\n", "\n").split("\n"):
        in_header = line.startswith("--") or (in_header and bool(line))
        if in_header and (named := _CHARSET.match(line)):
            codec = decoding.lookup(named[1].encode())
        data = line.encode(errors="replace")
        if codec and not in_header and decoding.keeps_ascii(codec):
            with suppress(UnicodeError):
                data = codec.encode(line)[0]
        lines.append(data)
    return b"\n".join(lines) + b"\n"


def _messages_in(content: bytes) -> list[bytes]:
    """The first two, read as any file of mail is."""
    with NamedTemporaryFile(suffix=".eml") as file:
        file.write(content)
        file.flush()
        try:
            messages = Reader().messages(file.name)
            return [message.raw for _, message in zip(range(2), messages, strict=False)]
        except SourceError:
            return []
