"""Runs inside the container, as its users and their correspondents would.

The first argument names one of the last five functions, and the rest are its arguments.
"""

import imaplib
import smtplib
import sys
import time
import urllib.parse
import urllib.request
from pathlib import Path

PASSWORD = "correct-horse"


def read(name):
    return Path(name).read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def log_in(user):
    imap = imaplib.IMAP4("127.0.0.1")
    imap.login(user, PASSWORD)
    return imap


def send(to, *files):
    with smtplib.SMTP("127.0.0.1") as smtp:
        for file in files:
            smtp.sendmail("someone@example.org", to, read(file))


def fill(user, folder, *files):
    with log_in(user) as imap:
        imap.create(folder)
        for file in files:
            assert imap.append(folder, r"\Seen", time.time() - 30 * 86_400, read(file))[0] == "OK"


def move(user, source, target):
    """The newest message."""
    with log_in(user) as imap:
        imap.select(source)
        assert imap.uid("MOVE", imap.uid("SEARCH", "ALL")[1][0].split()[-1], target)[0] == "OK"


def count(user, folder, *keys):
    with log_in(user) as imap:
        found = imap.select(folder, readonly=True)[0] == "OK"
        print(len(imap.search(None, *keys or ["ALL"])[1][0].split()) if found else 0)


def browse(link, page):
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    browser.open(link)
    print(browser.open(urllib.parse.urljoin(link, page)).read().decode())


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (send, fill, move, count, browse)}
    jobs[sys.argv[1]](*sys.argv[2:])
