"""Our verdict headers, spliced into a message whose other bytes stay as they are."""

import re
from collections.abc import Iterable

from nbfilter.mail.headers import header_start
from nbfilter.values import Result

OUR_HEADERS = frozenset({"x-spam-flag", "x-spam-status", "x-spam-level", "x-nbfilter"})
MAX_STARS = 50

# What any filter puts before a subject. It is no part of the message when that is learned.
SUBJECT_TAG = r"[\[({*]{1,5} ?(?:(?:possible|probable|likely) )?(?:spam|junk)\?? ?[\])}*]{1,5}"

_BLANK_LINE = re.compile(rb"\n\r?\n")
_FIELD_END = re.compile(rb"\n(?![ \t])")
_OUR_FIELD = re.compile(rb"\n(?:%b)[ \t]*:" % "|".join(sorted(OUR_HEADERS)).encode(), re.I)
_SUBJECT = re.compile(rb"^subject[ \t]*:[ \t]*", re.I | re.M)


def shown_score(result: Result, tag_threshold: float) -> float:
    """One decimal. Rules compare it with the threshold, so rounding must not carry ham across."""
    if result.verdict == "unscored":
        return 0.0
    score = result.score if result.verdict == "spam" else min(result.score, tag_threshold - 0.1)
    return round(score, 1) + 0.0


def verdict_headers(result: Result, tag_threshold: float, id: str) -> list[tuple[str, str]]:
    is_spam = result.verdict == "spam"
    shown = shown_score(result, tag_threshold)
    status = f"{'Yes' if is_spam else 'No'}, score={shown:.1f} required={tag_threshold:.1f}"
    details = (
        f"verdict={result.verdict}; probability={result.probability:.4f}; "
        f"reason={result.reason}; id={id}"
    )
    headers = [
        ("X-Spam-Status", status),
        ("X-Spam-Level", "*" * min(int(shown), MAX_STARS)),
        ("X-Nbfilter", details),
    ]
    return [("X-Spam-Flag", "YES"), *headers] if is_spam else headers


def is_subject_tag(text: str) -> bool:
    return re.fullmatch(SUBJECT_TAG, text, re.I | re.A) is not None


def tagged_subject(value: bytes, subject_tag: str) -> bytes:
    tag = subject_tag.encode()
    return value if value.startswith(tag) else tag + b" " + value


def stamp(raw: bytes, headers: Iterable[tuple[str, str]], subject_tag: str = "") -> bytes:
    """Put `headers` on top, in place of any copies that came with the message."""
    start = header_start(raw)
    first_line_end = raw.find(b"\n", start)
    newline = "\r\n" if raw[first_line_end - 1 : first_line_end + 1] == b"\r\n" else "\n"
    if raw.startswith((b" ", b"\t"), start):  # Below ours, this would continue our last field.
        if not (stray := _FIELD_END.search(raw, start)):
            return stamp(raw + newline.encode(), headers, subject_tag)
        start = stray.end()
    end = _first_blank_line(raw, start)
    header = _without_ours(raw[start:end])
    ours = "".join([f"{name}: {value}{newline}" for name, value in headers])
    if subject_tag:
        if subject := _SUBJECT.search(header):
            header = header[: subject.end()] + tagged_subject(header[subject.end() :], subject_tag)
        else:
            ours += f"Subject: {subject_tag}{newline}"
    return b"".join((raw[:start], ours.encode(), header, memoryview(raw)[end:]))


def _first_blank_line(raw: bytes, start: int) -> int:
    """Dovecot reads fields up to here, past any malformed line, so forgeries count up to here."""
    if raw.startswith((b"\n", b"\r\n"), start):
        return start
    blank = _BLANK_LINE.search(raw, start)
    return blank.start() + 1 if blank else len(raw)


def _without_ours(header: bytes) -> bytes:
    header = b"\n" + header
    kept = []
    position = 1
    for field in _OUR_FIELD.finditer(header):
        kept.append(header[position : field.start() + 1])
        field_end = _FIELD_END.search(header, field.end())
        position = field_end.end() if field_end else len(header)
    kept.append(header[position:])
    return b"".join(kept)
