"""Plain, blocking connections for commands, and the mail that they send: reports and digests."""

import smtplib
import socket
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import NamedTuple

from nbfilter.errors import NbfilterError
from nbfilter.values import Address

_SENDING_SECONDS = 60


def connect(address: Address, timeout: float) -> socket.socket:
    if isinstance(address, tuple):
        return socket.create_connection(address, timeout)
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(timeout)
        sock.connect(address)
    except OSError:
        sock.close()
        raise
    return sock


class MailClient(smtplib.SMTP):
    """smtplib has Unix sockets for LMTP only."""

    def __init__(self, address: Address, lmtp: bool, timeout: float) -> None:
        self._address = address
        self.ehlo_msg = "lhlo" if lmtp else "ehlo"
        # The name is for verifying a certificate; `connect` decides where to connect.
        host = address[0] if isinstance(address, tuple) else "localhost"
        super().__init__(host, 1, socket.gethostname(), timeout)

    def connect(self, *_: object, **__: object) -> tuple[int, bytes]:
        if isinstance(self._address, tuple):
            return super().connect(*self._address)
        self.sock = connect(self._address, self.timeout)
        return self.getreply()


class MailServer(NamedTuple):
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


def send_mail(
    message: EmailMessage,
    sender: str,
    to: Sequence[str],
    server: MailServer,
    what: str = "the report",
) -> None:
    """Every recipient is tried, whatever becomes of the others."""
    failures = []
    for recipient in to:
        try:
            # One recipient at a time, as smtplib reads only the first of LMTP's replies.
            with closing(MailClient(server.address, server.lmtp, _SENDING_SECONDS)) as client:
                if server.tls:
                    client.starttls(
                        context=ssl.create_default_context(cafile=server.ca_file or None)
                    )
                client.send_message(message, sender, [recipient])
                with suppress(OSError):  # The server has taken it, whatever it says now.
                    client.quit()
        except OSError as error:
            failures.append(f"{recipient}: {_cause(error)}")
    if failures:
        where = (
            server.address if isinstance(server.address, str) else "{}:{}".format(*server.address)
        )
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
