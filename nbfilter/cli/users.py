"""The verbs about single users: `status --user`, digest and erase."""

import json
import time
from collections.abc import Iterator
from functools import cached_property

import click
import msgspec

from nbfilter.cli.invocation import Invocation, one_user
from nbfilter.cli.log import described, log_line
from nbfilter.cli.printing import note, say, say_rows
from nbfilter.cli.report import mail_server
from nbfilter.config import Config
from nbfilter.decide.settings import Policies
from nbfilter.dialing import MailServer, compose, send_mail
from nbfilter.errors import NbfilterError, SourceError
from nbfilter.mail.authentication import OWN_MAIL, own_seal
from nbfilter.mailboxes.folders import Account
from nbfilter.mailboxes.notes import note_name
from nbfilter.mailboxes.sources import Mailboxes
from nbfilter.mailboxes.spool import Spool, spool_path
from nbfilter.mailboxes.users import erase, names_of, remaining
from nbfilter.model import Model
from nbfilter.report import digest
from nbfilter.report.digest import Junked, Sent
from nbfilter.report.profile import in_words, profile
from nbfilter.store.database import is_url
from nbfilter.store.log.entry import Search
from nbfilter.store.log.reader import MessageLog
from nbfilter.store.log.writer import LogWriter
from nbfilter.values import Label, printable


def show_user(invocation: Invocation, user: str, as_json: bool) -> None:
    config = invocation.config()
    with invocation.model() as model, invocation.log() as log:
        found = profile(model, log, config.rulebook, user)
    if as_json:
        policy = found.policy._asdict() | msgspec.to_builtins(found.policy.thresholds)
        del policy["thresholds"]
        entries = [one._asdict() for one in found.entries]
        doubtful = list(map(described, found.doubtful))
        fields = {"entries": entries, "policy": policy, "doubtful": doubtful}
        click.echo(json.dumps(found._asdict() | fields))
        return
    mail = ", ".join(f"{count} {verdict}" for verdict, count in found.mail.items())
    rows = {
        "User": user + f", an alias of {', '.join(found.mailboxes)}" * bool(found.mailboxes),
        "Mail": f"{mail}, in {config.log.days} days" if config.log.days else "the log is off",
        "Corrections": "{} to ham, {} to spam".format(*found.corrections.values()),
        "Held back": "{} ham votes, {} spam votes".format(*found.held_back.values()),
        "Entries": "; ".join(map(str, found.entries)) or "none",
        "Aliases": ", ".join(found.aliases) or "none",
        "Policy": in_words(found.policy),
    }
    say_rows(rows)
    for title, items in {
        "If their mail goes to Junk": found.against_junking,
        "If they get too much spam": found.against_spam,
        "The most doubtful of their tagged mail": list(map(log_line, found.doubtful)),
    }.items():
        if items:
            click.echo(f"\n{title}:")
        for item in items:
            say(f"  {item}")


@click.command("digest")
@click.option("--user", metavar="ADDR", callback=one_user, help="Only this user, policy or not.")
@click.option("--dry-run", is_flag=True, help="Print each digest, and send and note nothing.")
@click.pass_obj
def digest_command(invocation: Invocation, user: str | None, dry_run: bool) -> None:
    """Mail users what went to their Junk since their last digest, and is still unread.

    It goes to those whose policy sets `digest`, when it is due.
    """
    config = invocation.config()
    if not (user or any(policy.digest not in (None, "never") for policy in config.policy)):
        note('No policy asks for a digest; set `digest = "weekly"` in one, or give --user.')
        return
    with (
        invocation.model() as model,
        config.open_log(create=not dry_run) as log,
    ):
        run = _Digests(config, model, log, dry_run)
        run.serve(user)
    note(f"Digests {'that would be ' * dry_run}sent: {run.sent}.")
    if run.failures:
        raise SystemExit(1)


