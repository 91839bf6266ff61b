"""Sending a report or a digest by mail."""

import smtplib
import socket
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import NamedTuple

from nbfilter.dialing import MailClient
from nbfilter.errors import NbfilterError
from nbfilter.values import Address

_TIMEOUT_SECONDS = 60


class Route(NamedTuple):
    address: Address
    lmtp: bool = False
    tls: bool = False
    ca_file: str = ""


def compose(
    sender: str, to: Sequence[str], subject: str, summary: str, page: str = ""
) -> EmailMessage:
    """The page is an attachment, because mail programs strip the charts from an HTML body."""
    message = EmailMessage()
    message["From"] = sender
    message["To"] = ", ".join(to)
    message["Subject"] = subject
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=socket.gethostname())
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(summary, cte="quoted-printable")
    if page:
        message.add_attachment(page, subtype="html", cte="base64", filename="nbfilter-report.html")
    return message


def send(
    message: EmailMessage, sender: str, to: Sequence[str], route: Route, what: str = "the report"
) -> None:
    """Every recipient is tried, whatever becomes of the others."""
    failures = []
    for recipient in to:
        try:
            # One recipient at a time, as smtplib reads only the first of LMTP's replies.
            with closing(MailClient(route.address, route.lmtp, _TIMEOUT_SECONDS)) as client:
                if route.tls:
                    client.starttls(
                        context=ssl.create_default_context(cafile=route.ca_file or None)
                    )
                client.send_message(message, sender, [recipient])
                with suppress(OSError):  # The server has taken it, whatever it says now.
                    client.quit()
        except OSError as error:
            failures.append(f"{recipient}: {_cause(error)}")
    if failures:
        where = route.address if isinstance(route.address, str) else "{}:{}".format(*route.address)
        raise NbfilterError(
            f"{where} did not take {what} for {'; '.join(failures)}; "
            "check the address, and next_hop in [report]"
        )


def _cause(error: OSError) -> str:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        error = smtplib.SMTPResponseException(*error.recipients.popitem()[1])
    if isinstance(error, smtplib.SMTPResponseException):
        text = error.smtp_error
        return f"{error.smtp_code} {text if isinstance(text, str) else text.decode('latin-1')}"
    return error.strerror or str(error)
