"""The page that explains a pasted or uploaded message. Nothing of it is logged or learned."""

import re
from contextlib import suppress
from tempfile import NamedTemporaryFile

from nbfilter.console.desk import Asked, Desk, Page
from nbfilter.console.reading import reading
from nbfilter.errors import SourceError
from nbfilter.mail import charsets
from nbfilter.mail.addresses import as_copied
from nbfilter.mailboxes.files import Reader
from nbfilter.messagelog.entry import shown_subject

_CHARSET = re.compile(r"""(?i)(?:content-type:|[ \t]).*?\bcharset\s*=\s*["']?([\w:.-]{1,40})""")


def form(desk: Desk, asked: Asked) -> Page:
    return Page("try.html", {"user": asked("user"), "text": asked("text"), "tried": None})


def explain(desk: Desk, asked: Asked) -> Page:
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
    return Page("try.html", form(desk, asked).values | {"tried": tried})


def as_sent(text: str) -> bytes:
    """A paste has characters, where the message had bytes in the charsets that it names."""
    lines, codec, in_header = [], None, True
    for line in text.replace("\r\n", "\n").split("\n"):
        in_header = line.startswith("--") or (in_header and bool(line))
        if in_header and (named := _CHARSET.match(line)):
            codec = charsets.lookup(named[1].encode())
        data = line.encode(errors="replace")
        if codec and not in_header and charsets.keeps_ascii(codec):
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
