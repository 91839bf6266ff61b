"""`doctor --send`: one test message, followed from Postfix's door to the mailbox."""

import os
import re
import smtplib
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from email.utils import formatdate, make_msgid
from pathlib import Path
from typing import TypeVar

from nbfilter.config import Config
from nbfilter.dialing import MailClient
from nbfilter.errors import NbfilterError, SetupError
from nbfilter.mail.body import GTUBE
from nbfilter.setup import programs
from nbfilter.setup.checks import Diagnosis, failure
from nbfilter.setup.dovecot import Dovecot
from nbfilter.setup.postfix import Postfix
from nbfilter.store.log.entry import Entry

T = TypeVar("T")

PATIENCE = 30.0
"""Seconds, for each step."""

_TEXT = "This message from `nbfilter doctor --send` tests the spam filter. You can delete it."
_MOST_HOPS = 5
LOG_DELAY = 5.0
_UNFILTERED = Diagnosis("FAIL", "filtered", "it did not pass nbfilter", "mend what fails above")


def follow(config: Config, to: str, as_spam: bool) -> Iterator[Diagnosis]:
    try:
        if not (postfix := Postfix.find(config.setup)):
            raise SetupError("there is no Postfix to send through; send the message yourself")
        yield from _follow(postfix, config, to, as_spam)
    except NbfilterError as error:
        yield failure("sent", error)


def _follow(postfix: Postfix, config: Config, to: str, as_spam: bool) -> Iterator[Diagnosis]:
    log = _log_from_now(postfix)
    message_id = make_msgid(domain=postfix.value("myhostname"))
    reply = _send(postfix, to, message_id, as_spam)
    if as_spam and "refused as spam" in reply:
        yield Diagnosis("ok", "sent", f"nbfilter rejects it: {reply}")
        return
    if not (queue_id := _queue_id(reply)):
        remedy = "check the address, and see Postfix's log and `journalctl -u nbfilter`"
        yield Diagnosis("FAIL", "sent", f"Postfix did not take it: {reply}", remedy)
        return
    yield Diagnosis("ok", "sent", f"Postfix queued it as {queue_id}")
    if not (recipient := (yield from _delivery(log, queue_id))):
        return
    if copy := _stored_copy(config, recipient, message_id):
        yield from _judge_copy(config, copy, as_spam)
    elif not config.log.days:
        text = "cannot tell, as the message log is off"
        yield Diagnosis("warn", "filtered", text, "look for X-Nbfilter in the message")
    elif entries := _wait(lambda: _logged(config, message_id), LOG_DELAY):
        yield Diagnosis("ok", "filtered", f"verdict={entries[0].verdict}; id={entries[0].id}")
    else:
        yield _UNFILTERED


def _send(postfix: Postfix, to: str, message_id: str, as_spam: bool) -> str:
    """The last reply. With no envelope sender, a failure makes no bounce."""
    lines = [
        f"From: nbfilter doctor <postmaster@{postfix.domain}>",
        f"To: {to}",
        f"Date: {formatdate()}",
        f"Message-ID: {message_id}",
        # In the body, rspamd would refuse it before we see it, even where rspamd only signs.
        "Subject: Test of the spam filter" + f"\r\n {GTUBE.decode()}" * as_spam,
        "Auto-Submitted: auto-generated",
        "",
        _TEXT,
    ]
    try:
        with closing(MailClient(postfix.front_door, False, PATIENCE)) as client:
            for command in (
                f"EHLO {postfix.value('myhostname')}",
                "MAIL FROM:<>",
                f"RCPT TO:<{to}>",
            ):
                code, text = client.docmd(command)
                if code != 250:
                    break
            else:
                code, text = client.data("\r\n".join(lines).encode())
            with suppress(OSError):
                client.quit()
    except smtplib.SMTPResponseException as error:
        code, text = error.smtp_code, os.fsencode(error.smtp_error)
    except OSError as error:
        return str(error)
    return f"{code} {text.decode(errors='replace')}"


def _queue_id(reply: str) -> str:
    found = re.search(r"\b250 .*queued as (\w+)", reply)
    return found[1] if found else ""


def _delivery(log: Callable[[], str], queue_id: str) -> Generator[Diagnosis, None, str]:
    """Returns the recipient, with aliases expanded, if the message was delivered."""
    for _ in range(_MOST_HOPS):
        if not (found := _outcome(log, queue_id)):
            remedy = f"look for {queue_id} in `mailq` and in Postfix's log"
            yield Diagnosis("warn", "delivered", "Postfix's log shows no outcome yet", remedy)
            return ""
        recipient, relay, status, detail = found.groups()
        if status != "sent":
            text = f"it was {status} on the way to {recipient} {detail}"
            yield Diagnosis("FAIL", "delivered", text, "mend that cause, and send another")
            return ""
        # After a filter, or an alias, the same Postfix has it again under another id.
        again = re.search(r"(?:queued|forwarded) as (\w+)", detail)
        if not (again and f" {again[1]}: " in log()):
            break
        queue_id = again[1]
    yield Diagnosis("ok", "delivered", f"to {recipient} by {relay} {detail}")
    return str(recipient)


def _outcome(log: Callable[[], str], queue_id: str) -> re.Match[str] | None:
    line = rf"\b{queue_id}: to=<(.*?)>,.*?relay=(.*?), .*status=(\w+) (.*)"
    return _wait(lambda: re.search(line, log()), PATIENCE)


def _log_from_now(postfix: Postfix) -> Callable[[], str]:
    began = f"@{int(time.time())}"
    file = Path(postfix.value("maillog_file") or "/var/log/mail.log")
    start = file.stat().st_size if file.is_file() else 0

    def text() -> str:
        found = ""
        with suppress(OSError):
            if file.is_file():
                with file.open("rb") as log:
                    log.seek(start)
                    found = log.read().decode(errors="replace")
        with suppress(SetupError):
            found = found or programs.run("journalctl", "-S", began, "SYSLOG_FACILITY=2")
        return found

    return text


def _stored_copy(config: Config, recipient: str, message_id: str) -> dict[str, str]:
    """Its mailbox and our header, if this host's Dovecot has it."""
    if not (dovecot := Dovecot.find(config)):
        return {}
    local, at, domain = recipient.partition("@")
    local = local.partition("+")[0]
    query = ("mailbox hdr.x-nbfilter", "since", "1d", "header", "message-id", message_id)
    for user in (local + at + domain, local):
        with suppress(SetupError):
            text = dovecot.doveadm("fetch", "-u", user, *query)
            if fields := dict(re.findall(r"(?m)^([\w.-]+): ?(.*)", text)):
                return fields
    return {}


def _judge_copy(config: Config, copy: dict[str, str], as_spam: bool) -> Iterator[Diagnosis]:
    header, mailbox = copy.get("hdr.x-nbfilter"), copy["mailbox"]
    yield Diagnosis("ok", "filtered", header) if header else _UNFILTERED
    is_trial = any(listener.trial for listener in config.listeners)
    if as_spam and header and mailbox == "INBOX" and not is_trial:
        remedy = "run `nbfilter setup`, so that Dovecot delivers and files spam"
        yield Diagnosis("FAIL", "mailbox", "the test spam is in INBOX", remedy)
    else:
        yield Diagnosis("ok", "mailbox", f"it is in {mailbox}")


def _logged(config: Config, message_id: str) -> list[Entry]:
    with config.open_log() as log:
        return log.with_id(message_id)


def _wait(condition: Callable[[], T], seconds: float) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return value
