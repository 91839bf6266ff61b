"""Report addresses: users forward mail, as an attachment, to have it learned."""

from nbfilter.mail.mime import attached_messages
from nbfilter.mailboxes.settings import FeedbackSettings
from nbfilter.values import Label, Vote, user_id


class ReportAddresses:
    def __init__(self, settings: FeedbackSettings) -> None:
        self._settings = settings
        self._labels: dict[str, Label] = {user_id(a): "spam" for a in settings.spam_addresses}
        self._labels |= {user_id(a): "ham" for a in settings.ham_addresses}

    def is_address(self, recipient: str) -> bool:
        return user_id(recipient) in self._labels

    def votes(self, raw: bytes, recipient: str, login: str) -> list[Vote]:
        """`login` is the mail server's word on who logged in. No header can stand in for it."""
        label = self._labels.get(user_id(recipient))
        if label is None or not user_id(login):
            return []
        user = self._settings.user(login)
        return [Vote(part, label, "mark", user, "report") for part in attached_messages(raw)]
