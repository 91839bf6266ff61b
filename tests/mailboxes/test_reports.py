"""Report addresses, through the real Postfix with logins checked by the real Dovecot."""

import shutil
import smtplib
from email import message_from_bytes
from email.message import EmailMessage

import pytest

import nbfilter
from harness.daemon import Daemon
from harness.dovecot import PASSWORD, Dovecot
from harness.mail import ham, spam
from harness.manual import examples
from harness.postfix import Postfix
from harness.servers import free_port, public_folder, wait_for
from harness.sink import Sink
from nbfilter.mailboxes.settings import FeedbackSettings
from nbfilter.mailboxes.spool import ReportAddresses
from nbfilter.values import Selection

BOB, ANN = "bob@example.test", "ann@example.test"
SPAM_ADDRESS, HAM_ADDRESS = "spam@report.example.com", "not-spam@report.example.com"
SETTINGS, MASTER_CF = examples("learning.md", "Report addresses")
AUTH_SOCKET = "service auth {{\n  unix_listener {} {{\n    user = postfix\n  }}\n}}\n"
SASL = "smtpd_sasl_type = dovecot\nsmtpd_sasl_path = {}\n"


def report(*raws):
    forward = EmailMessage()
    forward["From"] = ANN
    forward["Received"] = f"from a (Authenticated sender: {ANN}) by mx.example.test with ESMTPSA"
    forward.set_content("Please learn these.")
    for raw in raws:
        forward.add_attachment(message_from_bytes(raw))
    return forward.as_bytes().replace(b"\n", b"\r\n")


def test_a_report_counts_only_for_the_user_who_logged_in(model_path, request):
    folder, port = public_folder(), free_port()
    request.addfinalizer(lambda: shutil.rmtree(folder))
    toml = SETTINGS.replace("/run/nbfilter", str(folder))
    master = MASTER_CF.replace("/run/nbfilter", str(folder))
    master = master.replace("submission inet", f"127.0.0.1:{port} inet")
    master = master.replace("smtpd_tls_security_level=encrypt", "smtpd_tls_security_level=none")
    with (
        Dovecot([BOB], extra=AUTH_SOCKET.format(folder / "auth")),
        Sink() as sink,
        Postfix(SASL.format(folder / "auth") + master, relay=sink.port),
        Daemon(model_path, config=toml) as daemon,
        nbfilter.open(model_path) as model,
        smtplib.SMTP("127.0.0.1", port, "client.example.test") as client,
    ):

        def reported():
            entries = model.history(Selection(source="report"))
            return sorted((entry.user, entry.label) for entry in entries)

        with pytest.raises(smtplib.SMTPRecipientsRefused, match="Log in"):
            client.sendmail(ANN, [SPAM_ADDRESS], report(ham(1003)))

        client.login(BOB, PASSWORD)
        with pytest.raises(smtplib.SMTPDataError, match="attachment"):
            client.sendmail(ANN, [SPAM_ADDRESS], report())
        client.sendmail(ANN, [SPAM_ADDRESS.upper()], report(ham(1000), ham(1001)))
        client.sendmail(ANN, [HAM_ADDRESS, "friend@example.org"], report(spam(1000)))

        wait_for(lambda: len(reported()) >= 3, daemon.log)
        assert reported() == [(BOB, "ham"), (BOB, "spam"), (BOB, "spam")]
        assert [model.classify(ham(1000), u).verdict == "spam" for u in (BOB, ANN)] == [True, False]
        [relayed] = sink.wait(1)
        assert len(relayed.recipients) == 1


@pytest.mark.parametrize("login", [None, "", " ", "<>"])
def test_no_header_stands_in_for_a_login(login):
    addresses = ReportAddresses(FeedbackSettings(spam_addresses=(SPAM_ADDRESS,)))
    assert addresses.votes(report(ham(1000)), SPAM_ADDRESS, login) == []


def test_a_bare_login_gets_the_domain():
    addresses = ReportAddresses(FeedbackSettings("example.test", ham_addresses=(HAM_ADDRESS,)))
    [vote] = addresses.votes(report(spam(1000)), f"<{HAM_ADDRESS}>", "Bob")
    assert vote[1:5] == ("ham", "mark", BOB, "report")