class _Digests:
    def __init__(self, config: Config, model: Model, log: MessageLog, dry_run: bool) -> None:
        self.sent = self.failures = 0
        self._config, self._model, self._log = config, model, log
        self._server = None if dry_run else mail_server(config)
        self._now = time.time()

    def serve(self, only: str | None) -> None:
        """One user's failure does not keep the others from theirs."""
        policies = Policies(self._config.thresholds, self._config.rulebook)
        for user, account in self._mailboxes(only):
            last = self._log.note(note_name("digest", user))
            if user == only or (
                not only and Sent.load(last).is_due(policies.of(user).digest, self._now)
            ):
                try:
                    self._serve(user, account, last)
                except NbfilterError as error:
                    self._fail(error)

    def _mailboxes(self, only: str | None) -> Iterator[tuple[str, Account | None]]:
        config = self._config
        sources = config.sync.sources or ["dovecot:"] * bool(config.feedback.dovecot_config)
        if not sources:
            names = [only] if only else self._log.recipients()
            found = config.rulebook.aliases.look_up(names, strict=True)
            # Whoever reads an alias today may not be the one who got its mail.
            own = [name for name in names if found[name] == [name]]
            if only and not own:
                raise SourceError(
                    f"mail to {only} seems to go to {', '.join(found[only])}, so the log cannot "
                    "give it a digest; name the mailboxes in [sync] sources"
                )
            yield from ((user, None) for user in own)
            return
        users = set()
        with Mailboxes(sources, config.sync, config.feedback.dovecot_config) as mailboxes:
            for account in mailboxes:
                users.add(user := config.feedback.user(account.login))
                yield user, account
        for error in mailboxes.failures:
            self._fail(error)
        if only and only not in users and not self.failures:
            raise SourceError(f"{only} has no mailbox in {', '.join(sources)}; check the address")

    def _serve(self, user: str, account: Account | None, last: str) -> None:
        sent = Sent.load(last)
        since = sent.since(self._now)
        found = list(digest.in_junk(account, since) if account else self._logged(user, since))
        if not (news := sent.news(found)):
            return
        subject, text = digest.written(news)
        if not self._server:
            say(f"To: {user}")
            click.echo(f"Subject: {subject}\n\n{text}")
        else:
            # Noted first, so that neither a crash nor another host sends it again.
            name, new = note_name("digest", user), sent.followed_by(found, self._now)
            if not LogWriter(self._log).swap_note(name, last, new):
                return
            try:
                self._send(user, subject, text, self._server)
            except NbfilterError:
                LogWriter(self._log).swap_note(name, new, last)
                raise
        self.sent += 1

    def _send(self, user: str, subject: str, text: str, server: MailServer) -> None:
        report, (_, at, domain) = self._config.report, user.partition("@")
        sender = report.mail_from or f"postmaster{at}{domain}"
        message = compose(sender, [user], subject, text)
        message[OWN_MAIL] = own_seal(message.as_bytes(), self._model.records.secret())
        send_mail(message, sender, [user], server, "the digest")

    def _logged(self, user: str, since: float) -> Iterator[Junked]:
        found = self._log.search(Search(recipient=user, verdict="spam", since=since))
        # The search also finds `bob+old@`, which may be someone else's.
        own = (one for one in found if user in map(str.lower, one.recipients))
        voted_on = {number for number, words in self._votes.items() if user in words}
        return digest.in_log(own, voted_on)

    @cached_property
    def _votes(self) -> dict[int, dict[str, Label]]:
        return self._model.opinions.labels(self._log.oldest_time() or self._now, marks_only=False)

    def _fail(self, error: NbfilterError) -> None:
        self.failures += 1
        note(f"Error: {error}")


@click.command("erase")
@click.argument("user", metavar="ADDR", callback=one_user)
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.pass_obj
def erase_command(invocation: Invocation, user: str, yes: bool) -> None:
    """Erase all that is stored of one user, and say what remains.

    Remove their mailbox first, or `sync` will learn it again. Remove their aliases afterwards.
    """
    config = invocation.config()
    with (
        invocation.model() as model,
        config.open_log(create=True) as log,
    ):
        names = names_of(user, model, log, config.rulebook)
        who = user + f", and the logged mail of {', '.join(names[1:])}" * bool(names[1:])
        if not yes:
            click.confirm(printable(f"Erase {who}? This cannot be undone."), abort=True)
        waiting = Spool(spool_path(config.state_dir)).waiting()
        removed = erase(model, log, names)
        remains = list(remaining(model, log, config.rulebook, names))
    if not removed.total():
        note(f"Warning: no vote, entry or logged mail of {user} was found; check the address.")
    say(f"Erased {who}:")
    say(f"  Votes: {removed['votes']:,}, and the excerpts on which nobody else has voted.")
    say(f"  Entries on the lists: {removed['entries']:,}.")
    say(f"  Messages in the log: {removed['messages']:,}.")
    say("  Their correspondents, and what `sync` and `digest` had noted.")
    if waiting:
        remains.append(
            f"Marks in the spool, of any user: {waiting:,}. Run this again when it is empty."
        )
    if is_url(config.db):
        remains.append("PostgreSQL's dead rows. `VACUUM FULL` removes them.")
    say("What remains:")
    for line in remains:
        say(f"  {line}")
    say("  Any kept text of mail that others got too, until `text_days` have passed.")
    say("  Backups, the last report.html, systemd's journal, and their mailbox.")
